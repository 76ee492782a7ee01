package port

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/verbena-rdma/verbena/actors/internal/intercept"
	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/core/cm"
	"github.com/verbena-rdma/verbena/core/fault"
	"github.com/verbena-rdma/verbena/core/fault/judge"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/mad"
)

const (
	// maxHeld bounds the messages that wait for the root, and those delayed.
	maxHeld = 1 << 14
	// reorderWait is how long a message waits for another to overtake it.
	reorderWait = 100 * time.Millisecond
)

// datagram is a message on its way through the port.
type datagram struct {
	direction fault.Direction
	addr      cm.Addr
	mad       mad.MAD
	// remoteQP is zero or 1, except in a umad agent's traffic.
	remoteQP ib.QPN
	// These are known only for what a cm_id sends.
	conn   mad.CommID
	qp     ib.QPN
	labels judge.Labels
}

// admit applies the CM rules to a message, and passes on what is left of it.
func (p *port) admit(m datagram) {
	switch {
	case p.line.Waiting() >= maxHeld:
		p.dropped++
	case m.mad.CheckCM() != nil:
		p.line.Do(func() { p.pass(m) })
	default:
		p.line.Ask(p.self, p.Rules, fault.CM, func() *msg.Consult { return p.describe(&m) }, func(firing judge.Firing) { p.treat(m, firing) })
	}
}

func (p *port) describe(m *datagram) *msg.Consult {
	name, peer := m.mad.Attribute().String(), m.addr.RemoteGID.Addr()
	q := &msg.Consult{
		Subject: judge.Subject{Name: strings.ToLower(name), Device: p.Device.Name, Port: p.Num, QP: m.qp, Direction: m.direction, Labels: m.labels},
		Path:    p.path, What: fmt.Sprint(name, " to ", peer),
	}
	q.Subject.Peer = cmp.Or(q.Subject.Peer, peer)
	if m.direction == fault.RX {
		q.What, q.Via, q.Received = fmt.Sprint(name, " from ", peer), p.Device.Actor, new(m.mad)
	}
	if m.conn != 0 {
		q.Path = p.Device.ConnPath(m.conn)
		q.ID = q.Path
	}
	return q
}

func (p *port) treat(m datagram, firing judge.Firing) {
	switch {
	case firing.Does(fault.Drop):
		p.lostToRules++
		return
	case firing.Does(fault.Delay):
		p.later(firing.Delay, func() { p.pass(m) })
		return
	case firing.Does(fault.Reorder) && p.overtaken[m.direction] == nil:
		held := &m
		p.overtaken[m.direction] = held
		p.later(cmp.Or(firing.Delay, reorderWait), func() { p.release(held) })
		return
	case firing.Does(fault.Reject):
		p.reject(m, firing.Reason)
		return
	case firing.Does(fault.Duplicate):
		p.pass(m)
	case firing.Does(fault.Corrupt) && firing.Silent:
		firing.Damage(m.mad.Payload())
	case firing.Does(fault.Corrupt):
		// A port cannot spoil a checksum, but no receiver takes this version.
		m.mad[0] ^= 0x80
	}
	p.pass(m)
	p.release(p.overtaken[m.direction])
}

func (p *port) later(wait time.Duration, then func()) {
	if p.delayed == maxHeld {
		p.dropped++
		return
	}
	p.delayed++
	intercept.After(p.self, wait, func() { p.delayed--; then() })
}

// release lets a reordered message go on, unless it has already.
func (p *port) release(held *datagram) {
	if held != nil && p.overtaken[held.direction] == held {
		delete(p.overtaken, held.direction)
		p.pass(*held)
	}
}

// reject answers a message's sender as its receiver might have.
func (p *port) reject(m datagram, reason uint16) {
	refused, _ := mad.Decode(&m.mad) // admit has checked it.
	header, why := mad.Header{TID: m.mad.TID()}, cmp.Or(mad.RejectReason(reason), mad.RejectConsumer)
	var answer mad.Message
	switch refused := refused.(type) {
	case *mad.REQ:
		answer = &mad.REJ{Header: header, RemoteID: refused.LocalID, Subject: mad.SubjectREQ, Reason: why}
	case *mad.REP:
		answer = &mad.REJ{Header: header, LocalID: refused.RemoteID, RemoteID: refused.LocalID, Subject: mad.SubjectREP, Reason: why}
		// The end that seems to refuse must give up too, or it would ask again.
		m.mad = mad.Encode(&mad.REJ{Header: header, RemoteID: refused.RemoteID, Subject: mad.SubjectREQ, Reason: why})
		p.pass(m)
	case *mad.SIDRREQ:
		status := mad.SIDRReject
		if why == mad.RejectBadServiceID {
			status = mad.SIDRUnsupported
		}
		answer = &mad.SIDRREP{Header: header, RequestID: refused.RequestID, ServiceID: refused.ServiceID, Status: status}
	case *mad.LAP:
		answer = &mad.APR{Header: header, LocalID: refused.RemoteID, RemoteID: refused.LocalID, Status: cmp.Or(mad.APRStatus(reason), mad.APRReject)}
	}
	back := datagram{direction: fault.TX, addr: m.addr, mad: mad.Encode(answer)}
	if m.direction == fault.TX {
		back.direction = fault.RX
	}
	p.pass(back)
}
