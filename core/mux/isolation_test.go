package mux_test

import (
	"slices"
	"testing"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/mad"
	"github.com/verbena-rdma/verbena/core/mux"
)

func TestAFunctionCannotSpeakForAnother(t *testing.T) {
	on(t, bothLinks, func(r *rig) {
		victim := r.connect(r.vf1, r.peer, 5, 90)
		forged := func(change func(*mad.REQ)) mad.Message {
			req := r.vf2.req(r.peer, 6)
			change(req)
			return req
		}
		for _, msg := range []mad.Message{
			forged(func(req *mad.REQ) { req.LocalGUID = r.vf1.GUID }),
			forged(func(req *mad.REQ) { req.Primary.LocalGID = r.vf1.gid() }),
			forged(func(req *mad.REQ) { req.Alternate = mad.Path{LocalLID: 1, LocalGID: r.vf1.gid()} }),
			r.vf1.rep(6, 91),
			&mad.LAP{Path: mad.Path{LocalGID: r.vf1.gid()}},
			&mad.REJ{LocalID: victim, RemoteID: 90, Subject: mad.SubjectOther, Reason: mad.RejectConsumer},
		} {
			r.dropped(r.pass(r.vf2, r.peer, msg), mux.DropForeignSource)
		}

		p := r.vf2.packetTo(r.peer, mad.Encode(r.vf2.req(r.peer, 6)))
		foreignGID, foreignPKey := p, p
		foreignGID.Source, foreignPKey.PKey = r.vf1.gid(), 0x8001
		r.dropped(r.sendPacket(r.vf2, foreignGID), mux.DropForeignSource)
		r.dropped(r.sendPacket(r.vf2, foreignPKey), mux.DropPKey)
		r.vf2.Ports[0].PKeys = []ib.PKey{0x0001}
		r.dropped(r.sendPacket(r.vf2, foreignPKey), mux.DropPKey) // A limited member cannot pose as a full one.
		r.vf2.Ports[0].PKeys = []ib.PKey{ib.DefaultPKey}

		// Neither the victim's id nor its wire id means anything from another function.
		for _, id := range []mad.CommID{5, victim} {
			if o := r.pass(r.vf2, r.peer, dreq(id, 90)); o.onWire || o.fn != r.vf2.fn || o.MAD.Attribute() != mad.AttrDREP {
				r.Errorf("a DREQ with id %v: %+v", id, o)
			}
		}
		if id := senderID(r.arrives(r.vf2, r.peer, r.vf1.giveUp(victim))); id == victim {
			r.Error("a REJ left with the victim's wire id")
		}
		r.at(1000)
		r.holds(r.vf1, 1, 0)
	})
}

func TestOnlyItsPeerEndsAMapping(t *testing.T) {
	on(t, bothLinks, func(r *rig) {
		wire := r.connect(r.vf1, r.peer, 5, 90)
		r.dropped(r.pass(r.other, r.vf1, dreq(90, wire)), mux.DropWrongPeer)
		misaddressed := r.peer.packetTo(r.vf2, mad.Encode(dreq(90, wire)))
		misaddressed.Dest = r.vf2.gid()
		r.dropped(r.receivePacket(misaddressed), mux.DropWrongFunction)

		// The function's CM ignores each of these, so the connection lives.
		r.arrives(r.peer, r.vf1, dreq(91, wire))
		r.arrives(r.peer, r.vf1, &mad.DREQ{LocalID: 90, RemoteID: wire, RemoteQPN: qpn + 1})
		r.arrives(r.peer, r.vf1, &mad.REJ{RemoteID: wire, Subject: mad.SubjectREQ})
		r.arrives(r.peer, r.vf1, &mad.SIDRREP{RequestID: wire})
		badVersion := r.peer.packetTo(r.vf1, mad.Encode(dreq(90, wire)))
		badVersion.MAD[2] = 1
		r.equal("its id", receiverID(r.receivePacket(badVersion).MAD), 5)
		// This REJ of someone's REQ echoes a vendor id that happens to be 5.
		r.unchanged(r.vf1, r.other, &mad.REJ{LocalID: 5, RemoteID: 70, Subject: mad.SubjectREQ, Reason: mad.RejectBadServiceID})
		r.at(1e6)
		r.holds(r.vf1, 1, 0)
	})
}

func TestAnAlternatePathIsThePeersToo(t *testing.T) {
	on(t, infiniBand, func(r *rig) {
		wire := r.connect(r.vf1, r.peer, 5, 90)
		lap := &mad.LAP{LocalID: 90, RemoteID: wire, RemoteQPN: qpn, Path: mad.Path{LocalLID: r.other.lid()}}
		r.equal("the LAP's id", receiverID(r.arrives(r.peer, r.vf1, lap)), 5)
		r.equal("the APR's id", senderID(r.arrives(r.vf1, r.peer, &mad.APR{LocalID: 5, RemoteID: 90})), wire)
		r.arrives(r.other, r.vf1, dreq(90, wire))

		req := r.vf2.req(r.peer, 5)
		req.Alternate = mad.Path{LocalLID: 1, LocalGID: r.vf2.gid(), RemoteLID: r.other.lid()}
		r.arrives(r.other, r.vf2, r.other.rep(91, senderID(r.arrives(r.vf2, r.peer, req))))
	})
}

