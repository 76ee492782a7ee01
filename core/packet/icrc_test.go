package packet_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"net/netip"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/verbena-rdma/verbena/core/packet"
)

const hello = "04 30 FF FF 00 00 00 11 80 00 00 01 68 65 6C 6C 6F 00 00 00"

func envelope(source, dest string, id uint16) packet.Envelope {
	return packet.Envelope{
		Source: netip.AddrPortFrom(netip.MustParseAddr(source), 49152),
		Dest:   netip.AddrPortFrom(netip.MustParseAddr(dest), packet.UDPPort),
		ID:     id,
		Flags:  packet.DontFragment,
	}
}

var (
	overIPv4 = envelope("192.0.2.1", "192.0.2.2", 0x1234)
	overIPv6 = envelope("2001:db8::1", "2001:db8::2", 0)
)

func seal(e packet.Envelope, pkt []byte) []byte { return e.AppendICRC(slices.Clone(pkt), pkt) }

func TestICRCVectors(t *testing.T) {
	for _, tt := range []struct {
		name     string
		envelope packet.Envelope
		want     string
	}{
		{"IPv4", envelope("192.0.2.1", "192.0.2.2", 0), "C7 50 CF C1"},
		{"IPv4 with an identification", overIPv4, "56 F9 EB B8"},
		{"IPv4-mapped", envelope("::ffff:192.0.2.1", "::ffff:192.0.2.2", 0), "C7 50 CF C1"},
		{"IPv6", overIPv6, "13 30 F6 02"},
	} {
		t.Run(tt.name, func(t *testing.T) {
			pkt, datagram := unhex(t, hello), unhex(t, hello+tt.want)
			if got := seal(tt.envelope, pkt); !bytes.Equal(got, datagram) {
				t.Errorf("ICRC % X, want %s", got[len(pkt):], tt.want)
			}
			if got, err := tt.envelope.Check(datagram); err != nil || !bytes.Equal(got, pkt) {
				t.Errorf("Check = % x, %v", got, err)
			}
			blind := tt.envelope
			blind.ID = 0x7777
			if got, id, err := blind.CheckAnyID(datagram); err != nil || id != tt.envelope.ID || !bytes.Equal(got, pkt) {
				t.Errorf("CheckAnyID = % x, %#x, %v", got, id, err)
			}
		})
	}
}

func TestICRCCoversEveryBitButByteFourOfTheBTH(t *testing.T) {
	for _, e := range []packet.Envelope{overIPv4, overIPv6} {
		datagram := seal(e, unhex(t, hello))
		for bit := range 8 * len(datagram) {
			changed := slices.Clone(datagram)
			changed[bit/8] ^= 1 << (bit % 8)
			want := packet.ErrICRC
			if bit/8 == 4 {
				want = nil
			}
			if _, err := e.Check(changed); !errors.Is(err, want) {
				t.Errorf("%v, bit %d: Check = %v, want %v", e.Dest, bit, err, want)
			}
			if _, _, err := e.CheckAnyID(changed); !errors.Is(err, want) {
				t.Errorf("%v, bit %d: CheckAnyID = %v, want %v", e.Dest, bit, err, want)
			}
		}
	}
}

func TestICRCCoversTheEnvelope(t *testing.T) {
	datagram := seal(overIPv4, unhex(t, hello))
	for name, change := range map[string]func(*packet.Envelope){
		"source port":    func(e *packet.Envelope) { e.Source = netip.MustParseAddrPort("192.0.2.1:49153") },
		"source address": func(e *packet.Envelope) { e.Source = netip.MustParseAddrPort("192.0.2.9:49152") },
		"dest port":      func(e *packet.Envelope) { e.Dest = netip.MustParseAddrPort("192.0.2.2:4792") },
		"dest address":   func(e *packet.Envelope) { e.Dest = netip.MustParseAddrPort("192.0.2.9:4791") },
		"flags":          func(e *packet.Envelope) { e.Flags = 0 },
	} {
		e := overIPv4
		change(&e)
		if _, err := e.Check(datagram); !errors.Is(err, packet.ErrICRC) {
			t.Errorf("%s: Check = %v, want ErrICRC", name, err)
		}
		if _, _, err := e.CheckAnyID(datagram); !errors.Is(err, packet.ErrICRC) {
			t.Errorf("%s: CheckAnyID = %v, want ErrICRC", name, err)
		}
	}
	e := overIPv4
	e.ID++
	if _, err := e.Check(datagram); !errors.Is(err, packet.ErrICRC) {
		t.Errorf("identification: Check = %v, want ErrICRC", err)
	}
}

