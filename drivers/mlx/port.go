package mlx

import (
	"net/netip"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/mad"
	"github.com/verbena-rdma/verbena/core/mux"
	"github.com/verbena-rdma/verbena/core/packet"
	"github.com/verbena-rdma/verbena/plugins/adapter"
)

// port is a function's share of one of the adapter's ports. It is a Link to the
// engine and a Port to the wire, and turns aside all that is for QP 1.
//
// When its function goes, it stays on the wire so that DREQs are still answered.
type port struct {
	function *function
	num      ib.PortNum
	address  netip.Addr
	// own is the engine's end. It is nil once the function has gone.
	own  *adapter.Port
	wire adapter.Link
	// flusher is wire again, if that collects packets.
	flusher adapter.Flusher
	// watching holds the descriptors that the engine watches for no port.
	watching []int

	counters           [mux.Counters]*adapter.Counter
	mappings, requests *adapter.Counter
}

func (p *port) connect(own *adapter.Port) error {
	p.own, p.mappings, p.requests = own, own.Counter("mux_mappings"), own.Counter("mux_requests")
	for c := mux.Rewrites; c < mux.Counters; c++ {
		p.counters[c] = own.Counter(c.String())
	}
	*p.mappings, *p.requests = 0, 0
	for _, e := range p.function.card.mux.Entries(p.function.num) {
		if e.Port == p.num {
			*p.gauge(&e)++
		}
	}
	err := p.joinWire()
	if err != nil {
		p.own = nil
	}
	return err
}

// gauge returns the counter of the table that e is in.
func (p *port) gauge(e *mux.Entry) *adapter.Counter {
	if e.Stage == mux.REQReceived {
		return p.requests
	}
	return p.mappings
}

func (p *port) joinWire() (err error) {
	o, f := &p.function.options, p.function.card.fabric
	if o.link == ib.LinkInfiniBand {
		p.wire, err = f.subnet.connect(p)
	} else {
		p.wire, err = f.roce.Connect(o.Options, p.address, p)
	}
	p.flusher, _ = p.wire.(adapter.Flusher)
	return err
}

func (p *port) disconnect() (err error) {
	for _, fd := range p.watching {
		p.function.card.fabric.engine.Unwatch(fd)
	}
	if p.wire != nil {
		err = p.wire.Close()
	}
	p.wire, p.flusher, p.watching = nil, nil, nil
	return err
}

// Close implements adapter.Link. The wire holds the engine's counters, which go
// now, so the port leaves it and joins again without them.
func (p *port) Close() error {
	err := p.disconnect()
	p.own = nil
	p.function.unplug()
	if c := p.function.card; c.fabric.cards[c.name] == c {
		_ = p.joinWire() // Failing that, peers' DREQs time out.
	}
	return err
}

// isMAD reports whether a burst for QP 1 is one that QP 1 takes.
func isMAD(b *packet.Burst) bool {
	return b.Service == ib.UD && b.Op == packet.OpSend && b.QKey == ib.GSIQKey && len(b.Payload) == mad.Len
}

func (p *port) packetOf(b *packet.Burst, remote ib.QPN) *mux.Packet {
	return &mux.Packet{Route: b.Route, Port: p.num, PKey: b.PKey, RemoteQP: remote, MAD: mad.MAD(b.Payload)}
}

func burstOf(p *mux.Packet) *packet.Burst {
	return &packet.Burst{
		Route: p.Route, Service: ib.UD, Op: packet.OpSend, First: true, Last: true,
		PKey: p.PKey, DestQP: ib.GSIQPN, QKey: ib.GSIQKey, SourceQP: ib.GSIQPN, Payload: p.MAD[:],
	}
}

// Send implements adapter.Link. A program can aim a datagram queue pair of its
// own at a peer's QP 1, so it is the destination that makes a MAD.
func (p *port) Send(b *packet.Burst) {
	if b.DestQP != ib.GSIQPN {
		p.wire.Send(b)
		return
	}
	if !isMAD(b) {
		*p.counters[mux.DropClass]++
		return
	}
	c, out, now := p.function.card, p.packetOf(b, b.DestQP), now()
	if c.mux.Send(now, p.function.num, out) {
		b.Route, b.Payload = out.Route, out.MAD[:]
		p.wire.Send(b)
	}
	c.settle(now)
}

// SendSpoiled implements adapter.Spoiler.
func (p *port) SendSpoiled(b *packet.Burst) {
	if wire, ok := p.wire.(adapter.Spoiler); ok {
		wire.SendSpoiled(b)
	} else {
		*p.Counter("drops/icrc")++
	}
}

// Deliver implements wires.Port.
func (p *port) Deliver(b *packet.Burst) {
	if b.DestQP != ib.GSIQPN || !isMAD(b) {
		if p.own != nil {
			p.own.Deliver(b)
		}
		return
	}
	if p.own != nil && p.own.Attr().State == ib.PortDown {
		*p.Counter("drops/link_down")++ // It must neither change a mapping nor be answered.
		return
	}
	c, in, now := p.function.card, p.packetOf(b, b.SourceQP), now()
	c.arrival = p
	answered := c.mux.Receive(now, in)
	c.arrival = nil
	if answered {
		p.wire.Send(burstOf(in))
		p.Flush()
	}
	c.settle(now)
}

// Flush implements adapter.Flusher.
func (p *port) Flush() {
	if p.flusher != nil {
		p.flusher.Flush()
	}
}

// Join implements adapter.Multicaster. Only a port on Ethernet is asked.
func (p *port) Join(group ib.GID) error { return p.wire.(adapter.Multicaster).Join(group) }

// Leave implements adapter.Multicaster.
func (p *port) Leave(group ib.GID) { p.wire.(adapter.Multicaster).Leave(group) }

// Attr implements wires.Port.
func (p *port) Attr() ib.PortAttr { return p.function.profile.Ports[p.num-1] }

// Counter implements wires.Port.
func (p *port) Counter(name string) *adapter.Counter {
	if p.own == nil {
		return new(adapter.Counter)
	}
	return p.own.Counter(name)
}

// Watch implements wires.Port.
func (p *port) Watch(fd int, readable func()) error {
	if p.own != nil {
		return p.own.Watch(fd, readable)
	}
	p.watching = append(p.watching, fd)
	return p.function.card.fabric.engine.Watch(fd, readable)
}

// recorder returns a port through which packets can be recorded, or nil.
func (p *port) recorder() *adapter.Port {
	if p.own != nil {
		return p.own
	}
	return p.function.card.anyPort()
}

// Capturing implements wires.Port.
func (p *port) Capturing() bool {
	r := p.recorder()
	return r != nil && r.Capturing()
}

// Capture implements wires.Port.
func (p *port) Capture(frame []byte) { p.recorder().Capture(frame) }
