package hfi1

import (
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/qp"
	"github.com/verbena-rdma/verbena/core/tid"
	"github.com/verbena-rdma/verbena/plugins/adapter"
	"github.com/verbena-rdma/verbena/plugins/arena"
)

// Tables implements adapter.Extender.
func (f *fabric) Tables(state *arena.Arena) {
	f.state, f.saved = state, arena.Table[tid.State](state, adapter.MaxQPs)
}

// Extend implements adapter.Extender.
func (f *fabric) Extend(q adapter.Extended) adapter.Extension {
	d := f.devices[q.Device]
	if q.QP.Type != ib.RC || !d.options.opfn {
		return nil
	}
	x := &extension{state: f.state, saved: &f.saved[q.Index], device: d, qp: q.QP, wake: q.Wake}
	x.Conn = tid.NewConn(q.QP, d.contexts[int(q.QP.QPN)%len(d.contexts)], x)
	if q.Fresh {
		x.Save()
	} else {
		x.State = *x.saved
	}
	return x
}

// extension joins TID RDMA to one queue pair of the adapter, as its tid.Host.
type extension struct {
	*tid.Conn
	state  *arena.Arena
	saved  *tid.State
	device *device
	qp     *qp.QP
	wake   func()
}

var _ qp.Carrier = (*extension)(nil)

// Save stages the parts of the state that have changed. It runs several times
// for each segment, so it leaves alone the entries that are and were unused.
func (x *extension) Save() {
	stageChange(x.state, &x.saved.Negotiation, &x.Negotiation)
	stageChange(x.state, &x.saved.FlowState, &x.FlowState)
	for i := range max(x.saved.Mapped, x.Mapped) {
		stageChange(x.state, &x.saved.Segments[i], &x.Segments[i])
	}
	saved, writes := &x.saved.Writes, &x.Writes
	stageChange(x.state, &saved.Unfinished, &writes.Unfinished)
	stageChange(x.state, &saved.Len, &writes.Len)
	for i := range max(saved.Len, writes.Len) {
		stageChange(x.state, &saved.Entries[i], &writes.Entries[i])
	}
}

func stageChange[T comparable](state *arena.Arena, saved, value *T) {
	if *saved != *value {
		arena.Stage(state, saved, value)
	}
}

func (x *extension) Wake() { x.wake() }

func (x *extension) Count(counter tid.Counter, n int) {
	*x.device.ports[x.qp.Settings.Attr.Port-1].tidCounters[counter] += adapter.Counter(n)
}
