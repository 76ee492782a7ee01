package rdma

import (
	"fmt"
	"sync"
	"syscall"

	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/queue"
)

// SRQ is a shared receive queue. The queue pairs that name it in their
// [QPConfig] all take their receives from it.
type SRQ struct {
	device     *Device
	handle     abi.Handle
	userHandle uint64
	entries    uint32
	shape      queue.Geometry

	mu     sync.Mutex
	closed bool
	ring   queue.RecvRing
	next   queue.Index
}

// NewSRQ makes a shared receive queue with room for at least so many receives,
// each with a list of up to so many entries.
func (d *Device) NewSRQ(receives, entries uint32) (*SRQ, error) {
	srq := &SRQ{device: d, userHandle: d.userHandles.Add(1)}
	var made abi.CreateSRQResponse
	if err := d.do(&abi.CreateSRQ{UserHandle: srq.userHandle, PD: d.pd, Attr: abi.SRQAttr{WRs: receives, SGEs: entries}}, &made); err != nil {
		return nil, err
	}
	srq.handle, srq.entries = made.SRQ, made.SGEs
	srq.shape = queue.RecvShape(ib.QPCap{RecvWRs: receives, RecvSGEs: made.SGEs}).At(made.Ring.Offset, made.Ring.Size)
	if err := d.track(func() (err error) {
		d.srqs[srq.userHandle] = srq
		srq.ring, err = queue.OpenRecv(d.memory, srq.shape)
		return err
	}); err != nil {
		return nil, err
	}
	return srq, nil
}

// PostRecv queues a place for one message. Its completion comes on the queue
// pair that the message arrives at.
func (srq *SRQ) PostRecv(id uint64, into ...ib.SGE) error {
	d := srq.device
	srq.mu.Lock()
	defer srq.mu.Unlock()
	switch {
	case len(into) > int(srq.entries):
		return fmt.Errorf("%d list entries, where the shared receive queue takes %d: %w", len(into), srq.entries, syscall.EINVAL)
	case srq.closed:
		return ErrClosed
	case d.isLost():
		return d.lostError()
	case srq.ring.Full(srq.next):
		return ErrQueueFull
	}
	if err := d.askRules(abi.PostSRQRecv, 0); err != nil {
		return err
	}
	srq.ring.Write(srq.next, &queue.RecvWR{ID: id, SGEs: into})
	srq.next = srq.ring.Next(srq.next)
	srq.ring.SetProducer(srq.next)
	if d.control.QP(queue.SharedSlot)&queue.AwaitsReceive != 0 {
		d.ring(abi.Handle(queue.SharedSlot))
	}
	return nil
}

// SetLimit asks for one ib.EventSRQLimit, when fewer than limit receives are left.
func (srq *SRQ) SetLimit(limit uint32) error {
	srq.mu.Lock()
	defer srq.mu.Unlock()
	if srq.closed {
		return ErrClosed
	}
	return srq.device.do(&abi.ModifySRQ{SRQ: srq.handle, Mask: abi.SRQLimit, Limit: limit}, nil)
}

// Close destroys the queue. It fails with EBUSY while a queue pair uses it.
func (srq *SRQ) Close() (err error) {
	srq.mu.Lock()
	defer srq.mu.Unlock()
	if srq.closed {
		return ErrClosed
	}
	d := srq.device
	srq.closed, err = d.destroy(&abi.DestroySRQ{SRQ: srq.handle})
	if err != nil {
		return err
	}
	return d.track(func() error { delete(d.srqs, srq.userHandle); return nil })
}

// seal ends all use of the queue's memory.
func (srq *SRQ) seal() {
	srq.mu.Lock()
	defer srq.mu.Unlock()
	srq.closed = true
}

// useWhile keeps the queue's handle from becoming another's during a command.
func (srq *SRQ) useWhile(d *Device, command func(abi.Handle) error) error {
	srq.mu.Lock()
	defer srq.mu.Unlock()
	switch {
	case srq.device != d:
		return fmt.Errorf("the shared receive queue is on %s and the queue pair on %s: %w", srq.device.Name(), d.Name(), syscall.EINVAL)
	case srq.closed:
		return ErrClosed
	}
	return command(srq.handle)
}
