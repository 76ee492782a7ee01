package cm

import (
	"fmt"
	"syscall"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/mad"
)

// Addr is where a MAD goes or came from. "Local" is this end either way, so a
// reply goes to the Addr that its request came with, hop limit included.
type Addr struct {
	LocalGID, RemoteGID ib.GID
	FlowLabel           uint32
	// The LIDs are zero on RoCE.
	LocalLID, RemoteLID ib.LID
	// PKeyIndex is the slot of the port's P_Key table. In a Path the CM sets it.
	PKeyIndex    uint16
	Port         ib.PortNum
	SL           uint8
	TrafficClass uint8
	HopLimit     uint8
}

// Path is the route that a connection's packets take.
type Path struct {
	Addr
	PKey ib.PKey
	MTU  ib.MTU
	Rate uint8
	// PacketLifetime is the longest that a packet takes one way.
	PacketLifetime ib.TimeCode
}

// Ports gives access to a device's ports, as [ib.DeviceAttr] does.
type Ports interface {
	// Port returns the port with that number, or nil. Numbers have no gaps.
	Port(num ib.PortNum) *ib.PortAttr
}

// Address returns the address vector that sends along p. The error wraps
// EINVAL if p's port lacks its local GID or its P_Key.
func (p Path) Address(ports Ports) (ib.Address, error) {
	bound, err := p.bind(ports)
	if err != nil {
		return ib.Address{}, err
	}
	return bound.address(), nil
}

// boundPath is a Path that has been checked against its port. The zero value
// stands for no path.
type boundPath struct {
	Path
	gidIndex uint8
	roce     bool
}

func (p Path) bind(ports Ports) (boundPath, error) {
	port := ports.Port(p.Port)
	if port == nil {
		return boundPath{}, fmt.Errorf("path: %w: the device has no port %d", syscall.EINVAL, p.Port)
	}
	bound := boundPath{Path: p, roce: port.LinkLayer == ib.LinkEthernet}
	var ok bool
	bound.gidIndex, ok = port.GIDIndex(p.LocalGID)
	if !ok {
		return boundPath{}, fmt.Errorf("path: %w: port %d has no GID %v", syscall.EINVAL, p.Port, p.LocalGID)
	}
	bound.PKeyIndex, ok = port.PKeyIndex(p.PKey | ib.FullMember)
	if !ok {
		return boundPath{}, fmt.Errorf("path: %w: port %d has no P_Key %#04x", syscall.EINVAL, p.Port, p.PKey)
	}
	if bound.roce {
		bound.LocalLID, bound.RemoteLID = 0, 0
	}
	return bound, nil
}

func (p *boundPath) present() bool { return p.Port != 0 }

// routed reports whether packets may leave the subnet.
func (p *Path) routed() bool { return p.HopLimit > 1 }

func (p *boundPath) address() ib.Address {
	address := ib.Address{Port: p.Port, DLID: p.RemoteLID, SL: p.SL, StaticRate: p.Rate}
	if p.roce || p.routed() {
		address.Global = true
		address.DGID = p.RemoteGID
		address.SGIDIndex = p.gidIndex
		address.FlowLabel = p.FlowLabel
		address.HopLimit = p.HopLimit
		address.TrafficClass = p.TrafficClass
	}
	return address
}

// offer describes p to the peer. ackDelay is this device's.
func (p *Path) offer(ackDelay ib.TimeCode) mad.Path {
	offer := mad.Path{
		LocalLID: p.LocalLID, RemoteLID: p.RemoteLID,
		LocalGID: p.LocalGID, RemoteGID: p.RemoteGID,
		FlowLabel: p.FlowLabel, Rate: p.Rate, TrafficClass: p.TrafficClass,
		HopLimit: p.HopLimit, SL: p.SL, SubnetLocal: !p.routed(),
		AckTimeout: ackTimeout(ackDelay, p.PacketLifetime),
	}
	if p.routed() {
		// LIDs mean nothing in the peer's subnet.
		offer.LocalLID, offer.RemoteLID = ib.PermissiveLID, ib.PermissiveLID
	}
	return offer
}

// offeredPath turns round a path that the peer described in a MAD that came
// from there. The packet supplies what a peer in another subnet cannot know.
func offeredPath(offer *mad.Path, from Addr, ports Ports) Path {
	p := Path{
		Addr: Addr{
			Port:     from.Port,
			LocalGID: offer.RemoteGID, RemoteGID: offer.LocalGID,
			LocalLID: offer.RemoteLID, RemoteLID: offer.LocalLID,
			FlowLabel: offer.FlowLabel, SL: offer.SL,
			TrafficClass: offer.TrafficClass, HopLimit: offer.HopLimit,
		},
		Rate:           offer.Rate,
		PacketLifetime: max(offer.AckTimeout, 1) - 1,
	}
	if ports.Port(from.Port).LinkLayer == ib.LinkEthernet {
		return p
	}
	p.Port = portWithGID(ports, p.LocalGID)
	if !offer.SubnetLocal && p.RemoteLID == ib.PermissiveLID {
		p.RemoteLID, p.SL = from.RemoteLID, from.SL
	}
	if port := ports.Port(p.Port); port != nil && !offer.SubnetLocal && p.LocalLID == ib.PermissiveLID {
		p.LocalLID = port.LID
	}
	return p
}

// portWithGID returns the InfiniBand port that has gid, or 0.
func portWithGID(ports Ports, gid ib.GID) ib.PortNum {
	for num := ib.PortNum(1); ports.Port(num) != nil; num++ {
		port := ports.Port(num)
		if _, ok := port.GIDIndex(gid); ok && port.LinkLayer != ib.LinkEthernet {
			return num
		}
	}
	return 0
}

// bindAlternate checks alt as a fallback for p. One connection has one
// partition and one MTU, so those are p's.
func (p *boundPath) bindAlternate(alt Path, ports Ports) (boundPath, error) {
	alt.PKey, alt.MTU = p.PKey, p.MTU
	bound, err := alt.bind(ports)
	if p.roce || bound.roce {
		return boundPath{}, fmt.Errorf("path: %w: RoCE has no alternate paths", syscall.EINVAL)
	}
	return bound, err
}
