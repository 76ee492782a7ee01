package queue

import "github.com/verbena-rdma/verbena/core/ib"

const (
	wcID        = 0
	wcStatus    = 8
	wcOpcode    = 12
	wcBytes     = 20
	wcImm       = 24
	wcQP        = 28
	wcSourceQP  = 32
	wcFlags     = 36
	wcPKeyIndex = 40
	wcSLID      = 42
	wcSL        = 44
	wcPort      = 46
	wcLen       = 48
)

// Completion reports the end of a work request.
type Completion struct {
	ID        uint64
	Status    ib.WCStatus
	Opcode    ib.WCOpcode
	Bytes     uint32
	Immediate ib.Immediate
	// Invalidated shares its place with Immediate, and Flags say which is meant.
	Invalidated ib.Key
	QP          ib.QPN
	SourceQP    ib.QPN
	Flags       ib.WCFlags
	PKeyIndex   uint16
	SLID        ib.LID
	SL          uint8
	Port        ib.PortNum
}

// CompletionRing carries completions from an adapter to a program.
type CompletionRing struct{ Ring }

// CompletionShape returns the geometry of a ring with room for that many
// completions.
func CompletionShape(entries uint32) Geometry { return shape(entries, wcLen) }

// OpenCompletion returns the completion ring that g places in mem.
func OpenCompletion(mem []byte, g Geometry) (CompletionRing, error) {
	r, err := open(mem, g, wcLen)
	return CompletionRing{r}, err
}

// Write stores c at i.
func (r *CompletionRing) Write(i Index, c *Completion) {
	slot := (*[wcLen]byte)(r.slot(i))
	*slot = [wcLen]byte{}
	native.PutUint64(slot[wcID:], c.ID)
	native.PutUint32(slot[wcStatus:], uint32(c.Status))
	native.PutUint32(slot[wcOpcode:], uint32(c.Opcode))
	native.PutUint32(slot[wcBytes:], c.Bytes)
	copy(slot[wcImm:], c.Immediate[:])
	if c.Flags&ib.WCWithInvalidate != 0 {
		native.PutUint32(slot[wcImm:], uint32(c.Invalidated))
	}
	native.PutUint32(slot[wcQP:], uint32(c.QP))
	native.PutUint32(slot[wcSourceQP:], uint32(c.SourceQP))
	native.PutUint32(slot[wcFlags:], uint32(c.Flags))
	native.PutUint16(slot[wcPKeyIndex:], c.PKeyIndex)
	native.PutUint16(slot[wcSLID:], uint16(c.SLID))
	slot[wcSL] = c.SL
	slot[wcPort] = uint8(c.Port)
}

// Read returns the completion at i.
func (r *CompletionRing) Read(i Index) Completion {
	slot := (*[wcLen]byte)(r.slot(i))
	c := Completion{
		ID:        native.Uint64(slot[wcID:]),
		Status:    ib.WCStatus(native.Uint32(slot[wcStatus:])),
		Opcode:    ib.WCOpcode(native.Uint32(slot[wcOpcode:])),
		Bytes:     native.Uint32(slot[wcBytes:]),
		Immediate: ib.Immediate(slot[wcImm:]),
		QP:        ib.QPN(native.Uint32(slot[wcQP:])),
		SourceQP:  ib.QPN(native.Uint32(slot[wcSourceQP:])),
		Flags:     ib.WCFlags(native.Uint32(slot[wcFlags:])),
		PKeyIndex: native.Uint16(slot[wcPKeyIndex:]),
		SLID:      ib.LID(native.Uint16(slot[wcSLID:])),
		SL:        slot[wcSL],
		Port:      ib.PortNum(slot[wcPort]),
	}
	if c.Flags&ib.WCWithInvalidate != 0 {
		c.Immediate, c.Invalidated = ib.Immediate{}, ib.Key(native.Uint32(slot[wcImm:]))
	}
	return c
}

// UndefinedByte fills what means nothing in a failed completion, under the sanitizer.
const UndefinedByte = 0xA5

// FillUndefined overwrites all of the entry at i but its ID, status and queue pair.
func (r *CompletionRing) FillUndefined(i Index) {
	slot := r.slot(i)
	for _, field := range [][]byte{slot[wcOpcode : wcOpcode+4], slot[wcBytes:wcQP], slot[wcSourceQP:wcLen]} {
		for at := range field {
			field[at] = UndefinedByte
		}
	}
}
