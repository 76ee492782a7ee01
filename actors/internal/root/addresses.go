package root

import (
	"cmp"
	"net"
	"net/netip"
	"sync"
	"syscall"

	"github.com/verbena-rdma/verbena/actors/internal/hostnet"
	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/actors/internal/node"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/packet"
)

// addressTable finds the devices for RDMA-CM's addresses, and keeps its port spaces.
type addressTable struct {
	root  *root
	ports portTable
	// index is nil after a change of the devices or their ports.
	index *addressIndex
}

type addressIndex struct {
	// all is in the order of the configuration.
	all      []endpoint
	byAddr   map[netip.Addr]endpoint
	byDevice map[msg.Scope][]endpoint
}

// endpoint is one address of one port. Any configured address is an ordinary
// one here, even in 127.0.0.0/8.
type endpoint struct {
	device *msg.Device
	// current has the device's ports as they now are.
	current *ib.DeviceAttr
	port    ib.PortNum
	addr    netip.Addr
}

func (e endpoint) attr() *ib.PortAttr { return e.current.Port(e.port) }

// onSubnet reports whether e is reached by its LID, and not over IP.
func (e endpoint) onSubnet() bool { return e.attr().LinkLayer == ib.LinkInfiniBand }

// isOn reports whether a scope id allows e. Any does if the port is on no interface.
func (e endpoint) isOn(scope abi.ScopeID) bool {
	return scope == 0 || e.attr().Interface == "" || hostnet.IndexOf(e.attr().Interface) == int(scope)
}

func (t *addressTable) indexed() *addressIndex {
	if t.index != nil {
		return t.index
	}
	x := &addressIndex{byAddr: map[netip.Addr]endpoint{}, byDevice: map[msg.Scope][]endpoint{}}
	for _, s := range t.root.devices.present() {
		for i, port := range s.attr().Ports {
			for _, addr := range port.Addresses() {
				e, own := endpoint{s.device, s.attr(), ib.PortNum(i + 1), addr}, msg.Scope(s.device.Name)
				x.all, x.byDevice[own], x.byAddr[addr] = append(x.all, e), append(x.byDevice[own], e), cmp.Or(x.byAddr[addr], e)
			}
		}
	}
	t.index = x
	return x
}

// endpoints returns those in a scope.
func (t *addressTable) endpoints(scope msg.Scope) []endpoint {
	if scope == msg.Everything {
		return t.indexed().all
	}
	return t.indexed().byDevice[scope]
}

// owner returns the endpoint that has an address. If none has, its device is nil.
func (t *addressTable) owner(addr netip.Addr) endpoint { return t.indexed().byAddr[addr.Unmap()] }

func (e endpoint) sharesWire(other endpoint) bool {
	return e.attr().Segment == other.attr().Segment && (e.attr().Segment == "" || e.device.Driver == other.device.Driver)
}

