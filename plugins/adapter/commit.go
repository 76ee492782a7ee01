package adapter

import (
	"encoding/binary"
	"slices"
	"sync/atomic"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/qp"
	"github.com/verbena-rdma/verbena/core/queue"
	"github.com/verbena-rdma/verbena/plugins"
	"github.com/verbena-rdma/verbena/plugins/adapter/internal/copier"
	"github.com/verbena-rdma/verbena/plugins/adapter/internal/saved"
	"github.com/verbena-rdma/verbena/plugins/arena"
)

// transaction holds what one step of one queue pair has done that nobody may
// see before it is saved. Payload is not part of it: bytes go straight to
// their place, and a successor may put the same ones there again.
type transaction struct {
	// cqs have entries that are written but lie beyond their producer index.
	cqs      []*completionQueue
	windows  []*window
	events   []plugins.Event
	exchange saved.Exchange
	// failure has an error completion until its cause is known.
	failure plugins.Notice
	// showAt is not zero if a rule has delayed the completion that is being added.
	showAt qp.Time
	// scratch holds an atomic's eight bytes on their way to the program.
	scratch [8]byte
}

// commit saves the step, and then shows it. Each part of showing can be done
// again from what was saved, so a successor does them all; see resume.
func (p *queuePair) commit() {
	e := p.context.engine
	if cause := p.failedBy; cause != nil {
		p.failedBy = nil
		p.FailAfterCompletion(cause)
		p.schedule()
	}
	tx, state, last := &e.tx, e.state, &p.record.Progress
	sendFreed, recvFreed := p.Progress.SendIndex != last.SendIndex, p.Progress.RecvIndex != last.RecvIndex

	if p.Progress.Migration != last.Migration {
		p.port = p.context.device.port(p.Settings.Attr.Port)
		e.peers.follow(p)
		arena.Stage(state.Arena, &p.record.Settings, &p.Settings)
	}
	if p.Progress != *last {
		arena.Stage(state.Arena, last, &p.Progress)
	}
	if p.extension != nil {
		p.extension.Save()
	}
	sharedFreed := p.srq.stage(state.Arena)
	tx.stageWindows(state.Arena)
	for _, cq := range tx.cqs {
		cq.stage()
	}
	if len(tx.events) > 0 {
		e.stageEvents()
	}
	if tx.exchange.Context != 0 {
		arena.Stage(state.Arena, &state.Exchange, &tx.exchange)
	}
	state.Commit()

	var exchangeErr error
	if tx.exchange.Context != 0 {
		tx.exchange.Context = 0
		exchangeErr = p.afterCopy(p.context.finishExchange())
	}
	if log := p.context.accesses; log != nil && e.placer.target == nil {
		log.Land()
	}
	// A program that sees a completion may count on the slot being free.
	if sendFreed {
		p.SendRing.SetConsumer(p.Progress.SendIndex)
	}
	if recvFreed {
		p.RecvRing.SetConsumer(p.Progress.RecvIndex)
	}
	if sharedFreed {
		p.srq.Ring.SetConsumer(p.srq.Progress.Index)
	}
	p.publishWord()
	for _, cq := range tx.cqs {
		cq.publish()
	}
	for _, event := range tx.events {
		e.stack.Raise(event)
	}
	tx.cqs, tx.events = tx.cqs[:0], tx.events[:0]

	if exchangeErr != nil {
		// The answer has not left yet, and now never does.
		p.Fail(exchangeErr)
		p.commit()
	}
}

func (p *queuePair) publishWord() {
	word := queue.WordOf(p.Progress.State)
	if p.AwaitsReceive() {
		word |= queue.AwaitsReceive
	}
	if p.srq != nil {
		word &^= queue.MayReceive
	}
	if word != p.word && !p.gone {
		p.word = word
		p.context.control.SetQP(p.slot(), word)
		// A receive posted just before the word changed rang no doorbell.
		if word&queue.AwaitsReceive != 0 {
			p.awaitShared()
			p.schedule()
		}
	}
}

func (e *engine) stageEvents() {
	count := e.state.EventCount
	for i := range e.tx.events {
		count++
		e.tx.events[i].Serial = count
		arena.Stage(e.state.Arena, &e.state.Events[count%saved.KeptEvents], new(saved.Event(e.tx.events[i])))
	}
	arena.Stage(e.state.Arena, &e.state.EventCount, &count)
}

func (c *context) raise(event ib.AsyncEvent, object plugins.Handle) {
	tx := &c.engine.tx
	tx.events = append(tx.events, plugins.Event{Type: event, Device: c.device.id, Context: c.id, Handle: object})
}

// Raise implements qp.Host.
func (p *queuePair) Raise(event ib.AsyncEvent) {
	if event == ib.EventSRQLimit {
		p.context.raise(event, p.record.Spec.SRQ)
	} else {
		p.context.raise(event, p.record.Spec.QP)
	}
}

// Complete implements qp.Host.
func (p *queuePair) Complete(side qp.Side, c *queue.Completion, solicited bool) bool {
	cq, tx := p.cqs[side], &p.context.engine.tx
	if !slices.Contains(tx.cqs, cq) {
		tx.cqs = append(tx.cqs, cq)
	}
	if p.failedBy != nil || p.port != nil && p.port.filtered {
		p.applyRules(side, c)
	}
	if c.Status != ib.WCSuccess && c.Status != ib.WCFlushed {
		tx.failure = plugins.Notice{Status: c.Status, Work: c.ID}
	}
	added := cq.add(c, solicited)
	tx.showAt = 0
	return added
}

// Exchange implements qp.Host.
func (p *queuePair) Exchange(span ib.SGE, old, updated uint64) {
	if p.context.accesses != nil {
		p.context.logStore([]ib.SGE{span})
	}
	p.context.engine.tx.exchange = saved.Exchange{Context: p.context.id, Span: span, Old: old, Updated: updated}
}

// finishExchange puts the saved atomic's result in memory.
func (c *context) finishExchange() error {
	exchange, value := &c.engine.state.Exchange, c.engine.tx.scratch[:]
	binary.NativeEndian.PutUint64(value, exchange.Updated)
	err := c.transfer(copier.ToProgram, []ib.SGE{exchange.Span}, value)
	atomic.StoreUint64((*uint64)(&exchange.Context), 0)
	return err
}
