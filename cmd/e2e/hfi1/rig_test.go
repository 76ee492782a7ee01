package hfi1

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/verbena-rdma/verbena/actors/rdma"
	"github.com/verbena-rdma/verbena/actors/stacktest"
	"github.com/verbena-rdma/verbena/cmd/internal/e2etest"
	"github.com/verbena-rdma/verbena/conf"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/must"
)

func TestMain(m *testing.M) { e2etest.Main(m) }

const kib, mib = 1 << 10, 1 << 20

// host is one device with two ports, and the stack that it is in.
type host struct {
	*stacktest.Stack
	conf.Device
	t   *testing.T
	ctx context.Context
}

// layout says where two hosts are.
type layout string

const (
	localWire layout = "local wire"
	twoStacks layout = "two stacks"
)

func onBothLayouts(t *testing.T, options conf.Options, test func(t *testing.T, a, b *host)) {
	for _, l := range []layout{localWire, twoStacks} {
		t.Run(string(l), func(t *testing.T) {
			a, b := startHosts(t, l, options, options)
			test(t, a, b)
		})
	}
}

// devices describes two hosts, at addresses where no other test is likely to bind.
func devices(l layout, options ...conf.Options) (out [2]conf.Device) {
	network := [2]byte{byte(1 + rand.IntN(254)), byte(rand.IntN(256))}
	for i, name := range []string{"hfi0", "hfi1"} {
		d := &out[i]
		if d.Name, d.Driver, d.Options = name, "hfi1", (conf.Options{}); l == twoStacks {
			d.Options["wire"] = "udp"
		}
		maps.Copy(d.Options, options[i])
		for port := range 2 {
			number := 10*(i+1) + port + 1
			p := conf.Port{Address: netip.AddrFrom4([4]byte{127, network[0], network[1], byte(number)}), LID: ib.LID(number)}
			if d.Ports = append(d.Ports, p); l == twoStacks {
				out[1-i].Peers = append(out[1-i].Peers, ib.Peer{Address: p.Address, LID: p.LID})
			}
		}
	}
	return out
}

func startHosts(t *testing.T, l layout, optionsA, optionsB conf.Options) (a, b *host) {
	ctx, cancel := context.WithTimeout(t.Context(), e2etest.Limit)
	t.Cleanup(cancel)
	both := devices(l, optionsA, optionsB)
	a, b = &host{Device: both[0], t: t, ctx: ctx}, &host{Device: both[1], t: t, ctx: ctx}
	start := func(devices ...conf.Device) *stacktest.Stack {
		// A plain request's timeout is then about 0.1 s, where RDMA-CM gives it 2 s.
		return stacktest.Start(t, stacktest.Options{Config: &conf.Config{Devices: devices}, TimeScale: 0.05})
	}
	if l == twoStacks {
		a.Stack, b.Stack = start(a.Device), start(b.Device)
	} else {
		a.Stack = start(a.Device, b.Device)
		b.Stack = a.Stack
	}
	return a, b
}

func (h *host) device() *rdma.Device { return must.Get(h.Session.Device(h.ctx, h.Name)) }

// count adds up a counter over the host's ports.
func (h *host) count(name string) uint64 {
	counters := h.Status().Counters
	first, known := counters[h.Name+"/port/1"][name]
	if !known {
		h.t.Fatalf("%s has no counter %s", h.Name, name)
	}
	return first + counters[h.Name+"/port/2"][name]
}

func (h *host) wantCount(name string, want uint64) {
	h.t.Helper()
	if got := h.count(name); got != want {
		h.t.Errorf("%s of %s is %d, want %d", name, h.Name, got, want)
	}
}

func (h *host) wantSome(names ...string) {
	h.t.Helper()
	for _, name := range names {
		if h.count(name) == 0 {
			h.t.Errorf("%s of %s is 0", name, h.Name)
		}
	}
}

