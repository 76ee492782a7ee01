package ibcm

import (
	"cmp"

	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/core/cm"
	"github.com/verbena-rdma/verbena/core/fault"
	"github.com/verbena-rdma/verbena/core/fault/judge"
	"github.com/verbena-rdma/verbena/core/mad"
)

// This file tells fault rules whose a connection is. The peer is the address
// that RDMA-CM used, since on InfiniBand that is not the GID.

// labelsOfCall is for the cm_id that a call makes.
func labelsOfCall(m *msg.ConnCall) judge.Labels {
	switch op := m.Op.(type) {
	case *msg.SendREQ:
		return labelsOf(&m.Process, op.ServiceID, op.PrivateData, op.Path.Addr, true)
	case *msg.SendSIDRREQ:
		return labelsOf(&m.Process, op.ServiceID, op.PrivateData, op.Path.Addr, true)
	}
	return m.Process.Labels()
}

// labelsOfRequest is for the cm_id that a peer's request makes.
func labelsOfRequest(listener *msg.Process, service mad.ServiceID, private []byte, from cm.Addr) judge.Labels {
	return labelsOf(listener, service, private, from, false)
}

func labelsOf(owner *msg.Process, service mad.ServiceID, private []byte, addr cm.Addr, active bool) judge.Labels {
	labels := owner.Labels()
	labels.Peer = addr.RemoteGID.Addr()
	if _, port, isPort := cm.SplitServiceID(service); isPort {
		source, dest, _, _ := cm.ParseIPHeader(service, private) // A bad header gives no address.
		if !active {
			dest = source
		}
		labels.Service, labels.Peer = fault.Service(port), cmp.Or(dest.Addr(), labels.Peer)
	}
	return labels
}

// Label completes a port's question about a message that has arrived.
func (d *Manager) Label(question msg.Consult) *msg.Consult {
	subject := &question.Subject
	request := func(service mad.ServiceID, private []byte) {
		listener := new(msg.Process)
		if _, dest, _, _ := cm.ParseIPHeader(service, private); len(d.listeners[service]) > 0 {
			listener = &d.listeners[service][max(0, d.listenerFor(service, dest.Addr()))].Process
		}
		subject.Labels = labelsOfRequest(listener, service, private, cm.Addr{RemoteGID: subject.Peer.As16()})
	}
	var id mad.CommID
	message, _ := mad.Decode(question.Received) // The port has checked it.
	switch m := message.(type) {
	case *mad.REQ:
		request(m.ServiceID, m.Private())
	case *mad.SIDRREQ:
		request(m.ServiceID, m.Private())
	case *mad.SIDRREP:
		id = m.RequestID
	default:
		id = question.Received.RemoteID()
	}
	if c := d.conns[id]; c != nil {
		state, _ := d.table.Conn(id)
		subject.Labels, subject.QP, question.ID = *c.labels, state.LocalQPN(), d.Info.ConnPath(id)
	}
	return &question
}
