package qp

import (
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/packet"
	"github.com/verbena-rdma/verbena/core/queue"
)

// Inbound is a SEND or a WRITE whose last packet has yet to arrive.
type Inbound struct {
	// Target is the whole range of a WRITE.
	Target ib.SGE
	// Offset is how many bytes have been placed.
	Offset uint32
	// Op is zero between messages.
	Op packet.Op
}

// execute places the packets of a SEND or a WRITE, which start at the expected
// PSN. It reports false if it stopped at one that needs a receive.
func (s *responder) execute(b *packet.Burst) (ready bool, problem refusal) {
	q := s.qp
	in := q.Progress.Inbound
	if b.First != (in.Op == 0) || !b.First && b.Op != in.Op {
		return true, invalidRequest(errSequence)
	}
	if b.First {
		in = Inbound{Op: b.Op, Target: ib.SGE{Addr: b.Addr, Length: b.Length, Key: b.RKey}}
	}
	if b.Op == packet.OpWrite && q.Settings.Attr.Access&ib.AccessRemoteWrite == 0 {
		return true, invalidRequest(errQPRights)
	}

	if b.Op == packet.OpWrite && b.HasImmediate && b.Packets() > 1 {
		// The first packet would be refused before the last took a receive.
		if err := q.memory.check(in.Target, ib.AccessRemoteWrite); err != nil {
			return true, accessError(err)
		}
	}

	ready = true
	if b.Op == packet.OpSend || b.HasImmediate {
		if ready, problem = s.takeRecv(); problem.cause != nil {
			return true, problem
		}
	}
	if !ready {
		// A WRITE needs its receive only for the last packet.
		if b.Op == packet.OpSend || b.Packets() == 1 {
			return false, refusal{}
		}
		b.Narrow(q.Profile.PSNSpace, 0, b.Packets()-1)
	}
	switch {
	case b.Op == packet.OpSend && !s.fitsPath(b):
		problem = invalidRequest(errPacketLength)
	case b.HasInvalidate:
		problem = s.placeAndInvalidate(in.Offset, b)
	case b.Op == packet.OpSend:
		problem = s.placeSend(in.Offset, b.Payload)
	default:
		problem = s.placeWrite(&in, b)
	}
	if problem.cause != nil {
		return true, problem
	}

	in.Offset += uint32(len(b.Payload))
	q.Progress.Inbound = in
	q.Progress.ExpectedPSN = q.Profile.PSNSpace.Add(b.PSN, b.Packets())
	q.Progress.AckPSN = q.Profile.PSNSpace.Add(q.Progress.ExpectedPSN, -1)
	if b.Last {
		s.finishMessage()
		if b.Op == packet.OpSend || b.HasImmediate {
			s.deliver(s.arrival(b, in.Offset), b.Solicited)
		}
	}
	return ready, refusal{}
}

// fitsPath reports whether each packet of b has a whole path MTU, or at most
// that if it ends its message.
func (s *responder) fitsPath(b *packet.Burst) bool {
	size, mtu := len(b.Payload), s.qp.Settings.mtu()
	return packet.Count(size, mtu) == b.Packets() && (b.Last || size == b.Packets()*mtu)
}

func (s *responder) recvPosted() bool {
	q := s.qp
	if q.Shared != nil {
		producer, _ := q.Shared.Ring.Producer()
		return producer != q.Shared.Progress.Index
	}
	producer, _ := q.RecvRing.Producer()
	return producer != q.Progress.RecvIndex
}

// takeRecv copies the oldest receive, and reports whether there is one. It
// stays in the ring until it completes, where a successor finds it again.
func (s *responder) takeRecv() (bool, refusal) {
	q := s.qp
	if s.holdsRecv {
		return true, refusal{}
	}
	if q.Shared != nil {
		return s.takeShared()
	}
	switch producer, ok := q.RecvRing.Producer(); {
	case !ok:
		return false, receiveError(errRingIndex)
	case producer == q.Progress.RecvIndex:
		return false, refusal{}
	}
	if s.recv.SGEs == nil {
		s.recv.SGEs = make([]ib.SGE, 0, q.Cap.RecvSGEs)
	}
	s.holdsRecv = true
	if err := q.RecvRing.Read(q.Progress.RecvIndex, &s.recv); err != nil {
		return false, receiveError(err)
	}
	return true, refusal{}
}

func (s *responder) fitsRecv(size uint64) bool {
	return size <= min(listBytes(s.recv.SGEs), uint64(s.qp.Profile.Device.Limits.MessageBytes))
}

func (s *responder) placeSend(offset uint32, data []byte) refusal {
	if !s.fitsRecv(uint64(offset) + uint64(len(data))) {
		problem := invalidRequest(errShortReceive)
		problem.status = ib.WCLocalLengthError
		return problem
	}
	buffers := memory{qp: s.qp, shared: s.qp.Shared}
	if err := buffers.store(s.recv.SGEs, offset, data, ib.AccessLocalWrite); err != nil {
		return bufferError(err)
	}
	return refusal{}
}

