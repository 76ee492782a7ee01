package qp

import (
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/queue"
)

// completion starts a completion in the profile's scratch space.
func (q *QP) completion(id uint64, status ib.WCStatus, opcode ib.WCOpcode, bytes uint32) *queue.Completion {
	if status != ib.WCSuccess && status != ib.WCFlushed {
		q.Host.Count(ErrorCompletions, 1)
	}
	c := &q.Profile.completion
	*c = queue.Completion{ID: id, Status: status, Opcode: opcode, Bytes: bytes, QP: q.QPN, Port: q.Settings.Attr.Port}
	return c
}

func completionOpcode(op ib.WROpcode) ib.WCOpcode {
	switch op {
	case ib.WRWrite, ib.WRWriteImm:
		return ib.WCWrite
	case ib.WRRead:
		return ib.WCRead
	case ib.WRCompareSwap:
		return ib.WCCompareSwap
	case ib.WRFetchAdd:
		return ib.WCFetchAdd
	case ib.WRAtomicWrite:
		return ib.WCAtomicWrite
	case ib.WRBindWindow:
		return ib.WCBindWindow
	case ib.WRLocalInvalidate:
		return ib.WCLocalInvalidate
	}
	return ib.WCSend
}

// completeSend frees the oldest slot of the send ring. As on Linux, a full
// completion queue loses the entry but leaves the queue pair running.
func (c *completer) completeSend(w *queue.SendWR, status ib.WCStatus, bytes uint32) {
	q := c.qp
	q.Progress.SendIndex = q.SendRing.Next(q.Progress.SendIndex)
	if status != ib.WCSuccess || q.SignalAll || w.Flags&ib.SendSignaled != 0 {
		q.Host.Complete(SendSide, q.completion(w.ID, status, completionOpcode(w.Opcode), bytes), false)
	}
}

// completeRecv frees the receive in use, and reports whether
// the completion queue had room.
func (s *responder) completeRecv(c *queue.Completion, solicited bool) bool {
	q := s.qp
	if !q.Progress.HoldsTaken {
		q.Progress.RecvIndex = q.RecvRing.Next(q.Progress.RecvIndex)
	}
	s.holdsRecv, q.Progress.HoldsTaken = false, false
	return q.Host.Complete(RecvSide, c, solicited)
}
