package hfi1

import (
	"errors"
	"net/netip"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/opa"
	"github.com/verbena-rdma/verbena/core/packet"
	"github.com/verbena-rdma/verbena/plugins/adapter"
	"github.com/verbena-rdma/verbena/plugins/wires"
)

// tunnelTuning is that of RoCE on a network, with room for four TID segments.
var tunnelTuning = adapter.Tuning{Window: 256, MinWindow: wires.UDPTuning.MinWindow, ProbeAfter: wires.UDPTuning.ProbeAfter}

// tunnelLink sends each 9B packet in a UDP datagram, to the address that has its
// destination LID.
type tunnelLink struct {
	*port
	*wires.Tunnel
	peers   map[ib.LID]netip.AddrPort
	decoded packet.Burst
	joiner  *packet.Joiner

	truncated, badICRC, badHCRC, badOpcode, malformed, stranger *adapter.Counter
}

func connectTunnel(p *port, o wires.Options) (_ adapter.Link, err error) {
	l := &tunnelLink{port: p, peers: map[ib.LID]netip.AddrPort{}, joiner: packet.NewJoiner(ib.PSN31, 64<<10, p.Deliver)}
	for _, peer := range p.Attr().Peers {
		l.peers[peer.LID] = netip.AddrPortFrom(peer.Address, p.address.Port())
	}
	l.truncated, l.badICRC, l.badHCRC = p.Counter("drops/truncated"), p.Counter("drops/icrc"), p.Counter("drops/hcrc")
	l.badOpcode, l.malformed, l.stranger = p.Counter("drops/unknown_opcode"), p.Counter("drops/malformed"), p.Counter("drops/wrong_lid")
	accept := l.accept
	l.Tunnel, err = wires.OpenTunnel(p.Port, p.address, o, func() {
		l.Receive(accept)
		l.joiner.Flush()
	})
	return l, err
}

// addressOf returns the end of the tunnel that has a LID, or the zero value.
func (l *tunnelLink) addressOf(lid ib.LID) netip.AddrPort {
	if sibling := l.subnet[lid]; sibling != nil {
		return sibling.address
	}
	return l.peers[lid]
}

func (l *tunnelLink) Send(b *packet.Burst) { l.send(b, 0) }

// SendSpoiled implements adapter.Spoiler.
func (l *tunnelLink) SendSpoiled(b *packet.Burst) { l.send(b, 1) }

// send flips the bits of spoil in each packet's ICRC.
func (l *tunnelLink) send(b *packet.Burst, spoil byte) {
	to := l.addressOf(b.DLID)
	if !to.IsValid() || to.Addr().Is6() != l.address.Addr().Is6() {
		*l.noRoute += adapter.Counter(b.Packets())
		return
	}
	b.SLID = l.lid
	for i := range b.Packets() {
		one := b.Packet(ib.PSN31, i)
		encoded, err := opa.Append(l.Room(), &one)
		if err != nil {
			*l.malformed++
			continue
		}
		encoded[len(encoded)-1] ^= spoil
		l.capture(l.address, to, encoded)
		l.trace("tx", encoded)
		l.Tunnel.Send(to, encoded)
	}
}

// accept checks one packet and passes it on.
func (l *tunnelLink) accept(from netip.AddrPort, pkt []byte) {
	b := &l.decoded
	err := opa.Decode(pkt, b)
	// What a sibling sends has been shown already.
	if err != nil || l.subnet[b.SLID] == nil {
		l.capture(from, l.address, pkt)
		l.trace("rx", pkt)
	}
	switch {
	case err == nil && b.DLID == l.lid && from.Addr() == l.addressOf(b.SLID).Addr():
		l.joiner.Add(b)
	case err == nil:
		*l.stranger++
	case errors.Is(err, packet.ErrTruncated):
		*l.truncated++
	case errors.Is(err, packet.ErrICRC):
		*l.badICRC++
	case errors.Is(err, opa.ErrHCRC):
		*l.badHCRC++
	case errors.Is(err, packet.ErrOpcode):
		*l.badOpcode++
	default:
		*l.malformed++
	}
}

func (l *tunnelLink) Close() error {
	l.unplug()
	return l.Tunnel.Close()
}
