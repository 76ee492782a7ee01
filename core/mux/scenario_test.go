package mux_test

import (
	"bytes"
	"math"
	"testing"
	"time"

	"github.com/verbena-rdma/verbena/core/cm"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/mad"
	"github.com/verbena-rdma/verbena/core/must"
	"github.com/verbena-rdma/verbena/core/mux"
)

var infiniBand = []ib.LinkLayer{ib.LinkInfiniBand}

func TestScenario01_CollidingIDsGetDistinctWireIDs(t *testing.T) {
	on(t, bothLinks, func(r *rig) {
		first := senderID(r.arrives(r.vf1, r.peer, r.vf1.req(r.peer, 5)))
		second := senderID(r.arrives(r.vf2, r.peer, r.vf2.req(r.peer, 5)))
		if first == second {
			r.Fatalf("both have wire id %v", first)
		}
		r.equal("vf2's id", receiverID(r.arrives(r.peer, r.vf2, r.peer.rep(91, second))), 5)
		r.equal("vf1's id", receiverID(r.arrives(r.peer, r.vf1, r.peer.rep(90, first))), 5)
	})
}

func TestScenario02_AResentREQKeepsItsWireID(t *testing.T) {
	on(t, bothLinks, func(r *rig) {
		sent := mad.Encode(r.vf1.req(r.peer, 5))
		sent[18], sent[24+24] = 0xEE, 0xEE // Reserved bytes.
		first := r.sendPacket(r.vf1, r.vf1.packetTo(r.peer, sent))
		r.at(6.144)
		again := r.sendPacket(r.vf1, r.vf1.packetTo(r.peer, sent))
		if !again.onWire || again.MAD != first.MAD || senderID(again.MAD) == 5 ||
			!bytes.Equal(again.MAD[:24], sent[:24]) || !bytes.Equal(again.MAD[28:], sent[28:]) {
			r.Errorf("sent\n%x, and the wire had\n%x and then\n%x", sent, first.MAD, again.MAD)
		}
	})
}

func TestScenario03_AnMRAMakesTheMappingThatTheREPUses(t *testing.T) {
	on(t, bothLinks, func(r *rig) {
		r.unchanged(r.peer, r.vf2, r.peer.req(r.vf2, 90))
		r.holds(r.vf2, 0, 1)
		wire := senderID(r.arrives(r.vf2, r.peer, &mad.MRA{LocalID: 5, RemoteID: 90, ServiceTimeout: 24}))
		r.holds(r.vf2, 1, 1)
		r.equal("the REP's id", senderID(r.arrives(r.vf2, r.peer, r.vf2.rep(5, 90))), wire)
		r.equal("the RTU's id", receiverID(r.arrives(r.peer, r.vf2, &mad.RTU{LocalID: 90, RemoteID: wire})), 5)
		r.holds(r.vf2, 1, 0)
	})
}

func TestAnMRAThatItsREPHasOvertakenLeavesTheMappingAlone(t *testing.T) {
	on(t, bothLinks, func(r *rig) {
		late := &mad.MRA{LocalID: 5, RemoteID: 90, ServiceTimeout: 24}
		r.unchanged(r.peer, r.vf2, r.peer.req(r.vf2, 90))
		wire := senderID(r.arrives(r.vf2, r.peer, r.vf2.rep(5, 90)))
		r.equal("the MRA's id", senderID(r.arrives(r.vf2, r.peer, late)), wire)
		r.equal("the RTU's id", receiverID(r.arrives(r.peer, r.vf2, &mad.RTU{LocalID: 90, RemoteID: wire})), 5)
		r.equal("the MRA's id once established", senderID(r.arrives(r.vf2, r.peer, late)), wire)
		r.holds(r.vf2, 1, 0)
	})
}

func TestScenario04_WhatCannotBeRoutedIsDropped(t *testing.T) {
	on(t, bothLinks, func(r *rig) {
		nobody := newStation(r.Link, 1, 9)
		r.dropped(r.pass(r.peer, nobody, r.peer.req(nobody, 90)), mux.DropNoFunction)
		r.dropped(r.pass(r.vf1, r.peer, &mad.RTU{LocalID: 5, RemoteID: 90}), mux.DropNoMapping)
		r.dropped(r.pass(r.peer, r.vf1, r.peer.rep(90, 5)), mux.DropNoMapping)
		if !r.Empty() {
			r.Error("a dropped message left an entry")
		}
	})
}

