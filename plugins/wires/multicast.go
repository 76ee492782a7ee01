package wires

import (
	"fmt"
	"net/netip"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/packet"
)

// Join implements adapter.Multicaster.
func (l *localLink) Join(group ib.GID) error {
	l.wire.groups[group] = append(l.wire.groups[group], l)
	return nil
}

// Leave implements adapter.Multicaster.
func (l *localLink) Leave(group ib.GID) {
	groups := l.wire.groups
	if groups[group] = slices.DeleteFunc(groups[group], func(m *localLink) bool { return m == l }); len(groups[group]) == 0 {
		delete(groups, group)
	}
}

// sendToGroup gives each port that has joined its copy. Nobody need be listening.
func (l *localLink) sendToGroup(b *packet.Burst) {
	for _, member := range l.wire.groups[b.Dest] {
		own := *b
		member.port.Deliver(&own)
	}
}

// inlet is a socket that packets for one address come in by.
type inlet struct {
	socket
	dest ib.GID
	// overflows is the kernel's count of datagrams that found the socket full.
	overflows uint32
}

// groups has a socket for each group that a UDP link is in, since one that is
// bound to the port's own address gets nothing else. They come and go, so the
// engine watches an epoll descriptor in their place.
type groups struct {
	epoll int
	// inlets is nil, and epoll means nothing, until the first is opened.
	inlets map[int32]*inlet
	ready  [16]unix.EpollEvent
}

// Join implements adapter.Multicaster.
func (l *udpLink) Join(group ib.GID) error {
	if err := l.watchGroups(); err != nil {
		return err
	}
	s, err := openGroupSocket(group.Addr(), l.gid.Addr())
	if err != nil {
		return fmt.Errorf("joining %v on %v: %w", group.Addr(), l.gid.Addr(), err)
	}
	if err := unix.EpollCtl(l.groups.epoll, unix.EPOLL_CTL_ADD, s.fd, &unix.EpollEvent{Events: unix.EPOLLIN, Fd: int32(s.fd)}); err != nil {
		unix.Close(s.fd)
		return fmt.Errorf("watching group %v: %w", group.Addr(), err)
	}
	l.groups.inlets[int32(s.fd)] = &inlet{socket: s, dest: group}
	return nil
}

// Leave implements adapter.Multicaster.
func (l *udpLink) Leave(group ib.GID) {
	for fd, in := range l.groups.inlets {
		if in.dest == group {
			unix.Close(in.fd)
			delete(l.groups.inlets, fd)
		}
	}
}

func (l *udpLink) watchGroups() (err error) {
	g := &l.groups
	if g.inlets != nil {
		return nil
	}
	g.epoll, err = unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return fmt.Errorf("watching multicast groups: %w", err)
	}
	if err := l.port.Watch(g.epoll, l.receiveFromGroups); err != nil {
		unix.Close(g.epoll)
		return err
	}
	g.inlets = map[int32]*inlet{}
	return nil
}

func (l *udpLink) receiveFromGroups() {
	g := &l.groups
	n, _ := unix.EpollWait(g.epoll, g.ready[:], 0) // After a signal, the engine asks again.
	for _, event := range g.ready[:max(n, 0)] {
		l.receive(g.inlets[event.Fd])
	}
}

func (g *groups) close() {
	for _, in := range g.inlets {
		unix.Close(in.fd)
	}
	if g.inlets != nil {
		unix.Close(g.epoll)
	}
}

// openGroupSocket joins a group on the interface that has the address own.
func openGroupSocket(group, own netip.Addr) (socket, error) {
	link, err := interfaceWith(own)
	switch {
	case err != nil:
		return socket{}, err
	case link == nil:
		return socket{}, syscall.EADDRNOTAVAIL
	case group.Is4() != own.Is4():
		return socket{}, fmt.Errorf("they are not of one family: %w", syscall.EINVAL)
	}
	// Other ports and stacks may be in the group too, and on other interfaces.
	s, err := openSocket(group, false, socketOption{unix.SOL_SOCKET, unix.SO_REUSEADDR, 1}, socketOption{unix.SOL_SOCKET, unix.SO_BINDTOIFINDEX, link.Index})
	if err != nil {
		return s, err
	}
	if group.Is4() {
		err = unix.SetsockoptIPMreqn(s.fd, unix.SOL_IP, unix.IP_ADD_MEMBERSHIP, &unix.IPMreqn{Multiaddr: group.As4(), Ifindex: int32(link.Index)})
	} else {
		err = unix.SetsockoptIPv6Mreq(s.fd, unix.SOL_IPV6, unix.IPV6_JOIN_GROUP, &unix.IPv6Mreq{Multiaddr: group.As16(), Interface: uint32(link.Index)})
	}
	if err != nil {
		unix.Close(s.fd)
	}
	return s, err
}

// aimMulticast has datagrams for groups leave by the interface that has the
// socket's address. IPv4 does so by itself.
func (s socket) aimMulticast(own netip.Addr) {
	if !s.is6 {
		return
	}
	if link, _ := interfaceWith(own); link != nil {
		_ = unix.SetsockoptInt(s.fd, unix.SOL_IPV6, unix.IPV6_MULTICAST_IF, link.Index) // Otherwise the routes decide.
	}
}
