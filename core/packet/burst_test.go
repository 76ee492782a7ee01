package packet_test

import (
	"bytes"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/packet"
)

func TestCount(t *testing.T) {
	for size, want := range map[int]int{0: 1, 1: 1, 1024: 1, 1025: 2, 2048: 2, 2049: 3, 8 << 20: 8192} {
		if got := packet.Count(size, 1024); got != want {
			t.Errorf("%d bytes take %d packets, want %d", size, got, want)
		}
	}
}

func TestSyndromeParts(t *testing.T) {
	for _, tt := range []struct {
		syndrome, kind packet.Syndrome
		code           uint8
	}{
		{0x1F, packet.SyndromeAck, 31},
		{0x2E, packet.SyndromeRNR, 14},
		{0x62, packet.NakSequence, 2},
	} {
		if kind, code := tt.syndrome.Kind(), tt.syndrome.Code(); kind != tt.kind || code != tt.code {
			t.Errorf("%#x is kind %#x code %d, want %#x and %d", tt.syndrome, kind, code, tt.kind, tt.code)
		}
	}
}

func TestMessageIsCutAtTheMTU(t *testing.T) {
	type sent struct {
		opcode     packet.Opcode
		psn        ib.PSN
		size, pad  int
		ackRequest bool
	}
	for _, tt := range []struct {
		name      string
		op        packet.Op
		psn       ib.PSN
		size      int
		immediate bool
		want      []sent
	}{
		{"one byte over two packets", packet.OpSend, 7, 2049, false, []sent{
			{0x00, 7, 1024, 0, false}, {0x01, 8, 1024, 0, false}, {0x02, 9, 1, 3, true},
		}},
		{"across the PSN wrap", packet.OpWrite, 0xFFFFFE, 4096, true, []sent{
			{0x06, 0xFFFFFE, 1024, 0, false}, {0x07, 0xFFFFFF, 1024, 0, false},
			{0x07, 0, 1024, 0, false}, {0x09, 1, 1024, 0, true},
		}},
		{"exactly one MTU", packet.OpReadResponse, 7, 1024, false, []sent{{0x10, 7, 1024, 0, true}}},
		{"empty", packet.OpSend, 7, 0, true, []sent{{0x05, 7, 0, 0, true}}},
	} {
		message := packet.Burst{
			Service: ib.RC, Op: tt.op, First: true, Last: true, AckRequest: true,
			HasImmediate: tt.immediate, PSN: tt.psn, MTU: 1024, Payload: pattern(tt.size),
		}
		var got []sent
		var received []byte
		for i := range message.Packets() {
			pkt := encode(t, message.Packet(ib.PSN24, i))
			bth, payload := packet.BTH(pkt), decode(t, pkt).Payload
			got = append(got, sent{bth.Opcode(), bth.PSN(), len(payload), bth.Pad(), bth.AckRequest()})
			received = append(received, payload...)
		}
		if !slices.Equal(got, tt.want) {
			t.Errorf("%s:\n got %v\nwant %v", tt.name, got, tt.want)
		}
		if !bytes.Equal(received, message.Payload) {
			t.Errorf("%s: the payloads do not add up to the message", tt.name)
		}
	}
}

func TestNarrowKeepsWhatBelongsToTheEndsThatRemain(t *testing.T) {
	payload := pattern(1000)
	whole := packet.Burst{
		First: true, Last: true, Solicited: true, AckRequest: true, HasImmediate: true, HasInvalidate: true,
		PSN: 0xFFFFFF, MTU: 256, Payload: payload,
	}
	for _, tt := range []struct {
		space    ib.PSNSpace
		from, to int
		want     packet.Burst
	}{
		{ib.PSN24, 0, 4, whole},
		{ib.PSN24, 0, 3, packet.Burst{First: true, PSN: 0xFFFFFF, MTU: 256, Payload: payload[:768]}},
		{ib.PSN24, 1, 3, packet.Burst{PSN: 0, MTU: 256, Payload: payload[256:768]}},
		{ib.PSN31, 1, 3, packet.Burst{PSN: 0x1000000, MTU: 256, Payload: payload[256:768]}},
		{ib.PSN24, 3, 4, packet.Burst{
			Last: true, Solicited: true, AckRequest: true, HasImmediate: true, HasInvalidate: true,
			PSN: 2, MTU: 256, Payload: payload[768:],
		}},
	} {
		got := whole
		got.Narrow(tt.space, tt.from, tt.to)
		assertSame(t, got, tt.want)
	}
}

func TestNarrowedBurstHoldsTheSamePackets(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		space := rapid.SampledFrom([]ib.PSNSpace{ib.PSN24, ib.PSN31}).Draw(t, "space")
		whole := drawPacket(t)
		whole.MTU = 256
		from := rapid.IntRange(0, whole.Packets()-1).Draw(t, "from")
		to := rapid.IntRange(from+1, whole.Packets()).Draw(t, "to")

		part := whole
		part.Narrow(space, from, to)
		if part.Packets() != to-from {
			t.Fatalf("%d packets remain, want %d", part.Packets(), to-from)
		}
		for i := range part.Packets() {
			assertSame(t, part.Packet(space, i), whole.Packet(space, from+i))
		}
	})
}

func TestPacketOfASinglePacketIsItself(t *testing.T) {
	for _, tt := range layouts {
		assertSame(t, tt.burst.Packet(ib.PSN24, 0), tt.burst)
	}
}
