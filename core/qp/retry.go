package qp

import (
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/packet"
)

// creditOne is an acknowledgement that says that one receive is posted.
const creditOne = packet.SyndromeAck | 1

func (q *QP) restoreRetries() {
	q.requester.retriesLeft, q.requester.rnrRetriesLeft = q.Settings.Attr.RetryCount, q.Settings.Attr.RNRRetry
}

func (q *QP) armRetry(now Time) {
	if code := q.Settings.Attr.Timeout; code != 0 {
		q.requester.deadline = now.Add(max(code.Duration(), q.Profile.MinTimeout))
	}
}

// rewind takes the cursor back to the oldest unacknowledged packet.
func (q *QP) rewind() {
	s := &q.requester
	s.cursor, s.sent = s.head, q.Profile.PSNSpace.Sub(q.Progress.UnackedPSN, q.Progress.HeadPSN)
	s.reads, s.unasked, s.deadline = 0, 0, 0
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
		q.failRequest(ib.WCRetryExceeded, errRetries)
		return
	}
	q.Host.Count(Retries, 1)
	s.retriesLeft--
	s.rewound = true
	s.window.shrink(q.Profile)
	q.rewind()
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
	s.retriesLeft = q.Settings.Attr.RetryCount // The peer is alive.
	s.paused, s.rewound, s.deadline = true, true, now.Add(timer.Duration())
}

// receiveCredit ends a pause early. See [Tuning.PromptRetry].
func (q *QP) receiveCredit() {
	if q.requester.paused {
		q.expireRequester()
	}
}
