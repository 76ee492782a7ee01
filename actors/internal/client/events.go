package client

import (
	"syscall"

	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/cm"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/mad"
)

// This file turns the events of cm_ids into those of RDMA-CM.

// delayedMRA tells a peer that repeats itself to wait for a slow program.
var delayedMRA = &msg.SendMRA{MRAParams: cm.MRAParams{ServiceTimeout: cm.DefaultMRATimeout, Delay: true}}

const timedOut = -int32(syscall.ETIMEDOUT)

func connEvent(kind abi.CMEventType, peer *cm.QPParams, private []byte) abi.CMEvent {
	e := abi.CMEvent{Type: kind, ECE: abi.ECE{Vendor: uint32(peer.ECE.VendorID), Options: peer.ECE.Options}}
	abi.SetParam(&e, &abi.ConnParam{
		QPN: peer.QPN, Private: abi.PrivateDataOf(private), SRQ: peer.SRQ, FlowControl: peer.FlowControl,
		ResponderResources: peer.ResponderResources, InitiatorDepth: peer.InitiatorDepth,
		RetryCount: peer.RetryCount, RNRRetryCount: peer.RNRRetryCount,
	})
	return e
}

func datagramEvent(kind abi.CMEventType, p *abi.DatagramParam, private []byte) abi.CMEvent {
	e := abi.CMEvent{Type: kind}
	p.Private = abi.PrivateDataOf(private)
	abi.SetParam(&e, p)
	return e
}

// connRequest follows Linux's cma_ib_req_handler.
func (c *cmClient) connRequest(m *msg.ConnRequest) {
	listener := c.listeners[m.Listener.Serial]
	peer, own, private, err := cm.ParseIPHeader(m.Conn.ServiceID(), m.Notify.PrivateData)
	if listener == nil || err != nil {
		c.refuse(m, false)
		return
	}
	if len(listener.requests) >= listener.backlog {
		listener.fullBacklog.refuse(&c.base, m)
		return
	}
	id, err := c.newID(listener.channel, listener.space, listener.qpType)
	if err != nil {
		c.refuse(m, true)
		return
	}
	id.joinBacklog(listener)
	id.source, id.dest, id.device, id.attr, id.path = own, peer, m.Device, m.Attr, m.Conn.Path()
	id.adopt(m.Conn.ID())
	id.noteState(&m.Conn)

	e := datagramEvent(abi.ConnectRequest, &abi.DatagramParam{}, private)
	if id.qpType != ib.UD {
		id.tell(delayedMRA)
		e = connEvent(abi.ConnectRequest, &m.Notify.Peer, private)
	}
	e.UserHandle = listener.userHandle
	id.queue(e)
}

// connEvent follows Linux's cma_ib_handler.
func (id *rdmaID) connEvent(n *cm.Notify) {
	if id.state == disconnected && n.Event == cm.TimewaitExit {
		id.raise(abi.CMEvent{Type: abi.TimewaitExit})
	}
	if id.state != connecting {
		return
	}
	switch n.Event {
	case cm.REQError, cm.REPError, cm.SIDRREQError:
		id.raise(abi.CMEvent{Type: abi.Unreachable, Status: timedOut})
	case cm.REPReceived:
		id.tell(delayedMRA)
		id.raise(connEvent(abi.ConnectResponse, &n.Peer, n.PrivateData))
	case cm.RTUReceived, cm.UserEstablished:
		id.raise(abi.CMEvent{Type: abi.Established})
	case cm.DREQReceived, cm.DREPReceived:
		id.state = disconnected
		id.raise(abi.CMEvent{Type: abi.Disconnected})
	case cm.DREQError:
		id.state = disconnected
		id.raise(abi.CMEvent{Type: abi.Disconnected, Status: timedOut})
	case cm.REJReceived:
		e := connEvent(abi.Rejected, &cm.QPParams{}, n.PrivateData)
		e.Status = int32(n.Reason)
		id.raise(e)
	case cm.SIDRREPReceived:
		id.raise(id.resolvedEvent(n))
	}
}

// resolvedEvent returns the event for the answer to a datagram id's request. Compare Linux's cma_sidr_rep_handler.
func (id *rdmaID) resolvedEvent(n *cm.Notify) abi.CMEvent {
	address, err := id.path.Address(id.attr)
	switch {
	case n.Status != mad.SIDRSuccess:
		e := datagramEvent(abi.Unreachable, &abi.DatagramParam{}, n.PrivateData)
		e.Status = int32(n.Status)
		return e
	case err != nil || n.QKey != id.qkey:
		return abi.CMEvent{Type: abi.AddrError, Status: -int32(syscall.EINVAL)}
	}
	return datagramEvent(abi.Established, &abi.DatagramParam{QPN: n.Peer.QPN, QKey: n.QKey, Address: abi.AddressAttrOf(address)}, n.PrivateData)
}

// connLost gives the program the last event that it is waiting for, now that
// the cm_id which would have raised it has died.
func (id *rdmaID) connLost(m *msg.ConnLost) {
	const aborted = -int32(syscall.ECONNABORTED)
	last := m.State
	if !m.Timewait {
		delete(id.client.conns, connKey{id.device, id.conn})
		id.conn = 0
	}
	switch {
	case id.listener != nil:
		id.destroy() // The program never heard of it.
	case id.state != connecting || last == cm.Idle || last == cm.Timewait:
	case last == cm.Established || last == cm.DREQSent:
		id.state = disconnected
		id.raise(abi.CMEvent{Type: abi.Disconnected, Status: aborted})
	default:
		id.raise(abi.CMEvent{Type: abi.ConnectError, Status: aborted})
	}
}
