package wires

import (
	"golang.org/x/sys/unix"

	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/packet"
	"github.com/verbena-rdma/verbena/plugins/adapter"
)

const (
	// maxPacket is more than the largest packet with all its headers.
	maxPacket = 4096 + 128

	// The kernel's bounds on one send that it is to cut into segments.
	maxSegments = 64
	maxRunBytes = 65000

	// A batch is sent while its bytes are still in the cache.
	batchRuns  = 64
	batchBytes = 128 << 10
)

// run is packets for one peer, all as long as the first but for the last. The
// kernel sends them from one buffer, with identifications 0, 1, 2 and so on.
type run struct {
	route       packet.Route
	start, end  int
	size, count int
}

func (r *run) takes(route *packet.Route, size int) bool {
	return r.route == *route && size <= r.size && r.end-r.start == r.count*r.size &&
		r.count < maxSegments && r.end-r.start+size <= maxRunBytes
}

// sender is the batch that is being filled.
type sender struct {
	// segmenting switches itself off if the kernel refuses it.
	segmenting bool
	batch      []byte
	runs       []run
	out        [batchRuns]header
	outMemory  [batchRuns]message

	noRoute, unsendable, bufferFull, tooBig *adapter.Counter
	offloaded                               *adapter.Counter
}

func (s *sender) init(port Port, segmenting bool) {
	s.segmenting, s.batch, s.runs = segmenting, make([]byte, 0, batchBytes+maxPacket), make([]run, 0, batchRuns)
	s.noRoute, s.unsendable = port.Counter("drops/no_route"), port.Counter("drops/send_refused")
	s.bufferFull, s.tooBig = port.Counter("drops/send_buffer_full"), port.Counter("drops/exceeds_link_mtu")
	s.offloaded = port.Counter("tx_offloaded_packets")
}

func (l *udpLink) Send(b *packet.Burst) { l.send(b, 0) }

// SendSpoiled implements adapter.Spoiler.
func (l *udpLink) SendSpoiled(b *packet.Burst) { l.send(b, 1) }

// send flips the bits of spoil in each packet's ICRC.
func (l *udpLink) send(b *packet.Burst, spoil byte) {
	if b.Source != l.gid && l.linkLocal != nil && b.Source == l.linkLocal.near.gids[0] {
		l.linkLocal.send(b, spoil)
		return
	}
	if b.Source != l.gid || b.Dest.Addr().Is6() != l.socket.is6 {
		*l.noRoute += adapter.Counter(b.Packets())
		return
	}
	// Only RC slows down when it is told to.
	if b.Service == ib.RC && b.Op != packet.OpCongestion && b.TrafficClass&packet.ECNMask == 0 {
		b.TrafficClass |= packet.ECNCapable
	}
	envelope := packet.EnvelopeOf(&b.Route)
	for i := range b.Packets() {
		if len(l.runs) == batchRuns || len(l.batch) >= batchBytes {
			l.Flush()
		}
		one, start := b.Packet(ib.PSN24, i), len(l.batch)
		encoded, err := packet.Append(l.batch, &one)
		if err != nil {
			*l.unsendable++
			continue
		}
		size := len(encoded) - start + packet.ICRCLen
		if n := len(l.runs); n == 0 || !l.segmenting || !l.runs[n-1].takes(&b.Route, size) {
			l.runs = append(l.runs, run{route: b.Route, start: start, size: size})
		}
		r := &l.runs[len(l.runs)-1]
		envelope.ID = uint16(r.count)
		l.batch = envelope.AppendICRC(encoded, encoded[start:])
		l.batch[len(l.batch)-1] ^= spoil
		r.count, r.end = r.count+1, len(l.batch)
		l.recorder.record(&envelope, &b.Route, l.batch[start:])
	}
}

func (l *udpLink) Flush() {
	l.linkLocal.flush()
	for i := range l.runs {
		l.prepare(i, &l.runs[i])
	}
	for done := 0; done < len(l.runs); {
		sent, errno := l.socket.transfer(unix.SYS_SENDMMSG, l.out[done:len(l.runs)])
		for _, r := range l.runs[done:][:sent] {
			if r.count > 1 {
				*l.offloaded += adapter.Counter(r.count)
			}
		}
		if done += sent; sent == 0 {
			l.failed(done, errno)
			done++
		}
	}
	l.batch, l.runs = l.batch[:0], l.runs[:0]
}

// prepare describes a run to the kernel, in the i'th header.
func (l *udpLink) prepare(i int, r *run) {
	m, used := &l.outMemory[i], 0
	m.name = abi.SockaddrOf(packet.EnvelopeOf(&r.route).Dest)
	level, class, hops := int32(unix.SOL_IP), int32(unix.IP_TOS), int32(unix.IP_TTL)
	if l.socket.is6 {
		level, class, hops = unix.SOL_IPV6, unix.IPV6_TCLASS, unix.IPV6_HOPLIMIT
	}
	if r.route.TrafficClass != 0 {
		used = m.putControl(used, level, class, 4, uint32(r.route.TrafficClass))
	}
	if r.route.HopLimit != 0 {
		used = m.putControl(used, level, hops, 4, uint32(r.route.HopLimit))
	}
	if r.count > 1 {
		used = m.putControl(used, unix.SOL_UDP, unix.UDP_SEGMENT, 2, uint32(r.size))
	}
	m.point(&l.out[i], l.batch[r.start:r.end], used)
}

// failed deals with a run that the kernel would not take.
func (l *udpLink) failed(i int, errno unix.Errno) {
	r := l.runs[i]
	if r.count == 1 || errno != unix.EIO && errno != unix.EINVAL && errno != unix.EOPNOTSUPP {
		l.countFailure(errno, r.count)
		return
	}
	// It may be segmentation that is refused. Alone, each packet has
	// identification 0 and so needs a new ICRC.
	envelope := packet.EnvelopeOf(&r.route)
	for start := r.start; start < r.end; start += r.size {
		one := run{route: r.route, start: start, end: min(start+r.size, r.end), count: 1}
		envelope.AppendICRC(l.batch[:one.end-packet.ICRCLen], l.batch[start:one.end-packet.ICRCLen])
		l.prepare(i, &one)
		if sent, errno := l.socket.transfer(unix.SYS_SENDMMSG, l.out[i:i+1]); sent == 1 {
			l.segmenting = false
		} else {
			l.countFailure(errno, 1)
		}
	}
}

func (l *udpLink) countFailure(errno unix.Errno, packets int) {
	counter := l.unsendable
	switch errno {
	case unix.EAGAIN, unix.ENOBUFS:
		counter = l.bufferFull
	case unix.ENETUNREACH, unix.EHOSTUNREACH, unix.ENETDOWN:
		counter = l.noRoute
	case unix.EMSGSIZE:
		counter = l.tooBig
	}
	*counter += adapter.Counter(packets)
}
