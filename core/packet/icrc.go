package packet

import (
	"encoding/binary"
	"math"
	"math/bits"
	"net/netip"
)

const (
	// UDPPort is where RoCEv2 packets are sent, in both directions.
	UDPPort = 4791
	// ICRCLen is the size of the invariant checksum that ends a datagram.
	ICRCLen = 4

	ipv4HeaderLen = 20
	ipv4IDOffset  = 4
	udpHeaderLen  = 8
	protocolUDP   = 17
)

// IPv4Flags is the word of an IPv4 header that holds its flags and its
// fragment offset.
type IPv4Flags uint16

// DontFragment is the flags word that RoCE adapters and Soft-RoCE send.
const DontFragment IPv4Flags = 0x4000

// Envelope holds the fields of the IP and UDP headers that the invariant
// checksum covers. Those that a router may change are not among them.
type Envelope struct {
	// Source and Dest are of one family. An IPv4-mapped address counts as IPv4.
	Source, Dest netip.AddrPort
	// ID and Flags are those of the IPv4 header. IPv6 has neither.
	ID    uint16
	Flags IPv4Flags
}

// ICRC returns the invariant checksum of pkt, which runs from a whole BTH to
// the pad.
func (e *Envelope) ICRC(pkt []byte) uint32 { return e.icrc(e.ID, pkt) }

// AppendICRC appends the checksum of pkt to dst, which pkt may be the end of.
func (e *Envelope) AppendICRC(dst, pkt []byte) []byte {
	return binary.LittleEndian.AppendUint32(dst, e.ICRC(pkt))
}

// Check verifies the checksum that ends a UDP payload and returns the packet
// before it. It fails with [ErrTruncated] or [ErrICRC].
func (e *Envelope) Check(datagram []byte) (pkt []byte, err error) {
	pkt, sum, err := splitICRC(datagram)
	if err != nil {
		return nil, err
	}
	if sum != e.ICRC(pkt) {
		return nil, ErrICRC
	}
	return pkt, nil
}

// CheckAnyID is [Envelope.Check] for a datagram from a UDP socket, which hides
// the IPv4 identification. It ignores e.ID and returns the one identification
// for which the checksum holds, or 0 for IPv6.
//
// Finding the identification spends half of the checksum, so one damaged IPv4
// packet in 65536 passes.
func (e *Envelope) CheckAnyID(datagram []byte) (pkt []byte, id uint16, err error) {
	pkt, sum, err := splitICRC(datagram)
	if err != nil {
		return nil, 0, err
	}
	mismatch := register(sum ^ e.icrc(0, pkt))
	if mismatch == 0 {
		return pkt, 0, nil
	}
	if !e.isIPv4() {
		return nil, 0, ErrICRC
	}
	// A CRC is linear: if only the identification was wrong, the mismatch is
	// that field followed by zeros to the end of the packet. Running the CRC
	// backwards over those zeros must then leave 16 bits and nothing else.
	cause := mismatch.rewind(uint16(ipv4HeaderLen - ipv4IDOffset + udpHeaderLen + len(pkt)))
	if cause > math.MaxUint16 {
		return nil, 0, ErrICRC
	}
	return pkt, bits.ReverseBytes16(uint16(cause)), nil
}

func splitICRC(datagram []byte) (pkt []byte, sum uint32, err error) {
	if len(datagram) < BTHLen+ICRCLen {
		return nil, 0, ErrTruncated
	}
	end := len(datagram) - ICRCLen
	return datagram[:end], binary.LittleEndian.Uint32(datagram[end:]), nil
}

func (e *Envelope) isIPv4() bool { return e.Dest.Addr().Unmap().Is4() }

// icrc runs over the headers word by word, with ones in every field that may
// change on the way.
func (e *Envelope) icrc(id uint16, pkt []byte) uint32 {
	const ones = math.MaxUint32
	udpLen := uint16(udpHeaderLen + len(pkt) + ICRCLen)

	// These two words stand where InfiniBand has its local route header.
	r := register(ones).word(ones).word(ones)
	source, dest := e.Source.Addr().As16(), e.Dest.Addr().As16()
	if e.isIPv4() {
		r = r.word(halves(0x45FF, ipv4HeaderLen+udpLen)) // Masks the TOS.
		r = r.word(halves(id, uint16(e.Flags)))
		r = r.word(halves(0xFF00|protocolUDP, 0xFFFF)) // Masks the TTL and the checksum.
		r = r.words(source[12:]).words(dest[12:])
	} else {
		r = r.word(0x6FFFFFFF)                          // Masks the traffic class and the flow label.
		r = r.word(halves(udpLen, protocolUDP<<8|0xFF)) // Masks the hop limit.
		r = r.words(source[:]).words(dest[:])
	}
	r = r.word(halves(e.Source.Port(), e.Dest.Port()))
	r = r.word(halves(udpLen, 0xFFFF)) // Masks the checksum.
	r = r.words(pkt[:4])
	r = r.word(binary.BigEndian.Uint32(pkt[4:]) | 0xFF<<24) // Masks the congestion marks.
	return r.sum(pkt[8:])
}

func halves(high, low uint16) uint32 { return uint32(high)<<16 | uint32(low) }
