package adapter

import (
	"slices"
	"unsafe"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/packet"
	"github.com/verbena-rdma/verbena/core/qp"
	"github.com/verbena-rdma/verbena/core/queue"
	"github.com/verbena-rdma/verbena/plugins/adapter/internal/copier"
)

const (
	// smallPayload costs less to copy once more than to give a system call of
	// its own.
	smallPayload = 16 << 10
	// The placer is full at this many stores, or bytes that it has copied.
	placerStores = laneBursts
	placerBytes  = 64 << 10
)

// placer collects the payloads that arrive for one queue pair, and places them
// with one system call. The queue pair has executed their bursts, but until
// flush that is not saved, and so neither completed nor acknowledged.
type placer struct {
	// collecting is set while flush is sure to come before anything else
	// touches a queue pair. The bytes of steady last as long.
	collecting bool
	steady     []byte

	target, last *queuePair
	// op is that of the burst that the target is receiving.
	op     packet.Op
	stores []lateStore
	copier copier.Copier
	copied int
}

type lateStore struct {
	// end counts the bytes of this store and those before it.
	end    int
	before qp.Checkpoint
	// producers are where the target's completion queues stood, by qp.Side.
	producers [2]queue.Index
}

func newPlacer() placer {
	return placer{stores: make([]lateStore, 0, placerStores), copier: copier.New(placerBytes+smallPayload, placerStores)}
}

func (w *placer) open(steady []byte) { w.collecting, w.steady, w.last = true, steady, nil }

// close returns the last queue pair that has received since open, or nil.
func (w *placer) close() *queuePair {
	w.flush()
	w.collecting, w.steady = false, nil
	return w.last
}

func (w *placer) isSteady(data []byte) bool {
	return uintptr(unsafe.Pointer(unsafe.SliceData(data)))-uintptr(unsafe.Pointer(unsafe.SliceData(w.steady))) < uintptr(len(w.steady))
}

// receive gives a burst to its queue pair.
func (p *queuePair) receive(b *packet.Burst) {
	e := p.context.engine
	// The program is likely to react, and then need not wake the engine.
	p.context.watch()
	w := &e.placer
	w.last = p
	if log := p.context.accesses; log != nil {
		log.arriving = b.Op
	}
	// A rule acts on queue pairs between one packet and the next.
	mayWait := w.collecting && !p.port.filtered && !p.hasDelayed() && p.MayStoreLate(b) && (len(b.Payload) <= smallPayload || w.isSteady(b.Payload))
	if !mayWait || p != w.target {
		w.flush()
	}
	if !mayWait {
		p.Receive(e.now, b)
		p.settle()
		return
	}
	w.target, w.op = p, b.Op
	p.Receive(e.now, b)
	if len(w.stores) == placerStores || w.copied >= placerBytes {
		w.flush()
	}
}

// Store implements qp.Host.
func (p *queuePair) Store(spans []ib.SGE, data []byte) error {
	c, w := p.context, &p.context.engine.placer
	if c.accesses != nil {
		c.logStore(spans)
	}
	// Mapped memory needs no system call, but must not be written out of turn.
	if w.target != p || len(w.stores) == 0 {
		if mem := c.inPlace(spans); mem != nil {
			copier.Place(mem, data)
			return nil
		}
	}
	if w.target != p || len(w.stores) == 0 && c.mapsAll(spans) {
		return p.afterCopy(c.transfer(copier.ToProgram, spans, data))
	}
	if !w.isSteady(data) {
		data = w.copier.Buffer[w.copied:][:copy(w.copier.Buffer[w.copied:], data)]
		w.copied += len(data)
	}
	c.addCopy(&w.copier, spans, data)
	w.stores = append(w.stores, lateStore{
		end: w.copier.Size(), before: p.Checkpoint(w.op), producers: [2]queue.Index{p.cqs[0].producer, p.cqs[1].producer},
	})
	return nil
}

func (w *placer) flush() {
	p := w.target
	if p == nil {
		return
	}
	if placed, err := w.copier.Run(copier.ToProgram); err != nil {
		failed := &w.stores[slices.IndexFunc(w.stores, func(s lateStore) bool { return s.end > placed })]
		p.cqs[0].producer, p.cqs[1].producer = failed.producers[0], failed.producers[1]
		p.StoreFailed(&failed.before, p.afterCopy(err))
	}
	w.target, w.stores, w.copied = nil, w.stores[:0], 0
	p.settle()
}
