package queue

import (
	"errors"
	"runtime"
	"testing"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/must"
)

// fresh opens a ring in memory that is exactly big enough.
func fresh[R any](t testing.TB, open func([]byte, Geometry) (R, error), g Geometry) (*R, []byte) {
	t.Helper()
	mem := make([]byte, g.Size())
	ring, err := open(mem, g)
	if err != nil {
		t.Fatal(err)
	}
	return &ring, mem
}

func TestShapes(t *testing.T) {
	for name, c := range map[string]struct {
		got            Geometry
		slotLog2, mask uint32
	}{
		"no entries":           {CompletionShape(0), 6, 0},
		"just fits":            {CompletionShape(7), 6, 7},
		"one slot stays free":  {CompletionShape(8), 6, 15},
		"smallest send slot":   {SendShape(ib.QPCap{SendWRs: 1, SendSGEs: 3, InlineBytes: MinInline}), 8, 1},
		"list sets the slot":   {SendShape(ib.QPCap{SendWRs: 1, SendSGEs: 4}), 9, 1},
		"inline sets the slot": {SendShape(ib.QPCap{SendWRs: 1, InlineBytes: MinInline + 1}), 9, 1},
		"small receive":        {RecvShape(ib.QPCap{RecvWRs: 2, RecvSGEs: 1}), 6, 3},
		"larger receive":       {RecvShape(ib.QPCap{RecvWRs: 2, RecvSGEs: 2}), 7, 3},
	} {
		must.Equal(t, name, c.got, Geometry{SlotLog2: c.slotLog2, Mask: c.mask})
	}
	must.Equal(t, "size", CompletionShape(7).Size(), 384+8*64)
}

func TestOpenRefusesBadGeometry(t *testing.T) {
	mem := make([]byte, 1<<18)
	last := uint64(len(mem)) - 384 - 2*256
	if _, err := OpenSend(mem, Geometry{Offset: last, SlotLog2: 8, Mask: 1}); err != nil {
		t.Errorf("a ring that ends with the memory: %v", err)
	}
	for name, g := range map[string]Geometry{
		"slot under an entry": {SlotLog2: 5, Mask: 1},
		"slot too large":      {SlotLog2: 17},
		"shift overflows":     {SlotLog2: 64, Mask: 1},
		"mask with a hole":    {SlotLog2: 8, Mask: 5},
		"mask too large":      {SlotLog2: 8, Mask: 1<<32 - 1},
		"misaligned":          {Offset: 4, SlotLog2: 8, Mask: 1},
		"ends outside":        {Offset: last + 8, SlotLog2: 8, Mask: 1},
		"offset wraps":        {Offset: 1<<64 - 8, SlotLog2: 8, Mask: 1},
	} {
		_, sendErr := OpenSend(mem, g)
		_, recvErr := OpenRecv(mem, g)
		_, completionErr := OpenCompletion(mem, g)
		for _, err := range []error{sendErr, recvErr, completionErr} {
			if !errors.Is(err, ErrGeometry) {
				t.Errorf("%s: got %v, want ErrGeometry", name, err)
			}
		}
	}
}

func TestHeaderLayout(t *testing.T) {
	r, mem := fresh(t, OpenCompletion, CompletionShape(7))
	r.SetProducer(5)
	r.SetConsumer(3)
	must.Equal(t, "indices", mem[:384], image(384, at{128: uint32(5), 256: uint32(3)}))
	r.Format()
	must.Equal(t, "formatted header", mem[:384], image(384, at{0: uint32(6), 4: uint32(7)}))
}

func TestIndicesWrapAndOneSlotStaysFree(t *testing.T) {
	r, _ := fresh(t, OpenCompletion, CompletionShape(3))
	must.Equal(t, "capacity", r.Capacity(), 3)
	r.SetConsumer(2)
	for held, i := range []Index{2, 3, 0, 1} {
		must.Equal(t, "entries", r.Between(2, i), uint32(held))
		must.Equal(t, "full", r.Full(i), held == 3)
		must.Equal(t, "next", r.Next(i), (i+1)%4)
	}
}

func TestStoredIndicesAreNotTrusted(t *testing.T) {
	r, mem := fresh(t, OpenCompletion, CompletionShape(3))
	copy(mem, image(384, at{0: uint32(30), 4: ^uint32(0), 128: uint32(4), 256: uint32(3)}))
	producer, ok := r.Producer()
	must.Equal(t, "producer", producer, 0)
	must.Equal(t, "producer is valid", ok, false)
	consumer, ok := r.Consumer()
	must.Equal(t, "consumer", consumer, 3)
	must.Equal(t, "consumer is valid", ok, true)
	must.Equal(t, "capacity", r.Capacity(), 3)
}

func TestEntriesCrossThreadsInOrder(t *testing.T) {
	const count = 5000
	r, _ := fresh(t, OpenCompletion, CompletionShape(7))
	go func() {
		for id, i := uint64(0), Index(0); id < count && t.Context().Err() == nil; runtime.Gosched() {
			for ; id < count && !r.Full(i); id++ {
				r.Write(i, &Completion{ID: id})
				i = r.Next(i)
				r.SetProducer(i)
			}
		}
	}()
	for id, i := uint64(0), Index(0); id < count; runtime.Gosched() {
		for end, _ := r.Producer(); i != end; id++ {
			must.Equal(t, "entry", r.Read(i).ID, id)
			i = r.Next(i)
			r.SetConsumer(i)
		}
	}
}
