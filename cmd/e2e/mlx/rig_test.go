package mlx

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	mathrand "math/rand/v2"
	"net/netip"
	"os"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/verbena-rdma/verbena/actors/rdma"
	"github.com/verbena-rdma/verbena/actors/stack"
	"github.com/verbena-rdma/verbena/cmd/internal/e2etest"
	"github.com/verbena-rdma/verbena/conf"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/must"
	_ "github.com/verbena-rdma/verbena/drivers/builtin"
)

func TestMain(m *testing.M) {
	// Under the race detector each driver would linger for a second as it exits.
	os.Setenv("GORACE", "atexit_sleep_ms=0 halt_on_error=1") //nolint:errcheck // The name is valid.
	m.Run()
}

// link is one way to attach an adapter.
type link struct {
	name    string
	options conf.Options
	// lid is every function's, if they share one.
	lid ib.LID
	// timeScale is the stack's.
	timeScale float64
}

var (
	local = link{name: "local"}
	links = []link{
		local, {name: "udp", options: conf.Options{"wire": "udp"}},
		{name: "infiniband", options: conf.Options{"link": "infiniband"}},
		{name: "shared LID", options: conf.Options{"link": "infiniband"}, lid: 7},
	}
)

// rig is a stack with one adapter.
type rig struct {
	*rdma.Session
	t   *testing.T
	ctx context.Context
	vf  []*function
}

type function struct {
	*rig
	name string
	addr netip.Addr
}

// newRig starts a function for each set of options. They all choose the same comm ids.
func newRig(t *testing.T, l link, options ...conf.Options) *rig {
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	t.Cleanup(cancel)
	r, config := &rig{t: t, ctx: ctx}, &conf.Config{Seed: new(uint64(1)), TimeScale: l.timeScale}
	network := [2]byte{byte(1 + mathrand.IntN(254)), byte(mathrand.IntN(256))} // No other test is likely to bind there.
	for i, own := range options {
		f := &function{rig: r, name: fmt.Sprint("vf", i), addr: netip.AddrFrom4([4]byte{127, network[0], network[1], byte(1 + i)})}
		all := conf.Options{}
		maps.Copy(all, l.options)
		maps.Copy(all, own)
		r.vf = append(r.vf, f)
		config.Devices = append(config.Devices, conf.Device{Name: f.name, Driver: "mlx", Options: all, Ports: []conf.Port{{Address: f.addr, LID: l.lid}}})
	}
	r.Session = must.Get(rdma.Start(ctx, stack.Options{Config: config, Logger: zap.NewNop()}))
	t.Cleanup(func() { r.Close() })
	return r
}

func onEveryLink(t *testing.T, options []conf.Options, test func(*rig)) {
	for _, l := range links {
		t.Run(l.name, func(t *testing.T) { test(newRig(t, l, options...)) })
	}
}

func plain(functions int) []conf.Options { return make([]conf.Options, functions) }

func (r *rig) wantError(what string, err, want error) {
	r.t.Helper()
	if !errors.Is(err, want) {
		r.t.Errorf("%s: got %v, want %v", what, err, want)
	}
}

func (f *function) device() *rdma.Device { return must.Get(f.Device(f.ctx, f.name)) }
func (f *function) port() *ib.PortAttr   { return f.device().Attr().Port(1) }

func (f *function) counter(name string) uint64 {
	value, known := must.Get(f.Status(f.ctx)).Counters[f.name+"/port/1"][name]
	if !known {
		f.t.Fatalf("%s has no counter %s", f.name, name)
	}
	return value
}

// await waits for a counter to reach a value.
func (f *function) await(counter string, least uint64) {
	f.t.Helper()
	e2etest.Await(f.t, fmt.Sprintf("%s of %s to reach %d", counter, f.name, least), func() bool { return f.counter(counter) >= least })
}

func (f *function) listen() *rdma.Listener {
	return must.Get(f.NewListener(f.ctx, netip.AddrPortFrom(f.addr, 0)))
}

const bufferLen = 20_000

func (f *function) buffer() *rdma.Region {
	return must.Get(f.device().Alloc(bufferLen, ib.AccessLocalWrite|ib.AccessRemote))
}

// request starts a connection, and returns a way to wait for the client's result.
func (f *function) request(l *rdma.Listener) (client *rdma.Endpoint, connected <-chan error) {
	client = must.Get(f.Resolve(f.ctx, f.addr, l.Addr()))
	must.Get(client.NewQP(rdma.QPConfig{}))
	done := make(chan error, 1)
	go func() { done <- client.Connect(f.ctx, rdma.Params{}) }()
	return client, done
}

// connection has a buffer at each end.
type connection struct {
	*rig
	client, server *rdma.Endpoint
	near, far      *rdma.Region
}

func (f *function) connect(to *function) *connection {
	l := to.listen()
	defer l.Close()
	client, connected := f.request(l)
	server := must.Get(l.Next(f.ctx))
	must.Get(server.NewQP(rdma.QPConfig{}))
	must.Do(server.Accept(f.ctx, rdma.Params{}))
	must.Do(<-connected)
	return &connection{rig: f.rig, client: client, server: server, near: f.buffer(), far: to.buffer()}
}

func (r *rig) run(qp *rdma.QP, w rdma.Work) error {
	must.Do(qp.Post(w))
	return must.ErrorOf(qp.SendCQ().Next(r.ctx))
}

func write(from, to *rdma.Region) rdma.Work {
	must.Get(rand.Read(from.Bytes()))
	return rdma.Work{Op: ib.WRWrite, Local: []ib.SGE{from.Span(0, bufferLen)}, Remote: to.Remote(0)}
}

// works checks that the connection moves data.
func (c *connection) works() {
	c.t.Helper()
	if err := c.run(c.client.QP(), write(c.near, c.far)); err != nil || !bytes.Equal(c.near.Bytes(), c.far.Bytes()) {
		c.t.Fatalf("a WRITE from %v to %v failed, or damaged the data: %v", c.client.LocalAddr(), c.client.RemoteAddr(), err)
	}
}

// ends checks that the connection works, and that both ends hear of its end.
func (c *connection) ends() {
	c.t.Helper()
	c.works()
	must.Do(c.client.Disconnect(c.ctx))
	select {
	case <-c.server.Done():
	case <-c.ctx.Done():
		c.t.Fatal("the server never heard of the end")
	}
	must.Do(errors.Join(c.client.Close(), c.server.Close(), c.near.Close(), c.far.Close()))
}

func (r *rig) untouched(region *rdma.Region) {
	r.t.Helper()
	if !bytes.Equal(region.Bytes(), make([]byte, bufferLen)) {
		r.t.Error("another function's memory was written")
	}
}
