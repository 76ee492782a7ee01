package rdma

import (
	"cmp"
	"errors"
	"fmt"
	"sync"
	"syscall"

	"github.com/verbena-rdma/verbena/actors/rdma/internal/shadow"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/queue"
)

// QPConfig describes a queue pair. Its zero value is a useful one.
type QPConfig struct {
	// Type is ib.RC unless set.
	Type ib.QPType
	// Cap sizes the queues. A count that is zero becomes 127 work requests,
	// or 4 list entries, if the device allows as many.
	Cap ib.QPCap
	// A completion queue that is nil is made to fit, and closed with the
	// queue pair.
	SendCQ, RecvCQ *CQ
	// SRQ, unless it is nil, supplies the receives.
	SRQ *SRQ
}

// QP is a queue pair.
type QP struct {
	device         *Device
	handle         abi.Handle
	userHandle     uint64
	number         ib.QPN
	kind           ib.QPType
	capacity       ib.QPCap
	sendCQ, recvCQ *CQ
	ownCQs         []*CQ
	srq            *SRQ
	shadow         *shadow.QP

	// closed is written under both locks.
	sendMu, recvMu     sync.Mutex
	closed             bool
	sendRing           queue.SendRing
	recvRing           queue.RecvRing
	nextSend, nextRecv queue.Index
}

// NewQP makes a queue pair in RESET, for a program that takes it through its
// states itself. [Endpoint.NewQP] makes one for a connection.
func (d *Device) NewQP(c QPConfig) (_ *QP, err error) {
	requests, entries := min(127, d.Attr().Limits.WorkRequests), min(4, d.Attr().Limits.SGEs)
	c.Cap.SendWRs, c.Cap.RecvWRs = cmp.Or(c.Cap.SendWRs, requests), cmp.Or(c.Cap.RecvWRs, requests)
	c.Cap.SendSGEs, c.Cap.RecvSGEs = cmp.Or(c.Cap.SendSGEs, entries), cmp.Or(c.Cap.RecvSGEs, entries)
	qp := &QP{device: d, userHandle: d.userHandles.Add(1), kind: cmp.Or(c.Type, ib.RC), srq: c.SRQ}
	defer func() {
		if err != nil {
			_, _ = qp.closeOwnCQs() // The first error says more.
		}
	}()
	qp.sendCQ, err = qp.useCQ(c.SendCQ, queue.SendShape(c.Cap))
	if err != nil {
		return nil, err
	}
	receives := queue.RecvShape(c.Cap)
	if c.SRQ != nil {
		receives, c.Cap.RecvWRs, c.Cap.RecvSGEs = c.SRQ.shape, 0, 0
	}
	qp.recvCQ, err = qp.useCQ(c.RecvCQ, receives)
	if err != nil {
		return nil, err
	}

	var made abi.CreateQPResponse
	create := func(srq abi.Handle) error {
		return d.do(&abi.CreateQP{
			UserHandle: qp.userHandle, PD: d.pd, SendCQ: qp.sendCQ.handle, RecvCQ: qp.recvCQ.handle, Cap: c.Cap, Type: qp.kind, SRQ: srq, HasSRQ: c.SRQ != nil,
		}, &made)
	}
	if c.SRQ == nil {
		err = create(0)
	} else {
		err = c.SRQ.useWhile(d, create)
	}
	if err != nil {
		return nil, err
	}
	qp.handle, qp.number, qp.capacity = made.QP, made.QPN, made.Cap
	send, recv := queue.SendShape(c.Cap).At(made.SendRing.Offset, made.SendRing.Size), queue.RecvShape(c.Cap).At(made.RecvRing.Offset, made.RecvRing.Size)
	if d.shadow != nil {
		qp.shadow = d.shadow.NewQP(qp.number, qp.capacity, qp.recvCQ.shadow, qp.isLive)
	}
	if err := d.track(func() error {
		var sendErr, recvErr error
		d.qps[qp.userHandle] = qp
		qp.sendRing, sendErr = queue.OpenSend(d.memory, send)
		qp.recvRing, recvErr = queue.OpenRecv(d.memory, recv)
		return cmp.Or(sendErr, recvErr)
	}); err != nil {
		return nil, err
	}
	return qp, nil
}

