package packet

import (
	"encoding/binary"
	"net/netip"
)

// GRHLen is the size of the routing header that starts every datagram receive.
const GRHLen = 40

const (
	ipProtocolUDP = 17
	ipv4HeadLen   = 20
	udpHeadLen    = 8
)

// appendIP appends the IP header of a UDP payload of that size. A socket
// neither takes nor reveals this header, so wherever it is needed it is rebuilt.
func (e *Envelope) appendIP(dst []byte, r *Route, size int) []byte {
	source, dest := e.Source.Addr().As16(), e.Dest.Addr().As16()
	size += udpHeadLen
	if e.Dest.Addr().Unmap().Is4() {
		ip := [ipv4HeadLen]byte{0: 0x45, 1: r.TrafficClass, 8: r.HopLimit, 9: ipProtocolUDP}
		binary.BigEndian.PutUint16(ip[2:], uint16(len(ip)+size))
		binary.BigEndian.PutUint16(ip[4:], e.ID)
		binary.BigEndian.PutUint16(ip[6:], uint16(e.Flags))
		copy(ip[12:], source[12:])
		copy(ip[16:], dest[12:])
		binary.BigEndian.PutUint16(ip[10:], internetChecksum(0, ip[:]))
		return append(dst, ip[:]...)
	}
	dst = binary.BigEndian.AppendUint32(dst, 6<<28|uint32(r.TrafficClass)<<20|r.FlowLabel&0xFFFFF)
	dst = append(binary.BigEndian.AppendUint16(dst, uint16(size)), ipProtocolUDP, r.HopLimit)
	return append(append(dst, source[:]...), dest[:]...)
}

// AppendFrame appends a UDP payload with its IP and UDP headers, as a capture
// shows it. Of r, only the fields that a router may change are used.
func (e *Envelope) AppendFrame(dst []byte, r *Route, datagram []byte) []byte {
	dst = e.appendIP(dst, r, len(datagram))
	udp, size := len(dst), uint16(udpHeadLen+len(datagram))
	for _, field := range [...]uint16{e.Source.Port(), e.Dest.Port(), size, 0} {
		dst = binary.BigEndian.AppendUint16(dst, field)
	}
	dst = append(dst, datagram...)
	// Only IPv6 insists on a UDP checksum. Its addresses lie just before.
	if !e.Dest.Addr().Unmap().Is4() {
		sum := internetChecksum(ipProtocolUDP+uint32(size), dst[udp-32:])
		if sum == 0 {
			sum = 0xFFFF
		}
		binary.BigEndian.PutUint16(dst[udp+6:], sum)
	}
	return dst
}

// AppendGRH appends the routing header that a program finds before the payload
// of datagram b. On RoCEv2 that is the packet's IP header, which an IPv4 one
// fills only the last half of; readers tell the two apart by its checksum.
func AppendGRH(dst []byte, b *Burst) []byte {
	const overhead = 12 + 8 + 4 // Base and datagram headers, and the ICRC.
	size := overhead + (len(b.Payload)+3)&^3
	if b.HasImmediate {
		size += len(b.Immediate)
	}
	e := EnvelopeOf(&b.Route)
	if e.Dest.Addr().Is4() {
		dst = append(dst, make([]byte, GRHLen-ipv4HeadLen)...)
	}
	return e.appendIP(dst, &b.Route, size)
}

// EnvelopeOf returns the envelope of a packet that an unconnected socket on the
// RoCEv2 port sends along r.
func EnvelopeOf(r *Route) Envelope {
	return Envelope{
		Source: netip.AddrPortFrom(r.Source.Addr(), UDPPort), Dest: netip.AddrPortFrom(r.Dest.Addr(), UDPPort), Flags: DontFragment,
	}
}

// internetChecksum covers up to 64 KiB of data, starting from sum.
func internetChecksum(sum uint32, data []byte) uint16 {
	for ; len(data) >= 2; data = data[2:] {
		sum += uint32(binary.BigEndian.Uint16(data))
	}
	if len(data) == 1 {
		sum += uint32(data[0]) << 8
	}
	sum = sum&0xFFFF + sum>>16
	return ^uint16(sum + sum>>16)
}
