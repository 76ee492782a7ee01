package wires

import (
	"cmp"
	"encoding/binary"
	"errors"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/packet"
	"github.com/verbena-rdma/verbena/plugins/adapter"
)

const (
	// receiveBatch is how many datagrams one turn reads. With receive offload
	// each may hold many packets.
	receiveBatch = 32
	maxDatagram  = 64 << 10
)

type receiver struct {
	buffers  []byte
	in       [receiveBatch]header
	inMemory [receiveBatch]message
	decoded  packet.Burst
	joiner   *packet.Joiner

	overflowed, truncated, badICRC, badOpcode, malformed *adapter.Counter
}

func (r *receiver) init(port Port) {
	r.buffers, r.joiner = make([]byte, receiveBatch*maxDatagram), packet.NewJoiner(ib.PSN24, 64<<10, port.Deliver)
	for i := range r.in {
		r.offer(i)
	}
	r.overflowed, r.truncated = port.Counter("drops/receive_buffer_full"), port.Counter("drops/truncated")
	r.badICRC, r.badOpcode = port.Counter("drops/icrc"), port.Counter("drops/unknown_opcode")
	r.malformed = port.Counter("drops/malformed")
}

func (r *receiver) buffer(i int) []byte { return r.buffers[i*maxDatagram:][:maxDatagram] }

// offer makes the i'th header ready for the kernel to fill.
func (r *receiver) offer(i int) {
	r.inMemory[i].point(&r.in[i], r.buffer(i), len(r.inMemory[i].control))
}

// receive reads and delivers one batch.
func (l *udpLink) receive(from *inlet) {
	n, _ := from.transfer(unix.SYS_RECVMMSG, l.in[:]) // An error only means that nothing came.
	for i := range n {
		data, m := l.buffer(i)[:l.in[i].length], &l.inMemory[i]
		peer, _ := m.name.Value() // The kernel wrote it.
		route := &l.decoded.Route
		*route = packet.Route{Source: ib.GIDOf(peer.Addr()), Dest: from.dest}
		segment := l.readControl(from, m.control[:l.in[i].Controllen], route)
		envelope := packet.EnvelopeOf(route)
		envelope.Source = peer

		if len(data) == 0 {
			*l.truncated++
		}
		for datagram := range slices.Chunk(data, cmp.Or(segment, maxDatagram)) {
			l.accept(&envelope, datagram)
		}
		l.offer(i)
	}
	l.joiner.Flush()
}

// readControl takes in what the kernel says of a datagram, and returns the
// size of its segments, if it has any.
func (l *udpLink) readControl(from *inlet, control []byte, route *packet.Route) (segment int) {
	type kind struct{ level, name int32 }
	for len(control) > unix.CmsgLen(0) {
		h := (*unix.Cmsghdr)(unsafe.Pointer(&control[0]))
		data := control[unix.CmsgLen(0):h.Len]
		value := uint32(data[0])
		if len(data) >= 4 {
			value = binary.NativeEndian.Uint32(data)
		}
		switch (kind{h.Level, h.Type}) {
		case kind{unix.SOL_IP, unix.IP_TOS}, kind{unix.SOL_IPV6, unix.IPV6_TCLASS}:
			route.TrafficClass = uint8(value)
		case kind{unix.SOL_IP, unix.IP_TTL}, kind{unix.SOL_IPV6, unix.IPV6_HOPLIMIT}:
			route.HopLimit = uint8(value)
		case kind{unix.SOL_UDP, unix.UDP_GRO}:
			segment = int(value)
		case kind{unix.SOL_SOCKET, unix.SO_RXQ_OVFL}:
			*l.overflowed += adapter.Counter(value - from.overflows)
			from.overflows = value
		}
		control = control[min(unix.CmsgSpace(len(data)), len(control)):]
	}
	return segment
}

// accept checks one packet and passes it on.
func (l *udpLink) accept(envelope *packet.Envelope, datagram []byte) {
	checked, id, err := envelope.CheckAnyID(datagram)
	if l.port.Capturing() && !l.siblings[l.decoded.Source] {
		envelope.ID = id
		l.recorder.record(envelope, &l.decoded.Route, datagram)
	}
	if err == nil {
		err = packet.Decode(checked, &l.decoded)
	}
	switch {
	case err == nil && len(l.decoded.Payload) <= ib.MTU4096.Bytes():
		l.joiner.Add(&l.decoded)
	case errors.Is(err, packet.ErrTruncated):
		*l.truncated++
	case errors.Is(err, packet.ErrICRC):
		*l.badICRC++
	case errors.Is(err, packet.ErrOpcode):
		*l.badOpcode++
	default:
		*l.malformed++
	}
}
