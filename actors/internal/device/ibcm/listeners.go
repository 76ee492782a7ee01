package ibcm

import (
	"net/netip"
	"slices"
	"syscall"

	"github.com/verbena-rdma/verbena/actors/internal/msg"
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
		d.AddListener(&msg.AddListener{Owner: m.Owner, Service: service})
	}
}

// RemoveListener undoes AddListener or Listen.
func (d *Manager) RemoveListener(m *msg.RemoveListener) {
	if h := d.clients[m.Owner.Client]; h != nil {
		delete(h.services, m.Owner)
	}
	delete(d.full, m.Owner)
	rest := slices.DeleteFunc(d.listeners[m.Service], func(l *msg.AddListener) bool { return l.Owner == m.Owner })
	if d.listeners[m.Service] = rest; len(rest) == 0 {
		delete(d.listeners, m.Service)
		d.grace.noteUnlistened(m.Service)
	}
}

// listenerSearch is the cm.Host for one received MAD.
type listenerSearch struct {
	*ib.DeviceAttr
	manager *Manager
	found   *msg.AddListener
}

func (s *listenerSearch) Lookup(r cm.Request) cm.Verdict {
	candidates := s.manager.listeners[r.ServiceID]
	if len(candidates) == 0 {
		return cm.Verdict{Reject: mad.RejectBadServiceID}
	}
	if s.found = candidates[0]; s.found.Addr.IsValid() {
		_, dest, _, err := cm.ParseIPHeader(r.ServiceID, r.PrivateData)
		// Only the port itself can ask for a loopback address that it does not have.
		isOurs := slices.Contains(s.Port(r.From.Port).Addresses(), dest.Addr().Unmap()) || dest.Addr().IsLoopback() && isFromItself(r.From)
		i := slices.IndexFunc(candidates, func(l *msg.AddListener) bool { return covers(l, dest.Addr()) })
		if err != nil || !isOurs || i < 0 || candidates[i].Type != r.QPType {
			return cm.Verdict{Reject: mad.RejectConsumer}
		}
		s.found = candidates[i]
	}
	return cm.Verdict{Drop: s.manager.full[s.found.Owner] || s.found.Owner.Client.Busy()}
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
