package rdma

import (
	"cmp"
	"fmt"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/queue"
)

// Work is a request for a queue pair's send queue.
type Work struct {
	// ID comes back in the completion.
	ID uint64
	Op ib.WROpcode
	// Local is the payload of a SEND or a WRITE, or the place for the result
	// of a READ or an atomic. It is in use until the request completes.
	Local []ib.SGE
	// Inline is a small payload in place of Local. It need not be registered,
	// and is copied before Post returns.
	Inline []byte
	// Remote is the target of a WRITE, READ or atomic.
	Remote Remote
	// Immediate goes with ib.WRSendImm and ib.WRWriteImm.
	Immediate ib.Immediate
	// CompareAdd is what an atomic compares with, or adds.
	CompareAdd, Swap uint64
	// Invalidate is the key of the [Window] that ib.WRLocalInvalidate or ib.WRSendInvalidate closes.
	Invalidate ib.Key
	// To is where a datagram goes.
	To Destination

	// Unsignaled asks for no completion unless the request fails.
	Unsignaled bool
	// Fence holds the request until earlier READs and atomics are done.
	Fence bool
	// Solicited marks the message as urgent to a receiver that waits for such.
	Solicited bool
}

// Destination is a datagram queue pair on some port.
type Destination struct {
	Address *Address
	QP      ib.QPN
	QKey    ib.QKey
}

// Address is a checked way to a remote port, for datagrams.
type Address struct {
	device  *Device
	made    abi.AHResponse
	closing sync.Mutex
	closed  atomic.Bool
}

// NewAddress makes an address handle.
func (d *Device) NewAddress(a ib.Address) (*Address, error) {
	address := &Address{device: d}
	if err := d.do(&abi.CreateAH{PD: d.pd, Address: abi.AddressAttrOf(a)}, &address.made); err != nil {
		return nil, err
	}
	return address, nil
}

// Close destroys the handle. Datagrams that still name it fail. If the device
// refuses, Close may be called again.
func (a *Address) Close() error {
	a.closing.Lock()
	defer a.closing.Unlock()
	if a.closed.Load() {
		return ErrClosed
	}
	if a.device.shadow != nil {
		a.device.shadow.DestroyingAddress(a.made.Number)
	}
	gone, err := a.device.destroy(&abi.DestroyAH{AH: a.made.AH})
	a.closed.Store(gone)
	return err
}

func flag(on bool, f ib.SendFlags) ib.SendFlags {
	if on {
		return f
	}
	return 0
}

// Post queues a request. Mistakes that only the device can see, such as a
// wrong key, are reported by its completion.
func (qp *QP) Post(w Work) error {
	request := queue.SendWR{
		ID: w.ID, Opcode: w.Op, Immediate: w.Immediate, Invalidate: w.Invalidate, RemoteAddr: w.Remote.Addr, RKey: w.Remote.Key,
		CompareAdd: w.CompareAdd, Swap: w.Swap, DestQP: w.To.QP, QKey: w.To.QKey, SGEs: w.Local, Inline: w.Inline,
		Flags: flag(!w.Unsignaled, ib.SendSignaled) | flag(w.Fence, ib.SendFence) |
			flag(w.Solicited, ib.SendSolicited) | flag(len(w.Inline) > 0, ib.SendInline),
	}
	switch address := w.To.Address; {
	case len(w.Local) > int(qp.capacity.SendSGEs):
		return qp.invalid("%d list entries, where it takes %d", len(w.Local), int(qp.capacity.SendSGEs))
	case len(w.Inline) > int(qp.capacity.InlineBytes):
		return qp.invalid("%d inline bytes, where it takes %d", len(w.Inline), int(qp.capacity.InlineBytes))
	case len(w.Inline) > 0 && len(w.Local) > 0:
		return qp.invalid("both a list and inline data")
	case qp.kind == ib.UD && (address == nil || address.device != qp.device || address.closed.Load()):
		return qp.invalid("a datagram needs an open address of the same device")
	case qp.kind == ib.UD:
		request.Address = address.made.Number
	}
	return qp.post(&request)
}

func (qp *QP) post(request *queue.SendWR) error {
	qp.sendMu.Lock()
	defer qp.sendMu.Unlock()
	if err := qp.admit(queue.MaySend, &qp.sendRing.Ring, qp.nextSend); err != nil {
		return err
	}
	if err := qp.device.askRules(abi.PostSend, qp.handle); err != nil {
		return err
	}
	if qp.shadow != nil {
		qp.shadow.Posting(request)
	}
	qp.sendRing.Write(qp.nextSend, request)
	qp.nextSend = qp.sendRing.Next(qp.nextSend)
	qp.sendRing.SetProducer(qp.nextSend)
	qp.device.ring(qp.handle)
	return nil
}

// PostRecv queues a place for one incoming SEND, or for the notice of a WRITE
// with immediate data.
func (qp *QP) PostRecv(id uint64, into ...ib.SGE) error {
	if qp.srq != nil {
		return qp.invalid("its receives come from a shared queue")
	}
	if len(into) > int(qp.capacity.RecvSGEs) {
		return qp.invalid("%d list entries, where it takes %d", len(into), int(qp.capacity.RecvSGEs))
	}
	qp.recvMu.Lock()
	defer qp.recvMu.Unlock()
	if err := qp.admit(queue.MayReceive, &qp.recvRing.Ring, qp.nextRecv); err != nil {
		return err
	}
	if err := qp.device.askRules(abi.PostRecv, qp.handle); err != nil {
		return err
	}
	if qp.shadow != nil && !qp.shadow.PostingReceive(id, into) {
		return ErrQueueFull
	}
	qp.recvRing.Write(qp.nextRecv, &queue.RecvWR{ID: id, SGEs: into})
	qp.nextRecv = qp.recvRing.Next(qp.nextRecv)
	qp.recvRing.SetProducer(qp.nextRecv)
	if qp.word()&queue.AwaitsReceive != 0 {
		qp.device.ring(qp.handle)
	}
	return nil
}

func (qp *QP) word() queue.QPWord { return qp.device.control.QP(queue.Slot(qp.handle)) }

// admit says why nothing can be posted to a ring. The ring's lock is held.
func (qp *QP) admit(right queue.QPWord, ring *queue.Ring, next queue.Index) error {
	switch {
	case qp.closed:
		return ErrClosed
	case qp.device.isLost():
		return qp.device.lostError()
	case qp.word()&right == 0:
		// The driver also takes the right away as the device goes.
		return cmp.Or(qp.device.do(&abi.QueryDevice{}, nil), qp.invalid("not ready: receives need INIT, and sends RTS"))
	case ring.Full(next):
		return ErrQueueFull
	}
	return nil
}

func (qp *QP) invalid(format string, args ...any) error {
	return fmt.Errorf("posting to QP %d: %s: %w", qp.number, fmt.Sprintf(format, args...), syscall.EINVAL)
}
