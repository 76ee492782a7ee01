package packet

import "encoding/binary"

// nextHeaderBTH is what follows the routing header of an InfiniBand packet.
const nextHeaderBTH = 0x1B

// AppendSubnetGRH appends the global routing header of an InfiniBand packet
// that has size bytes after it.
func AppendSubnetGRH(dst []byte, r *Route, size int) []byte {
	dst = binary.BigEndian.AppendUint32(dst, 6<<28|uint32(r.TrafficClass)<<20|r.FlowLabel&0xFFFFF)
	dst = append(binary.BigEndian.AppendUint16(dst, uint16(size)), nextHeaderBTH, r.HopLimit)
	return append(append(dst, r.Source[:]...), r.Dest[:]...)
}

// SplitSubnetGRH reads the header at the start of b into r, and returns the
// bytes after it.
func SplitSubnetGRH(b []byte, r *Route) ([]byte, error) {
	h, rest, err := split[[]byte](b, GRHLen)
	if err != nil {
		return nil, err
	}
	word := binary.BigEndian.Uint32(h)
	if word>>28 != 6 || h[6] != nextHeaderBTH {
		return nil, ErrVersion
	}
	r.TrafficClass, r.FlowLabel, r.HopLimit = uint8(word>>20), word&0xFFFFF, h[7]
	copy(r.Source[:], h[8:])
	copy(r.Dest[:], h[24:])
	return rest, nil
}
