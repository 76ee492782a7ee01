package queue

import (
	"errors"

	"github.com/verbena-rdma/verbena/core/ib"
)

// SGELen is the size of one scatter/gather element in a work queue.
const SGELen = 16

// MinInline is the room for data that even the smallest send slot has.
const MinInline = 256 - sendHeadLen

// MaxInline is the most inline data that a device may allow.
const MaxInline = 512

const (
	sendID      = 0
	sendOpcode  = 12
	sendFlags   = 16
	sendImm     = 20
	sendTarget  = 24 // A union, chosen by opcode and QP type.
	sendLength  = 184
	sendSGEs    = 196
	sendHeadLen = 208
)

// ErrEntry says that a work request claims more than its slot holds.
var ErrEntry = errors.New("work request overflows its slot")

// AddressHandle names a stored [ib.Address] within a context. Zero is none.
type AddressHandle uint32

// SendWR is a send work request.
type SendWR struct {
	ID        uint64
	Opcode    ib.WROpcode
	Flags     ib.SendFlags
	Immediate ib.Immediate

	// RemoteAddr and RKey are the target of a WRITE, READ or atomic.
	RKey       ib.Key
	RemoteAddr uint64
	// CompareAdd is the value to compare with, or to add.
	CompareAdd, Swap uint64

	// DestQP, QKey and Address are the destination of a datagram.
	DestQP  ib.QPN
	QKey    ib.QKey
	Address AddressHandle

	// Invalidate is the key that a SEND with invalidate or a local invalidate ends.
	Invalidate ib.Key
	Bind       Bind
	Flush      Flush

	// The payload is in SGEs or, with ib.SendInline, in Inline.
	SGEs   []ib.SGE
	Inline []byte
}

// Bind opens a memory window on Length bytes of a region, from Addr.
type Bind struct {
	Addr, Length   uint64
	Region, Window ib.Key
	// Key gives the low byte of the window's next key.
	Key    ib.Key
	Access ib.Access
}

// Flush covers Length bytes from the request's RemoteAddr.
type Flush struct {
	Length uint32
	Scope  ib.FlushScope
}

// flushLevelShift puts the selectivity level, which has a byte of its own in a slot, into a scope.
const flushLevelShift = 4

func (w *SendWR) invalidates() bool {
	return w.Opcode == ib.WRSendInvalidate || w.Opcode == ib.WRLocalInvalidate
}

func (w *SendWR) isAtomic() bool {
	return w.Opcode == ib.WRCompareSwap || w.Opcode == ib.WRFetchAdd
}

func (w *SendWR) isSend() bool { return w.Opcode == ib.WRSend || w.Opcode == ib.WRSendImm }

// SendRing carries send work requests from a program to its adapter.
type SendRing struct{ Ring }

// SendShape returns the geometry of a send ring with room for c.
func SendShape(c ib.QPCap) Geometry {
	return shape(c.SendWRs, sendHeadLen+max(c.SendSGEs*SGELen, c.InlineBytes))
}

// OpenSend returns the send ring that g places in mem.
func OpenSend(mem []byte, g Geometry) (SendRing, error) {
	r, err := open(mem, g, sendHeadLen)
	return SendRing{r}, err
}

// Write stores w at i. The caller has checked that it fits a slot.
func (r *SendRing) Write(i Index, w *SendWR) {
	slot := r.slot(i)
	native.PutUint64(slot[sendID:], w.ID)
	native.PutUint32(slot[sendOpcode:], uint32(w.Opcode))
	native.PutUint32(slot[sendFlags:], uint32(w.Flags))
	copy(slot[sendImm:], w.Immediate[:])
	target := slot[sendTarget:]
	switch {
	case w.isSend():
		native.PutUint32(target, uint32(w.DestQP))
		native.PutUint32(target[4:], uint32(w.QKey))
		native.PutUint32(target[12:], uint32(w.Address))
	case w.isAtomic():
		native.PutUint64(target, w.RemoteAddr)
		native.PutUint64(target[8:], w.CompareAdd)
		native.PutUint64(target[16:], w.Swap)
		native.PutUint32(target[24:], uint32(w.RKey))
	case w.invalidates():
		native.PutUint32(slot[sendImm:], uint32(w.Invalidate))
	case w.Opcode == ib.WRBindWindow:
		native.PutUint64(target, w.Bind.Addr)
		native.PutUint64(target[8:], w.Bind.Length)
		native.PutUint32(target[16:], uint32(w.Bind.Region))
		native.PutUint32(target[20:], uint32(w.Bind.Window))
		native.PutUint32(target[24:], uint32(w.Bind.Key))
		native.PutUint32(target[28:], uint32(w.Bind.Access))
	case w.Opcode == ib.WRFlush:
		native.PutUint64(target, w.RemoteAddr)
		native.PutUint32(target[12:], uint32(w.RKey))
		target[16], target[17] = byte(w.Flush.Scope&0xF), byte(w.Flush.Scope>>flushLevelShift)
		native.PutUint32(slot[sendLength:], w.Flush.Length)
		return
	default:
		native.PutUint64(target, w.RemoteAddr)
		native.PutUint32(target[8:], uint32(w.RKey))
	}
	native.PutUint32(slot[sendSGEs:], uint32(len(w.SGEs)))
	native.PutUint32(slot[sendLength:], uint32(len(w.Inline)))
	if w.Flags&ib.SendInline != 0 {
		copy(slot[sendHeadLen:], w.Inline)
	} else {
		putSGEs(slot[sendHeadLen:], w.SGEs)
	}
}

