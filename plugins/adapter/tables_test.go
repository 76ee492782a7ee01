package adapter_test

import (
	"errors"
	"os"
	"syscall"
	"testing"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/queue"
	"github.com/verbena-rdma/verbena/drivers/roce"
	"github.com/verbena-rdma/verbena/plugins"
)

// A device has fewer than its driver, so the test stands in for the stack, which
// counts those.
func TestSoakEachTableOfADriverCanBeFilled(t *testing.T) {
	if os.Getenv("VERBENA_SOAK") == "" {
		t.Skip("its four million commands take minutes; `make soak` runs it")
	}
	const perContext = 1 << 16
	var space queue.Space
	cq, recv := queue.CompletionShape(1), queue.RecvShape(ib.QPCap{RecvWRs: 1, RecvSGEs: 1})
	for _, ring := range []*queue.Geometry{&cq, &recv} {
		space.Place(ring)
	}
	for name, table := range map[string]struct {
		room   int
		create func(p *program, handle plugins.Handle, n int) plugins.Command
	}{
		"regions": {1 << 21, func(p *program, h plugins.Handle, _ int) plugins.Command {
			return plugins.RegisterMR{Context: p.open.Context, PD: 1, Key: ib.Key(h) << 8}
		}},
		"address handles": {1 << 20, func(p *program, h plugins.Handle, _ int) plugins.Command {
			return plugins.CreateAH{Context: p.open.Context, PD: 1, AH: h, Address: ib.Address{DGID: ib.GIDOf(addressOf(2)), SGIDIndex: 1, Global: true, Port: 1}}
		}},
		"windows": {262_144, func(p *program, h plugins.Handle, _ int) plugins.Command {
			return plugins.AllocMW{Context: p.open.Context, PD: 1, Key: ib.Key(h) << 8, Type: ib.WindowType2}
		}},
		"shared receive queues": {131_072, func(p *program, h plugins.Handle, _ int) plugins.Command {
			return plugins.CreateSRQ{Context: p.open.Context, SRQ: h, Ring: recv, SGEs: 1, PD: 1}
		}},
		"completion queues": {262_144, func(p *program, h plugins.Handle, _ int) plugins.Command {
			return plugins.CreateCQ{Context: p.open.Context, CQ: h, Ring: cq}
		}},
		"queue pairs": {262_144, func(p *program, h plugins.Handle, n int) plugins.Command {
			create := p.createQP
			create.QP, create.QPN = h, ib.FirstQPN+100+ib.QPN(n)
			return create
		}},
	} {
		t.Run(name, func(t *testing.T) {
			b, made := newBench(t, roce.New()), 0
			var p *program
			for n := 0; ; n++ {
				if n%perContext == 0 {
					p = b.newProgram(plugins.ContextID(1+n/perContext), 1, 2, nil)
					if name == "queue pairs" || name == "completion queues" {
						made++
					}
				}
				_, err := b.try(table.create(p, plugins.Handle(2+n%perContext), n))
				if err == nil && made < table.room {
					made++
					continue
				}
				if made != table.room || !errors.Is(err, syscall.ENOMEM) {
					t.Fatalf("after %d: %v", made, err)
				}
				return
			}
		})
	}
}
