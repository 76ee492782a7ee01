package packet_test

import (
	"testing"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/packet"
)

func writeOf(size, mtu int) packet.Burst {
	return packet.Burst{Service: ib.RC, Op: packet.OpWrite, First: true, Last: true, MTU: mtu, Payload: pattern(size)}
}

func TestDataPathDoesNotAllocate(t *testing.T) {
	bursts := []packet.Burst{writeOf(10000, 4096)}
	for _, tt := range layouts {
		bursts = append(bursts, tt.burst)
	}
	buf := make([]byte, 0, packet.MaxHeaderLen+4096+packet.ICRCLen)
	sendAndReceive := func(e packet.Envelope, b packet.Burst) {
		pkt, err := packet.Append(buf, &b)
		if err != nil {
			t.Fatal(err)
		}
		datagram := e.AppendICRC(pkt, pkt)
		if _, err = e.Check(datagram); err != nil {
			t.Fatal(err)
		}
		if pkt, _, err = e.CheckAnyID(datagram); err != nil {
			t.Fatal(err)
		}
		var received packet.Burst
		if err = packet.Decode(pkt, &received); err != nil {
			t.Fatal(err)
		}
		if packet.Decode(pkt[:5], &received) == nil {
			t.Fatal("a cut packet decodes")
		}
	}
	allocations := testing.AllocsPerRun(20, func() {
		for _, burst := range bursts {
			for i := range burst.Packets() {
				sendAndReceive(overIPv4, burst.Packet(ib.PSN24, i))
				sendAndReceive(overIPv6, burst.Packet(ib.PSN24, i))
			}
		}
	})
	if allocations != 0 {
		t.Errorf("%v allocations, want none", allocations)
	}
}

func BenchmarkSend(b *testing.B) {
	burst := writeOf(64<<10, 4096)
	var buf []byte
	b.SetBytes(int64(len(burst.Payload)))
	for b.Loop() {
		for i := range burst.Packets() {
			one := burst.Packet(ib.PSN24, i)
			pkt, err := packet.Append(buf[:0], &one)
			if err != nil {
				b.Fatal(err)
			}
			buf = overIPv4.AppendICRC(pkt, pkt)
		}
	}
}

func BenchmarkReceive(b *testing.B) {
	for name, id := range map[string]uint16{"ID zero": 0, "ID to find": 0x1234} {
		b.Run(name, func(b *testing.B) {
			e := envelope("192.0.2.1", "192.0.2.2", id)
			datagram := seal(e, encode(b, writeOf(1024, 0)))
			var burst packet.Burst
			b.SetBytes(1024)
			for b.Loop() {
				pkt, _, err := e.CheckAnyID(datagram)
				if err != nil {
					b.Fatal(err)
				}
				if err := packet.Decode(pkt, &burst); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
