package qp

import (
	"errors"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/queue"
)

// Causes of failure. They are made once, so that a peer cannot cause garbage.
var (
	errRingIndex     = errors.New("a work queue's producer index was overwritten")
	errRewritten     = errors.New("a work request was overwritten while it was being sent")
	errOverrun       = errors.New("the completion queue is full")
	errOpcode        = errors.New("the opcode is not valid on this kind of queue pair")
	errInlineResult  = errors.New("a READ or atomic cannot be inline")
	errTooLong       = errors.New("the message is longer than the device allows")
	errAtomicLength  = errors.New("an atomic needs eight bytes for its result")
	errAtomicValue   = errors.New("an atomic WRITE carries eight bytes, inline")
	errNoReadDepth   = errors.New("max_rd_atomic is 0")
	errAddressHandle = errors.New("no such address handle in this protection domain")
	errRetries       = errors.New("the peer did not acknowledge within retry_cnt retries")
	errRNRRetries    = errors.New("the peer posted no receive within rnr_retry retries")
	errNAK           = errors.New("the peer refused the request")
	errBadResponse   = errors.New("the response does not fit the request")

	errKey    = errors.New("the key names no region in this protection domain")
	errRights = errors.New("the region lacks the access right")
	errBounds = errors.New("the range lies outside the region")

	errSequence     = errors.New("the packet's opcode is out of sequence")
	errQPRights     = errors.New("the queue pair lacks the access flag")
	errNoServeDepth = errors.New("max_dest_rd_atomic is 0, or the peer has exceeded it")
	errFlushScope   = errors.New("the FLUSH names no placement type, or an unknown type or level")
	errMisaligned   = errors.New("the atomic's address is not a multiple of 8")
	errPacketLength = errors.New("the SEND's packets do not have the path's MTU")
	errWriteLength  = errors.New("the WRITE's packets do not add up to its length")
	errShortReceive = errors.New("the message is longer than the receive")
)

// Fail moves the queue pair to the error state for a reason that no completion
// reports. It does nothing in RESET or ERR.
func (q *QP) Fail(cause error) {
	if q.Progress.State != ib.QPReset && q.Progress.State != ib.QPError {
		q.Host.Raise(ib.EventQPFatal)
		q.fail(cause)
	}
}

func (q *QP) fail(cause error) {
	q.Host.Failed(cause)
	q.enter(ib.QPError)
}

// failRequest ends the oldest request with an error, and the queue pair with it.
// An unreliable one goes on receiving, in SQE.
func (c *completer) failRequest(status ib.WCStatus, cause error) {
	q := c.qp
	r := q.sendQueue.oldest()
	if r.hidden {
		q.Host.Raise(ib.EventQPFatal)
	} else {
		c.completeSend(&r.SendWR, status, 0)
	}
	if q.service().reliable || r.failsQP {
		q.fail(cause)
		return
	}
	q.Host.Failed(cause)
	q.enter(ib.QPSendError)
}

// flushSends reads the index once, so a program that keeps posting cannot hold it here.
func (c *completer) flushSends() {
	q := c.qp
	var send queue.SendWR
	for end, _ := q.SendRing.Producer(); q.Progress.SendIndex != end; {
		_ = q.SendRing.Read(q.Progress.SendIndex, &send) // Only the ID and opcode matter.
		c.completeSend(&send, ib.WCFlushed, 0)
	}
}

// fail ends the receive in use with an error. If none is, the event
// tells the program instead.
func (s *responder) fail(status ib.WCStatus, event ib.AsyncEvent, cause error) {
	q := s.qp
	if s.holdsRecv {
		s.completeRecv(q.completion(s.recv.ID, status, ib.WCRecv, 0), false)
	} else {
		q.Host.Raise(event)
	}
	q.fail(cause)
}

// flushReceives completes the queued receives as flushed.
func (s *responder) flushReceives() {
	q := s.qp
	var recv queue.RecvWR
	for end, _ := q.RecvRing.Producer(); q.Progress.RecvIndex != end; {
		_ = q.RecvRing.Read(q.Progress.RecvIndex, &recv)
		s.completeRecv(q.completion(recv.ID, ib.WCFlushed, ib.WCRecv, 0), false)
	}
}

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
	case ib.WRFlush:
		return ib.WCFlush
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