func (qp *QP) useCQ(cq *CQ, ring queue.Geometry) (*CQ, error) {
	if cq != nil && cq.device != qp.device {
		return nil, fmt.Errorf("the completion queue is on %s and the queue pair on %s: %w", cq.device.Name(), qp.device.Name(), syscall.EINVAL)
	}
	if cq != nil {
		// A closed queue's handle may be another's by now.
		_, err := cq.Poll(nil)
		return cq, err
	}
	// A slot is free again before its completion has been read, hence twice.
	cq, err := qp.device.NewCQ(int(min(2*uint64(ring.Mask), uint64(qp.device.Attr().Limits.CQEntries))))
	if err == nil {
		qp.ownCQs = append(qp.ownCQs, cq)
	}
	return cq, err
}

func (qp *QP) closeOwnCQs() (closedAny bool, err error) {
	for _, cq := range qp.ownCQs {
		if cqErr := cq.Close(); !errors.Is(cqErr, ErrClosed) {
			closedAny, err = true, errors.Join(err, cqErr)
		}
	}
	return closedAny, err
}

// Number returns the number by which peers know the queue pair.
func (qp *QP) Number() ib.QPN { return qp.number }

// Cap returns the real size of the queues, which may exceed what was asked.
func (qp *QP) Cap() ib.QPCap { return qp.capacity }

// SendCQ returns where send requests complete.
func (qp *QP) SendCQ() *CQ { return qp.sendCQ }

// RecvCQ returns where receives complete.
func (qp *QP) RecvCQ() *CQ { return qp.recvCQ }

// Modify sets the attributes that mask names, under the rules of verbs.
func (qp *QP) Modify(attr ib.QPAttr, mask ib.QPAttrMask) error {
	err := qp.do(abi.ModifyQPOf(qp.handle, &attr, mask), nil)
	if qp.shadow != nil && err == nil && mask&ib.AttrState != 0 && (attr.State == ib.QPReset || attr.State == ib.QPError) {
		qp.shadow.Moved(attr.State)
	}
	return err
}

// isLive takes no lock, since the sanitizer calls it under its own.
func (qp *QP) isLive() bool {
	var response abi.QPResponse
	_, err := qp.device.link.Exchange(abi.RequestHeader{Op: abi.OpWrite}, abi.EncodeVerb(&abi.QueryQP{QP: qp.handle}), &response)
	return err == nil && response.Attr().State < ib.QPSendError
}

// Query returns the queue pair's attributes, its state among them.
func (qp *QP) Query() (ib.QPAttr, error) {
	var response abi.QPResponse
	err := qp.do(&abi.QueryQP{QP: qp.handle}, &response)
	return response.Attr(), err
}

// do holds off Close, after which the handle may be another's.
func (qp *QP) do(command abi.Command, response abi.Response) error {
	qp.recvMu.Lock()
	defer qp.recvMu.Unlock()
	if qp.closed {
		return ErrClosed
	}
	return qp.device.do(command, response)
}

// Close destroys the queue pair. Its pending work never completes. If the device
// refuses, the queue pair is as it was, and Close may be called again.
func (qp *QP) Close() error {
	err := qp.destroy()
	if err != nil && !errors.Is(err, ErrClosed) {
		return err
	}
	// An earlier call may have got no further than this.
	if closedAny, cqErr := qp.closeOwnCQs(); closedAny || cqErr != nil {
		return cqErr
	}
	return err
}

func (qp *QP) destroy() (err error) {
	// The rings may become another's the moment that they are destroyed.
	qp.sendMu.Lock()
	defer qp.sendMu.Unlock()
	qp.recvMu.Lock()
	defer qp.recvMu.Unlock()
	if qp.closed {
		return ErrClosed
	}
	d := qp.device
	qp.closed, err = d.destroy(&abi.DestroyQP{QP: qp.handle})
	if qp.shadow != nil && qp.closed {
		qp.shadow.Close()
	}
	if err != nil {
		return err
	}
	return d.track(func() error { delete(d.qps, qp.userHandle); return nil })
}

// seal ends all use of the queue pair's memory.
func (qp *QP) seal() {
	qp.sendMu.Lock()
	defer qp.sendMu.Unlock()
	qp.recvMu.Lock()
	defer qp.recvMu.Unlock()
	qp.closed = true
}
