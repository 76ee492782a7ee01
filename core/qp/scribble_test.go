package qp_test

import (
	"encoding/binary"
	"testing"
	"time"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/qp"
	"github.com/verbena-rdma/verbena/core/queue"
)

func TestScribbledSendProducer(t *testing.T) {
	for name, index := range map[string]queue.Index{"outside the ring": 256 + 2, "moved back": 1} {
		t.Run(name, func(t *testing.T) {
			p := newPair(t)
			p.a.post(work(1, ib.WRWrite, span(0, 8)), work(2, ib.WRWrite, span(0, 8)))
			p.emit(p.a)
			p.a.SendRing.SetProducer(index)
			equal(t, "frames", len(p.emit(p.a)), 0)
			p.a.wantState(ib.QPError)
			p.a.wantEvents(ib.EventQPFatal)
		})
	}
}

func TestScribbledRecvProducer(t *testing.T) {
	p := newPair(t)
	p.b.RecvRing.SetProducer(1 << 20)
	p.a.post(work(1, ib.WRSend, span(0, 8)))
	p.settle()
	p.a.wantSends(ib.WCRemoteOperationError)
	p.b.wantEvents(ib.EventQPFatal)
}

func TestScribblesDoNotReachWorkInProgress(t *testing.T) {
	p := newPair(t)
	p.b.postRecv(9, span(0, 3*mtu))
	p.a.post(work(1, ib.WRSend, p.a.fill(span(0, 3*mtu))))
	p.deliver(p.emit(p.a)[0])
	for _, n := range p.nodes() {
		binary.NativeEndian.PutUint64(n.rings, 1<<64-1) // The geometry.
		n.SendRing.Write(0, &queue.SendWR{ID: 666})
		n.RecvRing.Write(0, &queue.RecvWR{ID: 666})
	}
	p.run(time.Second)
	sequence(t, "send", each(p.a.completions[qp.SendSide], idOf), 1)
	sequence(t, "receive", each(p.b.completions[qp.RecvSide], idOf), 9)
	p.wantCopied(span(0, 3*mtu))
}

// A successor has only the ring to go by, and the program may have changed it.
func TestResumeFromAScribbledRing(t *testing.T) {
	shrink := func(w queue.SendWR) func(*node) {
		return func(n *node) {
			n.SendRing.Write(0, &w)
			n.post(work(2, ib.WRWrite, span(0, 8*mtu)))
		}
	}
	for name, scribble := range map[string]func(*node){
		"request withdrawn":   func(n *node) { n.SendRing.SetProducer(0) },
		"request made inline": shrink(queue.SendWR{Opcode: ib.WRWrite, Flags: ib.SendInline, Inline: []byte{1}}),
		"request made a READ": shrink(work(1, ib.WRRead, span(0, 2*mtu))),
	} {
		t.Run(name, func(t *testing.T) {
			p := newPair(t, func(s *setup) { s.tuning.AckInterval = 2 })
			p.a.post(work(1, ib.WRWrite, span(0, 4*mtu)))
			p.deliver(p.emit(p.a)[:2]...)
			p.deliver(p.emit(p.b)...)
			scribble(p.a)
			p.a.crash()
			equal(t, "frames", len(p.emit(p.a)), 0)
			p.a.wantState(ib.QPError)
			p.a.wantEvents(ib.EventQPFatal)
		})
	}
}
