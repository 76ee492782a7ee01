package packet_test

import (
	"bytes"
	"errors"
	"testing"

	"pgregory.net/rapid"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/packet"
)

// layouts has every header at least once, and no two fields alike.
var layouts = []struct {
	name  string
	wire  string
	burst packet.Burst
}{
	{
		"send", "04 30 FFFF 00 000011 80 000001 68656C6C6F 000000",
		packet.Burst{
			Service: ib.RC, Op: packet.OpSend, First: true, Last: true, AckRequest: true,
			PKey: 0xFFFF, DestQP: 0x11, PSN: 1, Payload: []byte("hello"),
		},
	},
	{
		"send with invalidate", "16 A0 8001 C0 ABCDEF 00 FEDCBA 11223344 0102 0000",
		packet.Burst{
			Service: ib.RC, Op: packet.OpSend, Last: true, Solicited: true, Flags: 0xC0,
			PKey: 0x8001, DestQP: 0xABCDEF, PSN: 0xFEDCBA,
			HasInvalidate: true, Invalidate: 0x11223344, Payload: []byte{1, 2},
		},
	},
	{
		"write with immediate", "2B 50 0000 00 000000 00 000000 0102030405060708 090A0B0C 00000003 A1A2A3A4 616263 00",
		packet.Burst{
			Service: ib.UC, Op: packet.OpWrite, First: true, Last: true, Migrated: true,
			Addr: 0x0102030405060708, RKey: 0x090A0B0C, Length: 3,
			HasImmediate: true, Immediate: ib.Immediate{0xA1, 0xA2, 0xA3, 0xA4}, Payload: []byte("abc"),
		},
	},
	{
		"read response", "0D 00 0000 00 000000 00 000000 1F 010203 61626364",
		packet.Burst{
			Service: ib.RC, Op: packet.OpReadResponse, First: true,
			Syndrome: packet.AckUnlimited, MSN: 0x010203, Payload: []byte("abcd"),
		},
	},
	{
		"NAK", "11 00 0000 00 000000 00 000000 62 000007",
		packet.Burst{Service: ib.RC, Op: packet.OpAck, First: true, Last: true, Syndrome: packet.NakRemoteAccess, MSN: 7},
	},
	{
		"compare-swap", "13 00 0000 00 000000 00 000000 0102030405060708 090A0B0C 1112131415161718 2122232425262728",
		packet.Burst{
			Service: ib.RC, Op: packet.OpCompareSwap, First: true, Last: true,
			Addr: 0x0102030405060708, RKey: 0x090A0B0C, Swap: 0x1112131415161718, Compare: 0x2122232425262728,
		},
	},
	{
		"fetch-add", "14 00 0000 00 000000 00 000000 0000000000000008 00000100 0000000000000005 0000000000000000",
		packet.Burst{Service: ib.RC, Op: packet.OpFetchAdd, First: true, Last: true, Addr: 8, RKey: 0x100, Swap: 5},
	},
	{
		"atomic result", "12 00 0000 00 000000 00 000000 1F 000009 3132333435363738",
		packet.Burst{
			Service: ib.RC, Op: packet.OpAtomicAck, First: true, Last: true,
			Syndrome: packet.AckUnlimited, MSN: 9, Original: 0x3132333435363738,
		},
	},
	{
		"datagram with immediate", "65 00 0000 00 000001 00 000000 80010000 00 123456 A1A2A3A4",
		packet.Burst{
			Service: ib.UD, Op: packet.OpSend, First: true, Last: true, DestQP: ib.GSIQPN,
			QKey: ib.GSIQKey, SourceQP: 0x123456, HasImmediate: true, Immediate: ib.Immediate{0xA1, 0xA2, 0xA3, 0xA4},
		},
	},
}

func TestWireLayout(t *testing.T) {
	for _, tt := range layouts {
		t.Run(tt.name, func(t *testing.T) {
			wire := unhex(t, tt.wire)
			assertSame(t, decode(t, wire), tt.burst)
			if got := encode(t, tt.burst); !bytes.Equal(got, wire) {
				t.Errorf("encoded\n got % x\nwant % x", got, wire)
			}
		})
	}
}

func TestDecodeKeepsOnlyTheRouteOfAReusedBurst(t *testing.T) {
	route := packet.Route{Source: ib.GID{1}, Dest: ib.GID{2}, HopLimit: 64}
	for _, before := range layouts {
		for _, after := range layouts {
			b := before.burst
			b.Route, b.MTU, b.VendorHeader = route, 256, [6]uint32{1}
			if err := packet.Decode(unhex(t, after.wire), &b); err != nil {
				t.Fatal(err)
			}
			want := after.burst
			want.Route = route
			assertSame(t, b, want)
		}
	}
}

