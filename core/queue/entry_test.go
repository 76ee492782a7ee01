package queue

import (
	"bytes"
	"encoding/binary"
	"errors"
	"testing"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/must"
)

// at gives fixed-size values by their offsets.
type at map[int]any

func image(size int, values at) []byte {
	out := make([]byte, size)
	for offset, value := range values {
		if _, err := binary.Encode(out[offset:], binary.NativeEndian, value); err != nil {
			panic(err)
		}
	}
	return out
}

var (
	smallCap = ib.QPCap{SendWRs: 1, RecvWRs: 1, SendSGEs: 2, RecvSGEs: 2}
	twoSGEs  = []ib.SGE{{Addr: 0x1111111111, Length: 10, Key: 0x21}, {Addr: 0x2222222222, Length: 30, Key: 0x22}}
)

func TestSendLayout(t *testing.T) {
	for name, c := range map[string]struct {
		request SendWR
		slot    at
	}{
		"WRITE": {
			SendWR{ID: 1 << 40, Opcode: ib.WRWriteImm, Flags: ib.SendSignaled, Immediate: ib.Immediate{1, 2, 3, 4}, RemoteAddr: 1 << 41, RKey: 9, SGEs: twoSGEs},
			at{0: uint64(1 << 40), 12: uint32(1), 16: uint32(2), 20: []byte{1, 2, 3, 4}, 24: uint64(1 << 41), 32: uint32(9), 196: uint32(2), 208: twoSGEs},
		},
		"atomic": {
			SendWR{Opcode: ib.WRCompareSwap, RemoteAddr: 8, CompareAdd: 1 << 42, Swap: 1 << 43, RKey: 9, SGEs: twoSGEs[:1]},
			at{12: uint32(5), 24: uint64(8), 32: uint64(1 << 42), 40: uint64(1 << 43), 48: uint32(9), 196: uint32(1), 208: twoSGEs[0]},
		},
		"inline datagram": {
			SendWR{Opcode: ib.WRSend, Flags: ib.SendInline, DestQP: 17, QKey: 18, Address: 19, SGEs: []ib.SGE{}, Inline: []byte("hello")},
			at{12: uint32(2), 16: uint32(8), 24: uint32(17), 28: uint32(18), 36: uint32(19), 184: uint32(5), 208: []byte("hello")},
		},
	} {
		r, mem := fresh(t, OpenSend, SendShape(smallCap))
		r.Write(1, &c.request)
		must.Equal(t, name+" as written", mem[384+256:], image(256, c.slot))
		got := SendWR{Swap: 99, SGEs: make([]ib.SGE, 1, 2)}
		must.Equal(t, name+" error", r.Read(1, &got), nil)
		must.Equal(t, name+" as read", got, c.request)
	}
}

func TestSendsAsTheProviderWritesThem(t *testing.T) {
	for name, c := range map[string]struct {
		slot at
		want SendWR
		err  error
	}{
		"list with a wrong length": {slot: at{184: uint32(20), 196: uint32(2), 208: twoSGEs}, want: SendWR{SGEs: twoSGEs}},
		"inline without its flag":  {slot: at{184: uint32(2), 208: []byte("hi")}, want: SendWR{Flags: ib.SendInline, Inline: []byte("hi")}},
		"inline with a count": {
			slot: at{16: uint32(8), 184: uint32(48), 196: uint32(9)}, want: SendWR{Flags: ib.SendInline, Inline: make([]byte, 48)},
		},
		"inline beyond the slot": {slot: at{0: uint64(7), 184: uint32(49)}, want: SendWR{ID: 7, Flags: ib.SendInline}, err: ErrEntry},
		"list beyond the limit":  {slot: at{0: uint64(7), 196: uint32(3)}, want: SendWR{ID: 7}, err: ErrEntry},
	} {
		r, mem := fresh(t, OpenSend, SendShape(smallCap))
		copy(mem[384:], image(256, c.slot))
		got := SendWR{SGEs: make([]ib.SGE, 0, 2)}
		must.Equal(t, name+" error", r.Read(0, &got), c.err)
		c.want.SGEs = append([]ib.SGE{}, c.want.SGEs...)
		must.Equal(t, name, got, c.want)
	}
}

