package mux

import (
	"github.com/verbena-rdma/verbena/core/cm"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/mad"
)

// Receive takes a MAD from the wire and queues it for its function. If it
// reports true, p has instead become an answer to put on the wire. Call
// [Mux.Drain] afterwards.
func (m *Mux) Receive(now Time, p *Packet) (answered bool) {
	m.Expire(now)
	in := incoming{Mux: m, now: now, p: p, from: m.peer(p.Source, p.SLID)}
	cause := in.receive()
	switch {
	case cause == passed:
		m.enqueue(in.f, p)
	case in.f == nil:
		m.host.Count(Nobody, p.Port, cause)
	default:
		m.host.Count(in.f.num, p.Port, cause)
	}
	return cause == AnsweredDREQs
}

// incoming is a MAD on its way from the wire to a function.
type incoming struct {
	*Mux
	now  Time
	p    *Packet
	from Peer
	// f is the function that it is for, once that is known.
	f *function
}

func (in *incoming) receive() Counter {
	var ours bool
	in.f, ours = in.addressee(in.p)
	if !ours {
		return DropNoFunction
	}
	if in.p.MAD.Class() != mad.ClassCM {
		return in.otherClass()
	}
	// What no CM would act on is nil here. It is rewritten, and changes no state.
	msg, _ := mad.Decode(&in.p.MAD)
	field := receiverID
	switch msg := msg.(type) {
	case *mad.REQ:
		return in.req(msg)
	case *mad.SIDRREQ:
		return in.admit(in.addresseeOr(PF))
	case *mad.SIDRREP:
		field = senderID
	}

	known := in.byWireID[field.of(&in.p.MAD)]
	if known == nil {
		return in.unmapped(msg)
	}
	// All checks come before any timer is touched.
	if cause := in.admit(&in.functions[known.Function]); cause != passed {
		return cause
	}
	if !known.hearsFrom(in.from) {
		return DropWrongPeer
	}
	in.change(known, in.advance(known.Entry, msg))
	in.rewrite(known.Function, in.p, field, known.LocalID)
	return passed
}

// addresseeOr returns the function that the packet's headers name, or else fn.
func (in *incoming) addresseeOr(fn Function) *function {
	if in.f != nil || fn >= MaxFunctions {
		return in.f
	}
	return &in.functions[fn]
}

// admit checks that the MAD may go to owner, and makes that its function.
func (in *incoming) admit(owner *function) Counter {
	switch {
	case owner == nil || owner.port(in.p.Port) == nil:
		return DropNoFunction
	case in.f != nil && in.f != owner:
		return DropWrongFunction
	}
	in.f = owner
	switch _, member := owner.pkeyFor(in.p); {
	case !owner.up:
		return DropFunctionDown
	case !member:
		return DropPKey
	case !owner.hasRoom():
		return DropQueueCap
	}
	return passed
}

func (in *incoming) otherClass() Counter {
	if in.Link == ib.LinkEthernet {
		return DropClass
	}
	owner := tidOwner(&in.p.MAD)
	if in.p.MAD.Method()&responseBit == 0 || owner == ownTID {
		return in.admit(in.addresseeOr(PF))
	}
	cause := in.admit(in.addresseeOr(Function(owner)))
	if cause == passed {
		in.rewriteTID(in.f.num, in.p, 0)
	}
	return cause
}

func (in *incoming) req(req *mad.REQ) Counter {
	owner := in.f
	if in.Link == ib.LinkInfiniBand {
		owner = in.byGID[in.gidKey(in.p.Port, req.Primary.RemoteGID)]
	}
	if cause := in.admit(owner); cause != passed {
		return cause
	}
	fresh := Entry{
		Function: owner.num, Port: in.p.Port, Stage: REQReceived, PeerID: req.LocalID, PeerGUID: req.LocalGUID,
		Peers: [2]Peer{in.from}, Patience: patienceOf(req),
	}
	if req.HasAlternate() {
		fresh.Peers[1] = in.peer(req.Alternate.LocalGID, req.Alternate.LocalLID)
	}
	in.begin(in.now, &fresh)

	switch first := in.bySender[fresh.senderKey()]; {
	case first == nil:
	case first.Dying:
		in.remove(first)
	case first.answerKey() == fresh.answerKey():
		e := first.Entry
		in.repeat(in.now, &e)
		in.change(first, e)
		return passed
	default:
		return passed // The first function that was recorded stays.
	}
	// A flood must not shut out other peers, so a full table loses no REQ.
	if in.add(fresh) == nil {
		in.host.Count(owner.num, in.p.Port, UntrackedREQs)
	}
	return passed
}