func TestDecodeAliasesThePayload(t *testing.T) {
	wire := unhex(t, layouts[0].wire)
	b := decode(t, wire)
	wire[packet.BTHLen] = 'j'
	if string(b.Payload) != "jello" {
		t.Errorf("payload %q is a copy", b.Payload)
	}
}

func TestDecodeIgnoresReservedBitsAndPadContents(t *testing.T) {
	got := decode(t, unhex(t, "64 30 0000 00 000000 7F 000001 00000000 FF 000002 61 EEEEEE"))
	assertSame(t, got, packet.Burst{
		Service: ib.UD, Op: packet.OpSend, First: true, Last: true, PSN: 1, SourceQP: 2, Payload: []byte("a"),
	})
}

func TestDecodeRefuses(t *testing.T) {
	for _, tt := range []struct {
		name, wire string
		want       error
	}{
		{"version 1", "04 01 FFFF 00 000011 80 000001", packet.ErrVersion},
		{"version 8", "04 08 FFFF 00 000011 80 000001", packet.ErrVersion},
		{"pad with no payload", "04 10 FFFF 00 000011 80 000001", packet.ErrPad},
		{"pad that would eat a header", "11 30 FFFF 00 000011 00 000001 1F000000", packet.ErrPad},
		{"payload without its pad", "04 00 FFFF 00 000011 80 000001 68656C6C6F", packet.ErrPad},
		{"ACK with a payload", "11 00 FFFF 00 000011 00 000001 1F000000 61626364", packet.ErrPayload},
	} {
		if err := packet.Decode(unhex(t, tt.wire), new(packet.Burst)); !errors.Is(err, tt.want) {
			t.Errorf("%s: got %v, want %v", tt.name, err, tt.want)
		}
	}
}

func TestDecodeRefusesEveryUnknownOpcodeAndEveryCutHeader(t *testing.T) {
	var b packet.Burst
	for i := range 256 {
		opcode := packet.Opcode(i)
		service, facts := factsOf(opcode)
		if service == 0 {
			if err := packet.Decode(bare(opcode, 64), &b); !errors.Is(err, packet.ErrOpcode) {
				t.Errorf("opcode %#x: got %v, want ErrOpcode", i, err)
			}
		}
		for size := range facts.headerLen {
			if err := packet.Decode(bare(opcode, size), &b); !errors.Is(err, packet.ErrTruncated) {
				t.Errorf("opcode %#x in %d bytes: got %v, want ErrTruncated", i, size, err)
			}
		}
	}
}

func TestAppendRefuses(t *testing.T) {
	for _, tt := range []struct {
		name  string
		burst packet.Burst
		want  error
	}{
		{"empty burst", packet.Burst{}, packet.ErrOpcode},
		{"unknown service", packet.Burst{Service: 200, Op: packet.OpSend}, packet.ErrOpcode},
		{"vendor opcode", packet.Burst{Service: ib.RC, Op: packet.OpVendor}, packet.ErrOpcode},
		{"READ on UC", packet.Burst{Service: ib.UC, Op: packet.OpReadRequest}, packet.ErrOpcode},
		{"part of a datagram", packet.Burst{Service: ib.UD, Op: packet.OpSend, First: true}, packet.ErrOpcode},
		{"invalidate on UC", packet.Burst{Service: ib.UC, Op: packet.OpSend, Last: true, HasInvalidate: true}, packet.ErrOpcode},
		{
			"immediate and invalidate",
			packet.Burst{Service: ib.RC, Op: packet.OpSend, Last: true, HasImmediate: true, HasInvalidate: true},
			packet.ErrOpcode,
		},
		{"ACK with a payload", packet.Burst{Service: ib.RC, Op: packet.OpAck, Payload: pattern(4)}, packet.ErrPayload},
		{"two packets", packet.Burst{Service: ib.RC, Op: packet.OpSend, MTU: 256, Payload: pattern(257)}, packet.ErrManyPackets},
	} {
		got, err := packet.Append([]byte("kept"), &tt.burst)
		if !errors.Is(err, tt.want) || string(got) != "kept" {
			t.Errorf("%s: got %q, %v; want \"kept\", %v", tt.name, got, err, tt.want)
		}
	}
}

