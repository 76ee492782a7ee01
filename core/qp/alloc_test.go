package qp_test

import (
	"testing"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/packet"
	"github.com/verbena-rdma/verbena/core/qp"
	"github.com/verbena-rdma/verbena/core/queue"
)

func TestSteadyStateAllocatesNothing(t *testing.T) {
	for kind, lastOp := range map[ib.QPType]ib.WROpcode{ib.RC: ib.WRFetchAdd, ib.UC: ib.WRSendImm, ib.UD: ib.WRSendImm} {
		p := newPair(t, service(kind), probing)
		requests := []queue.SendWR{work(0, ib.WRSend, span(0, 0))}
		requests[0].Flags, requests[0].Inline = ib.SendSignaled|ib.SendInline, []byte("inline")
		length, receives := 3*mtu, 4
		if kind == ib.UD {
			length, receives = mtu, 3
		}
		for op := range lastOp + 1 {
			if kind != ib.UD || op >= ib.WRSend {
				requests = append(requests, work(0, op, span(0, length)))
			}
		}
		list, burst := []ib.SGE{span(0, mtu), span(mtu, 3*mtu)}, new(packet.Burst)
		round := func() {
			for range receives {
				p.b.postRecv(0, list...)
			}
			p.a.post(requests...)
			for _, n := range p.nodes() {
				for ; n.Next(p.now, burst); n.Sent() {
					n.peer.Receive(p.now, burst)
					n.peer.commit()
				}
				n.commit()
			}
			if len(p.a.completions[qp.SendSide]) != len(requests) || len(p.b.completions[qp.RecvSide]) != receives {
				t.Fatalf("%v: the round did not finish", kind)
			}
			p.a.clear()
			p.b.clear()
		}
		for range 16 {
			round() // Each slot of the request list gets its SGEs when it is first used.
		}
		equal(t, kind.String()+" allocations", testing.AllocsPerRun(100, round), 0)
	}
}
