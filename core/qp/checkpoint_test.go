package qp_test

import (
	"fmt"
	"reflect"
	"testing"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/qp"
)

// receiveAndFail gives n all the frames, and has the nth store fail: at once,
// or only after the last frame.
func (p *pair) receiveAndFail(n *node, frames []frame, nth int, late bool) {
	var (
		before qp.Checkpoint
		staged outcome
		stores int
	)
	for _, f := range frames {
		equal(p.t, "whether the store may wait", n.MayStoreLate(&f.Burst), true)
		n.beforeStore = func() {
			if stores++; stores == nth {
				before, staged = n.Checkpoint(f.Op), n.staged
			}
		}
		n.unmapped = !late && stores == nth-1
		n.Receive(p.now, &f.Burst)
	}
	if n.beforeStore, n.unmapped = nil, false; late {
		n.staged.completions, n.staged.solicited = staged.completions, staged.solicited
		n.StoreFailed(&before, errUnmapped)
	}
	n.commit()
}

func TestAStoreThatFailsLateEndsAsOneThatFailsAtOnce(t *testing.T) {
	const messages, packets = 3, 2
	for _, op := range []ib.WROpcode{ib.WRSend, ib.WRWrite, ib.WRWriteImm, ib.WRRead} {
		for nth := 1; nth <= messages*packets; nth++ {
			t.Run(fmt.Sprint(op, " store ", nth), func(t *testing.T) {
				var told [2][2]outcome
				for i, late := range []bool{false, true} {
					p := newPair(t)
					for id := range uint64(messages) {
						p.b.postRecv(id, span(0, packets*mtu))
						p.a.post(work(id, op, span(0, packets*mtu)))
					}
					if op == ib.WRRead {
						p.deliver(p.emit(p.a)...)
						p.receiveAndFail(p.a, p.emit(p.b), nth, late)
					} else {
						p.receiveAndFail(p.b, p.emit(p.a), nth, late)
					}
					p.settle()
					p.a.wantState(ib.QPError)
					told[i] = [2]outcome{p.a.outcome, p.b.outcome}
				}
				if !reflect.DeepEqual(told[0], told[1]) {
					t.Errorf("at once: %+v\nlate:    %+v", told[0], told[1])
				}
			})
		}
	}
}

func TestAStoreThatFailsAfterTheQueuePairHasIsNotCompleted(t *testing.T) {
	p := newPair(t)
	for id := range uint64(3) {
		p.a.post(work(id, ib.WRRead, span(0, 8)))
	}
	p.deliver(p.emit(p.a)...)
	answers := p.emit(p.b)
	answers[2].Payload = answers[2].Payload[:4]
	p.receiveAndFail(p.a, answers, 2, true)
	p.a.wantSends(ib.WCSuccess, ib.WCFlushed, ib.WCFlushed)
}
