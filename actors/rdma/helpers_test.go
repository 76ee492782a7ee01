package rdma_test

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"net/netip"
	"os"
	"slices"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/verbena-rdma/verbena/actors/rdma"
	"github.com/verbena-rdma/verbena/actors/stack"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/must"
	_ "github.com/verbena-rdma/verbena/drivers/builtin"
)

const allAccess = ib.AccessLocalWrite | ib.AccessRemote

var addr0, addr1 = netip.MustParseAddr("127.0.0.1"), netip.MustParseAddr("127.0.0.2")

func TestMain(m *testing.M) {
	// Under the race detector each driver would linger for a second as it exits.
	os.Setenv("GORACE", "atexit_sleep_ms=0 halt_on_error=1") //nolint:errcheck // The name is valid.
	m.Run()
}

func wantError(t *testing.T, what string, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Errorf("%s: got %v, want %v", what, err, want)
	}
}

func wantBytes(t *testing.T, what string, got, want []byte) {
	t.Helper()
	if !bytes.Equal(got, want) {
		t.Fatalf("%s: the %d bytes are not the %d expected", what, len(got), len(want))
	}
}

func fill(b []byte, seed uint64) []byte {
	_, _ = rand.NewChaCha8([32]byte{byte(seed), byte(seed >> 8), byte(seed >> 16), byte(seed >> 24)}).Read(b)
	return b
}

// background runs f on a goroutine, and returns a way to wait for its error.
func background(f func() error) (wait func() error) {
	done := make(chan error, 1)
	go func() { done <- f() }()
	return func() error { return <-done }
}

// rig is a session, and a context that turns a hang into a failure.
type rig struct {
	*rdma.Session
	t   *testing.T
	ctx context.Context
}

func newRig(t *testing.T) *rig { return newRigWith(t, stack.Options{Logger: zap.NewNop()}) }

func newRigWith(t *testing.T, o stack.Options) *rig {
	ctx, cancel := context.WithTimeout(context.Background(), 4*time.Minute+time.Duration(kills)*time.Second)
	t.Cleanup(cancel)
	r := &rig{Session: must.Get(rdma.Start(ctx, o)), t: t, ctx: ctx}
	t.Cleanup(func() { r.Close() })
	return r
}

// join returns another session of the same stack.
func (r *rig) join() *rig {
	other := &rig{Session: must.Get(rdma.Join(r.ctx, r.Socket())), t: r.t, ctx: r.ctx}
	r.t.Cleanup(func() { other.Close() })
	return other
}

func (r *rig) device(name string) *rdma.Device { return must.Get(r.Device(r.ctx, name)) }

func (r *rig) listen(addr netip.Addr) *rdma.Listener {
	return must.Get(r.NewListener(r.ctx, netip.AddrPortFrom(addr, 0)))
}

// dial returns an endpoint that has a queue pair and has not yet connected.
func (r *rig) dial(to netip.AddrPort) *rdma.Endpoint {
	e := must.Get(r.Resolve(r.ctx, netip.Addr{}, to))
	must.Get(e.NewQP(rdma.QPConfig{}))
	return e
}

// request starts connecting, and returns the two ends and the client's result.
func (r *rig) request(l *rdma.Listener, p rdma.Params) (client, server *rdma.Endpoint, connected func() error) {
	client = r.dial(l.Addr())
	connected = background(func() error { return client.Connect(r.ctx, p) })
	server = must.Get(l.Next(r.ctx))
	must.Get(server.NewQP(rdma.QPConfig{}))
	return client, server, connected
}

func (r *rig) connectTo(l *rdma.Listener) (client, server *rdma.Endpoint) {
	client, server, connected := r.request(l, rdma.Params{})
	must.Do(server.Accept(r.ctx, rdma.Params{}))
	must.Do(connected())
	return client, server
}

// connect returns a connection from vb0 to vb1.
func (r *rig) connect() (client, server *rdma.Endpoint) {
	l := r.listen(addr1)
	defer l.Close()
	return r.connectTo(l)
}

// run posts work and waits for its completion.
func (r *rig) run(qp *rdma.QP, w rdma.Work) (rdma.Completion, error) {
	must.Do(qp.Post(w))
	return qp.SendCQ().Next(r.ctx)
}

func (r *rig) eventually(what string, holds func() bool) {
	r.t.Helper()
	for !holds() {
		select {
		case <-r.ctx.Done():
			r.t.Fatalf("never happened: %s", what)
		case <-time.After(time.Millisecond):
		}
	}
}

func (r *rig) actors(kind abi.ActorKind) []rdma.Actor {
	return slices.DeleteFunc(must.Get(r.Status(r.ctx)).Actors, func(a rdma.Actor) bool { return a.Kind != kind })
}

func (r *rig) counter(path, name string) uint64 {
	return must.Get(r.Status(r.ctx)).Counters[path][name]
}

// allocator is one of the two ways to get a region.
type allocator func(d *rdma.Device, size int) *rdma.Region

func shared(d *rdma.Device, size int) *rdma.Region { return must.Get(d.Alloc(size, allAccess)) }

func private(d *rdma.Device, size int) *rdma.Region {
	return must.Get(d.Register(make([]byte, size), allAccess))
}

var allocators = map[string]allocator{"Alloc": shared, "Register": private}

func span(r *rdma.Region, offset, length int) []ib.SGE { return []ib.SGE{r.Span(offset, length)} }
