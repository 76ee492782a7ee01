package rdma

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"

	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/cm"
)

// Listener waits for connection requests.
type Listener struct {
	channel *eventChannel
	addr    netip.AddrPort
}

// NewListener listens at a device's address or, with an unspecified one, on
// every device. Port 0 asks for a free port. RDMA-CM's ports are the stack's
// own, and have nothing to do with the host's TCP ports.
func (s *Session) NewListener(ctx context.Context, addr netip.AddrPort) (_ *Listener, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("listening at %v: %w", addr, err)
		}
	}()
	m, err := s.manager(ctx)
	if err != nil {
		return nil, err
	}
	ch, err := m.openChannel()
	if err != nil {
		return nil, err
	}
	ch.forListener = true
	var (
		id    abi.HandleResponse
		route abi.RouteResponse
	)
	if err = ch.do(&abi.CreateID{UserHandle: m.userHandles.Add(1), Space: cm.PortSpaceTCP}, &id); err == nil {
		err = ch.do(&abi.Bind{ID: id.Handle, Addr: abi.SockaddrOf(addr)}, nil)
	}
	if err == nil {
		err = cmp.Or(ch.do(&abi.Listen{ID: id.Handle}, nil), ch.do(&abi.QueryRoute{ID: id.Handle}, &route))
	}
	if err != nil {
		_ = ch.close() // The first error says more.
		return nil, err
	}
	bound, _ := route.Source.Value()
	return &Listener{channel: ch, addr: bound}, nil
}

// Addr returns the address and the port that the listener has.
func (l *Listener) Addr() netip.AddrPort { return l.addr }

// Next waits for a request. Answer it with [Endpoint.Accept] or
// [Endpoint.Reject], and close the endpoint in either case.
func (l *Listener) Next(ctx context.Context) (*Endpoint, error) {
	event, err := l.channel.next(ctx)
	// Others, such as ADDR_CHANGE, leave the listener as it is.
	for err == nil && event.Type != abi.ConnectRequest && event.Type != abi.DeviceRemoval {
		event, err = l.channel.next(ctx)
	}
	if err != nil {
		return nil, err
	}
	if event.Type != abi.ConnectRequest {
		return nil, fmt.Errorf("listener at %v: %v: %w", l.addr, event.Type, ErrLost)
	}
	if err := l.channel.handOver(event.ID); err != nil {
		return nil, err
	}
	e := l.channel.manager.newEndpoint()
	e.id, e.peer = event.ID, *abi.ParamOf[abi.ConnParam](event)
	// The request is the program's now, even if ctx has just ended.
	if err := e.locate(context.WithoutCancel(ctx)); err != nil {
		e.Close()
		return nil, err
	}
	return e, nil
}

// Close stops listening, and refuses the requests that Next has not returned.
func (l *Listener) Close() error { return l.channel.close() }
