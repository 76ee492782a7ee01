package root

import (
	"errors"
	"net/netip"
	"syscall"
	"testing"

	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/actors/internal/node"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/ib"
)

func TestSourceSelection(t *testing.T) {
	r := newRoot(Config{}, node.Ref{})
	for i, d := range []struct {
		addr, segment string
		mtu           ib.MTU
	}{{"10.0.0.1", "local", ib.MTU4096}, {"10.0.0.2", "local", ib.MTU1024}, {"10.0.0.3", "alone", ib.MTU4096}, {"192.0.2.1", "", ib.MTU2048}} {
		port := ib.PortAttr{State: ib.PortActive, MTU: d.mtu, Segment: d.segment, GIDs: []ib.GID{ib.GUID(i + 1).LinkLocal(), ib.GIDOf(netip.MustParseAddr(d.addr))}}
		r.devices.slots[d.addr] = &slot{config: &msg.AddDevice{Number: abi.Handle(i)}, incarnation: incarnation{device: &msg.Device{Number: abi.Handle(i), Attr: ib.DeviceAttr{Ports: []ib.PortAttr{port}}}}}
	}
	r.devices.slots["10.0.0.2"].attr().Limits.Groups = 1
	for _, c := range []struct {
		source, dest, want string
		mtu                ib.MTU
	}{
		{"0.0.0.0", "10.0.0.1", "10.0.0.2", ib.MTU1024},
		{"0.0.0.0", "10.0.0.2", "10.0.0.1", ib.MTU1024},
		{"10.0.0.1", "10.0.0.1", "10.0.0.1", ib.MTU4096},
		{"10.0.0.1", "0.0.0.0", "10.0.0.1", ib.MTU4096},
		{"0.0.0.0", "10.0.0.3", "10.0.0.3", ib.MTU4096},
		{"0.0.0.0", "198.51.100.1", "192.0.2.1", ib.MTU2048},
		{"::", "::ffff:10.0.0.2", "::ffff:10.0.0.1", ib.MTU1024},
		{"::", "fe80::2", "fe80::1", ib.MTU1024},
		{"127.0.0.1", "10.0.0.2", "10.0.0.1", ib.MTU1024},
		{"0.0.0.0", "239.1.1.1", "10.0.0.2", ib.MTU1024},
		{source: "10.0.0.1", dest: "239.1.1.1"},
		{source: "10.0.0.1", dest: "10.0.0.3"},
		{source: "10.0.0.1", dest: "198.51.100.1"},
		{source: "::", dest: "2001:db8::1"},
	} {
		b := r.addresses.bind(&msg.Bind{Source: netip.AddrPortFrom(netip.MustParseAddr(c.source), 0), Dest: netip.AddrPortFrom(netip.MustParseAddr(c.dest), 1)}, msg.Everything)
		if c.want == "" && !errors.Is(b.Unreachable, syscall.EHOSTUNREACH) ||
			c.want != "" && (b.Err != nil || b.Unreachable != nil || b.Source.Addr().String() != c.want || b.MTU != c.mtu) {
			t.Errorf("%+v: got %+v", c, b)
		}
	}
}
