package packet

import "github.com/verbena-rdma/verbena/core/ib"

// Op is what a burst asks for or answers, whatever its place in a message.
type Op uint8

// Operations.
const (
	OpSend Op = iota + 1
	OpWrite
	OpReadRequest
	OpReadResponse
	OpAck
	OpAtomicAck
	OpCompareSwap
	OpFetchAdd
	// OpAtomicWrite carries eight bytes, and is answered as an empty READ is.
	OpAtomicWrite
	// OpVendor is an opcode that a driver adds to the transport.
	OpVendor
	// OpFlush is answered as an empty READ is, once earlier WRITEs have been placed.
	OpFlush
	// OpCongestion is RoCEv2's congestion notification packet, or CNP.
	OpCongestion
	opCount
)

// Opcode is the first byte of a base transport header.
type Opcode uint8

// Syndrome is the first byte of an acknowledgement header.
type Syndrome uint8

// Syndromes, or for the first two their top three bits.
const (
	SyndromeAck Syndrome = 0x00
	SyndromeRNR Syndrome = 0x20
	// AckUnlimited acknowledges and gives no count of posted receives.
	AckUnlimited       Syndrome = 0x1F
	NakSequence        Syndrome = 0x60
	NakInvalidRequest  Syndrome = 0x61
	NakRemoteAccess    Syndrome = 0x62
	NakRemoteOperation Syndrome = 0x63
)

// Kind returns the top three bits of s: SyndromeAck, SyndromeRNR, or
// NakSequence for every NAK.
func (s Syndrome) Kind() Syndrome { return s &^ 0x1F }

// Code returns the low five bits: credits, an RNR timer or a NAK's reason.
func (s Syndrome) Code() uint8 { return uint8(s & 0x1F) }

// The low two bits of a RoCEv2 packet's traffic class are for explicit congestion notification.
const (
	ECNMask               = 3
	ECNCapable            = 2
	CongestionExperienced = 3
)

// BECN is the bit of [Burst.Flags] that a CNP has.
const BECN = 0x40

// Route is the part of a burst that the layer under the transport carries.
type Route struct {
	Source, Dest ib.GID
	FlowLabel    uint32
	SLID, DLID   ib.LID
	TrafficClass uint8
	HopLimit     uint8
	SL           uint8
}

// Burst is a run of consecutive packets of one message. A single packet is a
// burst too, so one state machine serves links that move either.
//
// A field that belongs to one header is meant only if the burst holds the
// packet that carries that header.
type Burst struct {
	Route

	Service ib.QPType
	Op      Op
	// First and Last say that the burst holds that end of its message.
	First, Last bool
	// Solicited and AckRequest belong to the burst's last packet.
	Solicited, AckRequest bool
	// Migrated is the header's migration bit.
	Migrated bool
	// Flags is byte 4 of the base header: congestion marks and vendor bits.
	Flags  uint8
	PKey   ib.PKey
	DestQP ib.QPN
	// PSN numbers the burst's first packet.
	PSN ib.PSN

	// Addr and RKey are the target of a WRITE, READ or atomic, and Length is
	// the size of a whole WRITE or READ.
	Addr   uint64
	RKey   ib.Key
	Length uint32
	// Swap is the value to swap in or to add.
	Swap, Compare uint64
	Scope         ib.FlushScope

	Syndrome Syndrome
	// MSN counts the messages that the responder has finished, in 24 bits.
	MSN uint32
	// Original is what an atomic found in memory.
	Original uint64

	QKey     ib.QKey
	SourceQP ib.QPN

	HasImmediate, HasInvalidate bool
	Immediate                   ib.Immediate
	Invalidate                  ib.Key

	// The rest are set for OpVendor. VendorOpcode is that of the last packet, and
	// VendorEarlier that of any before it. VendorOffset rises with the payload
	// from one packet to the next, and VendorHeader is the same in all.
	VendorOpcode, VendorEarlier Opcode
	VendorOffset                uint32
	VendorHeader                [6]uint32

	// MTU is the payload size of every packet but the last. Zero means that
	// the burst is one packet.
	MTU int
	// Payload is borrowed: it is valid until the call that it is passed to
	// returns, and may alias a program's memory.
	Payload []byte
}

// Packets returns how many packets b stands for.
func (b *Burst) Packets() int {
	if b.MTU == 0 {
		return 1
	}
	return Count(len(b.Payload), b.MTU)
}

// Count returns how many packets a message of size bytes takes. An empty one
// takes one.
func Count(size, mtu int) int {
	if size <= mtu {
		return 1
	}
	return (size + mtu - 1) / mtu
}

// Narrow cuts b down to its packets from index from up to, but not including,
// index to. It needs 0 <= from < to <= b.Packets().
func (b *Burst) Narrow(space ib.PSNSpace, from, to int) {
	if to < b.Packets() {
		b.Payload = b.Payload[:to*b.MTU]
		b.Last, b.Solicited, b.AckRequest = false, false, false
		b.HasImmediate, b.HasInvalidate, b.VendorOpcode = false, false, b.VendorEarlier
	}
	if from > 0 {
		b.Payload = b.Payload[from*b.MTU:]
		b.PSN = space.Add(b.PSN, from)
		b.First = false
		if b.Op == OpVendor {
			b.VendorOffset += uint32(from * b.MTU)
		}
	}
}
