package network

import (
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"github.com/gopacket/gopacket/pcapgo"

	"github.com/verbena-rdma/verbena/actors/rdma"
	"github.com/verbena-rdma/verbena/actors/stack"
	"github.com/verbena-rdma/verbena/conf"
	"github.com/verbena-rdma/verbena/core/must"
	"github.com/verbena-rdma/verbena/core/packet"
)

func TestTwoStacksTransferOverUDP(t *testing.T) {
	for _, offload := range [][2]bool{{true, true}, {true, false}, {false, true}} {
		t.Run(fmt.Sprint("offload ", offload), func(t *testing.T) {
			a, b := startHost(t, offload[0], ""), startHost(t, offload[1], "")
			p := newPair(t, a.Session, listen(t, b.Session, b.addr), 16<<20)
			for _, size := range []int{0, 1, 4095, 4096, 4097, 65536, 1<<20 + 3, 16 << 20} {
				p.transfer(limited(t), t, size)
			}
			must.Succeed(t, p.client.Disconnect(limited(t)))
			for i, h := range []host{a, b} {
				if bad := count(t, h.Session, "drops/icrc"); bad > 0 {
					t.Errorf("stack %d dropped %d packets for their ICRC", i, bad)
				}
				if n := count(t, h.Session, "tx_offloaded_packets"); n > 0 != offload[i] {
					t.Errorf("stack %d offloaded %d packets", i, n)
				}
			}
		})
	}
}

func TestAStackThatEndsTellsItsPeers(t *testing.T) {
	a, b := startHost(t, true, ""), startHost(t, true, "")
	p := newPair(t, a.Session, listen(t, b.Session, b.addr), 1)
	must.Succeed(t, a.Close())
	await(t, "the peer's connection end", func() bool { return p.server.Err() != nil })
	if !errors.Is(p.server.Err(), rdma.ErrDisconnected) {
		t.Errorf("it ended with %v", p.server.Err())
	}
}

func TestStartExplainsATakenPortAndAForeignAddress(t *testing.T) {
	for addr, c := range map[netip.Addr]struct {
		cause error
		words string
	}{
		startHost(t, true, "").addr: {syscall.EADDRINUSE, ":4791 is taken, by another stack or by the kernel's Soft-RoCE"},
		// 240.0.0.0/4 is reserved, so no host has it, and nothing is sent.
		netip.MustParseAddr("240.0.0.1"): {conf.ErrInvalid, `device "vb0" port 1: address: 240.0.0.1 is not an address of this host`},
	} {
		device := conf.Device{Name: "vb0", Options: conf.Options{"wire": "udp"}, Ports: []conf.Port{{Address: addr}}}
		_, err := stack.Start(limited(t), stack.Options{Config: &conf.Config{Devices: []conf.Device{device}}})
		if !errors.Is(err, c.cause) || !strings.Contains(err.Error(), c.words) {
			t.Errorf("%v: got %v", addr, err)
		}
	}
}

// opcodes checks each packet of a capture, and returns the names of their opcodes.
func opcodes(t *testing.T, path string) (names []string) {
	t.Helper()
	file, err := os.Open(path)
	must.Succeed(t, err)
	defer file.Close()
	reader, err := pcapgo.NewReader(file)
	must.Succeed(t, err)
	for {
		frame, _, err := reader.ReadPacketData()
		if errors.Is(err, io.EOF) {
			return names
		}
		must.Succeed(t, err)
		decoded := gopacket.NewPacket(frame, reader.LinkType(), gopacket.Default)
		ip, udp := decoded.Layer(layers.LayerTypeIPv4).(*layers.IPv4), decoded.Layer(layers.LayerTypeUDP).(*layers.UDP)
		envelope := packet.Envelope{
			Source: netip.AddrPortFrom(netip.AddrFrom4([4]byte(ip.SrcIP)), uint16(udp.SrcPort)),
			Dest:   netip.AddrPortFrom(netip.AddrFrom4([4]byte(ip.DstIP)), uint16(udp.DstPort)), ID: ip.Id, Flags: packet.DontFragment,
		}
		checked, err := envelope.Check(udp.Payload)
		must.Succeed(t, err)
		must.Succeed(t, packet.Decode(checked, new(packet.Burst)))
		names = append(names, packet.Opcode(checked[0]).String())
	}
}

func TestEveryWireIsCaptured(t *testing.T) {
	const want = "send_only send_only send_only " + // REQ, REP and RTU
		"send_first send_middle send_last write_first write_middle write_last " +
		"read_request read_response_first read_response_middle read_response_last"
	for wire, stacks := range map[string]func(capture string) (client *rdma.Session, server host){
		"local": func(capture string) (*rdma.Session, host) {
			s := start(t, stack.Options{Capture: capture})
			return s, host{s, netip.MustParseAddr("127.0.0.2")}
		},
		"udp": func(capture string) (*rdma.Session, host) {
			return startHost(t, true, capture).Session, startHost(t, true, "")
		},
	} {
		capture := filepath.Join(t.TempDir(), wire+".pcap")
		client, server := stacks(capture)
		newPair(t, client, listen(t, server.Session, server.addr), 10000).transfer(limited(t), t, 10000)
		must.Succeed(t, client.Close())

		// Retransmissions may come between, so look for the packets in order.
		got, rest := opcodes(t, capture), strings.Fields(want)
		for _, name := range got {
			if len(rest) > 0 && name == rest[0] {
				rest = rest[1:]
			}
		}
		if len(rest) > 0 {
			t.Errorf("%s: the capture lacks %v; it has %v", wire, rest, got)
		}
	}
}