func TestScenario05_AMappingOutlivesADREQByTheDelay(t *testing.T) {
	for _, outgoing := range []bool{true, false} {
		on(t, bothLinks, func(r *rig) {
			var wire mad.CommID
			disconnect := func() {
				if outgoing {
					r.equal("the DREQ's id", senderID(r.arrives(r.vf1, r.peer, dreq(5, 90))), wire)
				} else {
					r.equal("the DREQ's id", receiverID(r.arrives(r.peer, r.vf1, dreq(90, wire))), 5)
				}
			}
			answerAt := func(seconds float64, passes bool) {
				r.Helper()
				r.at(seconds)
				from, to, drep := r.vf1, r.peer, &mad.DREP{LocalID: 5, RemoteID: 90}
				if outgoing {
					from, to, drep = r.peer, r.vf1, &mad.DREP{LocalID: 90, RemoteID: wire}
				}
				if passes {
					r.arrives(from, to, drep)
				} else {
					r.dropped(r.pass(from, to, drep), mux.DropNoMapping)
				}
			}
			wire = r.connect(r.vf1, r.peer, 5, 90)
			disconnect()
			answerAt(29, true)
			answerAt(31, false)

			r.at(100)
			wire = r.connect(r.vf1, r.peer, 5, 90)
			disconnect()
			r.at(120)
			disconnect()
			answerAt(149, true)
			answerAt(151, false)
		})
	}
}

func TestScenario06_APeerThatGivesUpFindsItsFunction(t *testing.T) {
	// Counting on from either of these reaches both forbidden wire ids.
	for _, last := range []mad.CommID{math.MaxUint32 - 1, math.MaxUint32} {
		on(t, bothLinks, func(r *rig) {
			r.LastID = last
			bystander := r.connect(r.vf1, r.peer, 5, 80)
			r.equal("the first wire id", bystander, 1)
			r.unchanged(r.peer, r.vf2, r.peer.req(r.vf2, 90))
			r.unchanged(r.peer, r.vf2, r.peer.giveUp(90))
			r.at(31)
			r.holds(r.vf2, 0, 0)
			r.equal("the bystander's id", receiverID(r.arrives(r.peer, r.vf1, dreq(80, bystander))), 5)
		})
	}
}

func TestScenario07_TwoPeersGiveUpWithOneID(t *testing.T) {
	on(t, bothLinks, func(r *rig) {
		r.unchanged(r.peer, r.vf1, r.peer.req(r.vf1, 90))
		r.unchanged(r.other, r.vf2, r.other.req(r.vf2, 90))
		// After an MRA the next REQ is over a minute away, and may be lost.
		r.arrives(r.vf2, r.other, &mad.MRA{LocalID: 5, RemoteID: 90, ServiceTimeout: 24})
		r.at(60)
		r.unchanged(r.peer, r.vf1, r.peer.giveUp(90))
		r.at(600)
		r.unchanged(r.other, r.vf2, r.other.giveUp(90))
		if r.at(631); !r.Empty() {
			r.Errorf("left over: %+v", r.saved)
		}
	})
}

func TestScenario08_AFunctionAbandonsItsREQ(t *testing.T) {
	on(t, bothLinks, func(r *rig) {
		peer := r.realPeer()
		req := r.arrives(r.vf1, r.peer, r.vf1.req(r.peer, 5))
		peer.hear(r.vf1, req)
		r.at(10)
		rej := r.arrives(r.vf1, r.peer, r.vf1.giveUp(5))
		r.equal("the REJ's id", senderID(rej), senderID(req))
		if n := peer.hear(r.vf1, rej); n.Event != cm.REJReceived {
			r.Errorf("the peer had %+v", n)
		}
		r.at(39)
		r.holds(r.vf1, 1, 0)
		r.at(41)
		r.holds(r.vf1, 0, 0)
	})
}

