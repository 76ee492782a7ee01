package qp

import (
	"encoding/binary"
	"slices"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/packet"
)

// MaxReadDepth is the most READs and atomics that a responder remembers.
const MaxReadDepth = 128

const atomicBytes = 8

// Served is a READ or an atomic that was executed, kept in case it is repeated.
type Served struct {
	Range    ib.SGE
	Original uint64
	PSN      ib.PSN
	// Atomic is set for those that return a value. Write is an atomic WRITE or
	// a FLUSH, whose Range is empty.
	Atomic, Write bool
}

// History is a ring of the latest READs and atomics. Beyond the greatest depth
// it has an entry for a hidden request, and a spare that lets the next one be
// written before the oldest is given up.
type History [MaxReadDepth + 2]Served

// reply is an answer in the making. PSN and Range advance as it is sent.
type reply struct {
	Served
	begun bool
	// claimed is set if the Carrier makes the packets.
	claimed bool
}

// serve executes a READ or an atomic at the expected PSN.
func (s *responder) serve(b *packet.Burst) refusal {
	q := s.qp
	if q.Progress.Inbound.Op != 0 {
		return invalidRequest(errSequence)
	}
	if len(s.replies) > MaxReadDepth {
		return invalidRequest(errNoServeDepth)
	}
	served := Served{PSN: b.PSN, Range: ib.SGE{Addr: b.Addr, Length: b.Length, Key: b.RKey}}
	var problem refusal
	switch b.Op {
	case packet.OpReadRequest:
		problem = s.admit(served.Range, ib.AccessRemoteRead)
	case packet.OpAtomicWrite:
		problem, served = s.executeAtomicWrite(b, served.Range), Served{PSN: b.PSN, Write: true}
	case packet.OpFlush:
		problem, served = s.admitFlush(served.Range, b.Scope), Served{PSN: b.PSN, Write: true}
	default:
		served.Atomic, served.Range.Length = true, atomicBytes
		served.Original, problem = s.executeAtomic(b, served.Range)
	}
	if problem.cause != nil {
		return problem
	}

	p := &q.Progress
	q.History[p.HistoryEnd] = served
	p.HistoryEnd = uint8((int(p.HistoryEnd) + 1) % len(q.History))
	// One more than the depth, since a hidden request does not count against it.
	p.HistoryLen = min(p.HistoryLen, q.Settings.Attr.MaxServedReads, MaxReadDepth) + 1
	p.ExpectedPSN = q.Profile.PSNSpace.Add(b.PSN, packet.Count(int(served.Range.Length), q.Settings.mtu()))
	s.finishMessage()
	s.owesAck = false // The reply acknowledges all before it.
	s.replies = append(s.replies, reply{Served: served})
	return refusal{}
}

func (s *responder) admit(span ib.SGE, need ib.Access) refusal {
	q := s.qp
	switch {
	case q.Settings.Attr.Access&need == 0:
		return invalidRequest(errQPRights)
	case q.Settings.Attr.MaxServedReads == 0:
		return invalidRequest(errNoServeDepth)
	}
	if err := q.memory.check(span, need); err != nil {
		return accessError(err)
	}
	if span.Length > q.Profile.Device.Limits.MessageBytes {
		return invalidRequest(errTooLong)
	}
	return refusal{}
}

// admitFlush has only to check: a host places every WRITE before it lets a later request be answered.
func (s *responder) admitFlush(span ib.SGE, scope ib.FlushScope) refusal {
	var need ib.Access
	if scope&ib.FlushGlobal != 0 {
		need |= ib.AccessFlush
	}
	if scope&ib.FlushPersistent != 0 {
		need |= ib.AccessFlushPersistent
	}
	if need == 0 || scope&^(ib.FlushGlobal|ib.FlushPersistent|ib.FlushRegion) != 0 {
		return invalidRequest(errFlushScope)
	}
	if scope&ib.FlushRegion != 0 {
		// The range is ignored. A key that names no region fails the check of this one.
		region, _ := s.qp.memory.region(span.Key)
		span.Addr, span.Length = region.Start, 1
	}
	return s.admit(span, need)
}

func (s *responder) executeAtomic(b *packet.Burst, span ib.SGE) (uint64, refusal) {
	q := s.qp
	if q.Extension != nil {
		if original, served := q.Extension.Serve(b); served {
			return original, refusal{}
		}
	}
	span, original, problem := s.loadWord(span, ib.AccessRemoteAtomic)
	switch {
	case problem.cause != nil:
	case b.Op == packet.OpFetchAdd:
		q.Host.Exchange(span, original, original+b.Swap)
	case original == b.Compare:
		q.Host.Exchange(span, original, b.Swap)
	}
	return original, problem
}

