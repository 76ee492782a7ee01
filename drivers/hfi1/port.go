package hfi1

import (
	"cmp"
	"net/netip"

	"go.uber.org/zap"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/opa"
	"github.com/verbena-rdma/verbena/core/packet"
	"github.com/verbena-rdma/verbena/core/tid"
	"github.com/verbena-rdma/verbena/plugins/adapter"
)

// port is what the links of both wires have.
type port struct {
	*adapter.Port
	device string
	lid    ib.LID
	// address is the port's end of the tunnel. Captures show it on either wire.
	address netip.AddrPort
	subnet  subnet
	unplug  func()

	// tracer is nil unless the log is at level debug.
	tracer         *zap.Logger
	encoded, frame []byte

	noRoute     *adapter.Counter
	tidCounters [tid.Counters]*adapter.Counter
}

func newPort(device string, adapterPort *adapter.Port, udpPort uint16, own subnet) *port {
	attr := adapterPort.Attr()
	p := &port{Port: adapterPort, device: device, lid: attr.LID, address: netip.AddrPortFrom(attr.Address, udpPort), subnet: own}
	if log := p.Engine().Log(); log.Core().Enabled(zap.DebugLevel) {
		p.tracer = log
	}
	p.noRoute = p.Counter("drops/no_route")
	for counter := range tid.Counters {
		p.tidCounters[counter] = p.Counter(counter.String())
	}
	return p
}

// trace logs a packet that the port has sent or received, if it is a TID one.
func (p *port) trace(direction string, pkt []byte) {
	if p.tracer == nil {
		return
	}
	if line, ok := opa.Trace(pkt); ok {
		p.tracer.Debug("[" + p.device + "] " + direction + " " + line)
	}
}

// capture records a packet as the datagram that the tunnel makes of it.
func (p *port) capture(from, to netip.AddrPort, pkt []byte) {
	const hopLimit = 64
	if p.Capturing() {
		envelope := packet.Envelope{Source: from, Dest: to}
		p.frame = envelope.AppendFrame(p.frame[:0], &packet.Route{HopLimit: hopLimit}, pkt)
		p.Capture(p.frame)
	}
}

// localLink reaches the driver's other ports on the local wire. A burst crosses
// it as a function call.
type localLink struct{ *port }

func (l localLink) Send(b *packet.Burst) {
	peer := l.subnet[b.DLID]
	if peer == nil {
		*l.noRoute += adapter.Counter(b.Packets())
		return
	}
	b.SLID = l.lid
	if l.Capturing() || l.tracer != nil && b.Op == packet.OpVendor {
		l.show(b, peer)
	}
	peer.Deliver(b)
}

// SendSpoiled implements adapter.Spoiler. No checksum is made on this wire, so
// the packet is only counted where a real one would be caught.
func (l localLink) SendSpoiled(b *packet.Burst) {
	*cmp.Or(l.subnet[b.DLID], l.port).Counter("drops/icrc")++
}

// show records the packets that the tunnel would have sent.
func (l localLink) show(b *packet.Burst, peer *port) {
	for i := range b.Packets() {
		one := b.Packet(ib.PSN31, i)
		if encoded, err := opa.Append(l.encoded[:0], &one); err == nil {
			l.encoded = encoded
			l.capture(l.address, peer.address, encoded)
			l.trace("tx", encoded)
		}
	}
}

func (l localLink) Close() error {
	l.unplug()
	return nil
}
