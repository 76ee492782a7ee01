package adapter_test

import (
	"encoding/binary"
	"math/rand/v2"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/must"
	"github.com/verbena-rdma/verbena/core/packet"
	"github.com/verbena-rdma/verbena/core/qp"
	"github.com/verbena-rdma/verbena/plugins"
	"github.com/verbena-rdma/verbena/plugins/adapter"
	"github.com/verbena-rdma/verbena/plugins/arena"
)

// cable is a fabric of two ports, joined by a socket pair that loses packets.
type cable struct {
	ends [2]int
	// One packet in lossEvery is lost, unless that is zero.
	lossEvery int
	random    *rand.Rand
}

func newCable(lossEvery int) *cable {
	ends := must.Get(unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0))
	return &cable{ends: ends, lossEvery: lossEvery, random: rand.New(rand.NewPCG(1, 2))}
}

func (*cable) Describe(spec plugins.DeviceSpec) (adapter.Model, error) {
	return adapter.Model{Ports: adapter.RoCEPorts(spec, ib.MTU1024), Tuning: adapter.Tuning{Window: 32, AckInterval: 8}}, nil
}

func (c *cable) Connect(spec plugins.DeviceSpec, port *adapter.Port) (adapter.Link, error) {
	p := &plug{
		cable: c, fd: c.ends[spec.ID-1], port: port, lost: port.Counter("drops/cable"),
		inbound: packet.Route{Source: ib.GIDOf(addressOf(3 - spec.ID)), Dest: port.Attr().GIDs[1]},
	}
	return p, port.Watch(p.fd, p.receive)
}

type plug struct {
	*cable
	fd      int
	port    *adapter.Port
	lost    *adapter.Counter
	inbound packet.Route
	held    [][]byte
}

func (p *plug) Send(b *packet.Burst) {
	for i := range b.Packets() {
		one := b.Packet(ib.PSN24, i)
		p.held = append(p.held, must.Get(packet.Append(nil, &one)))
	}
}

func (p *plug) Flush() {
	for _, held := range p.held {
		if p.lossEvery > 0 && p.random.IntN(p.lossEvery) == 0 || unix.Send(p.fd, held, unix.MSG_NOSIGNAL) != nil {
			*p.lost++
		}
	}
	p.held = nil
}

func (p *plug) receive() {
	buf := make([]byte, 2048)
	for range 64 {
		n, _ := unix.Read(p.fd, buf)
		if n <= 0 {
			return
		}
		b := packet.Burst{Route: p.inbound}
		must.Do(packet.Decode(buf[:n], &b))
		p.port.Deliver(&b)
	}
}

func (p *plug) Close() error { return unix.Close(p.fd) }

func TestAFabricThatLosesPackets(t *testing.T) {
	const adds = 200
	b := newBench(t, adapter.New(newCable(25)))
	one, two := b.pair()
	for _, size := range []int{1, 1024, 1025, 70_000, 300_000} {
		exchange(one, two, one.register(size, true), two.register(size, false))
		exchange(two, one, two.register(size, false), one.register(size, true))
	}
	result, word := one.register(8, false), two.register(8, false)
	for i := range uint64(adds) {
		one.post(ib.WRFetchAdd, result, word)
		one.complete(ib.WCSuccess)
		if found := binary.NativeEndian.Uint64(result.bytes); found != i {
			t.Fatalf("add %d found %d", i, found)
		}
	}
	for _, name := range []string{"drops/cable", "retries", "duplicate_requests"} {
		if b.counter(1, name) == 0 || b.counter(2, name) == 0 {
			t.Errorf("%s was not counted on both ports", name)
		}
	}
}

func TestMADsCrossAFabric(t *testing.T) {
	b := newBench(t, adapter.New(newCable(0)))
	route := packet.Route{Source: ib.GIDOf(addressOf(1)), Dest: ib.GIDOf(addressOf(2))}
	want := plugins.Datagram{Device: 2, Port: 1, Route: route, RemoteQP: ib.GSIQPN, PKey: ib.DefaultPKey}
	fill(want.MAD[:])
	sent := want
	sent.Device = 1
	foreign, portless := sent, sent
	foreign.PKey, portless.Port = 0x8001, 9
	for _, d := range []plugins.Datagram{foreign, portless, sent} {
		b.driver.SendMAD(d)
	}
	if got := <-b.mads; got != want || b.counter(2, "drops/pkey") != 1 || b.counter(2, "rx_mads") != 1 {
		t.Errorf("got %+v, want %+v and one drop", got, want)
	}
}

// ticketing extends the transport: it answers each atomic from a table of its
// own, with the number that the queue pair has had before.
type ticketing struct {
	*cable
	state   *arena.Arena
	tickets []uint64
	resumed int
}

func (f *ticketing) Tables(state *arena.Arena) {
	f.state, f.tickets = state, arena.Table[uint64](state, adapter.MaxQPs)
}

func (f *ticketing) Extend(q adapter.Extended) adapter.Extension {
	if q.Fresh {
		arena.Stage(f.state, &f.tickets[q.Index], new(uint64(100)))
	} else {
		f.resumed++
	}
	return ticketer{f.state, &f.tickets[q.Index]}
}

type ticketer struct {
	state *arena.Arena
	next  *uint64
}

func (e ticketer) Serve(*packet.Burst) (uint64, bool) {
	arena.Stage(e.state, e.next, new(*e.next+1))
	return *e.next, true
}

func (ticketer) Receive(qp.Time, *packet.Burst) bool { return false }
func (ticketer) Next(qp.Time, *packet.Burst) bool    { return false }
func (ticketer) Save()                               {}
func (ticketer) Close()                              {}
func (ticketer) Mark(*packet.Burst)                  {}
func (ticketer) Answered(uint64)                     {}
func (ticketer) Deadline() qp.Time                   { return 0 }
func (ticketer) Expire(qp.Time)                      {}

func TestAnExtendersTableOutlivesItsDriver(t *testing.T) {
	b := newBench(t, adapter.New(&ticketing{cable: newCable(0)}))
	one, two := b.pair()
	result, word := one.register(8, true), two.register(8, true)
	take := func(want uint64) {
		t.Helper()
		one.post(ib.WRFetchAdd, result, word)
		one.complete(ib.WCSuccess)
		if got := binary.NativeEndian.Uint64(result.bytes); got != want {
			t.Fatalf("ticket %d, want %d", got, want)
		}
	}
	take(100)
	take(101)
	packets := b.counter(1, "tx_packets")

	successor := &ticketing{cable: newCable(0)}
	b.succeed(adapter.New(successor))
	take(102)
	if successor.resumed != 2 || b.counter(1, "tx_packets") <= packets {
		t.Errorf("%d queue pairs were resumed, and the count of packets fell to %d", successor.resumed, b.counter(1, "tx_packets"))
	}
}
