package packet

import "encoding/binary"

// GRHLen is the size of the routing header that starts every datagram receive.
const GRHLen = 40

// AppendGRH appends the routing header that a program finds before the payload
// of datagram b. On RoCEv2 that is the packet's IP header, which an IPv4 one
// fills only the last half of. A socket does not reveal the real header, so
// it is rebuilt from the route.
func AppendGRH(dst []byte, b *Burst) []byte {
	const (
		protocolUDP = 17
		// UDP, base and datagram headers, and the ICRC.
		overhead = 8 + 12 + 8 + 4
	)
	size := overhead + (len(b.Payload)+3)&^3
	if b.HasImmediate {
		size += len(b.Immediate)
	}

	var grh [GRHLen]byte
	if b.Dest.Addr().Is4() {
		ip := grh[GRHLen/2:]
		ip[0], ip[1], ip[6], ip[8], ip[9] = 0x45, b.TrafficClass, 0x40, b.HopLimit, protocolUDP
		binary.BigEndian.PutUint16(ip[2:], uint16(len(ip)+size))
		copy(ip[12:], b.Source[12:])
		copy(ip[16:], b.Dest[12:])
		// Readers tell IPv4 from IPv6 by this checksum.
		binary.BigEndian.PutUint16(ip[10:], internetChecksum(ip))
	} else {
		binary.BigEndian.PutUint32(grh[:], 6<<28|uint32(b.TrafficClass)<<20|b.FlowLabel&0xFFFFF)
		binary.BigEndian.PutUint16(grh[4:], uint16(size))
		grh[6], grh[7] = protocolUDP, b.HopLimit
		copy(grh[8:], b.Source[:])
		copy(grh[24:], b.Dest[:])
	}
	return append(dst, grh[:]...)
}

func internetChecksum(header []byte) uint16 {
	var sum uint32
	for i := 0; i < len(header); i += 2 {
		sum += uint32(binary.BigEndian.Uint16(header[i:]))
	}
	sum = sum&0xFFFF + sum>>16
	return ^uint16(sum + sum>>16)
}
