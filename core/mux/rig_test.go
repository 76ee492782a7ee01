package mux_test

import (
	"encoding/binary"
	"fmt"
	"maps"
	"net/netip"
	"testing"
	"time"

	"github.com/verbena-rdma/verbena/core/cm"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/mad"
	"github.com/verbena-rdma/verbena/core/mux"
	"github.com/verbena-rdma/verbena/core/packet"
)

// station is the one port of a function or of a peer.
type station struct {
	ib.DeviceAttr
	// fn is Nobody for a peer.
	fn mux.Function
}

// newStation returns a station of a host. Those of one host share a LID.
func newStation(link ib.LinkLayer, host byte, fn mux.Function) *station {
	guid := ib.GUID(host)<<8 | ib.GUID(fn)
	port := ib.PortAttr{LinkLayer: link, PKeys: []ib.PKey{ib.DefaultPKey}, GIDs: []ib.GID{guid.LinkLocal()}, LID: ib.LID(host)}
	if link == ib.LinkEthernet {
		port.GIDs, port.LID = []ib.GID{ib.GIDOf(netip.AddrFrom4([4]byte{10, 0, host, byte(fn)}))}, 0
	}
	return &station{fn: fn, DeviceAttr: ib.DeviceAttr{GUID: guid, AckDelay: cm.DefaultAckDelay, Ports: []ib.PortAttr{port}}}
}

func (s *station) gid() ib.GID { return s.Ports[0].GIDs[0] }
func (s *station) lid() ib.LID { return s.Ports[0].LID }

func (s *station) pathTo(other *station) cm.Path {
	return cm.SubnetPath(1, ib.Peer{GID: s.gid(), LID: s.lid()}, ib.Peer{GID: other.gid(), LID: other.lid()}, ib.MTU1024)
}

// packetTo has a GRH only where the link needs one.
func (s *station) packetTo(other *station, m mad.MAD) mux.Packet {
	p := mux.Packet{Port: 1, PKey: ib.DefaultPKey, RemoteQP: ib.GSIQPN, MAD: m, Route: packet.Route{SLID: s.lid(), DLID: other.lid()}}
	if s.lid() == 0 {
		p.Source, p.Dest = s.gid(), other.gid()
	}
	return p
}

const qpn ib.QPN = 17

func (s *station) req(to *station, id mad.CommID) *mad.REQ {
	return &mad.REQ{
		Header: mad.Header{TID: 0xAB00000000000000 | mad.TID(id)}, LocalID: id, LocalGUID: s.GUID, LocalQPN: qpn,
		RemoteResponseTimeout: 20, LocalResponseTimeout: 20, MaxCMRetries: 15, PKey: ib.DefaultPKey, PathMTU: ib.MTU1024,
		Primary: mad.Path{LocalGID: s.gid(), RemoteGID: to.gid(), LocalLID: s.lid(), RemoteLID: to.lid(), AckTimeout: 19, SubnetLocal: true},
	}
}

func (s *station) rep(id, remote mad.CommID) *mad.REP {
	return &mad.REP{LocalID: id, RemoteID: remote, LocalGUID: s.GUID, LocalQPN: qpn}
}

// giveUp is what destroying an id that waits for a REP sends.
func (s *station) giveUp(id mad.CommID) *mad.REJ {
	return &mad.REJ{
		LocalID: id, Subject: mad.SubjectOther, Reason: mad.RejectTimeout, ARI: mad.InfoOf(binary.BigEndian.AppendUint64(nil, uint64(s.GUID))),
	}
}

func dreq(id, remote mad.CommID) *mad.DREQ {
	return &mad.DREQ{LocalID: id, RemoteID: remote, RemoteQPN: qpn}
}

// Both ids lie where a DREP has them, whatever the message.
func senderID(m mad.MAD) mad.CommID   { return mad.CommID(binary.BigEndian.Uint32(m[24:])) }
func receiverID(m mad.MAD) mad.CommID { return mad.CommID(binary.BigEndian.Uint32(m[28:])) }

// adapter is a Mux and its Host.
type adapter struct {
	*mux.Mux
	profiles map[mux.Function]mux.Profile
	down     map[mux.Function]bool
	saved    map[mux.Slot]mux.Entry
	lastSlot mux.Slot
	counts   [256][mux.Counters]int
	hasQP    func(mux.Function, ib.QPN) bool
}

func newAdapter(config mux.Config) *adapter {
	a := &adapter{
		profiles: map[mux.Function]mux.Profile{}, down: map[mux.Function]bool{}, saved: map[mux.Slot]mux.Entry{},
		hasQP: func(mux.Function, ib.QPN) bool { return false },
	}
	a.Mux = mux.New(config, a)
	return a
}

func (a *adapter) Add(e *mux.Entry) mux.Slot {
	a.lastSlot++
	a.saved[a.lastSlot] = *e
	return a.lastSlot
}

func (a *adapter) Update(slot mux.Slot, e *mux.Entry)                 { a.saved[slot] = *e }
func (a *adapter) Remove(slot mux.Slot, _ *mux.Entry)                 { delete(a.saved, slot) }
func (a *adapter) HasQP(fn mux.Function, n ib.QPN) bool               { return a.hasQP(fn, n) }
func (a *adapter) Count(fn mux.Function, _ ib.PortNum, c mux.Counter) { a.counts[fn][c]++ }

func (a *adapter) attach(s *station, maxMappings, maxQueued int) {
	a.profiles[s.fn], a.down[s.fn] = mux.Profile{GUID: s.GUID, Ports: s.Ports, MaxMappings: maxMappings, MaxQueued: maxQueued}, false
	a.Attach(s.fn, a.profiles[s.fn])
}

