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
	if s.probeAfter = q.Profile.ProbeAfter; q.Carrier != nil && s.oldest().claimed() {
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

// armProbe plans the next probe, unless the timeout would come first.
func (q *QP) armProbe(now Time) {
	s := &q.requester
	s.probeAt = 0
	if wait := s.probeAfter << s.probes; wait > 0 && wait < time.Duration(s.deadline-now) {
		s.probeAt = now.Add(wait)
	}
}

// probe resends on suspicion. It leaves the timeout and retry_cnt alone, so a
// dead peer is reported exactly when it would be without probes.
func (q *QP) probe(now Time) {
	s := &q.requester
	q.Host.Count(Probes, 1)
	deadline := s.deadline
	q.recoverLoss()
	s.deadline = deadline
	s.probes++
	q.armProbe(now)
}

func (q *QP) recoverLoss() {
	q.requester.rewound = true
	q.requester.window.shrink(q.Profile)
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
	q.retry()
}

// retryOnce answers a sign of loss, unless a retry is already under way.
func (q *QP) retryOnce() {
	if !q.requester.rewound {
		q.retry()
	}
}

// retry spends one of retry_cnt. A count of 7 is taken literally, or a dead
// peer would never be reported.
func (q *QP) retry() {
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
	q.recoverLoss()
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
