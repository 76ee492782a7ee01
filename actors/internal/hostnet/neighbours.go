// Package hostnet asks the host's kernel about its routes, neighbours and
// interfaces, for ports on the UDP wire. Its calls may block, and need no privilege.
package hostnet

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"syscall"

	"github.com/vishvananda/netlink"
	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"
	"golang.org/x/sys/unix"
)

// discardPort is where a datagram goes that is sent only to start ARP or
// neighbour discovery. On RoCE's own port the peer would count it as an error.
const discardPort = 9

const validStates = unix.NUD_PERMANENT | unix.NUD_NOARP | unix.NUD_REACHABLE | unix.NUD_PROBE | unix.NUD_STALE | unix.NUD_DELAY

// ErrUnresolved says that the next hop has not answered so far.
var ErrUnresolved = errors.New("the next hop has not answered")

// Path is from an address of the host to another address.
type Path struct {
	// Interface matters only for link-local addresses.
	Interface    string
	Source, Dest netip.Addr
}

type nextHop struct {
	link int
	addr netip.Addr
}

// Resolver reads the neighbour table at most once, however many paths it is asked about.
type Resolver struct {
	states func() map[nextHop]int
}

// NewResolver returns one for the table as it is now.
func NewResolver() *Resolver {
	return &Resolver{states: sync.OnceValue(func() map[nextHop]int {
		states := map[nextHop]int{}
		entries, _ := netlink.NeighList(0, netlink.FAMILY_ALL) // What is missed is asked for again.
		for _, e := range entries {
			states[nextHop{e.LinkIndex, addrOf(e.IP)}] = e.State
		}
		return states
	})}
}

func addrOf(ip net.IP) netip.Addr {
	addr, _ := netip.AddrFromSlice(ip)
	return addr.Unmap()
}

// Resolve returns the hop limit of a path whose next hop is known. Otherwise it
// has the kernel look for that, and returns ErrUnresolved.
func (r *Resolver) Resolve(p Path) (hopLimit uint8, err error) {
	options := &netlink.RouteGetOptions{SrcAddr: p.Source.AsSlice()}
	if p.Dest.IsLinkLocalUnicast() && p.Dest.Is6() {
		options.Oif = p.Interface
	}
	routes, err := netlink.RouteGetWithOptions(p.Dest.AsSlice(), options)
	if err != nil || len(routes) == 0 {
		return 0, fmt.Errorf("the host has no route from %v to %v: %w", p.Source, p.Dest, cmp.Or(err, error(syscall.ENETUNREACH)))
	}
	route := routes[0]
	udpAddr := func(addr netip.Addr, port uint16) *net.UDPAddr {
		return net.UDPAddrFromAddrPort(netip.AddrPortFrom(addr.WithZone(options.Oif), port))
	}
	socket, err := net.DialUDP("udp", udpAddr(p.Source, 0), udpAddr(p.Dest, discardPort))
	if err != nil {
		return 0, ErrUnresolved // A new IPv6 address cannot be used for a moment.
	}
	defer socket.Close()

	state := r.states()[nextHop{route.LinkIndex, cmp.Or(addrOf(route.Gw), p.Dest)}]
	if state&validStates != 0 || route.Type == unix.RTN_LOCAL || !hasNeighbours(route.LinkIndex) {
		return uint8(cmp.Or(route.Hoplimit, defaultHopLimit(socket, p.Dest))), nil
	}
	if state != unix.NUD_INCOMPLETE {
		_, _ = socket.Write(nil) // If it is lost, the next look sends another.
	}
	return 0, ErrUnresolved
}

func hasNeighbours(index int) bool {
	link, err := netlink.LinkByIndex(index)
	return err != nil || link.Attrs().RawFlags&(unix.IFF_NOARP|unix.IFF_LOOPBACK|unix.IFF_POINTOPOINT) == 0
}

func defaultHopLimit(socket net.Conn, dest netip.Addr) (limit int) {
	if dest.Is4() {
		limit, _ = ipv4.NewConn(socket).TTL()
	} else {
		limit, _ = ipv6.NewConn(socket).HopLimit()
	}
	return limit
}