func (s *responder) executeAtomicWrite(b *packet.Burst, span ib.SGE) refusal {
	if span.Length != atomicBytes || len(b.Payload) != atomicBytes {
		return invalidRequest(errAtomicValue)
	}
	updated := binary.NativeEndian.Uint64(b.Payload)
	span, original, problem := s.loadWord(span, ib.AccessRemoteWrite)
	if problem.cause == nil {
		s.qp.Host.Exchange(span, original, updated)
	}
	return problem
}

// loadWord checks the target of an atomic, and returns its place and its value.
func (s *responder) loadWord(span ib.SGE, need ib.Access) (ib.SGE, uint64, refusal) {
	q := s.qp
	if problem := s.admit(span, need); problem.cause != nil {
		return span, 0, problem
	}
	if span.Addr%atomicBytes != 0 {
		return span, 0, invalidRequest(errMisaligned)
	}
	span, _ = q.memory.locate(span, need) // It has just been admitted.
	q.Profile.spans = append(q.Profile.spans[:0], span)
	data, err := q.Host.Load(q.Profile.spans)
	if err != nil {
		return span, 0, accessError(err)
	}
	return span, binary.NativeEndian.Uint64(data), refusal{}
}

// repeatReply answers a duplicate READ or atomic from the History, and reports
// whether it could. If whole, a READ must ask for all of the original. Compare Soft-RoCE's duplicate_request.
func (s *responder) repeatReply(b *packet.Burst, whole bool) bool {
	q := s.qp
	again, ok := s.recall(b, whole)
	space := q.Profile.PSNSpace
	if ok {
		// The peer has gone back, and will ask again for all that follows.
		end := space.Add(again.PSN, packet.Count(int(again.Range.Length), q.Settings.mtu()))
		s.replies = slices.DeleteFunc(s.replies, func(r reply) bool {
			return space.Sub(space.Add(r.PSN, packet.Count(int(r.Range.Length), q.Settings.mtu())), end) >= 0
		})
	}
	if !ok || len(s.replies) > MaxReadDepth {
		q.Host.Count(DropForgottenRequest, 1)
		return false
	}
	s.replies = append(s.replies, reply{Served: again})
	return true
}

// recall finds the request that b repeats, or that it asks for part of.
func (s *responder) recall(b *packet.Burst, whole bool) (Served, bool) {
	q := s.qp
	p, size := &q.Progress, len(q.History)
	for age := 1; age <= int(p.HistoryLen); age++ {
		old := &q.History[(int(p.HistoryEnd)+size-age)%size]
		skipped := q.Profile.PSNSpace.Sub(b.PSN, old.PSN)
		if skipped < 0 {
			continue
		}
		if isEmpty := b.Op == packet.OpAtomicWrite || b.Op == packet.OpFlush; old.Write || isEmpty {
			return *old, skipped == 0 && old.Write && isEmpty
		}
		if old.Atomic || b.Op != packet.OpReadRequest {
			return *old, skipped == 0 && old.Atomic && b.Op != packet.OpReadRequest
		}
		offset := uint64(skipped) * uint64(q.Settings.mtu())
		inside := b.Length == 0 && old.Range.Length == 0 && skipped == 0 ||
			b.Length > 0 && b.RKey == old.Range.Key && b.Addr == old.Range.Addr+offset &&
				offset+uint64(b.Length) <= uint64(old.Range.Length)
		return Served{PSN: b.PSN, Range: ib.SGE{Addr: b.Addr, Length: b.Length, Key: b.RKey}}, inside && (!whole || b.Length == old.Range.Length)
	}
	return Served{}, false
}

// nextReply fills b with the next part of the oldest reply. If memory has gone
// meanwhile it reports false, and a NAK is owed.
func (s *responder) nextReply(b *packet.Burst) bool {
	q := s.qp
	r := &s.replies[0]
	if r.claimed {
		return s.nextClaimedReply(b, r)
	}
	q.Address(b, packet.OpAtomicAck, r.PSN)
	b.Syndrome, b.MSN, b.Original = packet.AckUnlimited, q.Progress.MSN, r.Original
	if !r.Atomic {
		mtu := q.Settings.mtu()
		size := min(r.Range.Length, uint32(q.Profile.BurstBytes/mtu*mtu))
		data, err := q.memory.payload([]ib.SGE{r.Range}, 0, size, ib.AccessRemoteRead)
		if err != nil {
			s.abandonReplies(r.PSN, err)
			return false
		}
		b.Op, b.Payload, b.MTU = packet.OpReadResponse, data, mtu
		b.First, b.Last = !r.begun, size == r.Range.Length
		r.begun, r.PSN = true, q.Profile.PSNSpace.Add(r.PSN, b.Packets())
		r.Range.Addr, r.Range.Length = r.Range.Addr+uint64(size), r.Range.Length-size
	}
	if b.Last {
		s.replies = slices.Delete(s.replies, 0, 1)
	}
	return true
}

// abandonReplies refuses the READ whose data at psn cannot be had.
func (s *responder) abandonReplies(psn ib.PSN, cause error) {
	s.refusal = accessError(cause)
	s.refusal.psn, s.replies = psn, s.replies[:0]
}
