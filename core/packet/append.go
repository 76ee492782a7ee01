package packet

import (
	"encoding/binary"

	"github.com/verbena-rdma/verbena/core/ib"
)

// Packet returns packet i of b as a burst of its own, with MTU 0 and a payload
// that aliases b's. It needs 0 <= i < b.Packets().
func (b *Burst) Packet(space ib.PSNSpace, i int) Burst {
	one := *b
	one.Narrow(space, i, i+1)
	one.MTU = 0
	return one
}

// Append appends the packet that b stands for to dst, from its BTH to its pad,
// without the ICRC. Sequence and queue pair numbers are cut to 24 bits. A READ
// request, an atomic or an acknowledgement need not set First and Last.
//
// It fails with [ErrManyPackets], [ErrOpcode] or [ErrPayload], and then
// returns dst as it was.
func Append(dst []byte, b *Burst) ([]byte, error) {
	if b.Packets() != 1 {
		return dst, ErrManyPackets
	}
	opcode, ok := b.Opcode()
	if !ok {
		return dst, ErrOpcode
	}
	f := &formats[opcode]
	if len(b.Payload) > 0 && !f.has(withPayload) {
		return dst, ErrPayload
	}
	var zeros [3]byte
	pad := -len(b.Payload) & 3
	dst = appendBTH(dst, b, opcode, pad)
	dst = b.appendExtensions(dst, f)
	dst = append(dst, b.Payload...)
	return append(dst, zeros[:pad]...), nil
}

func (b *Burst) appendExtensions(dst []byte, f *format) []byte {
	if f.has(withDETH) {
		dst = binary.BigEndian.AppendUint32(dst, uint32(b.QKey))
		dst = binary.BigEndian.AppendUint32(dst, uint32(b.SourceQP)&mask24)
	}
	if f.has(withFETH) {
		dst = binary.BigEndian.AppendUint32(dst, uint32(b.Scope&scopeMask))
	}
	if f.has(withRETH) {
		dst = binary.BigEndian.AppendUint64(dst, b.Addr)
		dst = binary.BigEndian.AppendUint32(dst, uint32(b.RKey))
		dst = binary.BigEndian.AppendUint32(dst, b.Length)
	}
	if f.has(withAtomicETH) {
		dst = binary.BigEndian.AppendUint64(dst, b.Addr)
		dst = binary.BigEndian.AppendUint32(dst, uint32(b.RKey))
		dst = binary.BigEndian.AppendUint64(dst, b.Swap)
		dst = binary.BigEndian.AppendUint64(dst, b.Compare)
	}
	if f.has(withAETH) {
		dst = binary.BigEndian.AppendUint32(dst, uint32(b.Syndrome)<<24|b.MSN&mask24)
	}
	if f.has(withAtomicAckETH) {
		dst = binary.BigEndian.AppendUint64(dst, b.Original)
	}
	if f.has(withImmediate) {
		dst = append(dst, b.Immediate[:]...)
	}
	if f.has(withInvalidate) {
		dst = binary.BigEndian.AppendUint32(dst, uint32(b.Invalidate))
	}
	return dst
}