// advance returns what a message from its peer makes of a mapping. A message
// that the function's CM will ignore must not end the mapping of a connection
// that lives on.
func (in *incoming) advance(e Entry, msg mad.Message) Entry {
	switch msg := msg.(type) {
	case *mad.MRA:
		in.acknowledge(in.now, &e, msg.ServiceTimeout)
	case *mad.REP:
		if e.Stage != REQSent {
			in.repeat(in.now, &e)
			break
		}
		// This revives a mapping whose REJ may never have reached the function.
		e.Stage, e.PeerID = REPReceived, msg.LocalID
		in.begin(in.now, &e)
	case *mad.RTU:
		// A function gives up in silence, so a late RTU proves nothing.
		if e.Stage == REPSent && msg.LocalID == e.PeerID && in.now < e.GivesUp {
			e.Stage = Established
			e.establish()
			if request := in.byAnswer[e.answerKey()]; request != nil {
				in.remove(request)
			}
		}
	case *mad.REJ:
		if e.Stage == REQSent || msg.Subject != mad.SubjectREQ && msg.LocalID == e.PeerID {
			in.endBoth(&e)
		}
	case *mad.DREQ:
		if msg.LocalID == e.PeerID && msg.RemoteQPN == e.QPN {
			in.endBoth(&e)
		}
	case *mad.SIDRREP:
		if e.Stage == SIDRREQSent {
			in.end(in.now, &e)
		}
	case *mad.LAP:
		if msg.LocalID == e.PeerID && msg.RemoteQPN == e.QPN && in.Link == ib.LinkInfiniBand {
			e.Peers = [2]Peer{in.from, in.peer(msg.Path.LocalGID, msg.Path.LocalLID)}
		}
	}
	return e
}

// endBoth ends a mapping, and the request that it answers, if any.
func (in *incoming) endBoth(e *Entry) {
	if e.awaitsRTU() {
		in.retire(in.now, in.byAnswer[e.answerKey()])
	}
	in.end(in.now, e)
}

func (in *incoming) unmapped(msg mad.Message) Counter {
	switch msg := msg.(type) {
	case *mad.REJ:
		if msg.Reason == mad.RejectTimeout {
			return in.givenUp(msg)
		}
	case *mad.DREQ:
		return in.strayDREQ(msg)
	}
	return DropNoMapping
}

// givenUp routes the REJ of a peer that never learnt our id.
func (in *incoming) givenUp(rej *mad.REJ) Counter {
	owner, request := in.f, in.bySender[senderKey{quitter(rej), rej.LocalID}]
	if owner == nil && request == nil {
		return DropNoMapping
	}
	if owner == nil {
		owner = &in.functions[request.Function]
	}
	if cause := in.admit(owner); cause != passed || request == nil || request.Function != owner.num {
		return cause
	}
	if !request.hearsFrom(in.from) {
		return DropWrongPeer
	}
	in.retire(in.now, in.answers[request.answerKey()])
	in.retire(in.now, request)
	return passed
}

// strayDREQ answers for a connection that is gone, as a plain CM does.
func (in *incoming) strayDREQ(dreq *mad.DREQ) Counter {
	speakers := []*function{in.f}
	if in.f == nil {
		speakers = in.byLID[lidKey{in.p.Port, in.p.DLID}]
	}
	for _, f := range speakers {
		if pkey, member := f.pkeyFor(in.p); member {
			turnRound(in.p, dreq)
			// What is left of the DREQ's hop limit need not get an answer back.
			in.p.PKey, in.p.HopLimit = pkey, cm.DefaultHopLimit
			return AnsweredDREQs
		}
	}
	return DropPKey
}
