package qp

import (
	"time"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/packet"
)

// creditOne is an acknowledgement that says that one receive is posted.
const creditOne = packet.SyndromeAck | 1

func (q *QP) restoreRetries() {
	q.requester.retriesLeft, q.requester.rnrRetriesLeft = q.Settings.Attr.RetryCount, q.Settings.Attr.RNRRetry
}

func (q *QP) armRetry(now Time) {
	s, timeouts := &q.requester, 1
	s.armedAt = now
	if s.probeAfter = q.firstProbe(); q.Carrier != nil && s.oldest().claimed() {
		timeouts, s.probeAfter = q.Carrier.Patience(s.oldest().claim())
	}
	if wait := time.Duration(timeouts) * q.Profile.Timeout(q.Settings.Attr.Timeout); wait != 0 {
		s.deadline = now.Add(wait)
		q.armProbe(now)
	}
}

// Timeout returns the wait that a timeout code stands for, or 0 for ever.
func (p *Profile) Timeout(code ib.TimeCode) time.Duration {
	if code == 0 {
		return 0
	}
	return max(p.scaled(code.Duration()), p.MinTimeout)
}

func (q *QP) recoverLoss(by sign) {
	q.requester.rewound = true
	q.requester.window.shrink(q.Profile, by)
	q.rewind()
}

// rewind takes the cursor back to the oldest unacknowledged packet.
func (q *QP) rewind() {
	s := &q.requester
	s.cursor, s.sent = s.head, q.Profile.PSNSpace.Sub(q.Progress.UnackedPSN, q.Progress.HeadPSN)
	s.reads, s.claimedReads, s.unasked, s.deadline, s.probeAt = 0, 0, 0, 0, 0
}

func (q *QP) expireRequester() {
	s := &q.requester
	if s.paused {
		s.paused, s.deadline = false, 0
		return
	}
	q.Host.Count(Timeouts, 1)
	q.retry(silence)
}

// retryOnce answers a sign of loss, unless a retry is already under way.
func (q *QP) retryOnce() {
	if !q.requester.rewound {
		q.retry(gap)
	}
}

// retry spends one of retry_cnt. A count of 7 is taken literally, or a dead
// peer would never be reported.
func (q *QP) retry(by sign) {
	s := &q.requester
	if s.retriesLeft == 0 {
		switch {
		case q.Migrate():
		case s.oldest().hidden:
			q.giveUpHidden()
		default:
			q.failRequest(ib.WCRetryExceeded, errRetries)
		}
		return
	}
	q.Host.Count(Retries, 1)
	s.retriesLeft--
	q.recoverLoss(by)
}

// pause waits out an RNR NAK.
func (q *QP) pause(now Time, timer ib.RNRTimer) {
	s := &q.requester
	switch {
	case s.paused:
		return
	case s.rnrRetriesLeft == 0:
		q.failRequest(ib.WCRNRRetryExceeded, errRNRRetries)
		return
	case s.rnrRetriesLeft != ib.RetryForever:
		s.rnrRetriesLeft--
	}
	q.rewind()
	s.retriesLeft, s.probes = q.Settings.Attr.RetryCount, 0 // The peer is alive.
	s.paused, s.rewound, s.deadline = true, true, now.Add(q.Profile.scaled(timer.Duration()))
}

// receiveCredit ends a pause early. See [Tuning.PromptRetry]. The retry is
// free, since another queue pair may take a shared receive first.
func (q *QP) receiveCredit() {
	if s := &q.requester; s.paused {
		s.rnrRetriesLeft = min(s.rnrRetriesLeft+1, q.Settings.Attr.RNRRetry)
		q.expireRequester()
	}
}