func TestScenario09_AFunctionRejects(t *testing.T) {
	on(t, bothLinks, func(r *rig) {
		r.unchanged(r.peer, r.vf1, r.peer.req(r.vf1, 90))
		r.unchanged(r.vf1, r.peer, &mad.REJ{RemoteID: 90, Subject: mad.SubjectREQ, Reason: mad.RejectConsumer})

		peer := r.realPeer()
		req := r.arrives(r.vf1, r.peer, r.vf1.req(r.peer, 5))
		peer.hear(r.vf1, req)
		rep := must.Get(peer.conn.SendREP(time.Time{}, cm.REPParams{QP: cm.QPParams{QPN: qpn}}, nil))[0].(cm.Send).MAD
		peer.table.Update(peer.conn)
		r.arrives(r.peer, r.vf1, must.Get(mad.Decode(&rep)))
		rej := r.arrives(r.vf1, r.peer, &mad.REJ{LocalID: 5, RemoteID: peer.conn.ID(), Subject: mad.SubjectREP, Reason: mad.RejectConsumer})
		r.equal("the REJ's id", senderID(rej), senderID(req))
		if n := peer.hear(r.vf1, rej); n.Event != cm.REJReceived || n.Reason != mad.RejectConsumer {
			r.Errorf("the peer had %+v", n)
		}
		if r.at(31); !r.Empty() {
			r.Errorf("left over: %+v", r.saved)
		}
	})
}

func TestScenario10_SIDR(t *testing.T) {
	on(t, bothLinks, func(r *rig) {
		wire := senderID(r.arrives(r.vf1, r.peer, &mad.SIDRREQ{RequestID: 5}))
		r.equal("the request id", senderID(r.arrives(r.peer, r.vf1, &mad.SIDRREP{RequestID: wire})), 5)
		r.at(31)
		r.holds(r.vf1, 0, 0)

		// Where a REQ has its destination, this one names another function.
		m, decoy := mad.Encode(&mad.SIDRREQ{RequestID: 90}), r.vf3.gid()
		copy(m[96:], decoy[:])
		p := r.peer.packetTo(r.vf2, m)
		if r.Link == ib.LinkInfiniBand {
			if o := r.receivePacket(p); o.fn != mux.PF {
				r.Errorf("with no GRH it went to function %d", o.fn)
			}
			p.Source, p.Dest = r.peer.gid(), r.vf2.gid()
		}
		if o := r.receivePacket(p); o.fn != r.vf2.fn || o.MAD != m {
			r.Errorf("it went to function %d as %x", o.fn, o.MAD)
		}
		r.unchanged(r.vf2, r.peer, &mad.SIDRREP{RequestID: 90})
	})
}

func TestScenario11_AReusedIDGetsANewMapping(t *testing.T) {
	for _, active := range []bool{true, false} {
		on(t, bothLinks, func(r *rig) {
			old := r.connect(r.vf1, r.peer, 5, 90)
			r.arrives(r.vf1, r.peer, dreq(5, 90))
			r.at(10)
			var wire mad.CommID
			if active {
				wire = r.connect(r.vf1, r.peer, 5, 91)
			} else {
				r.arrives(r.peer, r.vf1, r.peer.req(r.vf1, 91))
				wire = senderID(r.arrives(r.vf1, r.peer, r.vf1.rep(5, 91)))
				r.arrives(r.peer, r.vf1, &mad.RTU{LocalID: 91, RemoteID: wire})
			}
			r.dropped(r.pass(r.peer, r.vf1, &mad.REJ{LocalID: 90, RemoteID: old}), mux.DropNoMapping)
			r.at(60)
			r.equal("the DREQ's id", senderID(r.arrives(r.vf1, r.peer, dreq(5, 91))), wire)
			r.equal("the DREP's id", receiverID(r.arrives(r.peer, r.vf1, &mad.DREP{LocalID: 91, RemoteID: wire})), 5)
		})
	}
}

