package packet_test

import (
	"bytes"
	"reflect"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/packet"
)

// joined passes packets through a Joiner, and returns copies of its bursts.
func joined(size int, packets []packet.Burst) (bursts []packet.Burst) {
	j := packet.NewJoiner(ib.PSN24, size, func(b *packet.Burst) {
		kept := *b
		kept.Payload = bytes.Clone(b.Payload)
		bursts = append(bursts, kept)
	})
	for _, p := range packets {
		j.Add(&p)
	}
	j.Flush()
	return bursts
}

func packetsOf(bursts ...packet.Burst) (packets []packet.Burst) {
	for _, b := range bursts {
		for i := range b.Packets() {
			packets = append(packets, b.Packet(ib.PSN24, i))
		}
	}
	return packets
}

func wholeWrite(psn ib.PSN, size int) packet.Burst {
	payload := make([]byte, size)
	for i := range payload {
		payload[i] = byte(i % 251)
	}
	return packet.Burst{
		Service: ib.RC, Op: packet.OpWrite, First: true, Last: true, AckRequest: true, DestQP: 17, PSN: psn,
		Addr: 0x1000, RKey: 7, Length: uint32(size), HasImmediate: true, Immediate: ib.Immediate{1, 2, 3, 4}, MTU: 256, Payload: payload,
	}
}

func TestJoinerUndoesCuttingAcrossThePSNWrap(t *testing.T) {
	whole := wholeWrite(0xFFFFFE, 1100)
	if got := joined(4096, packetsOf(whole)); !reflect.DeepEqual(got, []packet.Burst{whole}) {
		t.Fatalf("got %+v\nwant %+v", got, whole)
	}
}

func TestJoinerBreaksARunAtAnyDifference(t *testing.T) {
	for name, change := range map[string]func(*packet.Burst){
		"gap":       func(p *packet.Burst) { p.PSN++ },
		"QP":        func(p *packet.Burst) { p.DestQP++ },
		"source":    func(p *packet.Burst) { p.Source[15] = 9 },
		"operation": func(p *packet.Burst) { p.Op = packet.OpSend },
		"service":   func(p *packet.Burst) { p.Service = ib.UC },
		"partition": func(p *packet.Burst) { p.PKey = 0x8001 },
		"first":     func(p *packet.Burst) { p.First = true },
		"longer":    func(p *packet.Burst) { p.Payload = make([]byte, 260) },
		"empty":     func(p *packet.Burst) { p.Payload = nil },
	} {
		packets := packetsOf(wholeWrite(5, 512))
		change(&packets[1])
		if got := joined(4096, packets); len(got) != 2 {
			t.Errorf("%s: %d bursts, want 2", name, len(got))
		}
	}
}

func TestJoinerKeepsEveryPacketInOrder(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var packets []packet.Burst
		for _, size := range rapid.SliceOfN(rapid.IntRange(0, 3000), 1, 4).Draw(t, "sizes") {
			packets = append(packets, packetsOf(wholeWrite(ib.PSN(len(packets)), size))...)
		}
		packets = slices.DeleteFunc(packets, func(packet.Burst) bool { return rapid.IntRange(0, 9).Draw(t, "lost") == 0 })
		limit := rapid.IntRange(256, 4096).Draw(t, "limit")

		bursts := joined(limit, packets)
		if i := slices.IndexFunc(bursts, func(b packet.Burst) bool { return len(b.Payload) > limit }); i >= 0 {
			t.Fatalf("a burst has %d bytes", len(bursts[i].Payload))
		}
		if !slices.EqualFunc(packetsOf(bursts...), packets, func(a, b packet.Burst) bool {
			return a.PSN == b.PSN && a.First == b.First && a.Last == b.Last && a.HasImmediate == b.HasImmediate && bytes.Equal(a.Payload, b.Payload)
		}) {
			t.Fatal("cutting the bursts again does not give the packets")
		}
	})
}