// placeAndInvalidate places the end of a SEND with invalidate.
func (s *responder) placeAndInvalidate(offset uint32, b *packet.Burst) refusal {
	if err := s.qp.memory.mayInvalidate(b.Invalidate, true); err != nil {
		return invalidRequest(err)
	}
	problem := s.placeSend(offset, b.Payload)
	if problem.cause == nil {
		s.qp.memory.invalidate(b.Invalidate)
	}
	return problem
}

func (s *responder) placeWrite(in *Inbound, b *packet.Burst) refusal {
	q := s.qp
	// The whole range is checked each time, so a WRITE that ends outside its
	// region changes nothing.
	if err := q.memory.check(in.Target, ib.AccessRemoteWrite); err != nil {
		return accessError(err)
	}
	size, left := len(b.Payload), int(in.Target.Length-in.Offset)
	if !s.fitsPath(b) || size > left || b.Last != (size == left) {
		return invalidRequest(errWriteLength)
	}
	if err := q.memory.store([]ib.SGE{in.Target}, in.Offset, b.Payload, ib.AccessRemoteWrite); err != nil {
		return accessError(err)
	}
	return refusal{}
}

// arrival returns the completion of the receive that b has finished.
func (s *responder) arrival(b *packet.Burst, bytes uint32) *queue.Completion {
	c := s.qp.completion(s.recv.ID, ib.WCSuccess, ib.WCRecv, bytes)
	if b.Op == packet.OpWrite {
		c.Opcode = ib.WCRecvWriteImm
	}
	if b.HasImmediate {
		c.Flags, c.Immediate = ib.WCWithImm, b.Immediate
	}
	if b.HasInvalidate {
		c.Flags, c.Invalidated = ib.WCWithInvalidate, b.Invalidate
	}
	c.SLID, c.SL = b.SLID, b.SL
	return c
}

// deliver completes a receive. Data that the program can never learn of is
// not acknowledged: the queue pair fails instead.
func (s *responder) deliver(c *queue.Completion, solicited bool) {
	if !s.completeRecv(c, solicited) {
		s.qp.Fail(errOverrun)
	}
}

// MaxSharedSGEs bounds the list of a receive in a shared queue.
const MaxSharedSGEs = 32

// SharedQueue is a ring of receives that several queue pairs draw on.
type SharedQueue struct {
	Ring queue.RecvRing
	// Region is [Host.Region] for the queue's own protection domain. It is nil
	// if that is not known, and the queue pair's is then used.
	Region func(key ib.Key) (Region, bool)
	// Progress must be saved together with that of the queue pair that moved it.
	Progress SharedProgress
}

// SharedProgress is how far a shared queue has got.
type SharedProgress struct {
	// Index is the oldest receive that no queue pair has taken.
	Index queue.Index
	// Limit, unless zero, raises an event once fewer receives are left.
	Limit uint32
}

// Taken is a receive that has left its shared queue and not yet completed.
// Messages to different queue pairs finish in any order, so it cannot wait in
// the ring as a queue pair's own receive does.
type Taken struct {
	ID    uint64
	Count uint32
	SGEs  [MaxSharedSGEs]ib.SGE
}

// takeShared is takeRecv for a queue pair with a shared queue.
func (s *responder) takeShared() (bool, refusal) {
	q := s.qp
	shared := &q.Shared.Progress
	if q.Progress.HoldsTaken {
		s.recv, s.holdsRecv = queue.RecvWR{ID: q.Taken.ID, SGEs: q.Taken.SGEs[:q.Taken.Count]}, true
		return true, refusal{}
	}
	ring := &q.Shared.Ring
	producer, ok := ring.Producer()
	switch {
	case !ok:
		return false, receiveError(errRingIndex)
	case producer == shared.Index:
		return false, refusal{}
	}

	s.recv.SGEs = q.Taken.SGEs[:0:min(q.Cap.RecvSGEs, MaxSharedSGEs)]
	err := ring.Read(shared.Index, &s.recv)
	q.Taken.ID, q.Taken.Count = s.recv.ID, uint32(len(s.recv.SGEs))
	s.holdsRecv, q.Progress.HoldsTaken = true, true
	shared.Index = ring.Next(shared.Index)
	if ring.Between(shared.Index, producer) < shared.Limit {
		shared.Limit = 0
		q.Host.Raise(ib.EventSRQLimit)
	}
	if err != nil {
		return false, receiveError(err)
	}
	return true, refusal{}
}

// leaveShared gives back, as flushed, the one receive that a failed queue pair
// may hold, and says that it will take no more.
func (s *responder) leaveShared() {
	q := s.qp
	if q.Progress.HoldsTaken {
		s.completeRecv(q.completion(q.Taken.ID, ib.WCFlushed, ib.WCRecv, 0), false)
	}
	q.Host.Raise(ib.EventLastWQE)
}
