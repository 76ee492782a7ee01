package qp

import (
	"slices"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/packet"
)

// This file is the responder's side of a [Carrier].

// Order is where a request stands in the sequence.
type Order uint8

// Orders.
const (
	// Dropped is a request that comes after a gap or a refusal.
	Dropped Order = iota
	Duplicate
	Expected
)

// OrderOf places a carrier's request. A gap draws a NAK.
func (q *QP) OrderOf(b *packet.Burst) Order {
	s := &q.responder
	switch behind := q.Profile.PSNSpace.Sub(q.Progress.ExpectedPSN, b.PSN); {
	case behind > 0:
		q.Host.Count(Duplicates, 1)
		return Duplicate
	case s.refusal.cause != nil:
		q.Host.Count(DropRefused, 1)
	case behind < 0:
		q.responder.outOfSequence(1)
	case q.Progress.Inbound.Op != 0:
		q.Refuse(b.PSN, packet.NakInvalidRequest, errSequence)
	default:
		s.nak, s.stalledBy, s.owesCredit = 0, 0, false
		return Expected
	}
	return Dropped
}

// Refuse answers the request at psn with a NAK, and then fails the queue pair.
func (q *QP) Refuse(psn ib.PSN, nak packet.Syndrome, cause error) {
	problem := invalidRequest(cause)
	if nak == packet.NakRemoteAccess {
		problem = accessError(cause)
	}
	problem.syndrome, problem.psn = nak, psn
	q.responder.refusal = problem
}

// Refusing reports whether the queue pair is about to fail at or before psn.
func (q *QP) Refusing(psn ib.PSN) bool {
	r := &q.responder.refusal
	return r.cause != nil && q.Profile.PSNSpace.Sub(psn, r.psn) >= 0
}

// AcceptWrite checks the expected request, a WRITE of b's range that takes
// psns. If it may not be done, AcceptWrite refuses it and reports false.
func (q *QP) AcceptWrite(b *packet.Burst, psns int) bool {
	switch err := q.memory.check(ib.SGE{Addr: b.Addr, Length: b.Length, Key: b.RKey}, ib.AccessRemoteWrite); {
	case q.Settings.Attr.Access&ib.AccessRemoteWrite == 0:
		q.Refuse(b.PSN, packet.NakInvalidRequest, errQPRights)
	case err != nil:
		q.Refuse(b.PSN, packet.NakRemoteAccess, err)
	case b.Length > q.Profile.Device.Limits.MessageBytes:
		q.Refuse(b.PSN, packet.NakInvalidRequest, errTooLong)
	default:
		q.Progress.ExpectedPSN = q.Profile.PSNSpace.Add(b.PSN, psns)
		q.responder.finishMessage()
		return true
	}
	return false
}

// Forget undoes the last AcceptWrite, which was at psn, and any answer to what
// came after it.
func (q *QP) Forget(psn ib.PSN) {
	q.Progress.ExpectedPSN, q.Progress.MSN = psn, (q.Progress.MSN-1)&uint32(ib.PSN24)
	q.responder.nak, q.responder.stalledBy, q.responder.refusal = 0, 0, refusal{}
}

// ServeClaimed takes an expected or duplicate request as a READ of b's range,
// and reports whether [Carrier.Reply] will be asked to answer it. It changes b.
func (q *QP) ServeClaimed(b *packet.Burst) bool {
	s := &q.responder
	b.Op = packet.OpReadRequest
	switch {
	case b.PSN != q.Progress.ExpectedPSN:
		if !q.responder.repeatReply(b, true) {
			return false
		}
	case len(s.replies) > MaxReadDepth:
		q.Refuse(b.PSN, packet.NakRemoteOperation, errNoServeDepth)
		return false
	default:
		if problem := q.responder.serve(b); problem.cause != nil {
			q.Refuse(b.PSN, problem.syndrome, problem.cause)
			return false
		}
	}
	s.replies[len(s.replies)-1].claimed = true
	return true
}

// AbandonReply refuses the claimed READ whose data at psn cannot be had.
func (q *QP) AbandonReply(psn ib.PSN, cause error) { q.responder.abandonReplies(psn, cause) }

// Place stores data at the start of list, once the keys have been checked again.
func (q *QP) Place(list []ib.SGE, data []byte, need ib.Access) error {
	return q.memory.store(list, 0, data, need)
}

// heldBack reports whether the answer at psn must wait for the carrier.
func (s *responder) heldBack(psn ib.PSN) bool {
	q := s.qp
	if q.Carrier == nil {
		return false
	}
	unfinished, ok := q.Carrier.Unfinished()
	return ok && q.Profile.PSNSpace.Sub(psn, unfinished) > 0
}

// nextClaimedReply is nextReply for a READ that the carrier answers.
func (s *responder) nextClaimedReply(b *packet.Burst, r *reply) bool {
	q := s.qp
	size := q.Carrier.Reply(b, r.PSN, r.Range.Length)
	if size > 0 {
		var err error
		b.Payload, err = q.memory.payload([]ib.SGE{r.Range}, 0, size, ib.AccessRemoteRead)
		if err != nil {
			s.abandonReplies(r.PSN, err)
			return false
		}
		r.PSN = q.Profile.PSNSpace.Add(r.PSN, b.Packets())
		r.Range.Addr, r.Range.Length = r.Range.Addr+uint64(size), r.Range.Length-size
	}
	if size == 0 || r.Range.Length == 0 {
		s.replies = slices.Delete(s.replies, 0, 1)
	}
	return size > 0
}
