package queue

import "github.com/verbena-rdma/verbena/core/ib"

const (
	recvID      = 0
	recvSGEs    = 28
	recvHeadLen = 40
)

// RecvWR is a receive work request.
type RecvWR struct {
	ID   uint64
	SGEs []ib.SGE
}

// RecvRing carries receive work requests from a program to its adapter.
type RecvRing struct{ Ring }

// RecvShape returns the geometry of a receive ring with room for c.
func RecvShape(c ib.QPCap) Geometry { return shape(c.RecvWRs, recvHeadLen+c.RecvSGEs*SGELen) }

// OpenRecv returns the receive ring that g places in mem.
func OpenRecv(mem []byte, g Geometry) (RecvRing, error) {
	r, err := open(mem, g, recvHeadLen)
	return RecvRing{r}, err
}

// Write stores w at i. The caller has checked that it fits a slot.
func (r *RecvRing) Write(i Index, w *RecvWR) {
	slot := r.slot(i)
	native.PutUint64(slot[recvID:], w.ID)
	native.PutUint32(slot[recvSGEs:], uint32(len(w.SGEs)))
	putSGEs(slot[recvHeadLen:], w.SGEs)
}

// Read copies the request at i into w, as [SendRing.Read] does.
func (r *RecvRing) Read(i Index, w *RecvWR) (err error) {
	slot := r.slot(i)
	w.ID = native.Uint64(slot[recvID:])
	w.SGEs, err = readSGEs(w.SGEs[:0], slot[recvHeadLen:], native.Uint32(slot[recvSGEs:]))
	return err
}
