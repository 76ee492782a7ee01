package packet_test

import (
	"bytes"
	"errors"
	"io"
	"net/netip"
	"os"
	"path/filepath"
	"testing"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"github.com/gopacket/gopacket/pcapgo"

	"github.com/verbena-rdma/verbena/core/packet"
)

const captureDir = "testdata/captures"

var packetsInCapture = map[string]int{
	"atomic-fetch-add.pcap": 10,
	"rej-no-listener.pcap":  2,
	"rping.pcap":            53,
	"uc-pingpong.pcap":      12,
	"ucmatose.pcap":         52,
	"udaddy-sidr.pcap":      6,
}

// captured is one UDP datagram of a capture.
type captured struct {
	envelope packet.Envelope
	datagram []byte
}

func captureNames(t *testing.T) []string {
	t.Helper()
	names, err := filepath.Glob(filepath.Join(captureDir, "*.pcap"))
	if err != nil || len(names) != len(packetsInCapture) {
		t.Fatalf("found %q, %v; want %d captures", names, err, len(packetsInCapture))
	}
	for i := range names {
		names[i] = filepath.Base(names[i])
	}
	return names
}

func readCapture(t *testing.T, name string) []captured {
	t.Helper()
	file, err := os.Open(filepath.Join(captureDir, name))
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	reader, err := pcapgo.NewReader(file)
	if err != nil {
		t.Fatal(err)
	}
	var all []captured
	for {
		frame, _, err := reader.ReadPacketData()
		if errors.Is(err, io.EOF) {
			return all
		}
		if err != nil {
			t.Fatal(err)
		}
		parsed := gopacket.NewPacket(frame, reader.LinkType(), gopacket.Default)
		ip, isIPv4 := parsed.NetworkLayer().(*layers.IPv4)
		udp, isUDP := parsed.TransportLayer().(*layers.UDP)
		if !isIPv4 || !isUDP || udp.DstPort != packet.UDPPort {
			t.Fatalf("frame %d is not RoCEv2 over IPv4: %v", len(all)+1, parsed)
		}
		all = append(all, captured{datagram: udp.Payload, envelope: packet.Envelope{
			Source: netip.AddrPortFrom(netip.AddrFrom4([4]byte(ip.SrcIP)), uint16(udp.SrcPort)),
			Dest:   netip.AddrPortFrom(netip.AddrFrom4([4]byte(ip.DstIP)), uint16(udp.DstPort)),
			ID:     ip.Id,
			Flags:  packet.IPv4Flags(ip.Flags) << 13,
		}})
	}
}

// The frames have a real TTL, TOS and checksums, so this also shows that the
// ICRC leaves those out.
func TestLinuxPacketsRoundTrip(t *testing.T) {
	for _, name := range captureNames(t) {
		t.Run(name, func(t *testing.T) {
			all := readCapture(t, name)
			if len(all) != packetsInCapture[name] {
				t.Errorf("%d packets, want %d", len(all), packetsInCapture[name])
			}
			for i, c := range all {
				pkt, err := c.envelope.Check(c.datagram)
				if err != nil {
					t.Fatalf("frame %d: %v", i+1, err)
				}
				fromSocket := packet.Envelope{Source: c.envelope.Source, Dest: c.envelope.Dest, Flags: packet.DontFragment}
				if _, id, err := fromSocket.CheckAnyID(c.datagram); err != nil || id != c.envelope.ID {
					t.Errorf("frame %d: found identification %#x, %v; want %#x", i+1, id, err, c.envelope.ID)
				}
				if again := seal(c.envelope, encode(t, decode(t, pkt))); !bytes.Equal(again, c.datagram) {
					t.Errorf("frame %d:\n got % x\nwant % x", i+1, again, c.datagram)
				}
			}
		})
	}
}
