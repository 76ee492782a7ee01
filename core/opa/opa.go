// Package opa is the codec of Omni-Path's 9B packets:
//
//	| LRH | GRH, if global | BTH | extension or TID header | payload | pad | ICRC |
//
// They are InfiniBand's, but for PSNs of 31 bits and the opcodes of TID RDMA.
// The adapter's algorithm for the TID header's checksum is not published, so the
// one here is this package's own. Given buffers with room, nothing allocates.
//
// The package may change between releases.
package opa

import (
	"encoding/binary"
	"errors"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/packet"
	"github.com/verbena-rdma/verbena/core/tid"
)

const (
	// LRHLen is the size of a local route header.
	LRHLen = 8
	// MaxPacket is the size of the largest packet.
	MaxPacket = LRHLen + packet.GRHLen + packet.BTHLen + tid.HeaderLen + tid.PageBytes + packet.ICRCLen

	// The LRH's next headers.
	nextBTH, nextGRH = 2, 3
	wordsMask        = 0xFFF
	// atPSN is the place of the BTH's third word.
	atPSN         = 8
	ackRequestBit = 1 << 31
)

// Reasons to refuse a packet, beside those of package packet.
var (
	// ErrLRH means that the route header has another length, version or next header.
	ErrLRH = errors.New("bad local route header")
	// ErrHCRC means that the TID header's checksum does not match.
	ErrHCRC = errors.New("bad TID header checksum")
)

// Append appends the packet that b stands for to dst. It has a GRH if b has a
// destination GID. After an error of [packet.Append], dst is as it was.
func Append(dst []byte, b *packet.Burst) ([]byte, error) {
	start, routing := len(dst), LRHLen
	if !b.Dest.IsZero() {
		routing += packet.GRHLen
	}
	var room [LRHLen + packet.GRHLen]byte
	out, err := appendTransport(append(dst, room[:routing]...), b)
	if err != nil {
		return dst, err
	}
	pkt := out[start:]
	size := len(pkt) + packet.ICRCLen

	sequence := uint32(b.PSN) & uint32(ib.PSN31)
	if b.AckRequest {
		sequence |= ackRequestBit
	}
	binary.BigEndian.PutUint32(pkt[routing+atPSN:], sequence)

	// Each service level has the service channel of the same number.
	level, next := uint16(b.SL&0xF), uint16(nextBTH)
	if routing > LRHLen {
		next = nextGRH
		packet.AppendSubnetGRH(pkt[:LRHLen], &b.Route, size-routing)
	}
	for i, word := range [...]uint16{level<<12 | level<<4 | next, uint16(b.DLID), uint16(size / 4), uint16(b.SLID)} {
		binary.BigEndian.PutUint16(pkt[2*i:], word)
	}
	return binary.LittleEndian.AppendUint32(out, icrc(pkt, routing)), nil
}

func appendTransport(dst []byte, b *packet.Burst) ([]byte, error) {
	switch {
	case b.Op != packet.OpVendor:
		return packet.Append(dst, b)
	case b.Packets() != 1:
		return dst, packet.ErrManyPackets
	case !tid.IsOpcode(b.VendorOpcode):
		return dst, packet.ErrOpcode
	case len(b.Payload)%4 != 0:
		return dst, packet.ErrPad
	}
	const migratedBit = 0x40
	var bits byte
	if b.Migrated {
		bits = migratedBit
	}
	dst = binary.BigEndian.AppendUint16(append(dst, byte(b.VendorOpcode), bits), uint16(b.PKey))
	dst = binary.BigEndian.AppendUint32(dst, uint32(b.Flags)<<24|uint32(tid.HeaderOf(b).DestQP&ib.MulticastQPN))
	dst = tid.AppendHeader(binary.BigEndian.AppendUint32(dst, 0), b)
	header := dst[len(dst)-tid.HeaderLen:]
	binary.LittleEndian.PutUint16(header[tid.HCRCOffset:], hcrc(header))
	return append(dst, b.Payload...), nil
}

// Decode fills b from one whole packet, which b.Payload then aliases. After an
// error b means nothing.
func Decode(pkt []byte, b *packet.Burst) error {
	if len(pkt) < LRHLen+packet.BTHLen+packet.ICRCLen {
		return packet.ErrTruncated
	}
	first := binary.BigEndian.Uint16(pkt)
	if first>>8&0xF != 0 || first&3 < nextBTH || 4*int(binary.BigEndian.Uint16(pkt[4:])&wordsMask) != len(pkt) {
		return ErrLRH
	}
	b.Route = packet.Route{SL: uint8(first >> 4 & 0xF), DLID: ib.LID(binary.BigEndian.Uint16(pkt[2:])), SLID: ib.LID(binary.BigEndian.Uint16(pkt[6:]))}
	covered := pkt[:len(pkt)-packet.ICRCLen]
	transport := covered[LRHLen:]
	if first&3 == nextGRH {
		var err error
		if transport, err = packet.SplitSubnetGRH(transport, &b.Route); err != nil {
			return err
		}
		if b.Dest.IsZero() {
			return ErrLRH
		}
	}
	bth, rest, err := packet.SplitBTH(transport)
	switch {
	case err != nil:
	case icrc(covered, len(covered)-len(transport)) != binary.LittleEndian.Uint32(pkt[len(covered):]):
		err = packet.ErrICRC
	case tid.IsOpcode(bth.Opcode()):
		err = decodeTID(bth, rest, b)
	default:
		if err = packet.Decode(transport, b); err == nil {
			b.PSN = widePSN(bth)
		}
	}
	if err == nil && len(b.Payload) > tid.PageBytes {
		return packet.ErrPayload
	}
	return err
}

func widePSN(bth packet.BTH) ib.PSN {
	return ib.PSN(binary.BigEndian.Uint32(bth[atPSN:]) &^ ackRequestBit)
}

func decodeTID(bth packet.BTH, rest []byte, b *packet.Burst) error {
	switch {
	case len(rest) < tid.HeaderLen:
		return packet.ErrTruncated
	case bth.Version() != 0:
		return packet.ErrVersion
	case bth.Pad() != 0:
		return packet.ErrPad
	case hcrc(rest[:tid.HeaderLen]) != binary.LittleEndian.Uint16(rest[tid.HCRCOffset:]):
		return ErrHCRC
	}
	*b = packet.Burst{
		Route: b.Route, Service: ib.RC, Op: packet.OpVendor, VendorOpcode: bth.Opcode(), Migrated: bth.Migrated(), Flags: bth.Flags(),
		PKey: bth.PKey(), DestQP: bth.DestQP(), AckRequest: bth.AckRequest(), PSN: widePSN(bth), Payload: rest[tid.HeaderLen:],
	}
	tid.DecodeHeader((*[tid.HeaderLen]byte)(rest), b)
	return nil
}
