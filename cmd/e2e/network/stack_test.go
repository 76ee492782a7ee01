package network

import (
	"bytes"
	"context"
	"crypto/rand"
	mathrand "math/rand/v2"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/verbena-rdma/verbena/actors/rdma"
	"github.com/verbena-rdma/verbena/actors/stack"
	"github.com/verbena-rdma/verbena/conf"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/must"
	_ "github.com/verbena-rdma/verbena/drivers/builtin"
)

// limited returns a context whose limit is there only to report a hang.
func limited(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	t.Cleanup(cancel)
	return ctx
}

// loopback returns an address at which no other test is likely to bind.
func loopback() netip.Addr {
	return netip.AddrFrom4([4]byte{127, byte(1 + mathrand.IntN(254)), byte(mathrand.IntN(256)), byte(1 + mathrand.IntN(254))})
}

func start(t testing.TB, options stack.Options) *rdma.Session {
	t.Helper()
	session, err := rdma.Start(limited(t), options)
	must.Succeed(t, err)
	t.Cleanup(func() { session.Close() })
	return session
}

// host is a stack with one device, vb0, on the UDP wire.
type host struct {
	*rdma.Session
	addr netip.Addr
}

func startHost(t testing.TB, offload bool, capture string) host {
	t.Helper()
	addr := loopback()
	device := conf.Device{Name: "vb0", Options: conf.Options{"wire": "udp", "offload": offload}, Ports: []conf.Port{{Address: addr}}}
	return host{start(t, stack.Options{Config: &conf.Config{Devices: []conf.Device{device}}, Capture: capture}), addr}
}

// prepare gives an endpoint its queue pair.
type prepare func(*rdma.Endpoint) (*rdma.QP, error)

func defaultQP(e *rdma.Endpoint) (*rdma.QP, error) { return e.NewQP(rdma.QPConfig{}) }

func accept(ctx context.Context, l *rdma.Listener, newQP prepare) (*rdma.Endpoint, error) {
	e, err := l.Next(ctx)
	if err == nil {
		_, err = newQP(e)
	}
	if err == nil {
		err = e.Accept(ctx, rdma.Params{})
	}
	return e, err
}

func dial(ctx context.Context, from *rdma.Session, to netip.AddrPort, newQP prepare) (*rdma.Endpoint, error) {
	e, err := from.Resolve(ctx, netip.Addr{}, to)
	if err == nil {
		_, err = newQP(e)
	}
	if err == nil {
		err = e.Connect(ctx, rdma.Params{})
	}
	return e, err
}

// connect makes one connection to a listener.
func connect(ctx context.Context, from *rdma.Session, to *rdma.Listener, newQP prepare) (client, server *rdma.Endpoint, err error) {
	accepted := make(chan error, 1)
	go func() {
		var err error
		server, err = accept(ctx, to, newQP)
		accepted <- err
	}()
	if client, err = dial(ctx, from, to.Addr(), newQP); err != nil {
		return nil, nil, err
	}
	err = <-accepted
	return client, server, err
}

func listen(t testing.TB, s *rdma.Session, addr netip.Addr) *rdma.Listener {
	t.Helper()
	listener, err := s.NewListener(limited(t), netip.AddrPortFrom(addr, 0))
	must.Succeed(t, err)
	return listener
}

// pair is a connection with a buffer at each end.
type pair struct {
	client, server *rdma.Endpoint
	near, far      *rdma.Region
}

func newPair(t testing.TB, from *rdma.Session, to *rdma.Listener, size int) *pair {
	t.Helper()
	p := new(pair)
	var err error
	p.client, p.server, err = connect(limited(t), from, to, defaultQP)
	must.Succeed(t, err)
	p.near, err = p.client.Device().Register(make([]byte, size), ib.AccessLocalWrite)
	must.Succeed(t, err)
	p.far, err = p.server.Device().Register(make([]byte, size), ib.AccessLocalWrite|ib.AccessRemote)
	must.Succeed(t, err)
	return p
}

// transfer moves size fresh bytes each way that RC has, and checks them all.
func (p *pair) transfer(ctx context.Context, t testing.TB, size int) {
	t.Helper()
	for _, op := range []ib.WROpcode{ib.WRSend, ib.WRWrite, ib.WRRead} {
		near, far := p.near.Bytes()[:size], p.far.Bytes()[:size]
		rand.Read(near)
		rand.Read(far)
		want := bytes.Clone(near)
		if op == ib.WRRead {
			want = bytes.Clone(far)
		}
		if op == ib.WRSend {
			must.Succeed(t, p.server.QP().PostRecv(0, p.far.Span(0, size)))
		}
		must.Succeed(t, p.client.QP().Post(rdma.Work{Op: op, Local: []ib.SGE{p.near.Span(0, size)}, Remote: p.far.Remote(0)}))
		_, err := p.client.QP().SendCQ().Next(ctx)
		must.Succeed(t, err)
		if op == ib.WRSend {
			_, err = p.server.QP().RecvCQ().Next(ctx)
			must.Succeed(t, err)
		}
		if !bytes.Equal(near, want) || !bytes.Equal(far, want) {
			t.Fatalf("%v of %d bytes: the data is wrong", op, size)
		}
	}
}

// count adds up the counters whose names start with prefix.
func count(t testing.TB, s *rdma.Session, prefix string) (sum uint64) {
	t.Helper()
	status, err := s.Status(limited(t))
	must.Succeed(t, err)
	for _, counters := range status.Counters {
		for name, value := range counters {
			if strings.HasPrefix(name, prefix) {
				sum += value
			}
		}
	}
	return sum
}

// actors returns how many actors there are of one kind or, with none, in all.
func actors(t testing.TB, s *rdma.Session, kind abi.ActorKind) (n int) {
	t.Helper()
	status, err := s.Status(limited(t))
	must.Succeed(t, err)
	for _, a := range status.Actors {
		if a.Kind == kind || kind == "" {
			n++
		}
	}
	return n
}

func await(t testing.TB, what string, ready func() bool) {
	t.Helper()
	for ctx := limited(t); !ready(); time.Sleep(time.Millisecond) {
		if ctx.Err() != nil {
			t.Fatalf("never saw %s", what)
		}
	}
}
