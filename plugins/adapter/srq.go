package adapter

import (
	"fmt"
	"slices"
	"syscall"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/qp"
	"github.com/verbena-rdma/verbena/core/queue"
	"github.com/verbena-rdma/verbena/plugins"
	"github.com/verbena-rdma/verbena/plugins/adapter/internal/copier"
	"github.com/verbena-rdma/verbena/plugins/adapter/internal/saved"
	"github.com/verbena-rdma/verbena/plugins/arena"
)

// sharedQueue is a shared receive queue. The queue pair that takes a receive
// commits its progress.
type sharedQueue struct {
	qp.SharedQueue
	index  int
	record *saved.SRQ
}

func (c *context) createSRQ(cmd plugins.CreateSRQ) error {
	state, spec := c.engine.state, saved.SRQSpec{Context: cmd.Context, SRQ: cmd.SRQ, Ring: cmd.Ring, SGEs: cmd.SGEs}
	if entry(c.srqs, spec.SRQ) != nil {
		return nil
	}
	index, ok := state.SRQs.Take()
	if !ok {
		return fmt.Errorf("a driver can have %d shared receive queues: %w", saved.MaxSRQs, syscall.ENOMEM)
	}
	// Nothing reads this while the record is free, so it needs no commit.
	state.SRQDomains[index] = saved.SRQDomain{Context: cmd.Context, SRQ: cmd.SRQ, PD: cmd.PD}
	s, err := c.attachSRQ(index, spec)
	if err == nil {
		s.Ring.Format()
		arena.Stage(state.Arena, s.record, &saved.SRQ{Spec: spec})
	} else {
		state.SRQs.Put(state.Arena, index)
	}
	state.Commit()
	return err
}

// attachSRQ builds the engine's view of the shared receive queue in a record.
func (c *context) attachSRQ(index int, spec saved.SRQSpec) (*sharedQueue, error) {
	if spec.SRQ >= queue.MaxSlots || spec.SGEs > copier.MaxSpans {
		return nil, fmt.Errorf("shared receive queue %d with %d list entries is beyond the device's limits: %w", spec.SRQ, spec.SGEs, syscall.EINVAL)
	}
	ring, err := queue.OpenRecv(c.queues, spec.Ring)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", err, syscall.EINVAL)
	}
	record := &c.engine.state.SRQs.Records[index]
	s := &sharedQueue{SharedQueue: qp.SharedQueue{Ring: ring, Progress: record.Progress}, index: index, record: record}
	if d := c.engine.state.SRQDomains[index]; d.Context == spec.Context && d.SRQ == spec.SRQ && d.PD != 0 {
		s.Region = func(key ib.Key) (qp.Region, bool) { return c.regionIn(d.PD, key) }
	}
	setEntry(&c.srqs, spec.SRQ, s)
	return s, nil
}

func (e *engine) resumeSRQs() {
	e.state.SRQs.Resume(e.state.Arena, func(index int, record *saved.SRQ) bool {
		c := e.contexts[record.Spec.Context]
		if c == nil {
			return false
		}
		s, err := c.attachSRQ(index, record.Spec)
		if err == nil {
			s.Ring.SetConsumer(s.Progress.Index)
		}
		return err == nil
	})
}

func (c *context) modifySRQ(cmd plugins.ModifySRQ) error {
	s := entry(c.srqs, cmd.SRQ)
	switch {
	case s == nil:
		return noSuch("shared receive queue", cmd.SRQ)
	case cmd.Serial != 0 && cmd.Serial == s.record.Serial:
		return nil
	}
	record := *s.record
	if cmd.Entries != 0 {
		ring, err := queue.OpenRecv(c.queues, cmd.Ring)
		if err == nil {
			producer, _ := s.Ring.Producer()
			_, err = ring.Inherit(&s.Ring.Ring, s.Progress.Index, producer, cmd.Entries)
		}
		if err != nil {
			return fmt.Errorf("%w: %w", err, syscall.EINVAL)
		}
		s.Ring, s.Progress.Index, record.Spec.Ring = ring, 0, cmd.Ring
	}
	if cmd.SetLimit {
		s.Progress.Limit = cmd.Limit
	}
	record.Serial, record.Progress = cmd.Serial, s.Progress
	arena.Stage(c.engine.state.Arena, s.record, &record)
	c.engine.state.Commit()
	return nil
}

func (c *context) querySRQ(h plugins.Handle) (limit uint32, err error) {
	if s := entry(c.srqs, h); s != nil {
		return s.Progress.Limit, nil
	}
	return 0, noSuch("shared receive queue", h)
}

func (c *context) destroySRQ(h plugins.Handle) {
	if s := entry(c.srqs, h); s != nil {
		c.srqs[h] = nil
		c.engine.state.SRQs.Put(c.engine.state.Arena, s.index)
		c.engine.state.Commit()
	}
}

// share has a queue pair draw on the shared receive queue that its spec names.
func (p *queuePair) share(h plugins.Handle) error {
	p.srq = entry(p.context.srqs, h)
	if p.srq == nil {
		return noSuch("shared receive queue", h)
	}
	p.Shared, p.Taken, p.Cap.RecvSGEs = &p.srq.SharedQueue, &p.context.engine.state.Taken[p.index], p.srq.record.Spec.SGEs
	return nil
}

// stage reports whether the queue has moved since the last commit.
func (s *sharedQueue) stage(a *arena.Arena) bool {
	if s == nil || s.Progress == s.record.Progress {
		return false
	}
	arena.Stage(a, &s.record.Progress, &s.Progress)
	return true
}

// awaitShared has the next post to any shared receive queue ring the doorbell.
func (p *queuePair) awaitShared() {
	if c := p.context; p.srq != nil && !p.awaitsShared {
		p.awaitsShared, c.sharedWaiters = true, append(c.sharedWaiters, p)
		c.control.SetQP(queue.SharedSlot, queue.AwaitsReceive)
	}
}

// forgetWaiter notes that one has been destroyed. The list is cleared of those once they are half of it.
func (c *context) forgetWaiter() {
	c.goneWaiters++
	if 2*c.goneWaiters > len(c.sharedWaiters) {
		c.sharedReceivePosted()
	}
}

// sharedReceivePosted answers that doorbell.
func (c *context) sharedReceivePosted() {
	c.goneWaiters = 0
	c.sharedWaiters = slices.DeleteFunc(c.sharedWaiters, func(p *queuePair) bool {
		p.awaitsShared = p.AwaitsReceive() && p.Progress.State != ib.QPError && !p.gone
		if p.awaitsShared {
			p.schedule()
		}
		return !p.awaitsShared
	})
	if len(c.sharedWaiters) == 0 {
		c.control.SetQP(queue.SharedSlot, 0)
	}
}
