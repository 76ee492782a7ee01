package adapter

import (
	"sync/atomic"

	"github.com/verbena-rdma/verbena/core/fault/judge"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/qp"
	"github.com/verbena-rdma/verbena/core/queue"
	"github.com/verbena-rdma/verbena/plugins"
	"github.com/verbena-rdma/verbena/plugins/arena"
)

// stateVersion must rise when the records below change meaning but not shape.
const stateVersion = 1

// MaxQPs bounds the queue pairs of all of a driver's devices together.
const MaxQPs = 1 << 18

const (
	maxCQs   = 1 << 18
	maxPorts = 1 << 13
	// keptEvents is how many events a successor can send again.
	keptEvents = 1 << 12
)

// state is all that outlives the process. Everything else that the engine
// knows, the stack tells a successor again.
type state struct {
	*arena.Arena
	*globals
	qps     table[qpRecord]
	cqs     table[cqRecord]
	ports   table[portRecord]
	srqs    table[srqRecord]
	windows table[windowRecord]
	// These have an entry for each of qps.
	histories []qp.History
	taken     []qp.Taken
}

type globals struct {
	QPsUsed, CQsUsed, PortsUsed, SRQsUsed, WindowsUsed uint32
	// EventCount events have been raised, and Events holds the latest.
	EventCount uint64
	Events     [keptEvents]plugins.Event
	Exchange   exchangeRecord
	Notice     noticeRecord
	Tallies    [judge.MaxRules]tallyRecord
}

type qpRecord struct {
	// Spec.Context is zero in a free record.
	Spec     plugins.CreateQP
	Settings qp.Settings
	// Serial is that of the last ModifyQP that took effect.
	Serial   uint64
	Progress qp.Progress
}

type cqRecord struct {
	Spec     plugins.CreateCQ
	Producer queue.Index
	// Raised events are owed to the channel, and Sent of them have gone.
	Raised, Sent atomic.Uint32
	Overrun      bool
	// Jammed makes the queue full for good, on purpose.
	Jammed bool
	// Destroyed keeps Sent for a repeated DestroyCQ, until the handle is reused.
	Destroyed bool
}

type portRecord struct {
	Device    plugins.DeviceID
	Num       ib.PortNum
	Transport [qp.Counters]uint64
	Named     [maxNamedCounters]Counter
}

// exchangeRecord is an atomic operation that is committed and may not yet be
// in the program's memory.
type exchangeRecord struct {
	Context      plugins.ContextID
	Span         ib.SGE
	Old, Updated uint64
}

// table hands out the records of one kind. used counts those that have ever
// been handed out, so that a successor scans no further.
type table[T any] struct {
	records []T
	used    *uint32
	free    []int
}

// take returns the index of a free record.
func (t *table[T]) take() (int, bool) {
	if n := len(t.free); n > 0 {
		index := t.free[n-1]
		t.free = t.free[:n-1]
		return index, true
	}
	if int(*t.used) == len(t.records) {
		return 0, false
	}
	return int(atomic.AddUint32(t.used, 1)) - 1, true
}

// put makes a record free, at the next commit.
func (t *table[T]) put(a *arena.Arena, index int) {
	var zero T
	arena.Stage(a, &t.records[index], &zero)
	t.free = append(t.free, index)
}

// resume offers each record to a successor, and frees those that it does not keep.
func (t *table[T]) resume(a *arena.Arena, keep func(index int, record *T) bool) {
	for index := range int(*t.used) {
		if !keep(index, &t.records[index]) {
			t.put(a, index)
			a.Commit()
		}
	}
}

func openState(env plugins.Env, fabric Fabric) (*state, error) {
	defer env.State.Close()
	a, err := arena.Open(env.State, stateVersion)
	if err != nil {
		return nil, err
	}
	s := &state{Arena: a}
	shared := arena.Table[globals](a, 1)
	s.qps.records = arena.Table[qpRecord](a, MaxQPs)
	s.histories = arena.Table[qp.History](a, MaxQPs)
	s.cqs.records = arena.Table[cqRecord](a, maxCQs)
	s.taken = arena.Table[qp.Taken](a, MaxQPs)
	s.srqs.records = arena.Table[srqRecord](a, maxSRQs)
	s.windows.records = arena.Table[windowRecord](a, maxWindows)
	s.ports.records = arena.Table[portRecord](a, maxPorts)
	switch owner := fabric.(type) {
	case Extender:
		owner.Tables(a)
	case Resident:
		owner.Tables(a)
	}
	if err := a.Recover(); err != nil {
		a.Close()
		return nil, err
	}
	s.globals = &shared[0]
	s.qps.used, s.cqs.used, s.ports.used = &s.QPsUsed, &s.CQsUsed, &s.PortsUsed
	s.srqs.used, s.windows.used = &s.SRQsUsed, &s.WindowsUsed
	return s, nil
}
