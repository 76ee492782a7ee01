package root

import (
	"fmt"
	"net/netip"

	"github.com/verbena-rdma/verbena/core/ib"
)

// obstacle is what keeps packets from getting from a port to an address. Of
// several ports, the one whose obstacle comes last here came nearest.
type obstacle uint8

const (
	noObstacle obstacle = iota
	otherFamily
	otherLink
	noMulticast
	unlistedPeer
	otherWire
	localWire
	loopbackSource
	noHostRoute
	linkDown
)

// obstacleTo returns what lies between e and dest, which is owned by target if it is in this stack at all.
func (e endpoint) obstacleTo(dest netip.Addr, target endpoint) obstacle {
	_, isListed := e.attr().Peer(dest)
	switch isOutside := target.device == nil; {
	case e.addr.Is4() != dest.Is4() || e.addr.IsLinkLocalUnicast() != dest.IsLinkLocalUnicast():
		return otherFamily
	case dest.IsMulticast():
		if e.current.Limits.Groups == 0 {
			return noMulticast
		}
	case isOutside && e.onSubnet():
		if !isListed {
			return unlistedPeer
		}
	case isOutside && e.attr().Segment != "":
		return localWire
	case isOutside && e.addr.IsLoopback() && !dest.IsLoopback():
		return loopbackSource
	case isOutside:
	case e.onSubnet() != target.onSubnet(), e.onSubnet() && e.device.Driver != target.device.Driver, !e.sharesWire(target):
		return otherWire
	}
	if e.attr().State != ib.PortActive {
		return linkDown
	}
	return noObstacle
}

// explain gives the cause and the remedy. from is the port that has met the obstacle.
func (o obstacle) explain(from endpoint, dest netip.Addr) string {
	if o <= otherFamily {
		return fmt.Sprintf("no device reaches %v because none that may be used has an address of its kind; give a port such an address", dest)
	}
	port := from.device.PortPath(from.port)
	return fmt.Sprintf("no device reaches %v because ", dest) + map[obstacle]string{
		otherLink:      "none is on the interface that the scope id names",
		noMulticast:    from.device.Name + " has no multicast",
		unlistedPeer:   from.device.Name + " has no subnet manager to ask; list the address in a [[device.peer]] table",
		otherWire:      "its port and " + port + " are on different wires; give both devices the same driver and wire",
		localWire:      `the wire is local; use the address of one of the stack's devices, or set wire = "udp"`,
		loopbackSource: port + " has a loopback address; give the port an address of the host's network",
		noHostRoute:    "the host has no route there; add one with `ip route`",
		linkDown:       "the link of " + port + " is down; bring the link, or its interface, up",
	}[o]
}
