package wires

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/plugins"
	"github.com/verbena-rdma/verbena/plugins/adapter"
)

// CheckTunnel reports a port whose address no tunnel can be opened on.
func CheckTunnel(spec plugins.DeviceSpec) error {
	for i, p := range spec.Ports {
		key := fmt.Sprintf("port %d: address", i+1)
		switch link, err := interfaceWith(p.Address); {
		case err != nil:
			return fmt.Errorf("listing the host's interfaces: %w", err)
		case link == nil:
			return &plugins.SpecError{Key: key, Problem: fmt.Sprintf("%v is not an address of this host", p.Address), Remedy: `give one that "ip address" lists, or use the local wire`}
		case p.Address.Is6() && p.Address.IsLinkLocalUnicast():
			return &plugins.SpecError{Key: key, Problem: fmt.Sprintf("%v is link-local", p.Address), Remedy: "give a global or unique local address"}
		}
	}
	return nil
}

// Tunnel carries the packets of a link that is not RoCE, each in one UDP
// datagram. It moves them in batches, and lets IP fragment those that it must.
type Tunnel struct {
	socket socket

	segmenting bool
	batch      []byte
	runs       []tunnelRun
	out        [batchRuns]header
	outMemory  [batchRuns]message

	buffers   []byte
	in        [receiveBatch]header
	inMemory  [receiveBatch]message
	overflows uint32

	unsent, overflowed *adapter.Counter
}

// tunnelRun is datagrams for one peer, all as long as the first but for the last.
type tunnelRun struct {
	to               netip.AddrPort
	start, end, size int
}

// OpenTunnel binds a socket, and has the port call readable while it has input.
func OpenTunnel(port Port, local netip.AddrPort, o Options, readable func()) (*Tunnel, error) {
	fragment := socketOption{unix.SOL_IP, unix.IP_MTU_DISCOVER, unix.IP_PMTUDISC_WANT}
	if local.Addr().Is6() {
		fragment = socketOption{unix.SOL_IPV6, unix.IPV6_MTU_DISCOVER, unix.IPV6_PMTUDISC_WANT}
	}
	s, err := bindSocket(local, o.Offload, append(o.bufferSizes(), fragment)...)
	if err != nil {
		return nil, err
	}
	t := &Tunnel{
		socket: s, segmenting: o.Offload && s.canSegment(), batch: make([]byte, 0, batchBytes+maxDatagram),
		runs: make([]tunnelRun, 0, batchRuns), buffers: make([]byte, receiveBatch*maxDatagram),
		unsent: port.Counter("drops/send_refused"), overflowed: port.Counter("drops/receive_buffer_full"),
	}
	if err := port.Watch(s.fd, readable); err != nil {
		t.Close()
		return nil, err
	}
	return t, nil
}

// Room returns an empty slice for the next datagram to be appended to.
func (t *Tunnel) Room() []byte {
	if len(t.runs) == batchRuns || len(t.batch) >= batchBytes {
		t.Flush()
	}
	return t.batch[len(t.batch):]
}

// Send queues the datagram that was appended to Room, which is not empty.
func (t *Tunnel) Send(to netip.AddrPort, datagram []byte) {
	start, size := len(t.batch), len(datagram)
	t.batch = t.batch[:start+size]
	if n := len(t.runs); n > 0 && t.segmenting {
		r := &t.runs[n-1]
		if held := r.end - r.start; r.to == to && size <= r.size && held%r.size == 0 && held/r.size < maxSegments && held+size <= maxRunBytes {
			r.end += size
			return
		}
	}
	t.runs = append(t.runs, tunnelRun{to: to, start: start, end: start + size, size: size})
}

// Flush sends what is queued.
func (t *Tunnel) Flush() {
	for i := range t.runs {
		t.prepare(i, t.runs[i])
	}
	for done := 0; done < len(t.runs); {
		sent, errno := t.socket.transfer(unix.SYS_SENDMMSG, t.out[done:len(t.runs)])
		if done += sent; sent == 0 {
			t.failed(done, errno)
			done++
		}
	}
	t.batch, t.runs = t.batch[:0], t.runs[:0]
}

func (t *Tunnel) prepare(i int, r tunnelRun) {
	m, used := &t.outMemory[i], 0
	m.name = abi.SockaddrOf(r.to)
	if r.end-r.start > r.size {
		used = m.putControl(0, unix.SOL_UDP, unix.UDP_SEGMENT, 2, uint32(r.size))
	}
	m.point(&t.out[i], t.batch[r.start:r.end], used)
}

// failed deals with a run that the kernel would not take. It does not segment
// what it would also have to fragment, so the datagrams are tried one by one.
func (t *Tunnel) failed(i int, errno unix.Errno) {
	r := t.runs[i]
	alone := r.end-r.start > r.size && (errno == unix.EIO || errno == unix.EINVAL || errno == unix.EMSGSIZE || errno == unix.EOPNOTSUPP)
	for start := r.start; start < r.end; start += r.size {
		sent := 0
		if alone {
			t.prepare(i, tunnelRun{to: r.to, start: start, end: min(start+r.size, r.end), size: r.size})
			sent, _ = t.socket.transfer(unix.SYS_SENDMMSG, t.out[i:i+1])
		}
		if sent == 0 {
			*t.unsent++
		} else {
			t.segmenting = false
		}
	}
}

// Receive reads one batch, and calls accept with each datagram.
func (t *Tunnel) Receive(accept func(from netip.AddrPort, datagram []byte)) {
	for i := range t.in {
		t.inMemory[i].point(&t.in[i], t.buffers[i*maxDatagram:][:maxDatagram], len(t.inMemory[i].control))
	}
	n, _ := t.socket.transfer(unix.SYS_RECVMMSG, t.in[:]) // An error only means that nothing came.
	for i := range n {
		m, data := &t.inMemory[i], t.buffers[i*maxDatagram:][:t.in[i].length]
		from, _ := m.name.Value() // The kernel wrote it.
		if len(data) == 0 {
			accept(from, data)
		}
		for datagram := range slices.Chunk(data, cmp.Or(t.readControl(m.control[:t.in[i].Controllen]), maxDatagram)) {
			accept(from, datagram)
		}
	}
}

// readControl counts what the socket has dropped, and returns the size of a
// datagram's segments, if it has any.
func (t *Tunnel) readControl(control []byte) (segment int) {
	for len(control) > unix.CmsgLen(0) {
		h := (*unix.Cmsghdr)(unsafe.Pointer(&control[0]))
		switch data := control[unix.CmsgLen(0):h.Len]; {
		case h.Level == unix.SOL_UDP && h.Type == unix.UDP_GRO:
			segment = int(binary.NativeEndian.Uint32(data))
		case h.Level == unix.SOL_SOCKET && h.Type == unix.SO_RXQ_OVFL:
			total := binary.NativeEndian.Uint32(data)
			*t.overflowed += adapter.Counter(total - t.overflows)
			t.overflows = total
		}
		control = control[min(unix.CmsgSpace(int(h.Len)-unix.CmsgLen(0)), len(control)):]
	}
	return segment
}

// Close sends what is queued, and closes the socket.
func (t *Tunnel) Close() error {
	t.Flush()
	return unix.Close(t.socket.fd)
}
