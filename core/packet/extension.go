package packet

import (
	"encoding/binary"

	"github.com/verbena-rdma/verbena/core/ib"
)

// The sizes of the extension headers.
const (
	DETHLen         = 8
	RETHLen         = 16
	AtomicETHLen    = 28
	AETHLen         = 4
	AtomicAckETHLen = 8
	ImmDtLen        = 4
	IETHLen         = 4

	// MaxHeaderLen is the most that a packet holds before its payload.
	MaxHeaderLen = BTHLen + AtomicETHLen
)

// DETH is a view of the header that every datagram has.
type DETH []byte

// SplitDETH returns the header at the start of b and the bytes after it.
func SplitDETH(b []byte) (DETH, []byte, error) { return split[DETH](b, DETHLen) }

// QKey returns the key that the receiving queue pair must hold.
func (h DETH) QKey() ib.QKey { return ib.QKey(binary.BigEndian.Uint32(h)) }

// SourceQP returns the queue pair that sent the datagram.
func (h DETH) SourceQP() ib.QPN { return ib.QPN(binary.BigEndian.Uint32(h[4:]) & mask24) }

// RETH is a view of the header that names the memory of a WRITE or a READ.
type RETH []byte

// SplitRETH returns the header at the start of b and the bytes after it.
func SplitRETH(b []byte) (RETH, []byte, error) { return split[RETH](b, RETHLen) }

// Addr returns where the transfer starts in the responder's memory.
func (h RETH) Addr() uint64 { return binary.BigEndian.Uint64(h) }

// RKey returns the key of the region that holds it.
func (h RETH) RKey() ib.Key { return ib.Key(binary.BigEndian.Uint32(h[8:])) }

// Length returns the size of the whole transfer, not of this packet.
func (h RETH) Length() uint32 { return binary.BigEndian.Uint32(h[12:]) }

// AtomicETH is a view of the header of a compare-swap or a fetch-add.
type AtomicETH []byte

// SplitAtomicETH returns the header at the start of b and the bytes after it.
func SplitAtomicETH(b []byte) (AtomicETH, []byte, error) { return split[AtomicETH](b, AtomicETHLen) }

// Addr returns where the 8-byte value lies in the responder's memory.
func (h AtomicETH) Addr() uint64 { return binary.BigEndian.Uint64(h) }

// RKey returns the key of the region that holds it.
func (h AtomicETH) RKey() ib.Key { return ib.Key(binary.BigEndian.Uint32(h[8:])) }

// Swap returns the value to swap in or to add.
func (h AtomicETH) Swap() uint64 { return binary.BigEndian.Uint64(h[12:]) }

// Compare returns the value that a compare-swap expects to find.
func (h AtomicETH) Compare() uint64 { return binary.BigEndian.Uint64(h[20:]) }

// AETH is a view of the header that acknowledges or refuses requests.
type AETH []byte

// SplitAETH returns the header at the start of b and the bytes after it.
func SplitAETH(b []byte) (AETH, []byte, error) { return split[AETH](b, AETHLen) }

// Syndrome returns the responder's verdict.
func (h AETH) Syndrome() Syndrome { return Syndrome(h[0]) }

// MSN returns the 24-bit count of messages that the responder has finished.
func (h AETH) MSN() uint32 { return binary.BigEndian.Uint32(h) & mask24 }

// AtomicAckETH is a view of the header that carries an atomic's result.
type AtomicAckETH []byte

// SplitAtomicAckETH returns the header at the start of b and the bytes after it.
func SplitAtomicAckETH(b []byte) (AtomicAckETH, []byte, error) {
	return split[AtomicAckETH](b, AtomicAckETHLen)
}

// Original returns what the memory held before the operation.
func (h AtomicAckETH) Original() uint64 { return binary.BigEndian.Uint64(h) }

// ImmDt is a view of the header that carries immediate data.
type ImmDt []byte

// SplitImmDt returns the header at the start of b and the bytes after it.
func SplitImmDt(b []byte) (ImmDt, []byte, error) { return split[ImmDt](b, ImmDtLen) }

// Immediate returns the data, in wire order.
func (h ImmDt) Immediate() ib.Immediate { return ib.Immediate(h) }

// IETH is a view of the header of a SEND that invalidates a key.
type IETH []byte

// SplitIETH returns the header at the start of b and the bytes after it.
func SplitIETH(b []byte) (IETH, []byte, error) { return split[IETH](b, IETHLen) }

// RKey returns the key to invalidate.
func (h IETH) RKey() ib.Key { return ib.Key(binary.BigEndian.Uint32(h)) }

// feth is a view of the header of a FLUSH.
type feth []byte

const fethLen, scopeMask = 4, 0x3F

func (h feth) scope() ib.FlushScope { return ib.FlushScope(h[3] & scopeMask) }