func (a *adapter) detach(fn mux.Function) {
	a.down[fn] = true
	a.Detach(fn)
}

// restart replaces the Mux with a successor that has only what was saved.
func (a *adapter) restart() {
	a.Mux = mux.New(a.Config, a)
	a.Restore(maps.Clone(a.saved))
	for fn, profile := range a.profiles {
		if a.Attach(fn, profile); a.down[fn] {
			a.Detach(fn)
		}
	}
}

// rig is an adapter with a physical and three virtual functions, and two peers.
type rig struct {
	*testing.T
	*adapter
	now      mux.Time
	restarts bool

	pf, vf1, vf2, vf3, peer, other *station
}

const rigCap = 8

func newRig(t *testing.T, link ib.LinkLayer) *rig {
	r := &rig{T: t, adapter: newAdapter(mux.Config{Link: link}), peer: newStation(link, 2, mux.Nobody), other: newStation(link, 3, mux.Nobody)}
	for fn, s := range []**station{&r.pf, &r.vf1, &r.vf2, &r.vf3} {
		*s = newStation(link, 1, mux.Function(fn))
		r.attach(*s, rigCap, rigCap)
	}
	return r
}

var bothLinks = []ib.LinkLayer{ib.LinkEthernet, ib.LinkInfiniBand}

// on runs a test on each link, and again with a restart before every MAD.
func on(t *testing.T, links []ib.LinkLayer, test func(*rig)) {
	for _, link := range links {
		for _, restarts := range []bool{false, true} {
			t.Run(fmt.Sprintf("%v/restarts=%t", link, restarts), func(t *testing.T) {
				r := newRig(t, link)
				r.restarts = restarts
				test(r)
			})
		}
	}
}

func (r *rig) at(seconds float64) {
	r.now = mux.Time(seconds * float64(time.Second))
	r.Expire(r.now)
}

// outcome is what became of a MAD: it is on the wire, or with a function, or neither.
type outcome struct {
	mux.Packet
	onWire bool
	fn     mux.Function
	// counted is the drop or the answer that was counted, if any.
	counted mux.Counter
}

func (r *rig) step(p mux.Packet, do func(*mux.Packet) bool) outcome {
	if r.restarts {
		r.restart()
	}
	before := r.counts
	o := outcome{fn: mux.Nobody, onWire: do(&p)}
	o.Packet = p
	r.Drain(func(fn mux.Function, p *mux.Packet) bool { o.fn, o.Packet = fn, *p; return true })
	for fn := range r.counts {
		for c := mux.AnsweredDREQs; c < mux.Counters; c++ {
			if r.counts[fn][c] != before[fn][c] {
				o.counted = c
			}
		}
	}
	return o
}

func (r *rig) sendPacket(from *station, p mux.Packet) outcome {
	return r.step(p, func(p *mux.Packet) bool { return r.Send(r.now, from.fn, p) })
}

func (r *rig) receivePacket(p mux.Packet) outcome {
	return r.step(p, func(p *mux.Packet) bool { return r.Receive(r.now, p) })
}

// pass takes a message from a function to a peer, or the other way.
func (r *rig) pass(from, to *station, msg mad.Message) outcome {
	p := from.packetTo(to, mad.Encode(msg))
	if from.fn == mux.Nobody {
		return r.receivePacket(p)
	}
	return r.sendPacket(from, p)
}

// arrives is pass for a message that must get there, and returns it as it does.
func (r *rig) arrives(from, to *station, msg mad.Message) mad.MAD {
	r.Helper()
	o := r.pass(from, to, msg)
	if o.fn != to.fn || o.onWire != (to.fn == mux.Nobody) {
		r.Fatalf("%v for function %d: it went to %d, on the wire %t, counted as %q", msg.Attribute(), to.fn, o.fn, o.onWire, o.counted)
	}
	return o.MAD
}

func (r *rig) unchanged(from, to *station, msg mad.Message) {
	r.Helper()
	if r.arrives(from, to, msg) != mad.Encode(msg) {
		r.Errorf("the %v was changed", msg.Attribute())
	}
}

func (r *rig) dropped(o outcome, cause mux.Counter) {
	r.Helper()
	if o.onWire || o.fn != mux.Nobody || o.counted != cause {
		r.Errorf("%v: on the wire %t, with function %d, counted as %q; want a drop for %q", o.MAD.Attribute(), o.onWire, o.fn, o.counted, cause)
	}
}

// connect has a function connect to a peer, and returns the wire id.
func (r *rig) connect(vf, peer *station, id, peerID mad.CommID) mad.CommID {
	r.Helper()
	wire := senderID(r.arrives(vf, peer, vf.req(peer, id)))
	r.arrives(peer, vf, peer.rep(peerID, wire))
	r.arrives(vf, peer, &mad.RTU{LocalID: id, RemoteID: peerID})
	return wire
}

// holds checks how many mappings and requests a function has.
func (r *rig) holds(vf *station, mappings, requests int) {
	r.Helper()
	entries := r.Entries(vf.fn)
	for _, e := range entries {
		if e.Stage == mux.REQReceived {
			requests--
		} else {
			mappings--
		}
	}
	if mappings != 0 || requests != 0 {
		r.Errorf("at %v function %d holds %+v", time.Duration(r.now), vf.fn, entries)
	}
}

func (r *rig) equal(what string, got, want mad.CommID) {
	r.Helper()
	if got != want {
		r.Errorf("%s is %v, want %v", what, got, want)
	}
}
