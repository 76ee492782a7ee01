package adapter

import (
	"fmt"
	"syscall"

	"go.uber.org/zap"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/queue"
	"github.com/verbena-rdma/verbena/plugins"
	"github.com/verbena-rdma/verbena/plugins/adapter/internal/saved"
	"github.com/verbena-rdma/verbena/plugins/arena"
)

type completionQueue struct {
	context *context
	ring    queue.CompletionRing
	index   int
	record  *saved.CQ

	// producer and overrun run ahead of the record until the next commit.
	producer queue.Index
	overrun  bool
	// owes is set while the channel has had no room for an event.
	owes bool
	// room is how many more entries were last known to fit.
	room uint32
	// wakes is which kinds of arming the unpublished entries satisfy.
	wakes queue.Arm
	// delayed are the entries that the program must not yet see, oldest first.
	delayed []delayedEntry
}

func (cq *completionQueue) slot() queue.Slot { return queue.Slot(cq.record.Spec.CQ) }

func (c *context) liveCQ(h plugins.Handle) *completionQueue {
	if cq := entry(c.cqs, h); cq != nil && !cq.record.Destroyed {
		return cq
	}
	return nil
}

func (c *context) createCQ(spec saved.CQSpec) error {
	state := c.engine.state
	if c.liveCQ(spec.CQ) != nil {
		return nil
	}
	if old := entry(c.cqs, spec.CQ); old != nil {
		old.free()
	}
	if spec.Channel != 0 && c.channels[spec.Channel] == nil {
		return noSuch("channel", spec.Channel)
	}
	index, ok := state.CQs.Take()
	if !ok {
		return fmt.Errorf("a driver can have %d completion queues: %w", saved.MaxCQs, syscall.ENOMEM)
	}
	cq, err := c.attachCQ(index, spec)
	if err == nil {
		cq.ring.Format()
		c.control.Disarm(queue.Slot(spec.CQ))
		arena.Stage(state.Arena, cq.record, &saved.CQ{Spec: spec})
	} else {
		state.CQs.Put(state.Arena, index)
	}
	state.Commit()
	return err
}

// attachCQ builds the engine's view of the completion queue in a record.
func (c *context) attachCQ(index int, spec saved.CQSpec) (*completionQueue, error) {
	if spec.CQ >= queue.MaxSlots {
		return nil, noSuch("completion queue", spec.CQ)
	}
	ring, err := queue.OpenCompletion(c.queues, spec.Ring)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", err, syscall.EINVAL)
	}
	record := &c.engine.state.CQs.Records[index]
	cq := &completionQueue{context: c, ring: ring, index: index, record: record, producer: record.Producer, overrun: record.Overrun}
	setEntry(&c.cqs, spec.CQ, cq)
	return cq, nil
}

// resizeCQ relies on the program not to poll meanwhile.
func (c *context) resizeCQ(cmd plugins.ResizeCQ) error {
	cq := c.liveCQ(cmd.CQ)
	switch {
	case cq == nil:
		return noSuch("completion queue", cmd.CQ)
	case cq.record.Spec.Ring == cmd.Ring:
		return nil
	}
	cq.showDelayed()
	var producer queue.Index
	ring, err := queue.OpenCompletion(c.queues, cmd.Ring)
	if err == nil {
		consumer, _ := cq.ring.Consumer()
		producer, err = ring.Inherit(&cq.ring.Ring, consumer, cq.producer, cmd.Entries)
	}
	if err != nil {
		return fmt.Errorf("%w: %w", err, syscall.EINVAL)
	}
	cq.ring, cq.producer, cq.room = ring, producer, 0
	arena.Stage(c.engine.state.Arena, &cq.record.Spec.Ring, &cmd.Ring)
	cq.stage()
	c.engine.state.Commit()
	return nil
}

// destroyCQ returns how many events the queue has sent.
func (c *context) destroyCQ(h plugins.Handle) uint32 {
	cq := entry(c.cqs, h)
	if cq == nil {
		return 0
	}
	cq.context.engine.notifier.forget(cq)
	delete(c.engine.hold.delayedCQs, cq)
	arena.Stage(c.engine.state.Arena, &cq.record.Destroyed, new(true))
	c.engine.state.Commit()
	return cq.record.Sent.Load()
}

func (cq *completionQueue) free() {
	state := cq.context.engine.state
	cq.context.engine.notifier.forget(cq)
	cq.context.cqs[cq.slot()] = nil
	state.CQs.Put(state.Arena, cq.index)
	state.Commit()
}

// add writes an entry where the program cannot yet see it.
func (cq *completionQueue) add(c *queue.Completion, solicited bool) bool {
	// The program writes its index with every poll, so reading it is slow.
	if cq.room == 0 {
		consumer, _ := cq.ring.Consumer()
		cq.room = cq.ring.Capacity() - cq.ring.Between(consumer, cq.producer)
	}
	if cq.room == 0 || cq.record.Jammed {
		cq.noteOverrun()
		return false
	}
	cq.ring.Write(cq.producer, c)
	cq.producer, cq.room = cq.ring.Next(cq.producer), cq.room-1
	wakes := queue.ArmAll
	if solicited || c.Status != ib.WCSuccess {
		wakes |= queue.ArmSolicited
	}
	if len(cq.delayed) > 0 || cq.context.engine.tx.showAt != 0 {
		cq.delayNewest(wakes)
	} else {
		cq.wakes |= wakes
	}
	return true
}

func (cq *completionQueue) noteOverrun() {
	if !cq.overrun {
		cq.overrun = true
		cq.context.raise(ib.EventCQError, cq.record.Spec.CQ)
		cq.context.engine.log.Info("completion queue overrun",
			zap.String("device", cq.context.device.name), zap.Uint32("entries", cq.ring.Capacity()))
	}
}

// jam overruns the queue on purpose, at the next commit.
func (cq *completionQueue) jam() {
	cq.noteOverrun()
	cq.stage()
	arena.Stage(cq.context.engine.state.Arena, &cq.record.Jammed, new(true))
}

func (cq *completionQueue) stage() {
	state := cq.context.engine.state
	arena.Stage(state.Arena, &cq.record.Producer, &cq.producer)
	if cq.overrun != cq.record.Overrun {
		arena.Stage(state.Arena, &cq.record.Overrun, &cq.overrun)
	}
}

// publish shows the committed entries, and raises an event if one is wanted.
func (cq *completionQueue) publish() {
	cq.ring.SetProducer(cq.firstDelayed())
	control, wakes := cq.context.control, cq.wakes
	cq.wakes = 0
	if cq.record.Spec.Channel != 0 && control.Armed(cq.slot())&wakes != 0 {
		// In this order a crash can cause a spare event but never lose one.
		cq.record.Raised.Add(1)
		control.Disarm(cq.slot())
		cq.context.engine.notifier.notify(cq)
	}
}
