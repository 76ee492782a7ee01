package wires

import (
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/verbena-rdma/verbena/core/ib"
)

// udpLink is a port's socket. It moves packets in batches both ways.
type udpLink struct {
	port   Port
	socket socket
	gid    ib.GID
	// siblings are this driver's addresses. What they send is captured then,
	// and not again as it arrives.
	siblings map[ib.GID]bool
	recorder Recorder

	own    inlet
	groups groups
	// linkLocal is nil in the link that is itself for GID 0.
	linkLocal *linkLocal

	sender
	receiver
}

func connectUDP(port Port, addr netip.Addr, o Options, siblings map[ib.GID]bool) (*udpLink, error) {
	s, err := openSocket(addr, o.Offload, o.bufferSizes()...)
	if err != nil {
		return nil, err
	}
	l := &udpLink{port: port, socket: s, gid: ib.GIDOf(addr), siblings: siblings, recorder: Recorder{Port: port}}
	l.own = inlet{socket: s, dest: l.gid}
	s.aimMulticast(addr)
	l.sender.init(port, o.Offload && s.canSegment())
	l.receiver.init(port)
	if err := port.Watch(s.fd, func() { l.receive(&l.own) }); err != nil {
		l.Close()
		return nil, err
	}
	siblings[l.gid] = true
	return l, nil
}

func (l *udpLink) Close() error {
	l.Flush()
	l.groups.close()
	l.linkLocal.close()
	delete(l.siblings, l.gid)
	return unix.Close(l.socket.fd)
}
