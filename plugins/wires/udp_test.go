package wires

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"go.uber.org/zap/zaptest"
	"golang.org/x/sys/unix"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/packet"
	"github.com/verbena-rdma/verbena/plugins"
	"github.com/verbena-rdma/verbena/plugins/adapter"
	"github.com/verbena-rdma/verbena/plugins/fdpass"
)

// loopback returns an address at which no other test is likely to bind.
func loopback() netip.Addr {
	return netip.AddrFrom4([4]byte{127, byte(1 + rand.IntN(254)), byte(rand.IntN(256)), byte(1 + rand.IntN(254))})
}

func udpSpec(options string, address netip.Addr, mtu ib.MTU) plugins.DeviceSpec {
	return plugins.DeviceSpec{
		ID: 1, Name: "vb0", GUID: 1, Options: plugins.Options("wire = \"udp\"\n" + options), Ports: []plugins.PortSpec{{Address: address, MTU: mtu}},
	}
}

// probe is a fabric of the real wires, and hands the test its link on the engine.
type probe struct {
	wires *RoCE
	use   func(*udpLink)
}

func (probe) Describe(spec plugins.DeviceSpec) (adapter.Model, error) {
	o, err := OptionsOf(spec, nil)
	if err != nil {
		return adapter.Model{}, err
	}
	return o.Describe(spec)
}

func (p probe) Connect(spec plugins.DeviceSpec, port *adapter.Port) (adapter.Link, error) {
	o, _ := OptionsOf(spec, nil) // Describe has accepted them.
	link, err := p.wires.Connect(o, spec.Ports[0].Address, port)
	if err == nil {
		p.use(link.(*udpLink))
	}
	return link, err
}

type mailbox chan plugins.Datagram

func (m mailbox) ReceiveMAD(d plugins.Datagram) bool { m <- d; return true }
func (mailbox) Raise(plugins.Event)                  {}

func startDriver(t *testing.T, use func(*udpLink)) (plugins.Driver, mailbox) {
	t.Helper()
	state, err := fdpass.NewMemory("state", 4<<30)
	if err != nil {
		t.Fatal(err)
	}
	driver, mads := adapter.New(probe{wires: NewRoCE(), use: use}), make(mailbox, 16)
	if err := driver.Start(plugins.Env{Stack: mads, State: state, Log: zaptest.NewLogger(t)}); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { driver.Close() })
	return driver, mads
}

func listen(t *testing.T, at netip.AddrPort) *net.UDPConn {
	t.Helper()
	conn, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(at))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	if err := conn.SetDeadline(time.Now().Add(time.Minute)); err != nil {
		t.Fatal(err)
	}
	return conn
}

func TestEachPacketsICRCCoversTheIdentificationThatItGets(t *testing.T) {
	// A WRITE's first packet is longer than the rest, so its run takes only one more.
	for name, c := range map[string]struct {
		options    string
		refuse     bool
		ids        []uint16
		segmenting bool
	}{
		"offloaded":             {ids: []uint16{0, 1, 0, 1, 2}, segmenting: true},
		"offload switched off":  {options: "offload = false", ids: []uint16{0, 0, 0, 0, 0}},
		"refused by the kernel": {refuse: true, ids: []uint16{0, 0, 0, 0, 0}},
	} {
		t.Run(name, func(t *testing.T) {
			ours, theirs := loopback(), loopback()
			peer := listen(t, netip.AddrPortFrom(theirs, packet.UDPPort))
			payload := bytes.Repeat([]byte("0123456789"), 450)
			write := packet.Burst{
				Route: packet.Route{Source: ib.GIDOf(ours), Dest: ib.GIDOf(theirs)}, Service: ib.RC, Op: packet.OpWrite,
				First: true, Last: true, DestQP: 17, Length: uint32(len(payload)), MTU: 1024, Payload: payload,
			}
			var segmenting bool
			driver, _ := startDriver(t, func(l *udpLink) {
				// The kernel will not segment for a socket that sends no checksums.
				if c.refuse && unix.SetsockoptInt(l.socket.fd, unix.SOL_SOCKET, unix.SO_NO_CHECK, 1) != nil {
					t.Error("cannot switch checksums off")
				}
				l.Send(new(write))
				l.Flush()
				segmenting = l.segmenting
			})
			if err := driver.AddDevice(udpSpec(c.options, ours, 0)); err != nil {
				t.Fatal(err)
			}

			var (
				got []byte
				ids []uint16
			)
			for envelope, buf := packet.EnvelopeOf(&write.Route), make([]byte, 2048); len(got) < len(payload); {
				var one packet.Burst
				n, err := peer.Read(buf)
				if err != nil {
					t.Fatal(err)
				}
				checked, id, err := envelope.CheckAnyID(buf[:n])
				if err != nil || packet.Decode(checked, &one) != nil {
					t.Fatalf("packet %d: %v", len(ids), err)
				}
				got, ids = append(got, one.Payload...), append(ids, id)
			}
			if !bytes.Equal(got, payload) || !slices.Equal(ids, c.ids) || segmenting != c.segmenting {
				t.Errorf("payload right: %t; identifications %v, want %v; segmenting %t", bytes.Equal(got, payload), ids, c.ids, segmenting)
			}
		})
	}
}

