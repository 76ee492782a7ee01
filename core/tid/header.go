package tid

import (
	"encoding/binary"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/packet"
)

// HeaderLen is the size of the header that follows a TID packet's BTH.
const HeaderLen = 36

// Where the header's parts lie.
const (
	// HCRCOffset is the place of the header checksum, which the link fills in.
	HCRCOffset = 6

	atJKey, atRETH, atAETH, atAckFlowPSN = 4, 8, 8, 20
	atWord6, atWord7, atVerbsQP          = 24, 28, 32
)

// KDETH's first word.
const (
	// Version is the only KVER.
	Version = 1

	suppressBit, interruptBit, largeUnitBit = 1 << 29, 1 << 28, 1 << 15
	offsetMask                              = 1<<15 - 1
	largeUnit, smallUnit                    = 64, 4
)

// Header is what a TID packet has beyond the fields of a [packet.Burst]. There,
// DestQP is the verbs queue pair, VendorOffset is the byte offset in the entry,
// and Last is set on a segment's last packet, the one whose header is not
// suppressed.
type Header struct {
	// DestQP is the KDETH queue pair that the BTH names.
	DestQP  ib.QPN
	Version uint8
	JKey    JKey
	TID     TID
	// Urgent sets INTR on each packet whose header is suppressed.
	Urgent bool

	FlowPSN ib.PSN
	FlowQP  ib.QPN
	// VerbsPSN is that of the burst's first packet.
	VerbsPSN ib.PSN
}

// IsOpcode reports whether o is one of TID RDMA's.
func IsOpcode(o packet.Opcode) bool { return o >= packet.TIDWriteRequest && o <= packet.TIDAck }

// IsData reports whether packets with opcode o are placed by TID.
func IsData(o packet.Opcode) bool {
	return o == packet.TIDWriteData || o == packet.TIDWriteDataLast || o == packet.TIDReadResponse
}

// Put stores h in b, whose PSN and opcode must be set.
func (h *Header) Put(b *packet.Burst) {
	kdeth := uint32(h.Version)<<30 | uint32(h.TID.Control&Both)<<26 | uint32(h.TID.Pair&0x3FF)<<16
	if h.Urgent {
		kdeth |= interruptBit
	}
	// The two PSNs of READ data rise together, so their difference holds for a
	// whole burst.
	verbs := h.VerbsPSN
	if b.VendorOpcode == packet.TIDReadResponse {
		verbs = psns.Add(verbs, -int(b.PSN))
	}
	b.VendorHeader = [...]uint32{uint32(h.DestQP), kdeth, uint32(h.JKey), uint32(h.FlowPSN), uint32(h.FlowQP), uint32(verbs)}
}

// HeaderOf undoes [Header.Put].
func HeaderOf(b *packet.Burst) Header {
	w := &b.VendorHeader
	h := Header{DestQP: ib.QPN(w[0]), JKey: JKey(w[2]), FlowPSN: ib.PSN(w[3]), FlowQP: ib.QPN(w[4]), VerbsPSN: ib.PSN(w[5])}
	h.setKDETH(w[1])
	if b.VendorOpcode == packet.TIDReadResponse {
		h.VerbsPSN = psns.Add(h.VerbsPSN, int(b.PSN))
	}
	return h
}

func (h *Header) setKDETH(word uint32) {
	h.Version, h.Urgent = uint8(word>>30), word&interruptBit != 0
	h.TID = TID{Pair: uint16(word >> 16 & 0x3FF), Control: Control(word>>26) & Both}
}

// KDETH returns the first word of the header of b, which is one packet.
func KDETH(b *packet.Burst) uint32 {
	word := b.VendorHeader[1]
	if !IsData(b.VendorOpcode) {
		return word
	}
	if b.VendorOffset%largeUnit == 0 {
		word |= largeUnitBit | b.VendorOffset/largeUnit&offsetMask
	} else {
		word |= b.VendorOffset / smallUnit & offsetMask
	}
	if b.Last {
		return word &^ interruptBit
	}
	return word | suppressBit
}

