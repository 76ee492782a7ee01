package wires

import (
	"net"
	"net/netip"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/packet"
)

// defaultGID returns the link-local address that Linux makes of an interface's
// MAC, and lists as GID 0. Only the port that has the interface's first address
// gets it, so that no two have the same.
func defaultGID(link *net.Interface, port netip.Addr) (ib.GID, bool) {
	mac := link.HardwareAddr
	if len(mac) != 6 {
		return ib.GID{}, false
	}
	addrs, err := link.Addrs()
	if err != nil || len(addrs) == 0 {
		return ib.GID{}, false
	}
	first, _ := netip.ParsePrefix(addrs[0].String()) // One that is not valid matches nothing.
	return ib.GID{0xfe, 0x80, 8: mac[0] ^ 2, mac[1], mac[2], 0xff, 0xfe, mac[3], mac[4], mac[5]}, first.Addr() == port
}

// linkLocal carries what a port on the UDP wire sends from GID 0.
type linkLocal struct {
	// near reaches the driver's other ports, in memory.
	near *localLink
	// far is nil unless the GID is the interface's, and could be bound.
	far *udpLink
}

func (w *RoCE) connectLinkLocal(port Port, addr netip.Addr, o Options) (*linkLocal, error) {
	attr := port.Attr()
	near, err := w.linkLocal.connect(port, attr.GIDs[:1])
	if err != nil {
		return nil, err
	}
	l := &linkLocal{near: near}
	if link, err := net.InterfaceByName(attr.Interface); err == nil {
		if gid, ok := defaultGID(link, addr); ok && gid == attr.GIDs[0] {
			// A host without IPv6 is no reason to refuse the port.
			l.far, _ = connectUDP(port, gid.Addr().WithZone(link.Name), o, w.udp)
		}
	}
	return l, nil
}

func (l *linkLocal) send(b *packet.Burst, spoil byte) {
	switch {
	case l.far != nil && l.near.wire.ports[b.Dest] == nil:
		l.far.send(b, spoil)
	case spoil != 0:
		l.near.SendSpoiled(b)
	default:
		l.near.Send(b)
	}
}

func (l *linkLocal) flush() {
	if l != nil && l.far != nil {
		l.far.Flush()
	}
}

func (l *linkLocal) close() {
	if l != nil {
		l.near.Close()
		if l.far != nil {
			l.far.Close()
		}
	}
}
