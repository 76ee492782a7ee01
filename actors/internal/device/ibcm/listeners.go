package ibcm

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"syscall"
	"time"

	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/actors/internal/node"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/cm"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/mad"
)

// AddListener directs requests to an RDMA-CM id.
func (d *Manager) AddListener(m *msg.AddListener) {
	d.listeners[m.Service], d.full[m.Owner] = append(d.listeners[m.Service], m), false
	delete(d.grace.unlistened, m.Service)
	d.releaseHeld()
}

// SetBacklog notes whether a listener has room.
func (d *Manager) SetBacklog(m *msg.Backlog) {
	if _, listens := d.full[m.Owner]; listens {
		d.full[m.Owner] = m.Full
	}
}

// Listen directs a service's requests to a cm_id that has no RDMA-CM on top.
func (d *Manager) Listen(m *msg.ListenIBCM) {
	service, err := d.services.Resolve(m.Service)
	switch _, _, isPort := cm.SplitServiceID(service); {
	case err != nil:
	case isPort:
		err = msg.Errorf(syscall.EINVAL, "service %#x is a port of RDMA-CM", uint64(service))
	case len(d.listeners[service]) > 0:
		err = msg.Errorf(syscall.EBUSY, "service %#x has a listener", uint64(service))
	}
	// The answer goes first, since a request may be waiting.
	if m.Reply.Send(msg.Listening{Service: service, Err: err}); err == nil {
		d.holdingsOf(m.Owner.Client).services[m.Owner] = service
		d.AddListener(&msg.AddListener{Owner: m.Owner, Process: m.Process, Service: service})
	}
}

// RemoveListener undoes AddListener or Listen.
func (d *Manager) RemoveListener(m *msg.RemoveListener) {
	if h := d.clients[m.Owner.Client]; h != nil {
		delete(h.services, m.Owner)
	}
	delete(d.full, m.Owner)
	rest := slices.DeleteFunc(d.listeners[m.Service], func(l *msg.AddListener) bool { return l.Owner == m.Owner })
	d.listeners[m.Service] = rest
	if len(rest) == 0 {
		delete(d.listeners, m.Service)
		d.grace.noteUnlistened(m.Service)
	}
}

// listenerSearch is the cm.Host for one received MAD.
type listenerSearch struct {
	*ib.DeviceAttr
	manager *Manager
	found   *msg.AddListener
	// refusal is nil unless the request has been refused or dropped.
	refusal *msg.Trouble
}

func (s *listenerSearch) Lookup(r cm.Request) cm.Verdict {
	verdict, why := s.judge(r)
	if why != "" {
		labels, service := labelsOfRequest(new(msg.Process), r.ServiceID, r.PrivateData, r.From), fmt.Sprintf("service %#x", uint64(r.ServiceID))
		if labels.Service != 0 {
			service = fmt.Sprint("port ", labels.Service)
		}
		s.refusal = msg.TroubleOf(abi.FailedRequest, "a request", labels).Because(fmt.Errorf(why, service))
		s.refusal.Path = s.manager.Info.PortPath(r.From.Port)
	}
	return verdict
}

// judge returns with a refusal a format for its cause and remedy, which takes the service.
func (s *listenerSearch) judge(r cm.Request) (verdict cm.Verdict, why string) {
	candidates, refused := s.manager.listeners[r.ServiceID], cm.Verdict{Reject: mad.RejectConsumer}
	if len(candidates) == 0 {
		return cm.Verdict{Reject: mad.RejectBadServiceID}, "nobody listens on %s"
	}
	s.found = candidates[0]
	if s.found.Addr.IsValid() {
		_, dest, _, err := cm.ParseIPHeader(r.ServiceID, r.PrivateData)
		// Only the port itself can ask for a loopback address that it does not have.
		isOurs := slices.Contains(s.Port(r.From.Port).Addresses(), dest.Addr().Unmap()) || dest.Addr().IsLoopback() && isFromItself(r.From)
		i := s.manager.listenerFor(r.ServiceID, dest.Addr())
		switch {
		case err != nil || !isOurs:
			return refused, "the request for %s does not name an address of this port"
		case i < 0:
			return refused, "the listener on %s is bound to another address or family; bind it to the address that the client uses"
		case candidates[i].Type != r.QPType:
			return refused, "the listener on %s takes another type of queue pair"
		}
		s.found = candidates[i]
	}
	const full = "the backlog of the listener on %s is full; read its events sooner, or give rdma_listen a larger backlog"
	switch isFull := s.manager.full[s.found.Owner]; {
	case isFull && r.QPType == ib.UD:
		return refused, full
	case isFull:
		return cm.Verdict{Drop: true}, full
	}
	return cm.Verdict{Drop: s.found.Owner.Client.Busy()}, ""
}

