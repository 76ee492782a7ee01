package packet_test

import (
	"bytes"
	"net/netip"
	"slices"
	"testing"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/packet"
)

// ipHeader returns the header that gopacket gives to b's packet.
func ipHeader(t *testing.T, b packet.Burst) []byte {
	t.Helper()
	source, dest := b.Source.Addr().AsSlice(), b.Dest.Addr().AsSlice()
	var ip gopacket.SerializableLayer = &layers.IPv6{
		Version: 6, TrafficClass: b.TrafficClass, FlowLabel: b.FlowLabel, HopLimit: b.HopLimit,
		NextHeader: layers.IPProtocolUDP, SrcIP: source, DstIP: dest,
	}
	if b.Dest.Addr().Is4() {
		ip = &layers.IPv4{
			Version: 4, TOS: b.TrafficClass, Flags: layers.IPv4DontFragment, TTL: b.HopLimit,
			Protocol: layers.IPProtocolUDP, SrcIP: source, DstIP: dest,
		}
	}
	const udpHeaderLen = 8
	body := make(gopacket.Payload, udpHeaderLen+len(encode(t, b))+packet.ICRCLen)
	buf := gopacket.NewSerializeBuffer()
	if err := gopacket.SerializeLayers(buf, gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}, ip, body); err != nil {
		t.Fatal(err)
	}
	return buf.Bytes()[:len(buf.Bytes())-len(body)]
}

func TestGRHIsTheIPHeaderOfTheDatagram(t *testing.T) {
	for source, dest := range map[string]string{"192.0.2.1": "198.51.100.255", "2001:db8::1": "2001:db8::2"} {
		for size := 100; size < 104; size++ {
			b := packet.Burst{
				Route: packet.Route{
					Source: ib.GIDOf(netip.MustParseAddr(source)), Dest: ib.GIDOf(netip.MustParseAddr(dest)),
					TrafficClass: 0x6A, HopLimit: 64, FlowLabel: 0xABCDE,
				},
				Service: ib.UD, Op: packet.OpSend, First: true, Last: true,
				HasImmediate: size%2 == 1, Payload: pattern(size),
			}
			header := ipHeader(t, b)
			want := slices.Concat([]byte("kept"), make([]byte, packet.GRHLen-len(header)), header)
			if got := packet.AppendGRH([]byte("kept"), &b); !bytes.Equal(got, want) {
				t.Errorf("%d bytes to %s:\n got % x\nwant % x", size, dest, got, want)
			}
		}
	}
}

func TestFrameIsWhatGopacketBuilds(t *testing.T) {
	for source, dest := range map[string]string{"192.0.2.1:49152": "192.0.2.2:4791", "[2001:db8::1]:49152": "[2001:db8::2]:4791"} {
		for _, datagram := range []string{"even", "seven.."} {
			e := packet.Envelope{Source: netip.MustParseAddrPort(source), Dest: netip.MustParseAddrPort(dest), ID: 3, Flags: packet.DontFragment}
			frame := e.AppendFrame([]byte("before"), &packet.Route{TrafficClass: 0x20, HopLimit: 9}, []byte(datagram))[len("before"):]

			from, to := e.Source.Addr().AsSlice(), e.Dest.Addr().AsSlice()
			udp := &layers.UDP{SrcPort: 49152, DstPort: 4791}
			v6 := &layers.IPv6{Version: 6, TrafficClass: 0x20, HopLimit: 9, NextHeader: layers.IPProtocolUDP, SrcIP: from, DstIP: to}
			v4 := &layers.IPv4{Version: 4, TOS: 0x20, TTL: 9, Id: 3, Flags: layers.IPv4DontFragment, Protocol: layers.IPProtocolUDP, SrcIP: from, DstIP: to}
			var ip interface {
				gopacket.SerializableLayer
				gopacket.NetworkLayer
			} = v6
			if e.Dest.Addr().Is4() {
				ip = v4
			}
			buf := gopacket.NewSerializeBuffer()
			if err := udp.SetNetworkLayerForChecksum(ip); err != nil {
				t.Fatal(err)
			}
			if err := gopacket.SerializeLayers(buf, gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}, ip, udp, gopacket.Payload(datagram)); err != nil {
				t.Fatal(err)
			}
			want := buf.Bytes()
			if ip == v4 {
				clear(want[26:28]) // Over IPv4 the UDP checksum is left out.
			}
			if !bytes.Equal(frame, want) {
				t.Errorf("to %s:\n got %x\nwant %x", dest, frame, want)
			}
		}
	}
}