// AppendHeader appends the header of b, which is one packet, with no checksum.
func AppendHeader(dst []byte, b *packet.Burst) []byte {
	var w [HeaderLen]byte
	h, put := HeaderOf(b), func(at int, value uint32) { binary.BigEndian.PutUint32(w[at:], value) }
	binary.LittleEndian.PutUint32(w[:], KDETH(b))
	binary.LittleEndian.PutUint16(w[atJKey:], uint16(h.JKey))
	switch b.VendorOpcode {
	case packet.TIDWriteRequest, packet.TIDReadRequest:
		binary.BigEndian.PutUint64(w[atRETH:], b.Addr)
		put(atRETH+8, uint32(b.RKey))
		put(atRETH+12, b.Length)
	case packet.TIDWriteResponse, packet.TIDReadResponse, packet.TIDAck:
		put(atAETH, uint32(b.Syndrome)<<24|b.MSN&uint32(ib.PSN24))
	}
	switch b.VendorOpcode {
	case packet.TIDWriteResponse, packet.TIDReadRequest:
		put(atWord6, uint32(h.FlowPSN))
		put(atWord7, uint32(h.FlowQP))
	case packet.TIDReadResponse:
		put(atWord7, uint32(h.VerbsPSN))
	case packet.TIDAck:
		put(atAckFlowPSN, uint32(h.FlowPSN))
		put(atWord6, uint32(h.VerbsPSN))
		put(atWord7, uint32(h.FlowQP))
	}
	put(atVerbsQP, uint32(b.DestQP))
	return append(dst, w[:]...)
}

// DecodeHeader completes b, which holds the fields of a BTH, from the header
// after it. Words that the opcode does not use are ignored.
func DecodeHeader(w *[HeaderLen]byte, b *packet.Burst) {
	psn := func(at int) ib.PSN { return ib.PSN(binary.BigEndian.Uint32(w[at:])) & ib.PSN(psns) }
	qpn := func(at int) ib.QPN { return ib.QPN(binary.BigEndian.Uint32(w[at:])) & ib.MulticastQPN }
	kdeth := binary.LittleEndian.Uint32(w[:])
	h := Header{DestQP: b.DestQP, Version: uint8(kdeth >> 30), JKey: JKey(binary.LittleEndian.Uint16(w[atJKey:]))}
	b.DestQP, b.First, b.Last = qpn(atVerbsQP), true, true
	if IsData(b.VendorOpcode) {
		h.setKDETH(kdeth)
		b.First, b.Last, b.VendorEarlier = false, kdeth&suppressBit == 0, earlier(b.VendorOpcode)
		h.Urgent = h.Urgent && !b.Last
		b.VendorOffset = (kdeth & offsetMask) * smallUnit
		if kdeth&largeUnitBit != 0 {
			b.VendorOffset = (kdeth & offsetMask) * largeUnit
		}
	}
	switch b.VendorOpcode {
	case packet.TIDWriteRequest, packet.TIDReadRequest:
		reth := packet.RETH(w[atRETH:])
		b.Addr, b.RKey, b.Length = reth.Addr(), reth.RKey(), reth.Length()
	case packet.TIDWriteResponse, packet.TIDReadResponse, packet.TIDAck:
		aeth := packet.AETH(w[atAETH:])
		b.Syndrome, b.MSN = aeth.Syndrome(), aeth.MSN()
	}
	switch b.VendorOpcode {
	case packet.TIDWriteResponse, packet.TIDReadRequest:
		h.FlowPSN, h.FlowQP = psn(atWord6), qpn(atWord7)
	case packet.TIDReadResponse:
		h.VerbsPSN = psn(atWord7)
	case packet.TIDAck:
		h.FlowPSN, h.VerbsPSN, h.FlowQP = psn(atAckFlowPSN), psn(atWord6), qpn(atWord7)
	}
	h.Put(b)
}

// earlier returns the opcode of the data packets before one with opcode o.
func earlier(o packet.Opcode) packet.Opcode {
	if o == packet.TIDWriteDataLast {
		return packet.TIDWriteData
	}
	return o
}