func TestAppendIgnoresWhatThePacketDoesNotCarry(t *testing.T) {
	for _, tt := range []struct {
		name  string
		burst packet.Burst
		wire  string
	}{
		{
			"ends of an ACK", packet.Burst{Service: ib.RC, Op: packet.OpAck},
			"11 00 0000 00 000000 00 000000 00 000000",
		},
		{
			"RETH and immediate of a middle packet",
			packet.Burst{Service: ib.RC, Op: packet.OpWrite, Addr: 1, HasImmediate: true},
			"07 00 0000 00 000000 00 000000",
		},
		{
			"bits above 24",
			packet.Burst{Service: ib.RC, Op: packet.OpAck, DestQP: 0xFF000001, PSN: 0xFF000002, MSN: 0xFF000003},
			"11 00 0000 00 000001 00 000002 00 000003",
		},
	} {
		if got := encode(t, tt.burst); !bytes.Equal(got, unhex(t, tt.wire)) {
			t.Errorf("%s: got % x, want %s", tt.name, got, tt.wire)
		}
	}
}

func TestAppendZeroesThePadOfAUsedBuffer(t *testing.T) {
	used := bytes.Repeat([]byte{0xEE}, 64)
	got, err := packet.Append(used[:2], &layouts[0].burst)
	if want := unhex(t, "EEEE"+layouts[0].wire); err != nil || !bytes.Equal(got, want) {
		t.Errorf("got % x, %v; want % x", got, err, want)
	}
}

// drawPacket returns a burst of one packet with only the fields that it carries.
func drawPacket(t *rapid.T) packet.Burst {
	flag := func(name string) bool { return rapid.Bool().Draw(t, name) }
	number := func(name string, bits int) uint64 { return rapid.Uint64Max(1<<bits-1).Draw(t, name) }

	b := packet.Burst{
		Service: ib.RC, Op: packet.Op(rapid.IntRange(int(packet.OpSend), int(packet.OpAtomicWrite)).Draw(t, "op")),
		First: true, Last: true,
		Solicited: flag("solicited"), AckRequest: flag("ack request"), Migrated: flag("migrated"),
		Flags: uint8(number("flags", 8)), PKey: ib.PKey(number("P_Key", 16)),
		DestQP: ib.QPN(number("QP", 24)), PSN: ib.PSN(number("PSN", 24)),
	}
	isSend, isWrite := b.Op == packet.OpSend, b.Op == packet.OpWrite
	if isSend || isWrite || b.Op == packet.OpReadResponse {
		b.First, b.Last = flag("first"), flag("last")
		b.Payload = pattern(rapid.IntRange(0, 4096).Draw(t, "size"))
	}
	switch {
	case isSend && b.First && b.Last && flag("UD"):
		b.Service, b.QKey, b.SourceQP = ib.UD, ib.QKey(number("Q_Key", 32)), ib.QPN(number("source QP", 24))
	case (isSend || isWrite) && flag("UC"):
		b.Service = ib.UC
	}
	switch {
	case (isSend || isWrite) && b.Last && flag("immediate"):
		b.HasImmediate, b.Immediate = true, ib.Immediate(rapid.SliceOfN(rapid.Byte(), 4, 4).Draw(t, "data"))
	case isSend && b.Last && b.Service == ib.RC && flag("invalidate"):
		b.HasInvalidate, b.Invalidate = true, ib.Key(number("key", 32))
	}
	switch {
	case b.Op == packet.OpAtomicWrite:
		b.Payload = pattern(8)
		fallthrough
	case isWrite && b.First, b.Op == packet.OpReadRequest:
		b.Addr, b.RKey, b.Length = number("address", 64), ib.Key(number("R_Key", 32)), uint32(number("length", 32))
	case b.Op == packet.OpCompareSwap, b.Op == packet.OpFetchAdd:
		b.Addr, b.RKey = number("address", 64), ib.Key(number("R_Key", 32))
		b.Swap, b.Compare = number("swap", 64), number("compare", 64)
	case b.Op == packet.OpAtomicAck:
		b.Original = number("original", 64)
		fallthrough
	case b.Op == packet.OpAck, b.Op == packet.OpReadResponse && (b.First || b.Last):
		b.Syndrome, b.MSN = packet.Syndrome(number("syndrome", 8)), uint32(number("MSN", 24))
	}
	return b
}

func TestRoundTrip(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		b := drawPacket(t)
		assertSame(t, decode(t, encode(t, b)), b)
	})
}

func FuzzDecode(f *testing.F) {
	for _, tt := range layouts {
		f.Add(unhex(f, tt.wire))
	}
	f.Fuzz(func(t *testing.T, pkt []byte) {
		var b packet.Burst
		if packet.Decode(pkt, &b) != nil {
			return
		}
		// Reserved bits are lost, so the bytes may differ but not their meaning.
		again := encode(t, b)
		if len(again) != len(pkt) {
			t.Fatalf("% x comes back as % x", pkt, again)
		}
		assertSame(t, decode(t, again), b)
	})
}
