package mux

import (
	"slices"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/mad"
)

// Send takes a MAD from a function, and reports whether to put it on the wire
// as it now is. The caller knows the sender from the way that the MAD came,
// never from the MAD. Call [Mux.Drain] afterwards.
func (m *Mux) Send(now Time, fn Function, p *Packet) bool {
	m.Expire(now)
	cause := m.send(now, &m.functions[fn], p)
	if cause != passed {
		m.host.Count(fn, p.Port, cause)
	}
	return cause == passed
}

func (m *Mux) send(now Time, f *function, p *Packet) Counter {
	port := f.port(p.Port)
	if !f.up || port == nil {
		return DropFunctionDown
	}
	if !slices.Contains(port.PKeys, p.PKey) {
		return DropPKey
	}
	if _, own := port.GIDIndex(p.Source); !own && (m.Link == ib.LinkEthernet || !p.Source.IsZero()) {
		return DropForeignSource
	}
	p.SLID = port.LID

	if p.MAD.Class() != mad.ClassCM {
		if expectsAnswer(p.MAD.Method()) {
			if tidOwner(&p.MAD) != 0 {
				return DropTID
			}
			m.rewriteTID(f.num, p, uint8(f.num))
		}
		return passed
	}
	// What no CM would act on is nil here. It is rewritten, and changes no state.
	msg, _ := mad.Decode(&p.MAD)
	if f.impersonates(msg) {
		return DropForeignSource
	}
	o := outgoing{Mux: m, now: now, f: f, p: p, to: m.peer(p.Dest, p.DLID), id: senderID.of(&p.MAD)}
	o.known = m.byLocalID[localKey{f.num, o.id}]
	return o.send(msg)
}

// impersonates reports whether a message gives another's name as its sender's.
// A peer believes those: it would send the other's port its data, or take the
// other's connection for stale and end it.
func (f *function) impersonates(msg mad.Message) bool {
	switch msg := msg.(type) {
	case *mad.REQ:
		return msg.LocalGUID != f.GUID || !f.holdsGID(msg.Primary.LocalGID) || msg.HasAlternate() && !f.holdsGID(msg.Alternate.LocalGID)
	case *mad.REP:
		return msg.LocalGUID != f.GUID
	case *mad.LAP:
		return !f.holdsGID(msg.Path.LocalGID)
	}
	return false
}

// outgoing is a CM message on its way from a function to the wire.
type outgoing struct {
	*Mux
	now Time
	f   *function
	p   *Packet
	to  Peer
	// id is the function's own, and known its mapping, or nil.
	id    mad.CommID
	known *entry
}

func (o *outgoing) send(msg mad.Message) Counter {
	switch msg := msg.(type) {
	case *mad.REQ:
		e := Entry{Stage: REQSent, QPN: msg.LocalQPN, Patience: patienceOf(msg)}
		if msg.HasAlternate() {
			e.Peers[1] = o.peer(msg.Alternate.RemoteGID, msg.Alternate.RemoteLID)
		}
		return o.request(e)
	case *mad.SIDRREQ:
		return o.request(Entry{Stage: SIDRREQSent, Patience: usualPatience})
	case *mad.SIDRREP:
		return passed // Its id is the peer's.
	case *mad.MRA:
		return o.mra(msg)
	case *mad.REP:
		return o.rep(msg)
	case *mad.REJ:
		return o.rej(msg)
	case *mad.DREQ:
		if o.known == nil && o.f.hasRoom() {
			turnRound(o.p, msg)
			o.enqueue(o.f, o.p)
			return AnsweredDREQs
		}
	}
	if o.known == nil {
		return DropNoMapping
	}
	e := o.known.Entry
	switch msg := msg.(type) {
	case *mad.RTU:
		if e.Stage == REQSent || e.Stage == REPReceived {
			e.Stage, e.PeerID = Established, msg.RemoteID
			e.establish()
		}
	case *mad.DREQ:
		o.end(o.now, &e)
	case *mad.DREP:
		// The DREQ came before the multiplexer knew the peer's id.
		if !e.Dying && e.PeerID == msg.RemoteID {
			o.end(o.now, &e)
		}
	case *mad.LAP:
		e.Peers = [2]Peer{o.to, o.peer(msg.Path.RemoteGID, msg.Path.RemoteLID)}
	}
	return o.pass(e)
}

// establish stops the handshake's timer. Nothing stops a clean-up.
func (e *Entry) establish() {
	if !e.Dying {
		e.Deadline = 0
	}
}

// pass sends the message under its known mapping, which becomes value.
func (o *outgoing) pass(value Entry) Counter {
	o.change(o.known, value)
	o.rewrite(o.f.num, o.p, senderID, value.WireID)
	return passed
}

