package qp

import (
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/packet"
)

// This file lets a host put off stores, so as to do many with one system call.
// Until it has done them it saves nothing, and gives the queue pair only more
// bursts for which MayStoreLate holds.

// MayStoreLate reports whether the host may put off the Store that b leads to.
func (q *QP) MayStoreLate(b *packet.Burst) bool {
	switch {
	case b.Service != ib.RC || b.HasInvalidate:
		return false
	case b.Op == packet.OpSend, b.HasImmediate:
		return q.Shared == nil // Such a receive cannot be put back.
	}
	return b.Op == packet.OpWrite || b.Op == packet.OpReadResponse
}

// Checkpoint is where a queue pair stood when it called Store.
type Checkpoint struct {
	progress  Progress
	head      uint32
	holdsRecv bool
	op        packet.Op
}

// Checkpoint is for a host to call in Store, with the Op of the burst at hand.
func (q *QP) Checkpoint(op packet.Op) Checkpoint {
	return Checkpoint{progress: q.Progress, head: q.sendQueue.head, holdsRecv: q.responder.holdsRecv, op: op}
}

// StoreFailed goes back to a checkpoint, and on as if Store had returned cause.
// The host must first drop the completions that it has been given since.
func (q *QP) StoreFailed(at *Checkpoint, cause error) {
	failedSince := q.Progress.State == ib.QPError
	q.Progress = at.progress
	s := &q.responder
	switch {
	case failedSince:
		q.enter(ib.QPError)
		return
	case at.op == packet.OpReadResponse:
		q.sendQueue.head = at.head
		q.completer.failRequest(ib.WCLocalProtectionError, cause)
		return
	case at.op == packet.OpSend:
		s.refusal = bufferError(cause)
	default:
		s.refusal = accessError(cause)
	}
	s.refusal.psn = q.Progress.ExpectedPSN
	s.holdsRecv = false
	if at.holdsRecv {
		q.responder.takeRecv()
	}
}
