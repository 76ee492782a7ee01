package rdma

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"syscall"
)

// network is the Network of a stream's addresses.
const network = "rdma"

// acceptBacklog bounds the streams that are being made, or wait for Accept.
const acceptBacklog = 128

type streamAddr struct{ netip.AddrPort }

func (streamAddr) Network() string { return network }

func parseAddress(address string) (netip.AddrPort, error) {
	full := address
	if strings.HasPrefix(address, ":") {
		full = "[::]" + address
	}
	addr, err := netip.ParseAddrPort(full)
	if err != nil {
		return addr, fmt.Errorf("%q is not an IP address and a port, such as 127.0.0.2:7471: %w", address, syscall.EINVAL)
	}
	return addr, nil
}

// Dial makes a byte stream over RC to a [Session.Listen] at address, which is
// an IP address and an RDMA-CM port. ctx bounds only the dialling.
//
// The stream behaves as TCP's does, and has a CloseWrite method too. No kernel
// goes on sending for a program that has exited, so Close waits, for up to 30
// seconds, until the peer's device has all that was written.
func (s *Session) Dial(ctx context.Context, address string) (net.Conn, error) {
	remote, err := parseAddress(address)
	if err != nil {
		return nil, &net.OpError{Op: "dial", Net: network, Err: err}
	}
	if strings.HasPrefix(address, ":") {
		remote = netip.AddrPortFrom(netip.IPv4Unspecified(), remote.Port())
	}
	e, err := s.Resolve(ctx, netip.Addr{}, remote)
	var c *stream
	if err == nil {
		c, err = openStream(ctx, e, e.Connect)
	}
	if err != nil {
		return nil, &net.OpError{Op: "dial", Net: network, Addr: streamAddr{remote}, Err: err}
	}
	return c, nil
}

// Listen accepts the streams that [Session.Dial] makes, at an address such as
// "127.0.0.2:7471", or ":7471" for every device. Port 0 asks for a free port.
// ctx bounds only the call. Programs that are not streams are rejected. If this
// end cannot make a stream, Accept returns a temporary error and can be called again.
func (s *Session) Listen(ctx context.Context, address string) (net.Listener, error) {
	addr, err := parseAddress(address)
	l := &streamListener{ready: make(chan accepted)}
	if err == nil {
		l.requests, err = s.NewListener(ctx, addr)
	}
	if err != nil {
		return nil, &net.OpError{Op: "listen", Net: network, Err: err}
	}
	l.open, l.stop = context.WithCancel(context.Background())
	l.working.Go(l.serve)
	return l, nil
}

// streamListener makes connections ahead of Accept, each on its own goroutine,
// so that a peer which stalls holds up nobody else.
type streamListener struct {
	requests *Listener
	ready    chan accepted
	// open ends with Close, or when the listener is lost.
	open    context.Context
	stop    context.CancelFunc
	working sync.WaitGroup
	// failure is written before stop is called.
	failure  error
	stopOnce sync.Once
}

type accepted struct {
	conn *stream
	err  error
}

func (l *streamListener) serve() {
	for backlog := make(chan struct{}, acceptBacklog); ; {
		select {
		case backlog <- struct{}{}:
		case <-l.open.Done():
			return
		}
		e, err := l.requests.Next(l.open)
		if l.open.Err() != nil && err != nil || errors.Is(err, ErrClosed) || errors.Is(err, ErrLost) {
			l.end(err)
			return
		}
		l.working.Go(func() {
			l.answer(e, err)
			<-backlog
		})
	}
}

// peersDoing are the errors of a request that Accept does not return, as TCP's does not.
var peersDoing = []error{ErrRejected, ErrUnreachable, ErrDisconnected, context.Canceled}

// requestError is this end's failure to make one stream. The listener goes on, which
// servers such as net/http's know by Temporary.
type requestError struct{ error }

func (e requestError) Unwrap() error { return e.error }
func (requestError) Temporary() bool { return true }

// answer makes a stream of a request, and hands it to Accept.
func (l *streamListener) answer(e *Endpoint, err error) {
	result := accepted{err: err}
	if err == nil {
		if _, isStream := parseStreamHeader(e.PrivateData()); !isStream {
			e.Close() // This rejects it.
			return
		}
		result.conn, err = openStream(l.open, e, e.Accept)
		if slices.ContainsFunc(peersDoing, func(target error) bool { return errors.Is(err, target) }) {
			return
		}
		if err != nil {
			result.err = requestError{err}
		}
	}
	select {
	case l.ready <- result:
	case <-l.open.Done():
		if result.conn != nil {
			result.conn.abort()
		}
	}
}

func (l *streamListener) end(cause error) {
	l.stopOnce.Do(func() {
		l.failure = cause
		l.stop()
	})
}

func (l *streamListener) Accept() (net.Conn, error) {
	var result accepted
	select {
	case result = <-l.ready:
	case <-l.open.Done():
		result.err = l.failure
	}
	if result.err != nil {
		return nil, &net.OpError{Op: "accept", Net: network, Addr: l.Addr(), Err: result.err}
	}
	return result.conn, nil
}

func (l *streamListener) Addr() net.Addr { return streamAddr{l.requests.Addr()} }

// Close resets the streams that Accept has not returned, and leaves the others.
func (l *streamListener) Close() error {
	l.end(ErrClosed)
	l.working.Wait()
	return l.requests.Close()
}