// route chooses the way to dest, from source or, if that has no device, from
// anywhere in scope. It prefers a device that does not own dest, so that traffic
// between two devices of one stack looks like traffic between two hosts. But
// 127.0.0.1 and ::1 are reached from themselves, as servers check.
func (t *addressTable) route(scope msg.Scope, on abi.ScopeID, source endpoint, dest netip.Addr) (from, target endpoint, err error) {
	target, dest = t.owner(dest), dest.Unmap()
	hostsChoice := sync.OnceValue(func() netip.Addr { return hostSource(dest) })
	best, usesHostRoutes := 0, false
	candidates := t.endpoints(scope)
	if source.device != nil {
		candidates = []endpoint{source}
	} else if isLocalhost(dest) && target.device != nil && scope.Has(target.device.Name) && target.obstacleTo(dest, target) == noObstacle {
		return target, target, nil
	}
	var (
		nearest endpoint
		met     obstacle
	)
	meet := func(e endpoint, o obstacle) {
		if o > met {
			nearest, met = e, o
		}
	}
	for _, e := range candidates {
		if !e.isOn(on) {
			meet(e, otherLink)
			continue
		}
		usesHostRoutes = usesHostRoutes || e.attr().Interface != "" && e.addr.IsGlobalUnicast()
		if o := e.obstacleTo(dest, target); o != noObstacle {
			meet(e, o)
			continue
		}
		merit := 1
		switch {
		case target.device == nil && e.onSubnet():
			merit = 5 // The user has said that it is there.
		case target.device == nil && on != 0:
			merit = 4 // The program has named the link.
		case target.device == nil && !hostsChoice().IsValid() && !dest.IsMulticast():
			meet(e, noHostRoute)
			continue
		case target.device == nil && e.addr == hostsChoice():
			merit = 4
		case target.device == nil:
			merit = 3
		case e.device != target.device:
			return e, target, nil
		case e == target:
			merit = 2
		}
		if merit > best {
			from, best = e, merit
		}
	}
	switch {
	case from.device != nil:
	case usesHostRoutes && target.device == nil && dest.IsGlobalUnicast() && !hostsChoice().IsValid():
		err = msg.Errorf(syscall.ENETUNREACH, "the host has no route to %v; add one with `ip route`", dest)
	default:
		err = msg.Errorf(syscall.EHOSTUNREACH, "%s", met.explain(nearest, dest))
	}
	return from, target, err
}

// sharesLID reports whether e's LID is another port's too, as on the virtual
// functions of one adapter. Only a GRH then tells them apart.
func (t *addressTable) sharesLID(e endpoint) bool {
	if !e.onSubnet() {
		return false
	}
	for _, other := range t.endpoints(msg.Everything) {
		if other.device != e.device && other.attr().LID == e.attr().LID && other.device.Driver == e.device.Driver {
			return true
		}
	}
	return false
}

// hostSource returns the address that the host would send to dest from, or the
// zero Addr if it has no route. Nothing is sent, and nothing waits.
func hostSource(dest netip.Addr) netip.Addr {
	probe, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(netip.AddrPortFrom(dest, packet.UDPPort)))
	if err != nil {
		return netip.Addr{}
	}
	defer probe.Close()
	return probe.LocalAddr().(*net.UDPAddr).AddrPort().Addr().Unmap()
}

// thisHost returns what an unspecified destination stands for: the source
// address or, failing that, the first in scope of the same family.
func (t *addressTable) thisHost(scope msg.Scope, source endpoint, dest netip.Addr) netip.Addr {
	for _, e := range t.endpoints(scope) {
		if e == source || source.device == nil && e.addr.Is4() == dest.Is4() && !e.addr.IsLinkLocalUnicast() {
			return e.addr
		}
	}
	return dest
}

// inFamilyOf returns addr as a socket with the address like would show it.
func inFamilyOf(like, addr netip.Addr) netip.Addr {
	if like.Is6() {
		return netip.AddrFrom16(addr.As16())
	}
	return addr
}

func unspecifiedLike(addr netip.Addr) netip.Addr {
	if addr.Is6() {
		return netip.IPv6Unspecified()
	}
	return netip.IPv4Unspecified()
}

// isLocalhost reports whether addr is one that Linux binds as a wildcard.
// libfabric does that to list devices, so it must work where none has the address.
func isLocalhost(addr netip.Addr) bool {
	return addr == netip.AddrFrom4([4]byte{127, 0, 0, 1}) || addr == netip.IPv6Loopback()
}

// standInForLocalhost returns the port through which a loopback address that no
// port has is reached: as in Linux's cma_bind_loopback, the first that is active.
func (t *addressTable) standInForLocalhost(scope msg.Scope, dest netip.Addr) endpoint {
	if isLocalhost(dest.Unmap()) && t.owner(dest).device == nil {
		for _, e := range t.endpoints(scope) {
			if e.attr().State == ib.PortActive && !e.addr.IsLinkLocalUnicast() {
				return e
			}
		}
	}
	return endpoint{}
}

