// Command verbena-tcp is a Verbena driver that carries RDMA over TCP, for
// networks that block UDP. Both ends must use it.
//
// Each port listens on its address, and dials each peer that it sends to. A
// connection carries transport packets one way, each after its 16-bit length.
// The adapter kit does the rest, and resends what a broken connection loses.
package main

import (
	"bufio"
	"context"
	"encoding/binary"
	"io"
	"net"
	"net/netip"
	"time"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/packet"
	"github.com/verbena-rdma/verbena/plugins"
	"github.com/verbena-rdma/verbena/plugins/adapter"
)

const (
	// backlog is how many packets may wait for one peer.
	backlog = 4096
	// idle is how long a connection may be unused, or stuck, before it is closed.
	idle = time.Minute
)

func main() { plugins.Serve(adapter.New(fabric{})) }

type fabric struct{}

// tcpPort reads a device's one option, which its peers must share.
func tcpPort(spec plugins.DeviceSpec) (uint16, error) {
	port := uint16(4791)
	err := spec.Options.Decode(map[string]any{"port": &port})
	if err == nil && port == 0 {
		err = &plugins.SpecError{Key: "options.port", Problem: "is 0", Remedy: "give the TCP port that the peers use"}
	}
	return port, err
}

func (fabric) Describe(spec plugins.DeviceSpec) (adapter.Model, error) {
	_, err := tcpPort(spec)
	return adapter.Model{Ports: adapter.RoCEPorts(spec, ib.MTU4096)}, err
}

func (fabric) Connect(spec plugins.DeviceSpec, port *adapter.Port) (adapter.Link, error) {
	number, err := tcpPort(spec)
	if err != nil {
		return nil, err
	}
	l := &link{
		port: port, local: netip.AddrPortFrom(spec.Ports[port.Num()-1].Address, number), peers: map[ib.GID]chan []byte{},
		overflowed: port.Counter("drops/tcp_backlog"), malformed: port.Counter("drops/malformed"),
	}
	l.listener, err = net.Listen("tcp", l.local.String())
	if err != nil {
		return nil, err
	}
	l.open, l.cancel = context.WithCancel(context.Background())
	go l.accept()
	return l, nil
}

// link is one port. Its map and counters belong to the kit's engine, which calls
// Send and Close; other goroutines reach them through port.Do.
type link struct {
	port     *adapter.Port
	local    netip.AddrPort
	listener net.Listener
	open     context.Context
	cancel   context.CancelFunc

	peers                 map[ib.GID]chan []byte
	overflowed, malformed *adapter.Counter
}

// Send must not block, so it leaves the writing to a goroutine for each peer.
func (l *link) Send(b *packet.Burst) {
	queue := l.peers[b.Dest]
	if queue == nil {
		queue = make(chan []byte, backlog)
		l.peers[b.Dest] = queue
		go l.write(b.Dest, queue)
	}
	for i := range b.Packets() {
		one := b.Packet(ib.PSN24, i)
		frame, err := packet.Append(make([]byte, 2, 64+len(one.Payload)), &one)
		switch {
		case err != nil:
			*l.malformed++
		case len(queue) == backlog:
			*l.overflowed++
		default:
			binary.BigEndian.PutUint16(frame, uint16(len(frame)-2))
			queue <- frame
		}
	}
}

// write serves one connection to a peer. When it ends, Send starts another.
func (l *link) write(peer ib.GID, queue <-chan []byte) {
	defer l.port.Do(func() { delete(l.peers, peer) })
	// The peer knows this port by the connection's source address.
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: l.local.Addr().AsSlice()}, Timeout: idle}
	conn, err := dialer.DialContext(l.open, "tcp", netip.AddrPortFrom(peer.Addr(), l.local.Port()).String())
	if err != nil {
		return
	}
	defer conn.Close()
	for err == nil {
		select {
		case frame := <-queue:
			frames := net.Buffers{frame}
			for range len(queue) {
				frames = append(frames, <-queue)
			}
			if err = conn.SetWriteDeadline(time.Now().Add(idle)); err == nil {
				_, err = frames.WriteTo(conn)
			}
		case <-time.After(idle):
			return
		case <-l.open.Done():
			return
		}
	}
}

func (l *link) accept() {
	for l.open.Err() == nil {
		if conn, err := l.listener.Accept(); err == nil {
			go l.read(conn)
		} else {
			time.Sleep(10 * time.Millisecond) // The process may be out of descriptors.
		}
	}
}

// read delivers what one peer sends.
func (l *link) read(conn net.Conn) {
	defer conn.Close()
	defer context.AfterFunc(l.open, func() { conn.Close() })()
	peer := conn.RemoteAddr().(*net.TCPAddr).AddrPort().Addr()
	route := packet.Route{Source: ib.GIDOf(peer), Dest: ib.GIDOf(l.local.Addr())}
	in, buffer := bufio.NewReaderSize(conn, 1<<16), make([]byte, 1<<16)
	for conn.SetReadDeadline(time.Now().Add(2*idle)) == nil {
		var size uint16
		if binary.Read(in, binary.BigEndian, &size) != nil {
			return
		}
		if _, err := io.ReadFull(in, buffer[:size]); err != nil {
			return
		}
		l.port.Do(func() {
			b := packet.Burst{Route: route}
			if packet.Decode(buffer[:size], &b) != nil || len(b.Payload) > ib.MTU4096.Bytes() {
				*l.malformed++
				return
			}
			l.port.Deliver(&b)
		})
	}
}

func (l *link) Close() error {
	l.cancel()
	return l.listener.Close()
}
