package adapter_test

import (
	"errors"
	"syscall"
	"testing"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/queue"
	"github.com/verbena-rdma/verbena/drivers/roce"
	"github.com/verbena-rdma/verbena/plugins"
	"github.com/verbena-rdma/verbena/plugins/adapter"
)

// placed puts a ring in the n'th place beyond those that a program has.
func placed(g queue.Geometry, n uint64) queue.Geometry {
	g.Offset = 1<<30 + n*queue.Align
	return g
}

var group = ib.GID{0xFF, 0x0E, 15: 1}

func TestOptionalCommandsCanBeRepeatedAndOutliveTheDriver(t *testing.T) {
	b := newBench(t, roce.New())
	b.twice = true
	one, _ := b.pair()
	id, shape := one.open.Context, queue.RecvShape(ib.QPCap{RecvWRs: 7, RecvSGEs: 1})
	arm := plugins.ModifySRQ{Context: id, SRQ: 1, Ring: placed(shape, 1), Entries: 7, SetLimit: true, Limit: 5, Serial: 1}
	for _, command := range []plugins.Command{
		plugins.CreateSRQ{Context: id, SRQ: 1, Ring: placed(shape, 0), SGEs: 1}, arm,
		plugins.ResizeCQ{Context: id, CQ: completions, Ring: placed(queue.CompletionShape(7), 2), Entries: 7},
		plugins.AllocMW{Context: id, PD: 1, Key: 0x7700, Type: ib.WindowType2},
		plugins.AttachMulticast{Context: id, QP: queuePair, Group: group},
	} {
		b.do(command)
	}
	b.succeed(roce.New())

	// With the same serial it is a repeat, whatever it says.
	arm.Limit = 1
	b.do(arm)
	if limit := b.do(plugins.QuerySRQ{Context: id, SRQ: 1}).Limit; limit != 5 {
		t.Errorf("the limit is %d, want 5", limit)
	}
	b.do(plugins.DetachMulticast{Context: id, QP: queuePair, Group: group})
	b.do(plugins.DeallocMW{Context: id, Key: 0x7700})
	b.do(plugins.DestroySRQ{Context: id, SRQ: 1})
	if _, err := b.try(plugins.QuerySRQ{Context: id, SRQ: 1}); !errors.Is(err, syscall.EINVAL) {
		t.Errorf("querying a destroyed queue: %v", err)
	}
}

func TestBadOptionalCommandsChangeNothing(t *testing.T) {
	b := newBench(t, adapter.New(newCable(0)))
	one, two := b.pair()
	id, ring := one.open.Context, placed(queue.RecvShape(ib.QPCap{RecvWRs: 7, RecvSGEs: 1}), 0)
	noSRQ := one.createQP
	noSRQ.QP, noSRQ.QPN, noSRQ.SRQ = 2, 99, 9
	b.do(plugins.CreateSRQ{Context: id, SRQ: 1, Ring: ring, SGEs: 1})
	for command, want := range map[plugins.Command]syscall.Errno{
		noSRQ:                                                        syscall.EINVAL,
		plugins.CreateSRQ{Context: id, SRQ: 2}:                       syscall.EINVAL,
		plugins.ModifySRQ{Context: id, SRQ: 9}:                       syscall.EINVAL,
		plugins.ResizeCQ{Context: id, CQ: 9}:                         syscall.EINVAL,
		plugins.AllocMW{Context: 9, Key: 0x7700}:                     syscall.EIO,
		plugins.CreateSRQ{Context: id, SRQ: 2, Ring: ring, SGEs: 33}: syscall.EINVAL,
		plugins.ModifySRQ{Context: id, SRQ: 1, Entries: 1, SetLimit: true, Limit: 1}:   syscall.EINVAL,
		plugins.ResizeCQ{Context: id, CQ: completions, Entries: 1}:                     syscall.EINVAL,
		plugins.AttachMulticast{Context: id, QP: queuePair, Group: group}:              syscall.EOPNOTSUPP,
		plugins.CreateSRQ{Context: id, SRQ: queue.MaxSlots, Ring: ring, SGEs: 1 << 31}: syscall.EINVAL,
	} {
		if _, err := b.try(command); !errors.Is(err, want) {
			t.Errorf("%T%+v: got %v, want %v", command, command, err, want)
		}
	}
	if limit := b.do(plugins.QuerySRQ{Context: id, SRQ: 1}).Limit; limit != 0 {
		t.Errorf("a failed command set the limit to %d", limit)
	}
	exchange(one, two, one.register(8, false), two.register(8, false))
}
