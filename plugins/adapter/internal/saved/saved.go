// Package saved is all of the engine's state that outlives its process. The
// stack tells a successor the rest again.
//
// The names and order of the fields here are the layout of the state file. If
// they change, a running driver cannot be upgraded in place.
package saved

import (
	"os"
	"sync/atomic"

	"github.com/verbena-rdma/verbena/core/fault/judge"
	"github.com/verbena-rdma/verbena/core/qp"
	"github.com/verbena-rdma/verbena/plugins/arena"
)

// version must rise when the records change meaning but not shape.
const version = 1

// The sizes of the tables.
const (
	MaxQPs       = 1 << 18
	MaxCQs       = 1 << 18
	MaxSRQs      = 1 << 17
	MaxWindows   = 1 << 18
	MaxPorts     = 1 << 13
	MaxRegions   = 1 << 21
	MaxAddresses = 1 << 20
	// KeptEvents is how many events a successor can send again.
	KeptEvents = 1 << 12
	// namedCounters bounds the counters of a port, beside the transport's.
	namedCounters = 48
)

// State is the mapped state file.
type State struct {
	*arena.Arena
	*globals
	QPs     Table[QP]
	CQs     Table[CQ]
	Ports   Table[Port]
	SRQs    Table[SRQ]
	Windows Table[Window]
	// These have an entry for each of QPs.
	Histories []qp.History
	Taken     []qp.Taken
	// SRQDomains has an entry for each of SRQs.
	SRQDomains []SRQDomain
	// These hold only if plugins.Resume says so.
	Regions   Table[Region]
	Addresses Table[Address]
	// Layouts has an entry for each of Regions.
	Layouts []Layout
}

type globals struct {
	QPsUsed, CQsUsed, PortsUsed, SRQsUsed, WindowsUsed uint32
	// EventCount events have been raised, and Events holds the latest.
	EventCount uint64
	Events     [KeptEvents]Event
	Exchange   Exchange
	Notice     Notice
	Tallies    [judge.MaxRules]Tally
}

// Open maps and closes the state file. more declares a fabric's own tables.
func Open(file *os.File, more func(*arena.Arena)) (*State, error) {
	defer file.Close()
	a, err := arena.Open(file, version)
	if err != nil {
		return nil, err
	}
	s := &State{Arena: a}
	shared := arena.Table[globals](a, 1)
	s.QPs.Records = arena.Table[QP](a, MaxQPs)
	s.Histories = arena.Table[qp.History](a, MaxQPs)
	s.CQs.Records = arena.Table[CQ](a, MaxCQs)
	s.Taken = arena.Table[qp.Taken](a, MaxQPs)
	s.SRQs.Records = arena.Table[SRQ](a, MaxSRQs)
	s.Windows.Records = arena.Table[Window](a, MaxWindows)
	s.Ports.Records = arena.Table[Port](a, MaxPorts)
	more(a)
	s.SRQDomains = arena.Addition[SRQDomain](a, MaxSRQs)
	s.Regions.Records, s.Addresses.Records = arena.Addition[Region](a, MaxRegions), arena.Addition[Address](a, MaxAddresses)
	used := arena.Addition[uint32](a, 2)
	s.Layouts = arena.Addition[Layout](a, MaxRegions)
	if err := a.Recover(); err != nil {
		a.Close()
		return nil, err
	}
	s.globals = &shared[0]
	s.QPs.used, s.CQs.used, s.Ports.used = &s.QPsUsed, &s.CQsUsed, &s.PortsUsed
	s.SRQs.used, s.Windows.used = &s.SRQsUsed, &s.WindowsUsed
	s.Regions.used, s.Addresses.used = &used[0], &used[1]
	return s, nil
}

// SettleNotice counts the event that was being sent, if it went.
func (s *State) SettleNotice() {
	if cq := s.Notice.CQ.Load(); cq != 0 {
		if s.Notice.Message.Length.Load() != 0 {
			s.CQs.Records[cq-1].Sent.Store(s.Notice.SentBefore + 1)
		}
		s.Notice.CQ.Store(0)
	}
}

// Table hands out the records of one kind.
type Table[T any] struct {
	Records []T
	// used counts those that have ever been handed out, so that a successor scans no further.
	used *uint32
	free []int
}

// Used returns the records that may not be free.
func (t *Table[T]) Used() []T { return t.Records[:*t.used] }

// Take returns the index of a free record.
func (t *Table[T]) Take() (int, bool) {
	if n := len(t.free); n > 0 {
		index := t.free[n-1]
		t.free = t.free[:n-1]
		return index, true
	}
	if int(*t.used) == len(t.Records) {
		return 0, false
	}
	return int(atomic.AddUint32(t.used, 1)) - 1, true
}

// Put makes a record free, at the next commit.
func (t *Table[T]) Put(a *arena.Arena, index int) {
	var zero T
	arena.Stage(a, &t.Records[index], &zero)
	t.free = append(t.free, index)
}

// Resume offers each record to a successor, and frees those that it does not keep.
func (t *Table[T]) Resume(a *arena.Arena, keep func(index int, record *T) bool) {
	for index := range t.Used() {
		if !keep(index, &t.Records[index]) {
			t.Put(a, index)
			a.Commit()
		}
	}
}
