package cm

import (
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/mad"
)

// Receive appends to out what must be done about a MAD that has arrived. One
// that is not a CM message, or that names a port that host lacks, has no effect.
func (t *Table) Receive(from Addr, m *mad.MAD, host Host, out []Effect) []Effect {
	msg, err := mad.Decode(m)
	port := host.Port(from.Port)
	if err != nil || port == nil {
		return out
	}
	out = append(out, count(from.Port, RxMsgs, msg.Attribute()))
	if t.closed {
		return out
	}
	roce := port.LinkLayer == ib.LinkEthernet
	if _, ours := port.GIDIndex(from.LocalGID); roce && !ours {
		return out // There is no address to reply from.
	}

	// Only the local id is matched here. The copy's remote id may be out of
	// date, so that half is left to the Conn.
	in := Inbound{From: from, Message: msg}
	switch msg := msg.(type) {
	case *mad.REQ:
		return t.routeREQ(in, msg, host, out)
	case *mad.SIDRREQ:
		return t.routeSIDRREQ(in, msg, host, out)
	case *mad.REP:
		return t.routeREP(in, msg, out)
	case *mad.REJ:
		if msg.Reason == mad.RejectTimeout {
			return t.deliver(t.byRemoteID[timedOutPeer(msg)], in, out)
		}
		return t.deliver(msg.RemoteID, in, out)
	case *mad.DREQ:
		if t.byID[msg.RemoteID] == nil {
			return answerStrayDREQ(&in, msg, out)
		}
		return t.deliver(msg.RemoteID, in, out)
	case *mad.MRA:
		return t.deliver(msg.RemoteID, in, out)
	case *mad.RTU:
		return t.deliver(msg.RemoteID, in, out)
	case *mad.DREP:
		return t.deliver(msg.RemoteID, in, out)
	case *mad.SIDRREP:
		return t.deliver(msg.RequestID, in, out)
	case *mad.LAP:
		if !roce {
			return t.routeLAP(in, msg, host, out)
		}
	case *mad.APR:
		if !roce {
			return t.deliver(msg.RemoteID, in, out)
		}
	}
	return out
}

func (t *Table) deliver(id mad.CommID, in Inbound, out []Effect) []Effect {
	if t.byID[id] == nil {
		return out
	}
	return append(out, Deliver{ID: id, Inbound: in})
}

func (t *Table) routeREP(in Inbound, rep *mad.REP, out []Effect) []Effect {
	sender := peer{guid: rep.LocalGUID, id: rep.LocalID, qpn: rep.LocalQPN}
	switch e := t.byID[rep.RemoteID]; {
	case e == nil:
		return out
	case e.reserved:
		if e.peer != sender {
			return out // An earlier REP has won.
		}
	case !e.conn.state.awaitsREP():
		if e.conn.remoteID != rep.LocalID {
			return out
		}
	case t.byRemoteID[sender.remoteIDKey()] != 0:
		return out
	case t.byRemoteQPN[sender.remoteQPNKey()] != 0:
		return t.refuseStale(in.From, sender, &mad.REJ{
			Header: mad.Header{TID: rep.TID}, LocalID: rep.RemoteID, RemoteID: rep.LocalID, Subject: mad.SubjectREP,
		}, out)
	default:
		// Waiting for the Update would let a second id take the same peer.
		t.claimPeer(e, sender)
		e.reserved = true
	}
	return t.deliver(rep.RemoteID, in, out)
}

// refuseStale deals with a peer that offers a QP which is still connected
// here. It has lost the old connection, so that is ended before it tries again.
func (t *Table) refuseStale(to Addr, sender peer, rej *mad.REJ, out []Effect) []Effect {
	rej.Reason = mad.RejectStale
	return append(transmit(to, mad.Encode(rej), out), DisconnectStale{ID: t.byRemoteQPN[sender.remoteQPNKey()]})
}

func (t *Table) routeLAP(in Inbound, lap *mad.LAP, ports Ports, out []Effect) []Effect {
	e := t.byID[lap.RemoteID]
	if e == nil {
		return out
	}
	var err error
	in.alternate, err = e.conn.path.bindAlternate(offeredPath(&lap.Path, in.From, ports), ports)
	if err != nil {
		return out
	}
	return t.deliver(lap.RemoteID, in, out)
}