// open sends the message under a new mapping. One that the id had before
// belongs to an earlier connection, whose messages must not reach this one.
func (o *outgoing) open(value Entry) Counter {
	if o.known != nil {
		o.remove(o.known)
	}
	value.Function, value.Port, value.LocalID, value.Peers[0] = o.f.num, o.p.Port, o.id, o.to
	o.known = o.add(value)
	if o.known == nil {
		return DropMappingCap
	}
	return o.pass(o.known.Entry)
}

// request sends a REQ or a SIDR_REQ.
func (o *outgoing) request(fresh Entry) Counter {
	fresh.Digest = digest(&o.p.MAD)
	if o.known != nil && !o.known.Dying && o.known.Digest == fresh.Digest && o.known.hearsFrom(o.to) {
		e := o.known.Entry
		o.repeat(o.now, &e)
		return o.pass(e)
	}
	o.begin(o.now, &fresh)
	return o.open(fresh)
}

// requestOf returns the entry of the REQ that the peer sent with that id, or nil.
func (o *outgoing) requestOf(peerID mad.CommID) *entry {
	return o.byAnswer[answerKeyOf(o.f.num, o.to, peerID)]
}

// answer returns a mapping for the first answer to the peer's REQ.
func (o *outgoing) answer(stage Stage, peerID mad.CommID) Entry {
	e := Entry{Stage: stage, PeerID: peerID, Patience: usualPatience}
	if request := o.requestOf(peerID); request != nil {
		e.Patience, e.Peers = request.Patience, request.Peers
	}
	o.begin(o.now, &e)
	return e
}

// hasAcknowledged reports whether the known mapping was made by an MRA of that REQ.
func (o *outgoing) hasAcknowledged(peerID mad.CommID) bool {
	return o.known != nil && o.known.Stage == MRASent && o.known.PeerID == peerID && o.known.hearsFrom(o.to)
}

// hasAccepted reports whether the known mapping's REP answered that REQ.
func (o *outgoing) hasAccepted(peerID mad.CommID) bool {
	k := o.known
	return k != nil && !k.Dying && (k.Stage == REPSent || k.Stage == Established) && k.PeerID == peerID && k.hearsFrom(o.to)
}

func (o *outgoing) mra(mra *mad.MRA) Counter {
	// The REP has overtaken it, and the peer knows the connection by that mapping.
	if mra.Subject == mad.SubjectREQ && o.hasAccepted(mra.RemoteID) {
		return o.pass(o.known.Entry)
	}
	if request := o.requestOf(mra.RemoteID); request != nil && mra.Subject == mad.SubjectREQ {
		e := request.Entry
		o.acknowledge(o.now, &e, mra.ServiceTimeout)
		o.change(request, e)
	}
	if o.known == nil || mra.Subject == mad.SubjectREQ && !o.hasAcknowledged(mra.RemoteID) {
		e := o.answer(MRASent, mra.RemoteID)
		o.acknowledge(o.now, &e, mra.ServiceTimeout)
		return o.open(e)
	}
	e := o.known.Entry
	if e.Stage == REPReceived {
		e.PeerID = mra.RemoteID // Of several REPs, this is the one that the function took.
	}
	o.acknowledge(o.now, &e, mra.ServiceTimeout)
	return o.pass(e)
}

func (o *outgoing) rep(rep *mad.REP) Counter {
	sum := digest(&o.p.MAD)
	// A repeat may cross the DREQ or REJ that ends its connection.
	if o.known != nil && o.known.Digest == sum && o.known.hearsFrom(o.to) {
		e := o.known.Entry
		o.repeat(o.now, &e)
		return o.pass(e)
	}
	e, next := o.answer(REPSent, rep.RemoteID), o.open
	if o.hasAcknowledged(rep.RemoteID) && !o.known.Dying {
		e, next = o.known.Entry, o.pass
		o.begin(o.now, &e)
	}
	e.Stage, e.QPN, e.Digest, e.GivesUp = REPSent, rep.LocalQPN, sum, o.shortly(o.now, e.RTUTimeout, e.Tries)
	return next(e)
}

func (o *outgoing) rej(rej *mad.REJ) Counter {
	if rej.Subject != mad.SubjectREP {
		o.retire(o.now, o.requestOf(rej.RemoteID))
	}
	// A REQ that is refused before it has an id gets its own vendor id back in
	// that field, and that may happen to be the id of another connection.
	if o.known != nil && (rej.Subject != mad.SubjectREQ || o.hasAcknowledged(rej.RemoteID) || rej.Reason == mad.RejectTimeout) {
		e := o.known.Entry
		o.end(o.now, &e)
		return o.pass(e)
	}
	switch {
	case rej.Reason == mad.RejectTimeout:
		e := Entry{Stage: REQSent}
		o.end(o.now, &e)
		return o.open(e)
	case rej.Subject != mad.SubjectREQ && o.byWireID[o.id] != nil:
		return DropForeignSource // To the peer it would be about that mapping's connection.
	}
	return passed
}
