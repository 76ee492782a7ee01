package root

import (
	"net/netip"
	"testing"

	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/actors/internal/node"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/ib"
)

func TestPathsOnASubnet(t *testing.T) {
	addr := netip.MustParseAddr
	outside := ib.Peer{Address: addr("10.0.0.9"), GID: ib.GUID(9).LinkLocal(), LID: 9}
	r := newRoot(Config{}, node.Ref{})
	for i, port := range []ib.PortAttr{
		{LinkLayer: ib.LinkEthernet, Segment: "local", GIDs: []ib.GID{ib.GIDOf(addr("10.0.0.3"))}},
		{LinkLayer: ib.LinkInfiniBand, Segment: "local", LID: 1, Address: addr("10.0.0.1"), GIDs: []ib.GID{ib.GUID(1).LinkLocal()}},
		{LinkLayer: ib.LinkInfiniBand, Segment: "local", LID: 2, Address: addr("10.0.0.2"), GIDs: []ib.GID{ib.GUID(2).LinkLocal()}, Peers: []ib.Peer{outside}},
	} {
		port.State = ib.PortActive
		r.devices.slots[string(rune('a'+i))] = &slot{
			config: &msg.AddDevice{Number: abi.Handle(i)}, incarnation: incarnation{device: &msg.Device{Attr: ib.DeviceAttr{Ports: []ib.PortAttr{port}}}},
		}
	}
	for _, c := range []struct {
		source, dest, want string
		peer               ib.Peer
	}{
		{"0.0.0.0", "10.0.0.2", "10.0.0.1", ib.Peer{Address: addr("10.0.0.2"), GID: ib.GUID(2).LinkLocal(), LID: 2}},
		{"0.0.0.0", "10.0.0.9", "10.0.0.2", outside},
		{source: "10.0.0.1", dest: "10.0.0.9"},
		{source: "10.0.0.1", dest: "10.0.0.3"},
		{source: "10.0.0.3", dest: "10.0.0.1"},
	} {
		b := r.addresses.bind(&msg.Bind{Source: netip.AddrPortFrom(addr(c.source), 0), Dest: netip.AddrPortFrom(addr(c.dest), 1)}, msg.Everything)
		if (c.want == "") != (b.Unreachable != nil) || c.want != "" && (b.Source.Addr() != addr(c.want) || b.Peer != c.peer) {
			t.Errorf("%+v: got %+v", c, b)
		}
	}
}
