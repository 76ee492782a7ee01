package rdma

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/cm"
	"github.com/verbena-rdma/verbena/core/ib"
)

// Endpoint is one end of a connection, from before it is made until after it
// has ended. It comes from [Session.Resolve] or [Listener.Next].
type Endpoint struct {
	// closing is held during Close, and guards how far that has got.
	closing        sync.Mutex
	qpGone, idGone bool

	manager       *manager
	userHandle    uint64
	id            abi.Handle
	device        *Device
	local, remote netip.AddrPort

	// steps carries the events that a call in progress waits for.
	steps chan *abi.CMEvent
	// done closes once err is set.
	done    chan struct{}
	endOnce sync.Once
	err     error

	mu     sync.Mutex
	closed bool
	qp     *QP
	peer   abi.ConnParam
	// connected is set once Connect or Accept has succeeded.
	connected atomic.Bool
}

func (m *manager) newEndpoint() *Endpoint {
	e := &Endpoint{manager: m, userHandle: m.userHandles.Add(1), steps: make(chan *abi.CMEvent, 4), done: make(chan struct{})}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.endpoints[e.userHandle] = e
	return e
}

// Resolve returns an endpoint that can connect to remote. With the zero local
// address the stack chooses a device, one that does not own remote if it can.
func (s *Session) Resolve(ctx context.Context, local netip.Addr, remote netip.AddrPort) (*Endpoint, error) {
	m, err := s.manager(ctx)
	if err != nil {
		return nil, err
	}
	e := m.newEndpoint()
	if err := e.resolve(ctx, local, remote); err != nil {
		e.Close()
		return nil, fmt.Errorf("resolving %v: %w", remote, err)
	}
	return e, nil
}

func (e *Endpoint) resolve(ctx context.Context, local netip.Addr, remote netip.AddrPort) error {
	var id abi.HandleResponse
	if err := e.do(&abi.CreateID{UserHandle: e.userHandle, Space: cm.PortSpaceTCP}, &id); err != nil {
		return err
	}
	e.id = id.Handle
	addresses := &abi.ResolveAddr{ID: e.id, Source: abi.SockaddrOf(netip.AddrPortFrom(local, 0)), Dest: abi.SockaddrOf(remote)}
	if _, err := e.step(ctx, addresses); err != nil {
		return err
	}
	if _, err := e.step(ctx, &abi.ResolveRoute{ID: e.id}); err != nil {
		return err
	}
	return e.locate(ctx)
}

// locate learns the id's addresses, and opens its device.
func (e *Endpoint) locate(ctx context.Context) (err error) {
	var route abi.RouteResponse
	if err := e.do(&abi.QueryRoute{ID: e.id}, &route); err != nil {
		return err
	}
	e.local, _ = route.Source.Value()
	e.remote, _ = route.Dest.Value()
	e.device, err = e.manager.session.device(ctx, func(d abi.Device) bool { return d.Attr.GUID == route.NodeGUID.Value() })
	return err
}

// do holds off Close, after which the id's handle may be another's.
func (e *Endpoint) do(command abi.Command, response abi.Response) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.closed {
		return ErrClosed
	}
	return e.manager.shared.do(command, response)
}

// step carries out a command and waits for the event that it leads to.
func (e *Endpoint) step(ctx context.Context, command abi.Command) (*abi.CMEvent, error) {
	if err := e.do(command, nil); err != nil {
		return nil, err
	}
	select {
	case event := <-e.steps:
		return event, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-e.done:
	}
	// A connection can be made and ended before its maker has woken.
	select {
	case event := <-e.steps:
		return event, nil
	default:
		return nil, e.err
	}
}

// handle takes an event, on the manager's goroutine.
func (e *Endpoint) handle(event *abi.CMEvent) {
	errno := syscall.Errno(-event.Status)
	switch event.Type {
	case abi.AddrResolved, abi.RouteResolved, abi.ConnectResponse, abi.Established:
		select {
		case e.steps <- event:
		default: // An id has no more of these than there is room for.
		}
	case abi.AddrError, abi.RouteError, abi.Unreachable, abi.ConnectError:
		if cause := abi.ParamOf[abi.ConnParam](event).Private.Bytes(); event.Type == abi.AddrError && len(cause) > 0 {
			e.fail(fmt.Errorf("%w: %w", ErrUnreachable, &abi.Failure{Errno: errno, Text: string(cause)}))
		} else {
			e.fail(fmt.Errorf("%w: %w", ErrUnreachable, errno))
		}
	case abi.Rejected:
		e.fail(&RejectError{Reason: int(event.Status), PrivateData: abi.ParamOf[abi.ConnParam](event).Private.Bytes()})
	case abi.Disconnected:
		// This answers the peer, if it was the one to disconnect.
		_ = e.do(&abi.Disconnect{ID: e.id}, nil)
		e.fail(ErrDisconnected)
	case abi.DeviceRemoval:
		e.end(ErrLost)
	}
}

// fail flushes the queue pair, so that nobody waits for work that cannot finish.
func (e *Endpoint) fail(cause error) {
	e.flush()
	e.end(cause)
}

func (e *Endpoint) flush() {
	if qp := e.QP(); qp != nil {
		_ = qp.Modify(ib.QPAttr{State: ib.QPError}, ib.AttrState) // It may be closed, or lost.
	}
}

func (e *Endpoint) end(cause error) {
	e.endOnce.Do(func() {
		e.err = cause
		close(e.done)
	})
}

// Device returns the device that the connection uses.
func (e *Endpoint) Device() *Device { return e.device }

// LocalAddr returns this end's address.
func (e *Endpoint) LocalAddr() netip.AddrPort { return e.local }

// RemoteAddr returns the peer's address.
func (e *Endpoint) RemoteAddr() netip.AddrPort { return e.remote }

// QP returns the queue pair that NewQP made, or nil.
func (e *Endpoint) QP() *QP {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.qp
}

// PrivateData returns what the peer sent with its request or its acceptance.
// The wire carries no length, so it is padded with zeros.
func (e *Endpoint) PrivateData() []byte {
	e.mu.Lock()
	defer e.mu.Unlock()
	private := e.peer.Private
	return private.Bytes()
}

// Done closes when the connection has ended or failed. By then the queue
// pair's pending work has been flushed.
func (e *Endpoint) Done() <-chan struct{} { return e.done }

// Err returns nil until Done closes, and then why.
func (e *Endpoint) Err() error {
	select {
	case <-e.done:
		return e.err
	default:
		return nil
	}
}

// Close destroys the endpoint and its queue pair. A peer that is still
// connected, or waiting for an answer, is told. If the device refuses a step,
// the endpoint is of no more use, and Close may be called again to finish.
func (e *Endpoint) Close() error {
	e.closing.Lock()
	defer e.closing.Unlock()
	e.mu.Lock()
	qp := e.qp
	e.closed = true
	e.mu.Unlock()
	if e.qpGone && e.idGone {
		return ErrClosed
	}
	e.end(ErrClosed)
	m := e.manager
	m.mu.Lock()
	delete(m.endpoints, e.userHandle)
	m.mu.Unlock()

	var qpErr, idErr error
	if qp != nil {
		if qpErr = qp.Close(); errors.Is(qpErr, ErrClosed) {
			qpErr = nil
		}
	}
	e.qpGone = qpErr == nil || qp.device.isLost()
	if !e.idGone {
		idErr = m.shared.do(&abi.DestroyID{ID: e.id}, nil)
		_, refused := errors.AsType[*abi.Failure](idErr)
		e.idGone = !refused
	}
	return errors.Join(qpErr, idErr)
}