func TestIPv6HasNoIdentificationToBlame(t *testing.T) {
	pkt := unhex(t, hello)
	withoutID := overIPv4
	withoutID.ID = 0
	mismatch := overIPv4.ICRC(pkt) ^ withoutID.ICRC(pkt)
	datagram := binary.LittleEndian.AppendUint32(pkt, overIPv6.ICRC(pkt)^mismatch)
	if _, _, err := overIPv6.CheckAnyID(datagram); !errors.Is(err, packet.ErrICRC) {
		t.Errorf("got %v, want ErrICRC", err)
	}
}

func TestCheckRefusesShortDatagrams(t *testing.T) {
	for size := range packet.BTHLen + packet.ICRCLen {
		if _, err := overIPv4.Check(make([]byte, size)); !errors.Is(err, packet.ErrTruncated) {
			t.Errorf("%d bytes: Check = %v, want ErrTruncated", size, err)
		}
		if _, _, err := overIPv4.CheckAnyID(make([]byte, size)); !errors.Is(err, packet.ErrTruncated) {
			t.Errorf("%d bytes: CheckAnyID = %v, want ErrTruncated", size, err)
		}
	}
}

func TestEveryIdentificationIsFound(t *testing.T) {
	pkt := unhex(t, hello)
	for id := range 1 << 16 {
		sender := overIPv4
		sender.ID = uint16(id)
		if _, got, err := overIPv4.CheckAnyID(seal(sender, pkt)); err != nil || got != sender.ID {
			t.Fatalf("identification %#x: got %#x, %v", id, got, err)
		}
	}
}

func TestIdentificationIsFoundAtEveryLength(t *testing.T) {
	const largestUDPPayload = 65507
	longest := pattern(largestUDPPayload - packet.ICRCLen)
	for size := packet.BTHLen; size <= len(longest); size += 1 + size/1024 {
		if _, id, err := overIPv4.CheckAnyID(seal(overIPv4, longest[:size])); err != nil || id != overIPv4.ID {
			t.Fatalf("%d bytes: got %#x, %v", size, id, err)
		}
	}
}

// plainICRC writes the masked headers out and hashes them.
func plainICRC(e packet.Envelope, pkt []byte) uint32 {
	put := binary.BigEndian.AppendUint16
	udpLen := uint16(8 + len(pkt) + 4)
	b := bytes.Repeat([]byte{0xFF}, 8)
	if e.Dest.Addr().Is4() {
		b = put(put(put(append(b, 0x45, 0xFF), 20+udpLen), e.ID), uint16(e.Flags))
		b = append(b, 0xFF, 17, 0xFF, 0xFF)
	} else {
		b = append(put(append(b, 0x6F, 0xFF, 0xFF, 0xFF), udpLen), 17, 0xFF)
	}
	b = slices.Concat(b, e.Source.Addr().AsSlice(), e.Dest.Addr().AsSlice())
	b = put(put(put(put(b, e.Source.Port()), e.Dest.Port()), udpLen), 0xFFFF)
	return crc32.ChecksumIEEE(slices.Concat(b, pkt[:4], []byte{0xFF}, pkt[5:]))
}

func TestICRCMatchesItsDefinition(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		size := rapid.SampledFrom([]int{4, 16}).Draw(t, "address size")
		end := rapid.Custom(func(t *rapid.T) netip.AddrPort {
			addr, _ := netip.AddrFromSlice(rapid.SliceOfN(rapid.Byte(), size, size).Draw(t, "address"))
			return netip.AddrPortFrom(addr, rapid.Uint16().Draw(t, "port"))
		}).Filter(func(end netip.AddrPort) bool { return !end.Addr().Is4In6() })
		e := packet.Envelope{
			Source: end.Draw(t, "source"), Dest: end.Draw(t, "dest"),
			ID: rapid.Uint16().Draw(t, "ID"), Flags: packet.IPv4Flags(rapid.Uint16().Draw(t, "flags")),
		}
		pkt := encode(t, drawPacket(t))
		if got, want := e.ICRC(pkt), plainICRC(e, pkt); got != want {
			t.Fatalf("got %#x, want %#x", got, want)
		}
	})
}
