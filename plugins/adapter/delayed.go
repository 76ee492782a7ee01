package adapter

import (
	"math"

	"github.com/verbena-rdma/verbena/core/qp"
	"github.com/verbena-rdma/verbena/core/queue"
)

// This file holds back the completions that a rule has delayed. They are in the
// ring and committed, beyond what the program is shown, so a crash only ends the delay.

// delayedEntry is one of the newest entries of a queue. None overtakes another.
type delayedEntry struct {
	due   qp.Time
	wakes queue.Arm
}

func (cq *completionQueue) delayNewest(wakes queue.Arm) {
	e := cq.context.engine
	if e.hold.delayedCQs == nil {
		e.hold.delayedCQs = map[*completionQueue]struct{}{}
	}
	cq.delayed, e.hold.delayedCQs[cq] = append(cq.delayed, delayedEntry{max(e.tx.showAt, e.now), wakes}), struct{}{}
	if len(cq.delayed) == 1 {
		e.hold.plan()
	}
}

// firstDelayed returns the index up to which the program may read.
func (cq *completionQueue) firstDelayed() queue.Index {
	return (cq.producer - queue.Index(len(cq.delayed))) & queue.Index(cq.ring.Capacity())
}

// showDue shows the entries whose time has come.
func (cq *completionQueue) showDue(now qp.Time) {
	for len(cq.delayed) > 0 && cq.delayed[0].due <= now {
		cq.wakes, cq.delayed = cq.wakes|cq.delayed[0].wakes, cq.delayed[1:]
	}
	if len(cq.delayed) == 0 {
		cq.delayed = nil
		delete(cq.context.engine.hold.delayedCQs, cq)
	}
	cq.publish()
}

// showDelayed ends every delay. The queue may be nil.
func (cq *completionQueue) showDelayed() {
	if cq != nil && len(cq.delayed) > 0 {
		cq.showDue(math.MaxInt64)
	}
}

func (p *queuePair) hasDelayed() bool { return len(p.cqs[0].delayed)+len(p.cqs[1].delayed) > 0 }

// dropDelayed takes back the queue pair's entries that have not been shown. A
// card that has yet to write them never will, once the queue pair is reset or gone.
func (p *queuePair) dropDelayed() {
	e := p.context.engine
	for _, cq := range p.cqs {
		if len(cq.delayed) == 0 {
			continue
		}
		from := cq.firstDelayed()
		cq.producer = from
		var kept []delayedEntry
		for _, entry := range cq.delayed {
			if c := cq.ring.Read(from); c.QP != p.QPN {
				cq.ring.Write(cq.producer, &c)
				cq.producer, kept = cq.ring.Next(cq.producer), append(kept, entry)
			}
			from = cq.ring.Next(from)
		}
		cq.delayed = kept
		cq.stage()
		e.state.Commit()
		cq.showDue(0)
		e.hold.plan()
	}
}
