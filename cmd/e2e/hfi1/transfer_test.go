package hfi1

import (
	"errors"
	"fmt"
	"testing"

	"github.com/verbena-rdma/verbena/actors/rdma"
	"github.com/verbena-rdma/verbena/cmd/internal/e2etest"
	"github.com/verbena-rdma/verbena/conf"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/must"
)

func TestLargeTransfersGoByTID(t *testing.T) {
	onBothLayouts(t, nil, func(t *testing.T, a, b *host) {
		connect(a, b, 16*mib).transfer(t, 8*mib)
		for _, h := range []*host{a, b} {
			h.wantCount("tid_write_segments", 64)
			h.wantCount("tid_read_segments", 64)
		}
	})
}

func TestEachEndKeepsItsOwnParameters(t *testing.T) {
	a, b := startHosts(t, twoStacks,
		conf.Options{"jkey": 40, "contexts": 3, "urgent": true, "offload": false},
		conf.Options{"max_len": "64 KiB", "max_read": 2, "max_write": 7, "contiguous_pages": 4})
	connect(a, b, 2*mib).transfer(t, mib)
	b.wantCount("tid_write_segments", 32)
	a.wantCount("tid_read_segments", 32)
	connect(b, a, 2*mib).transfer(t, mib)
	a.wantCount("tid_write_segments", 32+8)
}

func TestPlainRCWithAPeerThatLacksIt(t *testing.T) {
	for _, off := range []string{"opfn", "tid_rdma"} {
		a, b := startHosts(t, localWire, nil, conf.Options{off: false})
		connect(a, b, mib).transfer(t, mib)
		a.wantCount("tid_write_segments", 0)
		a.wantCount("tid_read_segments", 0)
		a.wantCount("opfn_refused", map[string]uint64{"tid_rdma": 1}[off])
	}
}

func TestOnePercentLoss(t *testing.T) {
	onBothLayouts(t, nil, func(t *testing.T, a, b *host) {
		c := connect(a, b, 8*mib)
		for _, h := range []*host{a, b} {
			h.Fault("on=packet,probability=0.01,do=drop,device=" + h.Name)
		}
		c.transfer(t, mib)
		b.wantCount("tid_write_segments", 32)
		a.wantCount("tid_read_segments", 32)
		b.wantSome("tid_tx_naks")
		a.wantIdle()
		b.wantIdle()
	})
}

func TestRulesMatchEachOpcode(t *testing.T) {
	onBothLayouts(t, nil, func(t *testing.T, a, b *host) {
		c := connect(a, b, mib)
		// The stacks fail the test if a rule has not fired.
		for h, opcodes := range map[*host][]string{
			a: {"write_req", "write_data", "write_data_last", "resync", "read_req"}, b: {"write_resp", "ack", "read_resp"},
		} {
			for _, opcode := range opcodes {
				h.Fault("on=packet.tid_" + opcode + ",nth=1,do=drop")
			}
		}
		b.Fault("on=packet.tid_read_resp,nth=100,do=corrupt")
		c.transfer(t, mib)
		a.wantSome("tid_resyncs", "drops/icrc")
	})
}

func TestRulesCanRefuseTIDRequests(t *testing.T) {
	a, b := startHosts(t, localWire, nil, nil)
	for op, opcode := range map[ib.WROpcode]string{ib.WRWrite: "tid_write_req", ib.WRRead: "tid_read_req"} {
		for _, direction := range []string{"tx", "rx"} {
			c := connect(a, b, mib)
			a.Fault(fmt.Sprintf("on=packet.%s,direction=%s,nth=1,do=rnr", opcode, direction))
			c.transfer(t, mib)
			a.Fault(fmt.Sprintf("on=packet.%s,direction=%s,nth=1,do=fail,status=REM_ACCESS_ERR", opcode, direction))
			if err := c.start(op, mib)(); !errors.Is(err, ib.WCRemoteAccessError) {
				t.Errorf("%s %s: got %v", direction, opcode, err)
			}
		}
	}
}