func TestRecvLayout(t *testing.T) {
	r, mem := fresh(t, OpenRecv, RecvShape(smallCap))
	want := RecvWR{ID: 1 << 40, SGEs: twoSGEs}
	r.Write(1, &want)
	must.Equal(t, "as written", mem[384+128:], image(128, at{
		0: uint64(1 << 40), 28: uint32(2),
		40: uint64(0x1111111111), 48: uint32(10), 52: uint32(0x21), 56: uint64(0x2222222222), 64: uint32(30), 68: uint32(0x22),
	}))
	got := RecvWR{SGEs: make([]ib.SGE, 0, 32)}
	must.Equal(t, "error", r.Read(1, &got), nil)
	must.Equal(t, "as read", got, want)

	native.PutUint32(mem[384+128+28:], 6)
	must.Equal(t, "list beyond the slot", r.Read(1, &got), ErrEntry)
}

func TestCompletionLayout(t *testing.T) {
	r, mem := fresh(t, OpenCompletion, CompletionShape(1))
	want := Completion{
		ID: 1 << 40, Status: ib.WCFlushed, Opcode: ib.WCRecv, Bytes: 3, Immediate: ib.Immediate{1, 2, 3, 4}, QP: 17, SourceQP: 18,
		Flags: ib.WCWithImm, PKeyIndex: 19, SLID: 20, SL: 21, Port: 22,
	}
	copy(mem, bytes.Repeat([]byte{0xFF}, len(mem)))
	r.Write(1, &want)
	must.Equal(t, "as written", mem[384+64:][:48], image(48, at{
		0: uint64(1 << 40), 8: uint32(5), 12: uint32(128), 20: uint32(3), 24: []byte{1, 2, 3, 4}, 28: uint32(17), 32: uint32(18),
		36: uint32(2), 40: uint16(19), 42: uint16(20), 44: uint8(21), 46: uint8(22),
	}))
	must.Equal(t, "as read", r.Read(1), want)
}

func FuzzScribbledRing(f *testing.F) {
	f.Add(image(640, at{128: uint32(1), 384 + 196: uint32(2), 384 + 28: uint32(2)}), uint32(0), uint8(2))
	f.Add(image(640, at{384 + 184: uint32(48)}), uint32(2), uint8(0))
	f.Add(bytes.Repeat([]byte{0xFF}, 896), ^uint32(0), uint8(255))
	f.Fuzz(func(t *testing.T, scribble []byte, index uint32, limit uint8) {
		sends, sendMem := fresh(t, OpenSend, SendShape(smallCap))
		recvs, recvMem := fresh(t, OpenRecv, RecvShape(smallCap))
		copy(sendMem, scribble)
		copy(recvMem, scribble)
		producer, _ := sends.Producer()
		consumer, _ := sends.Consumer()
		if max(producer, consumer) > 1 {
			t.Fatalf("indices %d and %d in a ring of two slots", producer, consumer)
		}

		send, recv := SendWR{SGEs: make([]ib.SGE, 0, limit)}, RecvWR{SGEs: make([]ib.SGE, 0, limit)}
		for _, err := range []error{sends.Read(Index(index), &send), recvs.Read(Index(index), &recv)} {
			if err != nil && !errors.Is(err, ErrEntry) {
				t.Fatal(err)
			}
		}
		must.Equal(t, "room for lists", []int{cap(send.SGEs), cap(recv.SGEs)}, []int{int(limit), int(limit)})
		if len(send.SGEs)*SGELen+len(send.Inline) > 256-208 || len(recv.SGEs)*SGELen > 128-40 {
			t.Fatalf("%+v or %+v is larger than its slot", send, recv)
		}
	})
}
