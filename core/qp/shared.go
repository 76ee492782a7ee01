package qp

import (
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/queue"
)

// MaxSharedSGEs bounds the list of a receive in a shared queue.
const MaxSharedSGEs = 32

// SharedQueue is a ring of receives that several queue pairs draw on.
type SharedQueue struct {
	Ring queue.RecvRing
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
	if shared.Index = ring.Next(shared.Index); ring.Between(shared.Index, producer) < shared.Limit {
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
