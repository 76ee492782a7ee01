package hfi1

import (
	"bytes"
	"net"
	"net/netip"
	"testing"

	"github.com/verbena-rdma/verbena/actors/stacktest"
	"github.com/verbena-rdma/verbena/cmd/internal/e2etest"
	"github.com/verbena-rdma/verbena/conf"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/must"
	"github.com/verbena-rdma/verbena/core/opa"
	"github.com/verbena-rdma/verbena/core/packet"
	"github.com/verbena-rdma/verbena/core/tid"
)

// The test's own socket stands in for the peer that the device lists.
func TestTheTunnelCountsWhatItRefuses(t *testing.T) {
	const udpPort = 24791
	both := devices(twoStacks, conf.Options{"udp_port": udpPort}, nil)
	a := &host{Stack: stacktest.Start(t, stacktest.Options{Config: &conf.Config{Devices: both[:1]}}), Device: both[0], t: t}
	own, peer := a.Ports[0], both[1].Ports[0]
	socket := must.Get(net.DialUDP("udp", net.UDPAddrFromAddrPort(netip.AddrPortFrom(peer.Address, 0)),
		net.UDPAddrFromAddrPort(netip.AddrPortFrom(own.Address, udpPort))))
	defer socket.Close()

	encode := func(slid, dlid ib.LID) []byte {
		b := packet.Burst{Route: packet.Route{SLID: slid, DLID: dlid}, Op: packet.OpVendor, VendorOpcode: packet.TIDResync, DestQP: 99}
		(&tid.Header{Version: tid.Version}).Put(&b)
		return must.Get(opa.Append(nil, &b))
	}
	damaged := encode(peer.LID, own.LID)
	damaged[30]++
	for _, c := range []struct {
		counter  string
		datagram []byte
	}{
		{"drops/no_such_qp", encode(peer.LID, own.LID)},
		{"drops/wrong_lid", encode(peer.LID, own.LID+1)},
		{"drops/wrong_lid", encode(both[1].Ports[1].LID, own.LID)},
		{"drops/wrong_lid", encode(999, own.LID)},
		{"drops/icrc", damaged},
		{"drops/truncated", nil},
		{"drops/malformed", bytes.Repeat([]byte{0xFF}, 9000)},
	} {
		before := a.count(c.counter)
		must.Get(socket.Write(c.datagram))
		e2etest.Await(t, c.counter, func() bool { return a.count(c.counter) == before+1 })
	}
}