// Prefetch brings the first requests from one position up to another into this
// processor's cache. Asking for all at once takes little longer than for one.
func (r *SendRing) Prefetch(from, to Index) {
	const most = 64
	for i := range Index(min(r.Between(from, to), most)) {
		slot := r.slot(from + i)
		word(slot, sendID).Load()
		word(slot, sendLength).Load()
		word(slot, sendHeadLen).Load()
	}
}

// Read copies the request at i into w. The list goes into the capacity of
// w.SGEs, which is the limit on its length. Inline payload is not checked
// data, so it stays in the ring. After an error the other fields are still set.
func (r *SendRing) Read(i Index, w *SendWR) error {
	slot := r.slot(i)
	list := w.SGEs[:0]
	*w = SendWR{} // A full literal would be built elsewhere and copied.
	w.ID, w.Immediate, w.SGEs = native.Uint64(slot[sendID:]), ib.Immediate(slot[sendImm:]), list
	w.Opcode, w.Flags = ib.WROpcode(native.Uint32(slot[sendOpcode:])), ib.SendFlags(native.Uint32(slot[sendFlags:]))
	target := slot[sendTarget:]
	switch {
	case w.isSend():
		w.DestQP = ib.QPN(native.Uint32(target))
		w.QKey = ib.QKey(native.Uint32(target[4:]))
		w.Address = AddressHandle(native.Uint32(target[12:]))
	case w.isAtomic():
		w.RemoteAddr = native.Uint64(target)
		w.CompareAdd = native.Uint64(target[8:])
		w.Swap = native.Uint64(target[16:])
		w.RKey = ib.Key(native.Uint32(target[24:]))
	case w.invalidates():
		w.Immediate, w.Invalidate = ib.Immediate{}, ib.Key(native.Uint32(slot[sendImm:]))
	case w.Opcode == ib.WRBindWindow:
		w.Bind = Bind{
			Addr: native.Uint64(target), Length: native.Uint64(target[8:]),
			Region: ib.Key(native.Uint32(target[16:])), Window: ib.Key(native.Uint32(target[20:])),
			Key: ib.Key(native.Uint32(target[24:])), Access: ib.Access(native.Uint32(target[28:])),
		}
	case w.Opcode == ib.WRFlush:
		w.RemoteAddr, w.RKey = native.Uint64(target), ib.Key(native.Uint32(target[12:]))
		w.Flush = Flush{Length: native.Uint32(slot[sendLength:]), Scope: ib.FlushScope(target[16]&0xF | target[17]&3<<flushLevelShift)}
		return nil
	default:
		w.RemoteAddr = native.Uint64(target)
		w.RKey = ib.Key(native.Uint32(target[8:]))
	}

	count, length, data := native.Uint32(slot[sendSGEs:]), native.Uint32(slot[sendLength:]), slot[sendHeadLen:]
	// The ibv_wr_* calls mark inline data only by a length without a list.
	if count == 0 && length > 0 {
		w.Flags |= ib.SendInline
	}
	if w.Flags&ib.SendInline == 0 {
		// The stored length is not used: ibv_wr_set_sge_list gets it wrong.
		var err error
		w.SGEs, err = readSGEs(w.SGEs, data, count)
		return err
	}
	if uint64(length) > uint64(len(data)) {
		return ErrEntry
	}
	w.Inline = data[:length]
	return nil
}

func putSGEs(data []byte, list []ib.SGE) {
	for i, sge := range list {
		at := data[i*SGELen:]
		native.PutUint64(at, sge.Addr)
		native.PutUint32(at[8:], sge.Length)
		native.PutUint32(at[12:], uint32(sge.Key))
	}
}

func readSGEs(list []ib.SGE, data []byte, count uint32) ([]ib.SGE, error) {
	if uint64(count) > uint64(min(cap(list), len(data)/SGELen)) {
		return list, ErrEntry
	}
	for i := range int(count) {
		at := data[i*SGELen:]
		list = append(list, ib.SGE{
			Addr:   native.Uint64(at),
			Length: native.Uint32(at[8:]),
			Key:    ib.Key(native.Uint32(at[12:])),
		})
	}
	return list, nil
}
