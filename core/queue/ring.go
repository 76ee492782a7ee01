// Package queue lays out the memory that a program shares with its adapter:
// work and completion rings in the form that rdma-core's rxe provider expects,
// and Verbena's own control page.
//
// Either side may scribble on that memory at any moment, so geometry is never
// read back from it and entries are copied out before they are checked.
//
// The package may change between releases.
package queue

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/bits"
	"sync/atomic"
	"unsafe"
)

// Sizes that fix where things lie in a context's memory.
const (
	// Align is the boundary that every ring starts on. It is the largest
	// page size in common use, because programs map each ring by itself.
	Align = 64 << 10
	// ContextBytes is the size of the sparse file that holds a context's
	// control page and all its rings.
	ContextBytes = 16 << 30
)

const (
	offSlotLog2 = 0
	offMask     = 4
	offProducer = 128
	offConsumer = 256
	headerLen   = 384

	maxSlotLog2 = 16
	maxMask     = 1<<24 - 1
)

var native = binary.NativeEndian

// ErrGeometry says that a ring does not fit its memory or its entries.
var ErrGeometry = errors.New("bad queue geometry")

// Index is a position in a ring, already masked.
type Index uint32

// Geometry places a ring in a context's memory.
type Geometry struct {
	Offset   uint64
	SlotLog2 uint32
	// Mask is one less than the number of slots. One slot always stays free,
	// so it is also the capacity.
	Mask uint32
}

func shape(entries, entryLen uint32) Geometry {
	return Geometry{SlotLog2: uint32(bits.Len32(entryLen - 1)), Mask: 1<<bits.Len32(entries) - 1}
}

// Size returns the bytes that the ring covers.
func (g Geometry) Size() uint64 { return headerLen + (uint64(g.Mask)+1)<<g.SlotLog2 }

// Ring is a queue with one producer and one consumer in different processes.
type Ring struct {
	mem      []byte
	slotLog2 uint32
	mask     uint32
}

// open returns the ring that g places in mem, for entries of entryLen bytes.
func open(mem []byte, g Geometry, entryLen uint32) (Ring, error) {
	switch {
	case g.SlotLog2 > maxSlotLog2 || 1<<g.SlotLog2 < entryLen:
		return Ring{}, fmt.Errorf("%w: slots of 2^%d bytes for entries of %d", ErrGeometry, g.SlotLog2, entryLen)
	case g.Mask > maxMask || g.Mask&(g.Mask+1) != 0:
		return Ring{}, fmt.Errorf("%w: index mask %#x", ErrGeometry, g.Mask)
	case g.Offset%8 != 0 || g.Offset > uint64(len(mem)) || g.Size() > uint64(len(mem))-g.Offset:
		return Ring{}, fmt.Errorf("%w: %d bytes at %#x in memory of %d", ErrGeometry, g.Size(), g.Offset, len(mem))
	}
	return Ring{mem: mem[g.Offset:][:g.Size()], slotLog2: g.SlotLog2, mask: g.Mask}, nil
}

// Format writes the header of an empty ring.
func (r *Ring) Format() {
	native.PutUint32(r.mem[offSlotLog2:], r.slotLog2)
	native.PutUint32(r.mem[offMask:], r.mask)
	r.SetProducer(0)
	r.SetConsumer(0)
}

// Capacity returns how many entries the ring can hold.
func (r *Ring) Capacity() uint32 { return r.mask }

// Next returns the position after i.
func (r *Ring) Next(i Index) Index { return (i + 1) & Index(r.mask) }

// Between returns how many entries lie from one position up to another.
func (r *Ring) Between(from, to Index) uint32 { return uint32(to-from) & r.mask }

// Producer returns the position that the next entry will take. It reports
// false if the stored value lies outside the ring.
func (r *Ring) Producer() (Index, bool) { return r.load(offProducer) }

// Consumer returns the position of the oldest entry, as Producer does.
func (r *Ring) Consumer() (Index, bool) { return r.load(offConsumer) }

// SetProducer publishes the entries before i.
func (r *Ring) SetProducer(i Index) { word(r.mem, offProducer).Store(uint32(i)) }

// SetConsumer frees the entries before i.
func (r *Ring) SetConsumer(i Index) { word(r.mem, offConsumer).Store(uint32(i)) }

// Full reports whether a producer that stands at i has no slot left.
func (r *Ring) Full(i Index) bool {
	consumer, _ := r.Consumer()
	return r.Next(i) == consumer
}

func (r *Ring) load(offset int) (Index, bool) {
	stored := word(r.mem, offset).Load()
	return Index(stored & r.mask), stored <= r.mask
}

func (r *Ring) slot(i Index) []byte {
	return r.mem[headerLen+uint64(uint32(i)&r.mask)<<r.slotLog2:][:1<<r.slotLog2]
}

func word(mem []byte, offset int) *atomic.Uint32 {
	return (*atomic.Uint32)(unsafe.Pointer(&mem[offset : offset+4][0]))
}

func doubleWord(mem []byte, offset int) *atomic.Uint64 {
	return (*atomic.Uint64)(unsafe.Pointer(&mem[offset : offset+8][0]))
}

// At returns the ring of g's slots that lies at an offset and has a size.
func (g Geometry) At(offset uint64, size uint32) Geometry {
	g.Offset, g.Mask = offset, (size-headerLen)>>g.SlotLog2-1
	return g
}
