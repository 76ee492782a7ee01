package rdma

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"syscall"

	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/cm"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/mad"
)

// RejectError is a peer's refusal. It matches [ErrRejected].
type RejectError struct {
	// Reason is InfiniBand's code: 8 if nobody listens, and 28 if a program refused.
	Reason      int
	PrivateData []byte
}

func (e *RejectError) Error() string {
	return fmt.Sprintf("%v: %v", ErrRejected, mad.RejectReason(e.Reason).Sentence())
}

// Unwrap returns ErrRejected.
func (*RejectError) Unwrap() error { return ErrRejected }

// NewQP makes the connection's queue pair. Receives can be posted to it at
// once, and should be before the peer can send.
func (e *Endpoint) NewQP(c QPConfig) (*QP, error) {
	if cmp.Or(c.Type, ib.RC) != ib.RC {
		return nil, fmt.Errorf("a connection's queue pair is RC, not %v: %w", c.Type, syscall.EINVAL)
	}
	qp, err := e.device.NewQP(c)
	if err != nil {
		return nil, err
	}
	if err = e.advance(qp, ib.QPInit, new(Params), nil); err == nil {
		err = e.adopt(qp)
	}
	if err != nil {
		qp.Close()
		return nil, err
	}
	return qp, nil
}

func (e *Endpoint) adopt(qp *QP) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	switch {
	case e.closed:
		return ErrClosed
	case e.qp != nil:
		return fmt.Errorf("the endpoint has a queue pair already: %w", syscall.EINVAL)
	}
	e.qp = qp
	return nil
}

// advance moves the queue pair to a state, as the connection manager says.
// The accepting side gives its own depths, which the manager has yet to hear.
func (e *Endpoint) advance(qp *QP, state ib.QPState, p *Params, accepting *abi.ConnParam) error {
	var response abi.QPAttrResponse
	if err := e.do(&abi.InitQPAttr{ID: e.id, State: uint32(state)}, &response); err != nil {
		return err
	}
	attr := response.Attr()
	p.apply(&attr)
	if accepting != nil {
		attr.MaxServedReads, attr.MaxReads = accepting.ResponderResources, accepting.InitiatorDepth
	}
	return qp.Modify(attr, response.Mask)
}

func (e *Endpoint) makeReady(qp *QP, p *Params, accepting *abi.ConnParam) error {
	for _, state := range []ib.QPState{ib.QPInit, ib.QPReadyToReceive, ib.QPReadyToSend} {
		if err := e.advance(qp, state, p, accepting); err != nil {
			return cmp.Or(e.Err(), err)
		}
	}
	return nil
}

func (e *Endpoint) param(p Params, room int) (*QP, abi.ConnParam, error) {
	qp := e.QP()
	switch {
	case qp == nil:
		return nil, abi.ConnParam{}, fmt.Errorf("call NewQP first: %w", syscall.EINVAL)
	case len(p.PrivateData) > room:
		return nil, abi.ConnParam{}, tooMuchData(p.PrivateData, room)
	}
	depth := min(cmp.Or(p.ReadDepth, defaultReadDepth), e.device.Attr().Limits.ReadDepth)
	return qp, abi.ConnParam{
		QPN: qp.number, Private: abi.PrivateDataOf(p.PrivateData), ResponderResources: depth, InitiatorDepth: depth,
		RetryCount: cm.DefaultQPRetries, RNRRetryCount: ib.RetryForever, SRQ: qp.srq != nil, Valid: true,
	}, p.check()
}

func tooMuchData(private []byte, room int) error {
	return fmt.Errorf("%d bytes of private data, where there is room for %d: %w", len(private), room, syscall.EINVAL)
}

// Connect asks the peer for a connection, and waits until it is made. After an
// error, close the endpoint.
func (e *Endpoint) Connect(ctx context.Context, p Params) (err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("connecting to %v: %w", e.remote, err)
		} else {
			e.connected.Store(true)
		}
	}()
	qp, param, err := e.param(p, cm.MaxConnectDataLen)
	if err != nil {
		return err
	}
	response, err := e.step(ctx, &abi.Connect{ID: e.id, Param: param})
	if err != nil {
		return err
	}
	e.mu.Lock()
	e.peer = *abi.ParamOf[abi.ConnParam](response)
	e.mu.Unlock()
	if err := e.makeReady(qp, &p, nil); err != nil {
		return err
	}
	return e.do(&abi.Accept{ID: e.id}, nil)
}

// Accept grants a request, and waits until the peer has confirmed. After an
// error, close the endpoint.
func (e *Endpoint) Accept(ctx context.Context, p Params) (err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("accepting %v: %w", e.remote, err)
		} else {
			e.connected.Store(true)
		}
	}()
	qp, param, err := e.param(p, mad.REPPrivateLen)
	if err != nil {
		return err
	}
	e.mu.Lock()
	param.ResponderResources = min(param.ResponderResources, e.peer.ResponderResources)
	param.InitiatorDepth = min(param.InitiatorDepth, e.peer.InitiatorDepth)
	e.mu.Unlock()
	if err := e.makeReady(qp, &p, &param); err != nil {
		return err
	}
	_, err = e.step(ctx, &abi.Accept{ID: e.id, UserHandle: e.userHandle, Param: param})
	return err
}

// Reject refuses a request, with up to 148 bytes of private data.
func (e *Endpoint) Reject(private []byte) error {
	if len(private) > mad.REJPrivateLen {
		return tooMuchData(private, mad.REJPrivateLen)
	}
	reject := &abi.Reject{ID: e.id}
	reject.Len = uint8(copy(reject.Data[:], private))
	err := e.do(reject, nil)
	if err == nil {
		e.fail(&RejectError{Reason: int(mad.RejectConsumer), PrivateData: slices.Clone(private)})
	}
	return err
}

// Disconnect flushes pending work, ends the connection and waits until the
// peer has confirmed. It succeeds too if the peer disconnected first.
func (e *Endpoint) Disconnect(ctx context.Context) error {
	if e.Err() == nil {
		// The stack would accept the call, and no event would ever follow.
		if !e.connected.Load() {
			return fmt.Errorf("the endpoint is not connected: %w", syscall.EINVAL)
		}
		e.flush()
		if err := e.do(&abi.Disconnect{ID: e.id}, nil); err != nil {
			return err
		}
	}
	select {
	case <-e.done:
	case <-ctx.Done():
		return ctx.Err()
	}
	if errors.Is(e.err, ErrDisconnected) {
		return nil
	}
	return e.err
}