// wantIdle checks that the host's one context holds no flow, entry or waiter.
func (h *host) wantIdle() {
	h.t.Helper()
	if got := h.usage(); got != "0 0 0" {
		h.t.Errorf("%s has flows, entries and waiters: %s", h.Name, got)
	}
}

func (h *host) usage() string {
	tables := must.Get(h.Session.Tables(h.ctx))
	own := tables[slices.IndexFunc(tables, func(t rdma.Table) bool { return t.Device == h.Name })]
	return strings.Join(own.Rows[0][1:], " ")
}

// buffer returns whole pages of ordinary memory, which the driver does not map.
func (h *host) buffer(size int) *rdma.Region {
	// It is never unmapped: the stack outlives any clean-up that could be added now.
	pages := must.Get(unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON))
	return must.Get(h.device().Register(pages, ib.AccessLocalWrite|ib.AccessRemote))
}

// connection has a buffer at each end.
type connection struct {
	ctx       context.Context
	qp, peer  *rdma.QP
	near, far *rdma.Region
}

// connect uses RDMA-CM, and returns once the two ends have negotiated, if they do.
func connect(from, to *host, size int) *connection {
	l := must.Get(to.Session.NewListener(to.ctx, netip.AddrPortFrom(to.Ports[0].Address, 0)))
	defer l.Close()
	client := must.Get(from.Session.Resolve(from.ctx, from.Ports[0].Address, l.Addr()))
	c := &connection{ctx: from.ctx, qp: must.Get(client.NewQP(rdma.QPConfig{})), near: from.buffer(size), far: to.buffer(size)}
	connected := make(chan error, 1)
	go func() { connected <- client.Connect(from.ctx, rdma.Params{}) }()
	server := must.Get(l.Next(to.ctx))
	c.peer = must.Get(server.NewQP(rdma.QPConfig{}))
	must.Do(errors.Join(server.Accept(to.ctx, rdma.Params{}), <-connected))
	c.greet()
	return c
}

// greet has the first WRITE's answer start OPFN, and the second follow its request.
func (c *connection) greet() {
	for range 2 {
		must.Do(c.qp.Post(rdma.Work{Op: ib.WRWrite}))
		must.Get(c.qp.SendCQ().Next(c.ctx))
	}
}

// start fills both buffers afresh, and posts the transfer of one in pieces. The
// result waits for it, and checks every byte.
func (c *connection) start(op ib.WROpcode, piece int) (finish func() error) {
	near, far := c.near.Bytes(), c.far.Bytes()
	var seed [32]byte
	for i := range seed {
		seed[i] = byte(rand.Uint32())
	}
	random := rand.NewChaCha8(seed)
	must.Get(random.Read(near))
	must.Get(random.Read(far))
	want := bytes.Clone(near)
	if op == ib.WRRead {
		copy(want, far)
	}
	for at := 0; at < len(near); at += piece {
		must.Do(c.qp.Post(rdma.Work{ID: uint64(at), Op: op, Local: []ib.SGE{c.near.Span(at, piece)}, Remote: c.far.Remote(at)}))
	}
	return func() error {
		for at := 0; at < len(near); at += piece {
			done, err := c.qp.SendCQ().Next(c.ctx)
			switch {
			case err != nil:
				return err
			case done.ID != uint64(at):
				return errors.New("a completion is out of order")
			case !bytes.Equal(near[at:][:piece], want[at:][:piece]) || !bytes.Equal(far[at:][:piece], want[at:][:piece]):
				return errors.New("a completed " + op.String() + " has the wrong bytes")
			}
		}
		return nil
	}
}

var bothWays = []ib.WROpcode{ib.WRWrite, ib.WRRead}

// transfer writes the whole buffer and reads it back, piece by piece.
func (c *connection) transfer(t *testing.T, piece int) {
	t.Helper()
	for _, op := range bothWays {
		if err := c.start(op, piece)(); err != nil {
			t.Fatalf("%v: %v", op, err)
		}
	}
}
