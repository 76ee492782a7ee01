package rdma

import (
	"sync"

	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/queue"
)

// Window is a memory window. It lends a peer part of a region, under a key and
// rights of its own, and can take that back without ending the region.
type Window struct {
	device *Device
	handle abi.Handle

	mu     sync.Mutex
	closed bool
	// key is that of the last binding that was posted.
	key ib.Key
}

// NewWindow makes a window that is not bound. One of type 1 can be bound again at
// any time. One of type 2 works only through the queue pair that has bound it, and
// must be invalidated, by ib.WRLocalInvalidate or the peer's ib.WRSendInvalidate,
// before it is bound again.
func (d *Device) NewWindow(kind ib.WindowType) (*Window, error) {
	var made abi.MWResponse
	if err := d.do(&abi.AllocMW{PD: d.pd, Type: kind}, &made); err != nil {
		return nil, err
	}
	return &Window{device: d, handle: made.MW, key: made.Key}, nil
}

// Bind posts a request that opens a window on a span of a region, which must have
// ib.AccessBindWindow. It returns how a peer names the span's first byte once
// that request has completed. An empty span closes a window of type 1.
func (qp *QP) Bind(id uint64, w *Window, span ib.SGE, access ib.Access) (Remote, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case w.closed:
		return Remote{}, ErrClosed
	case w.device != qp.device:
		return Remote{}, qp.invalid("the window is on %s", w.device.Name())
	}
	lent := Remote{Addr: span.Addr, Key: w.key&^0xFF | (w.key+1)&0xFF}
	if err := qp.post(&queue.SendWR{ID: id, Opcode: ib.WRBindWindow, Flags: ib.SendSignaled, Bind: queue.Bind{
		Addr: span.Addr, Length: uint64(span.Length), Region: span.Key, Window: w.key, Key: lent.Key, Access: access,
	}}); err != nil {
		return Remote{}, err
	}
	w.key = lent.Key
	if access&ib.AccessZeroBased != 0 {
		lent.Addr = 0
	}
	return lent, nil
}

// Close destroys the window, bound or not. If the device refuses, Close may be called again.
func (w *Window) Close() (err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.closed {
		return ErrClosed
	}
	w.closed, err = w.device.destroy(&abi.DeallocMW{MW: w.handle})
	return err
}