func TestAFloodOfREQsHitsItsOwnCap(t *testing.T) {
	on(t, bothLinks, func(r *rig) {
		for id := range mad.CommID(rigCap) {
			r.arrives(r.vf1, r.peer, r.vf1.req(r.peer, 1+id))
		}
		r.dropped(r.pass(r.vf1, r.peer, r.vf1.req(r.peer, 100)), mux.DropMappingCap)
		r.arrives(r.vf1, r.peer, r.vf1.req(r.peer, 1))
		r.connect(r.vf2, r.peer, 100, 90)

		// A connection that has ended gives way, the oldest first.
		for _, id := range []mad.CommID{3, 2} {
			r.at(float64(4 - id))
			r.arrives(r.vf1, r.peer, r.vf1.giveUp(id))
		}
		if o := r.pass(r.vf1, r.peer, r.vf1.req(r.peer, 100)); !o.onWire || o.counted != mux.Evictions {
			r.Errorf("with a dying mapping to spare: %+v", o)
		}
		if slices.ContainsFunc(r.Entries(r.vf1.fn), func(e mux.Entry) bool { return e.LocalID == 3 }) {
			r.Error("the oldest dying mapping is still there")
		}
		r.holds(r.vf1, rigCap, 0)

		// A flood from outside fills the request table, and shuts nobody out.
		for id := range mad.CommID(2 * rigCap) {
			r.unchanged(r.peer, r.vf3, r.peer.req(r.vf3, 1+id))
		}
		r.holds(r.vf3, 0, rigCap)
		if n := r.counts[r.vf3.fn][mux.UntrackedREQs]; n != rigCap {
			r.Errorf("%d REQs were untracked", n)
		}
	})
}

func TestAFullQueueHoldsUpNoOtherFunction(t *testing.T) {
	r := newRig(t, ib.LinkEthernet)
	wire := r.connect(r.vf1, r.peer, 5, 90)
	arrive := func(to *station, msg mad.Message) { r.Receive(r.now, new(r.peer.packetTo(to, mad.Encode(msg)))) }
	for id := range mad.CommID(rigCap) {
		arrive(r.vf1, &mad.SIDRREQ{RequestID: id})
	}
	arrive(r.vf1, dreq(90, wire))
	arrive(r.vf2, &mad.SIDRREQ{RequestID: 100})
	if r.counts[r.vf1.fn][mux.DropQueueCap] != 1 || r.Entries(r.vf1.fn)[0].Dying {
		t.Errorf("a DREQ at a full queue left %+v", r.Entries(r.vf1.fn))
	}

	var order []mad.CommID
	room := 0
	deliver := func(_ mux.Function, p *mux.Packet) bool {
		if room--; room >= 0 {
			order = append(order, senderID(p.MAD))
		}
		return room >= 0
	}
	for room = 1; r.Drain(deliver); {
		room = 1
	}
	if want := []mad.CommID{0, 100, 1, 2, 3, 4, 5, 6, 7}; !slices.Equal(order, want) {
		t.Errorf("delivered %v, want %v", order, want)
	}
}

func TestOtherClasses(t *testing.T) {
	message := func(method mad.Method, tid mad.TID) mad.MAD {
		m := mad.MAD{mad.BaseVersion, 0x03, 2, byte(method)}
		m.SetTID(tid)
		return m
	}
	r := newRig(t, ib.LinkInfiniBand)
	for method := range mad.Method(255) {
		want := mad.TID(7)
		if slices.Contains([]mad.Method{1, 2, 6, 0x12, 0x13, 0x14, 0x15}, method) {
			want |= 2 << 56
		}
		if o := r.sendPacket(r.vf2, r.vf2.packetTo(r.peer, message(method, 7))); !o.onWire || o.MAD.TID() != want {
			t.Errorf("method %#x left with TID %v, want %v", method, o.MAD.TID(), want)
		}
	}
	for name, c := range map[string]struct {
		method    mad.Method
		tid, want mad.TID
		dest      ib.GID
		fn        mux.Function
	}{
		"a request":            {method: 0x01, tid: 2 << 56, want: 2 << 56, fn: mux.PF},
		"a request with a GRH": {method: 0x01, tid: 2 << 56, want: 2 << 56, dest: r.vf1.gid(), fn: 1},
		"the PF's own":         {method: 0x81, tid: 255 << 56, want: 255 << 56, fn: mux.PF},
		"a GRH overrides":      {method: 0x81, tid: 2 << 56, dest: r.vf1.gid(), fn: 1},
		"from the SA":          {method: 0x81, tid: 2 << 56, dest: ib.GUID(0x0200000000000002).LinkLocal(), fn: 2},
		"an unknown GUID":      {method: 0x81, tid: 2 << 56, want: 2 << 56, dest: r.other.gid(), fn: mux.Nobody},
		"an absent function":   {method: 0x81, tid: 9 << 56, want: 9 << 56, fn: mux.Nobody},
		"no function's number": {method: 0x81, tid: 200 << 56, want: 200 << 56, fn: mux.Nobody},
	} {
		p := r.peer.packetTo(r.pf, message(c.method, c.tid))
		p.Dest = c.dest
		if o := r.receivePacket(p); o.fn != c.fn || o.MAD.TID() != c.want {
			t.Errorf("%s went to function %d with TID %v", name, o.fn, o.MAD.TID())
		}
	}
	r = newRig(t, ib.LinkEthernet)
	r.dropped(r.receivePacket(r.peer.packetTo(r.vf1, message(0x81, 1<<56))), mux.DropClass)
}