func TestScenario12_Partitions(t *testing.T) {
	on(t, bothLinks, func(r *rig) {
		wire := r.connect(r.vf3, r.peer, 5, 90)
		r.vf1.Ports[0].PKeys = []ib.PKey{ib.DefaultPKey, 0x0001}
		r.vf2.Ports[0].PKeys = []ib.PKey{0x0001, ib.DefaultPKey, 0x8001}
		in := func(to *station, msg mad.Message) outcome {
			p := r.peer.packetTo(to, mad.Encode(msg))
			p.PKey = 0x8001
			return r.receivePacket(p)
		}
		for id, c := range []struct {
			vf    *station
			index uint16
		}{{r.vf1, 1}, {r.vf2, 2}} {
			o := in(c.vf, r.peer.req(c.vf, mad.CommID(80+id)))
			if index, _ := c.vf.Ports[0].PKeyIndex(o.PKey); o.fn != c.vf.fn || index != c.index {
				r.Errorf("function %d got it at index %d; want %d at %d", o.fn, index, c.vf.fn, c.index)
			}
		}
		r.dropped(in(r.vf3, dreq(90, wire)), mux.DropPKey)
		r.at(1000)
		r.holds(r.vf3, 1, 0)
	})
}

func TestScenario13_TheTIDCarriesTheFunction(t *testing.T) {
	on(t, infiniBand, func(r *rig) {
		const get, getResponse, performance = 0x01, 0x81, 0x04
		m := mad.MAD{mad.BaseVersion, performance, 1, get}
		m.SetTID(0x0011223344556677)
		sent := r.sendPacket(r.vf3, r.vf3.packetTo(r.peer, m))
		if !sent.onWire || sent.MAD.TID() != 0x0311223344556677 {
			r.Fatalf("it left with TID %v", sent.MAD.TID())
		}
		r.dropped(r.sendPacket(r.vf3, r.vf3.packetTo(r.peer, sent.MAD)), mux.DropTID)
		sent.MAD[3] = getResponse
		if o := r.receivePacket(r.peer.packetTo(r.vf3, sent.MAD)); o.fn != 3 || o.MAD.TID() != m.TID() {
			r.Errorf("the response went to function %d with TID %v", o.fn, o.MAD.TID())
		}
	})
}

func TestScenario14_Shutdown(t *testing.T) {
	on(t, bothLinks, func(r *rig) {
		live, neighbour := r.connect(r.vf1, r.peer, 5, 90), r.connect(r.vf2, r.peer, 5, 91)
		for _, vf := range []*station{r.vf1, r.vf2} {
			r.connect(vf, r.peer, 6, 92)
			r.arrives(vf, r.peer, dreq(6, 92))
			r.arrives(r.peer, vf, r.peer.req(vf, 93+mad.CommID(vf.fn)))
		}
		r.detach(r.vf1.fn)
		r.holds(r.vf1, 0, 0)
		r.holds(r.vf2, 2, 1)

		stray := dreq(90, live)
		stray.TID = 0x1234
		o := r.pass(r.peer, r.vf1, stray)
		want := r.vf1.packetTo(r.peer, mad.Encode(&mad.DREP{Header: stray.Header, LocalID: live, RemoteID: 90}))
		if want.HopLimit = cm.DefaultHopLimit; !o.onWire || o.fn != mux.Nobody || o.Packet != want {
			r.Errorf("a later DREQ gave %+v", o)
		}
		r.dropped(r.pass(r.peer, r.vf1, r.peer.req(r.vf1, 99)), mux.DropFunctionDown)
		r.dropped(r.pass(r.vf1, r.peer, r.vf1.req(r.peer, 7)), mux.DropFunctionDown)
		r.equal("the neighbour's id", receiverID(r.arrives(r.peer, r.vf2, dreq(91, neighbour))), 5)

		r.Close()
		r.restarts = false
		r.dropped(r.pass(r.peer, r.vf2, dreq(91, neighbour)), mux.DropNoFunction)
		if _, pending := r.Mux.Deadline(); pending || !r.Empty() || len(r.saved) > 0 {
			r.Errorf("after the shutdown: a timer %t, entries %+v", pending, r.saved)
		}
	})
}