func (t *addressTable) bind(m *msg.Bind, scope msg.Scope) (b msg.Bound) {
	b.Source, b.Dest = m.Source, m.Dest
	var from endpoint
	if addr := m.Source.Addr(); isLocalhost(addr) && t.owner(addr).device == nil {
		b.Source = netip.AddrPortFrom(unspecifiedLike(addr), m.Source.Port())
	} else if !addr.IsUnspecified() {
		if from = t.owner(addr); from.device == nil || !scope.Has(from.device.Name) {
			return msg.Bound{Err: msg.Errorf(syscall.EADDRNOTAVAIL, "no device has the address %v", addr)}
		}
		if !from.isOn(m.ScopeID) {
			return msg.Bound{Err: msg.Errorf(syscall.ENODEV, "%v is not on interface number %d", addr, m.ScopeID)}
		}
	}
	var target endpoint
	if dest := m.Dest.Addr(); dest.IsValid() {
		// As on Linux, a wildcard must be free before a route narrows it to one address.
		if from.device == nil && t.ports.byClient[m.Owner.Client][m.Owner] == nil {
			asked := &binding{owner: m.Owner, space: m.Space, source: b.Source, scope: scope, reuseAddr: m.ReuseAddr, v6Only: m.V6Only}
			if err := t.ports.check(asked); err != nil {
				return msg.Bound{Err: err}
			}
		}
		if dest.IsUnspecified() {
			b.Dest = netip.AddrPortFrom(inFamilyOf(dest, t.thisHost(scope, from, dest)), m.Dest.Port())
		}
		var chosen endpoint
		if chosen = t.standInForLocalhost(scope, dest); from.device == nil && chosen.device != nil {
			from, target, b.StandIn, b.Source = chosen, chosen, chosen.addr, netip.AddrPortFrom(dest, m.Source.Port())
		} else {
			chosen, target, b.Unreachable = t.route(scope, m.ScopeID, from, b.Dest.Addr())
			if b.Unreachable == nil {
				from, b.Source = chosen, netip.AddrPortFrom(inFamilyOf(dest, chosen.addr), m.Source.Port())
				b.Unresolved = t.reachOf(from, b.Dest.Addr().Unmap()) > present
			}
		}
	}
	if from.device != nil {
		scope = msg.Scope(from.device.Name)
		b.Device, b.Attr, b.Port, b.MTU = from.device, from.current, from.port, from.attr().MTU
		b.Peer, _ = from.attr().Peer(b.Dest.Addr())
		if target.device != nil {
			b.MTU, b.Peer = min(b.MTU, target.attr().MTU), target.attr().AsPeer(target.addr)
			b.Global = t.sharesLID(from) || t.sharesLID(target)
		}
	}

	claim := &binding{owner: m.Owner, space: m.Space, source: b.Source, device: b.Device, scope: scope, reuseAddr: m.ReuseAddr, v6Only: m.V6Only}
	if b.Unreachable == nil {
		claim.dest = b.Dest
	}
	b.Err = t.ports.claim(claim)
	b.Source = claim.source
	return b
}

func (t *addressTable) listen(m *msg.Listen) {
	b, err := t.ports.listen(m.Owner, m.Type)
	// Devices first: a request may come the moment that the program is answered.
	if err == nil {
		b.listener.Process = m.Process
		t.tellDevices(b, b.listener)
	}
	m.Reply.Send(msg.Done{Err: err})
}

func (t *addressTable) unbind(owner msg.Owner) {
	t.root.neighbours.cancel(owner)
	if b := t.ports.release(owner); b != nil && b.listener != nil {
		t.tellDevices(b, &msg.RemoveListener{Owner: owner, Service: b.listener.Service})
	}
}

// tellDevices sends m to the devices that a binding covers.
func (t *addressTable) tellDevices(b *binding, m node.Message) {
	if b.device != nil {
		b.device.Actor.Send(m)
		return
	}
	for _, d := range t.root.devices.live() {
		if b.scope.Has(d.Name) {
			d.Actor.Send(m)
		}
	}
}