// Each segment needs 64 of the 72 entries, so eight connections take turns.
func TestWithTheArrayNearlyExhausted(t *testing.T) {
	onBothLayouts(t, conf.Options{"array_entries": 72, "contiguous_pages": 1, "flows": 4}, func(t *testing.T, a, b *host) {
		var connections []*connection
		for range 4 {
			connections = append(connections, connect(a, b, mib), connect(b, a, mib))
		}
		for round := range bothWays {
			var finishes []func() error
			for i, c := range connections {
				finishes = append(finishes, c.start(bothWays[(i/2+round)%2], 512*kib))
			}
			for _, finish := range finishes {
				if err := finish(); err != nil {
					t.Fatal(err)
				}
			}
		}
		for _, h := range []*host{a, b} {
			h.wantCount("tid_write_segments", 32)
			h.wantCount("tid_read_segments", 32)
			h.wantSome("tid_waits")
			h.wantIdle()
		}
	})
}

func TestClosingAQueuePairFreesWhatItHolds(t *testing.T) {
	a, b := startHosts(t, localWire, nil, conf.Options{"flows": 1})
	holder, waiter := connect(a, b, mib), connect(a, b, mib)
	a.Fault(fmt.Sprintf("on=packet.tid_write_data,qp=%d,do=drop", holder.qp.Number()))
	holder.start(ib.WRWrite, mib)
	e2etest.Await(t, "four segments to be mapped", func() bool { return b.usage() == "1 8 0" })
	finish := waiter.start(ib.WRWrite, mib)
	e2etest.Await(t, "the second connection to wait", func() bool { return b.usage() == "1 8 1" })
	must.Do(holder.peer.Close())
	must.Do(finish())
	b.wantIdle()
	b.wantCount("tid_reaped", 0)
}

func TestADriverResumesInMidTransfer(t *testing.T) {
	onBothLayouts(t, conf.Options{"contiguous_pages": 16}, func(t *testing.T, a, b *host) {
		c := connect(a, b, 4*mib)
		for h, triggers := range map[*host][]string{
			a: {"tid_write_data,nth=100", "tid_read_resp,direction=rx,nth=100"},
			b: {"tid_write_data,direction=rx,nth=700", "tid_read_resp,nth=700"},
		} {
			for _, trigger := range triggers {
				h.Fault("on=packet." + trigger + ",do=kill,target=driver/hfi1")
			}
		}
		c.transfer(t, 2*mib)
		a.wantIdle()
		b.wantIdle()
	})
}

func TestDatagramsHaveNoGRHUnlessAsked(t *testing.T) {
	const qkey = 0x11111111
	onBothLayouts(t, nil, func(t *testing.T, a, b *host) {
		ready := func(h *host) *rdma.QP {
			qp := must.Get(h.device().NewQP(rdma.QPConfig{Type: ib.UD, Cap: ib.QPCap{InlineBytes: 16}}))
			must.Do(qp.Modify(ib.QPAttr{State: ib.QPInit, Port: 1, QKey: qkey}, ib.AttrState|ib.AttrPort|ib.AttrPKeyIndex|ib.AttrQKey))
			must.Do(qp.Modify(ib.QPAttr{State: ib.QPReadyToReceive}, ib.AttrState))
			must.Do(qp.Modify(ib.QPAttr{State: ib.QPReadyToSend}, ib.AttrState|ib.AttrSendPSN))
			return qp
		}
		from, to, buffer := ready(a), ready(b), b.buffer(4096)
		gid := b.device().Attr().Ports[0].GIDs[0]
		for _, global := range []bool{false, true} {
			address := must.Get(a.device().NewAddress(ib.Address{Port: 1, DLID: b.Ports[0].LID, SL: 5, Global: global, DGID: gid}))
			must.Do(to.PostRecv(0, buffer.Span(0, 100)))
			must.Do(from.Post(rdma.Work{Op: ib.WRSend, Inline: []byte("hello"), To: rdma.Destination{Address: address, QP: to.Number(), QKey: qkey}}))
			got := must.Get(to.RecvCQ().Next(b.ctx))
			if data := buffer.Bytes(); got.Flags&ib.WCWithGRH != 0 != global || got.SLID != a.Ports[0].LID || got.SL != 5 ||
				string(data[40:got.Bytes]) != "hello" || global && ib.GID(data[24:]) != gid {
				t.Errorf("global is %v, and the receive %+v with %x", global, got, data[:45])
			}
		}
	})
}
