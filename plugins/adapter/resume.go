package adapter

import (
	"encoding/binary"

	"go.uber.org/zap"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/queue"
	"github.com/verbena-rdma/verbena/plugins"
	"github.com/verbena-rdma/verbena/plugins/adapter/internal/saved"
)

// resume takes over the queues that a predecessor left. It may have died
// anywhere after a commit, so all that follows a commit is done again. Records
// of contexts that the stack has not reopened are dropped.
func (e *engine) resume(cmd plugins.Resume) {
	if e.resumed {
		return
	}
	e.resumed = true
	state := e.state
	state.SettleNotice()
	e.resumeKept(cmd.RegionsKept)
	e.replayExchange()
	for serial := max(cmd.EventsSeen, state.EventCount-min(state.EventCount, saved.KeptEvents)) + 1; serial <= state.EventCount; serial++ {
		e.stack.Raise(plugins.Event(state.Events[serial%saved.KeptEvents]))
	}

	e.resumeWindows()
	e.resumeSRQs()
	var cqs []*completionQueue
	state.CQs.Resume(state.Arena, func(index int, record *saved.CQ) bool {
		if c := e.contexts[record.Spec.Context]; c != nil {
			if cq, err := c.attachCQ(index, record.Spec); err == nil {
				cqs = append(cqs, cq)
				return true
			}
		}
		return false
	})
	var qps []*queuePair
	state.QPs.Resume(state.Arena, func(index int, record *saved.QP) bool {
		if c := e.contexts[record.Spec.Context]; c != nil {
			if p, err := c.attachQP(index, record.Spec, false); err == nil {
				p.Settings, p.Progress, p.port = record.Settings, record.Progress, c.device.port(record.Settings.Attr.Port)
				p.SendRing.SetConsumer(p.Progress.SendIndex)
				p.RecvRing.SetConsumer(p.Progress.RecvIndex)
				qps = append(qps, p)
				return true
			}
		}
		return false
	})

	for _, cq := range cqs {
		if cq.record.Destroyed {
			continue
		}
		// Whether the unread entries raised their event is not known.
		if consumer, _ := cq.ring.Consumer(); consumer != cq.producer {
			cq.wakes = queue.ArmAll | queue.ArmSolicited
		}
		cq.publish()
		cq.context.engine.notifier.notify(cq)
	}
	for _, p := range qps {
		e.peers.follow(p)
		p.Resume()
		p.word = ^queue.QPWord(0) // Whatever the page says, say it again.
		p.commit()
		p.schedule()
	}
	if resident, ok := e.fabric.(Resident); ok {
		resident.Resume()
	}
	if len(qps) > 0 {
		e.log.Info("resumed", zap.Int("queue_pairs", len(qps)))
	}
}

// replayExchange finishes an atomic that was committed, unless memory shows
// that it was finished already.
func (e *engine) replayExchange() {
	exchange := &e.state.Exchange
	if c := e.contexts[exchange.Context]; c != nil && c.regions[exchange.Span.Key] != nil {
		if value, err := c.load([]ib.SGE{exchange.Span}, e.copier.Buffer); err == nil && binary.NativeEndian.Uint64(value) == exchange.Old {
			_ = c.finishExchange() // If the memory has gone, nobody can miss the value.
		}
	}
	exchange.Context = 0
}
