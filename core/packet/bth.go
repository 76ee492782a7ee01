package packet

import (
	"encoding/binary"

	"github.com/verbena-rdma/verbena/core/ib"
)

// BTHLen is the size of a base transport header.
const BTHLen = 12

const (
	// Byte 1.
	solicitedBit = 0x80
	migratedBit  = 0x40
	padShift     = 4
	versionMask  = 0x0F
	// The word at byte 8.
	ackRequestBit = 1 << 31

	mask24 = 1<<24 - 1
)

// BTH is a view of a base transport header, which starts every packet. It
// aliases the packet buffer.
type BTH []byte

// SplitBTH returns the header at the start of b and the bytes after it.
func SplitBTH(b []byte) (BTH, []byte, error) { return split[BTH](b, BTHLen) }

func split[View ~[]byte](b []byte, size int) (View, []byte, error) {
	if len(b) < size {
		return nil, nil, ErrTruncated
	}
	return View(b[:size:size]), b[size:], nil
}

// Opcode says which headers follow.
func (h BTH) Opcode() Opcode { return Opcode(h[0]) }

// Solicited reports whether the sender asks for the receiver to be woken.
func (h BTH) Solicited() bool { return h[1]&solicitedBit != 0 }

// Migrated returns the path migration bit.
func (h BTH) Migrated() bool { return h[1]&migratedBit != 0 }

// Pad returns how many bytes, from 0 to 3, follow the payload.
func (h BTH) Pad() int { return int(h[1] >> padShift & 3) }

// Version returns the transport version. Only 0 is defined.
func (h BTH) Version() uint8 { return h[1] & versionMask }

// PKey returns the sender's partition key.
func (h BTH) PKey() ib.PKey { return ib.PKey(binary.BigEndian.Uint16(h[2:])) }

// Flags returns byte 4, which holds the congestion marks that switches set.
func (h BTH) Flags() uint8 { return h[4] }

// DestQP returns the queue pair that the packet is for.
func (h BTH) DestQP() ib.QPN { return ib.QPN(binary.BigEndian.Uint32(h[4:]) & mask24) }

// AckRequest reports whether the sender asks for an acknowledgement.
func (h BTH) AckRequest() bool { return binary.BigEndian.Uint32(h[8:])&ackRequestBit != 0 }

// PSN returns the 24-bit packet sequence number.
func (h BTH) PSN() ib.PSN { return ib.PSN(binary.BigEndian.Uint32(h[8:]) & mask24) }

func appendBTH(dst []byte, b *Burst, opcode Opcode, pad int) []byte {
	bits := byte(pad) << padShift
	if b.Solicited {
		bits |= solicitedBit
	}
	if b.Migrated {
		bits |= migratedBit
	}
	sequence := uint32(b.PSN) & mask24
	if b.AckRequest {
		sequence |= ackRequestBit
	}
	dst = append(dst, byte(opcode), bits)
	dst = binary.BigEndian.AppendUint16(dst, uint16(b.PKey))
	dst = binary.BigEndian.AppendUint32(dst, uint32(b.Flags)<<24|uint32(b.DestQP)&mask24)
	return binary.BigEndian.AppendUint32(dst, sequence)
}
