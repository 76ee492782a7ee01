package qp

import (
	"time"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/packet"
)

// This file makes a queue pair fail on demand, by the paths that real failures take.

// scaleFloor is as far as a time scale shrinks a wait. With the usual seven
// retries, a program can be descheduled for 0.4 s and not be taken for dead.
const scaleFloor = 50 * time.Millisecond

// scaled applies the time scale to a wait.
func (p *Profile) scaled(wait time.Duration) time.Duration {
	if p.TimeScale == 0 {
		return wait
	}
	return max(time.Duration(float64(wait)*p.TimeScale), min(wait, scaleFloor))
}

func isRequest(b *packet.Burst) bool {
	if b.Op == packet.OpVendor {
		return b.VendorOpcode == packet.TIDWriteRequest || b.VendorOpcode == packet.TIDReadRequest
	}
	return !isResponse(b.Op)
}

// Owns reports whether b is a packet of one of the program's unfinished requests.
func (q *QP) Owns(b *packet.Burst) bool {
	r := q.sendQueue.requestAt(b.PSN)
	return q.sending() && isRequest(b) && r != nil && !r.hidden
}

// FailAt ends the request that b belongs to, once all before it have completed.
// The queue pair must own b, which must not have been transmitted.
func (q *QP) FailAt(b *packet.Burst, status ib.WCStatus, cause error) {
	r := q.sendQueue.requestAt(b.PSN)
	r.failsQP = true
	if r == q.sendQueue.oldest() {
		q.completer.failRequest(status, cause)
		return
	}
	r.refuse(status, cause)
	q.completer.takeBack()
}

// UnreadyAt is FailAt for an RC request that is to be met by an RNR NAK. The
// wait is the one that this queue pair would ask of its peer.
func (q *QP) UnreadyAt(b *packet.Burst) {
	q.sendQueue.requestAt(b.PSN).unready = true
	q.completer.takeBack()
}

// takeBack has the requester come again to a packet that never left.
func (c *completer) takeBack() {
	if !c.paused {
		c.rewind()
	}
}

// meetRNR acts on UnreadyAt. A real NAK would have acknowledged all before it.
func (s *requester) meetRNR(now Time, r *request) {
	q := s.qp
	if s.atOldest() {
		r.unready = false
		q.completer.receiveNAK(now, packet.SyndromeRNR|packet.Syndrome(q.Settings.Attr.MinRNRTimer))
	}
}

// Expects reports whether b is the RC request that would be executed next.
func (q *QP) Expects(b *packet.Burst) bool {
	_, dropped := q.screen(b)
	return !dropped && q.service().reliable && isRequest(b) && b.PSN == q.Progress.ExpectedPSN && q.responder.refusal.cause == nil
}

// NotReady answers the expected request with an RNR NAK, in place of Receive.
func (q *QP) NotReady() {
	s, nak := &q.responder, packet.SyndromeRNR|packet.Syndrome(q.Settings.Attr.MinRNRTimer)
	s.nak, s.stalledBy, s.owesCredit = nak, nak, false
}

// Deny answers the expected request b with the NAK that gives its sender status,
// in place of Receive. A status that no NAK gives is that of the receive which b
// would fill. The queue pair then fails.
func (q *QP) Deny(b *packet.Burst, status ib.WCStatus, cause error) {
	problem := receiveError(cause)
	switch status {
	case ib.WCRemoteAccessError:
		problem = accessError(cause)
	case ib.WCRemoteInvalidRequest:
		problem = invalidRequest(cause)
	case ib.WCRemoteOperationError:
	default:
		problem.status = status
		if b.Op == packet.OpSend {
			q.responder.takeRecv()
		}
	}
	problem.psn = q.Progress.ExpectedPSN
	q.responder.refusal = problem
}

// FailAfterCompletion moves the queue pair to the error state, once its host has
// made a completion report a failure.
func (q *QP) FailAfterCompletion(cause error) {
	if q.Progress.State != ib.QPReset && q.Progress.State != ib.QPError {
		q.fail(cause)
	}
}