func TestEveryBadDatagramHasItsCounter(t *testing.T) {
	ours := loopback()
	driver, mads := startDriver(t, func(*udpLink) {})
	if err := driver.AddDevice(udpSpec("", ours, 0)); err != nil {
		t.Fatal(err)
	}
	peer := listen(t, netip.AddrPortFrom(loopback(), 0))
	envelope := packet.Envelope{
		Source: peer.LocalAddr().(*net.UDPAddr).AddrPort(), Dest: netip.AddrPortFrom(ours, packet.UDPPort), Flags: packet.DontFragment,
		ID: 0x1234, // As from Linux, whose identifications a socket cannot see.
	}
	datagram := func(change func(*packet.Burst), damage func([]byte)) []byte {
		b := packet.Burst{
			Service: ib.UD, Op: packet.OpSend, First: true, Last: true, PKey: ib.DefaultPKey, DestQP: ib.GSIQPN,
			QKey: ib.GSIQKey, SourceQP: ib.GSIQPN, Payload: bytes.Repeat([]byte{7}, plugins.MADLen),
		}
		change(&b)
		encoded, err := packet.Append(nil, &b)
		if err != nil {
			t.Fatal(err)
		}
		damage(encoded)
		return envelope.AppendICRC(encoded, encoded)
	}
	same, whole := func(*packet.Burst) {}, func([]byte) {}
	good, flipped := datagram(same, whole), datagram(same, whole)
	flipped[40] ^= 1

	want := map[string]uint64{}
	for _, c := range []struct {
		counter  string
		datagram []byte
	}{
		{"drops/truncated", nil},
		{"drops/truncated", good[:15]},
		{"drops/icrc", flipped},
		{"drops/unknown_opcode", datagram(same, func(p []byte) { p[0] = 0x82 })},
		{"drops/malformed", datagram(same, func(p []byte) { p[1] |= 1 })},
		{"drops/malformed", datagram(func(b *packet.Burst) { b.Payload = make([]byte, 4100) }, whole)},
		{"drops/no_such_qp", datagram(func(b *packet.Burst) { b.DestQP = 0 }, whole)},
		{"drops/qkey", datagram(func(b *packet.Burst) { b.QKey = 1 }, whole)},
		{"drops/pkey", datagram(func(b *packet.Burst) { b.PKey = 0x8001 }, whole)},
		{"drops/not_a_mad", datagram(func(b *packet.Burst) { b.Payload = b.Payload[:100] }, whole)},
		{"rx_mads", good},
	} {
		want[c.counter]++
		if _, err := peer.WriteToUDPAddrPort(c.datagram, envelope.Dest); err != nil {
			t.Fatal(err)
		}
	}

	if d := <-mads; d.Route.Source.Addr() != envelope.Source.Addr() || d.Route.HopLimit == 0 || d.MAD[255] != 7 {
		t.Errorf("the good one arrived as %+v", d)
	}
	for name, value := range driver.(plugins.Counting).Counters()[0].Values {
		if value != want[name] && (strings.HasPrefix(name, "drops/") || name == "rx_mads") {
			t.Errorf("%s = %d, want %d", name, value, want[name])
		}
	}
}

func TestATakenPortSaysSo(t *testing.T) {
	at := netip.AddrPortFrom(loopback(), packet.UDPPort)
	taker := listen(t, at)
	driver, _ := startDriver(t, func(*udpLink) {})
	err := driver.AddDevice(udpSpec("", at.Addr(), 0))
	if !errors.Is(err, syscall.EADDRINUSE) || !strings.Contains(err.Error(), "UDP port "+at.String()+" is taken") {
		t.Fatalf("got %v", err)
	}
	taker.Close()
	if err := driver.AddDevice(udpSpec("", at.Addr(), 0)); err != nil {
		t.Fatalf("once it is free: %v", err)
	}
}

func TestDescribe(t *testing.T) {
	// Describing sends nothing. 240.0.0.0/4 is reserved, so no host has it.
	for want, spec := range map[string]plugins.DeviceSpec{
		"port 1: address: 240.0.0.1 is not an address of this host":                       udpSpec("", netip.MustParseAddr("240.0.0.1"), 0),
		`options.wire: there is no wire "tcp"`:                                            {Options: `wire = "tcp"`},
		"options.gso: unknown key; the driver's options are offload, socket_buffer, wire": udpSpec("gso = true", loopback(), 0),
	} {
		_, err := probe{}.Describe(spec)
		if _, ok := errors.AsType[*plugins.SpecError](err); !ok || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
	for asked, want := range map[ib.MTU]ib.MTU{0: ib.MTU4096, ib.MTU512: ib.MTU512} {
		if attr, err := (probe{}).Describe(udpSpec("", loopback(), asked)); err != nil || attr.Ports[0].MTU != want {
			t.Errorf("MTU code %d on loopback: %+v, %v", asked, attr.Ports, err)
		}
	}
}
