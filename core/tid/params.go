package tid

import (
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/packet"
)

const (
	// PageBytes is the size of a page, and of a data packet's payload.
	PageBytes = 4096
	// MinBytes is the smallest request that is converted.
	MinBytes = 256 << 10
	// MaxSegmentPages is what an entry list holds if no two pages are adjacent.
	MaxSegmentPages = MaxEntries
	// MaxWindow is the most segments that one request has mapped.
	MaxWindow = 7

	// Prefix is the top byte of the queue pair numbers that KDETH packets go to.
	Prefix = packet.KDETHPrefix
	// KernelJKey is the job key that Linux gives TID RDMA.
	KernelJKey JKey = 32

	// OPFNFlag is the bit of [packet.Burst.Flags] that offers negotiation.
	OPFNFlag = 0x01
	// opfnAddr is the target of the compare-and-swap that negotiates.
	opfnAddr = ^uint64(0)
	// capability is TID RDMA's code, and codeMask the field that holds one.
	capability, codeMask = 1, 0xF
)

// JKey is the job key that guards a receive context.
type JKey uint16

// Params is what one end tells the other about itself.
type Params struct {
	// SegmentPages is max_len: the size of a segment when this end responds.
	SegmentPages uint16
	JKey         JKey
	// Context and Prefix make up the queue pair number for packets to this end.
	Context, Prefix uint8
	// MaxRead is the segments that one READ from this end may have outstanding,
	// and MaxWrite those that it maps for WRITEs.
	MaxRead, MaxWrite uint8
	Timeout           ib.TimeCode
	// Urgent asks for an interrupt with each data packet.
	Urgent bool
}

// Word returns p as OPFN carries it.
func (p Params) Word() uint64 {
	word := uint64(p.Context)<<56 | uint64(p.Prefix)<<48 | uint64((p.SegmentPages-1)&0x7FF)<<37 | uint64(p.Timeout&0x1F)<<32 |
		uint64(p.JKey&0x3F)<<16 | uint64(p.MaxRead&0x3F)<<10 | uint64(p.MaxWrite&0x3F)<<4 | capability
	if p.Urgent {
		word |= 1 << 25
	}
	return word
}

// ParseParams undoes [Params.Word], whatever the capability code.
func ParseParams(word uint64) Params {
	return Params{
		Context: uint8(word >> 56), Prefix: uint8(word >> 48), SegmentPages: uint16(word>>37&0x7FF) + 1,
		Timeout: ib.TimeCode(word >> 32 & 0x1F), Urgent: word>>25&1 != 0, JKey: JKey(word >> 16 & 0x3F),
		MaxRead: uint8(word >> 10 & 0x3F), MaxWrite: uint8(word >> 4 & 0x3F),
	}
}

// usable is false for a refusal, and for the zeroed parameters with which
// Linux answers when it has no TID RDMA to offer.
func (p Params) usable() bool {
	return p.Prefix != 0 && p.MaxRead != 0 && p.MaxWrite != 0 && p.SegmentPages <= MaxSegmentPages
}

// controlQP is where packets other than data go.
func (p Params) controlQP() ib.QPN { return ib.QPN(p.Prefix)<<16 | ib.QPN(p.Context) }