// listenerFor returns the place of the service's listener that covers an address, or -1.
func (d *Manager) listenerFor(service mad.ServiceID, dest netip.Addr) int {
	return slices.IndexFunc(d.listeners[service], func(l *msg.AddListener) bool { return covers(l, dest) })
}

func isFromItself(a cm.Addr) bool {
	return a.LocalLID == a.RemoteLID && (a.LocalLID != 0 || a.LocalGID == a.RemoteGID)
}

func covers(l *msg.AddListener, dest netip.Addr) bool {
	if !l.Addr.IsUnspecified() {
		return l.Addr.Unmap() == dest.Unmap()
	}
	return l.Addr.Is4() == dest.Is4() || l.Addr.Is6() && !l.V6Only
}

// Programs such as perftest stop listening, signal their peer, and listen again
// on the same port. On Linux that takes microseconds, and they win the race with
// the peer's REQ. Here each call waits for the scheduler, so a REQ for a service
// that had a listener a moment ago is given a little time to find one again.
const (
	graceWindow = 5 * time.Second
	graceWait   = 250 * time.Millisecond
	// maxGraced bounds both the services that are remembered and the REQs held.
	maxGraced = 1024
)

type grace struct {
	// unlistened holds when each service lost its last listener.
	unlistened map[mad.ServiceID]time.Time
	// held is in order of arrival.
	held  []heldREQ
	timer node.Timer
}

type heldREQ struct {
	*msg.ReceivedMAD
	service mad.ServiceID
	until   time.Time
}

func (g *grace) noteUnlistened(service mad.ServiceID) {
	if g.unlistened == nil {
		g.unlistened = map[mad.ServiceID]time.Time{}
	}
	if len(g.unlistened) == maxGraced {
		maps.DeleteFunc(g.unlistened, func(_ mad.ServiceID, when time.Time) bool { return time.Since(when) > graceWindow })
	}
	if len(g.unlistened) < maxGraced {
		g.unlistened[service] = time.Now()
	}
}

// hold keeps m for later, if it is such a REQ.
func (d *Manager) hold(m *msg.ReceivedMAD) bool {
	g := &d.grace
	if len(g.unlistened) == 0 || len(g.held) == maxGraced || m.MAD.Attribute() != mad.AttrREQ {
		return false
	}
	var req mad.REQ
	if mad.DecodeInto(&req, &m.MAD) != nil {
		return false
	}
	if when, ok := g.unlistened[req.ServiceID]; !ok || time.Since(when) > graceWindow {
		return false
	}
	g.held = append(g.held, heldREQ{m, req.ServiceID, time.Now().Add(graceWait)})
	g.timer.Call(d.Self, time.Until(g.held[0].until), d.releaseHeld)
	return true
}

// releaseHeld lets the REQs go on that have a listener, or have waited enough.
func (d *Manager) releaseHeld() {
	g := &d.grace
	g.held = slices.DeleteFunc(g.held, func(h heldREQ) bool {
		due := len(d.listeners[h.service]) > 0 || !time.Now().Before(h.until)
		if due {
			d.dispatch(h.ReceivedMAD)
		}
		return due
	})
	if len(g.held) > 0 {
		g.timer.Call(d.Self, time.Until(g.held[0].until), d.releaseHeld)
	}
}
