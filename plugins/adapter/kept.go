package adapter

import (
	"fmt"
	"maps"
	"syscall"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/qp"
	"github.com/verbena-rdma/verbena/plugins"
	"github.com/verbena-rdma/verbena/plugins/adapter/internal/saved"
	"github.com/verbena-rdma/verbena/plugins/arena"
)

// This file keeps regions and address handles in the state file. Programs have
// many thousands, and telling a successor of each would make a long pause.

// keptAt is one more than the index of an object's record, and zero if it has none.
type keptAt int

// keep saves a record, and says where in at. Until the engine has resumed, the
// table is still its predecessor's, so then it does that later.
func keep[T any](e *engine, table *saved.Table[T], record *T, at *keptAt, kind string) error {
	if !e.resumed {
		// A predecessor of an earlier release can have had more than fit.
		e.unkept = append(e.unkept, func() { _ = keep(e, table, record, at, kind) })
		return nil
	}
	index, ok := table.Take()
	if !ok {
		return fmt.Errorf("a driver can have %d %s: %w", len(table.Records), kind, syscall.ENOMEM)
	}
	arena.Stage(e.state.Arena, &table.Records[index], record)
	e.state.Commit()
	*at = keptAt(index + 1)
	return nil
}

func discard[T any](e *engine, table *saved.Table[T], at keptAt) {
	if at != 0 {
		table.Put(e.state.Arena, int(at)-1)
		e.state.Commit()
	}
}

// KeepsRegions is how package plugins learns that the kit does.
func (*adapter) KeepsRegions() {}

// resumeKept takes over the records if they hold, and otherwise writes those
// of what the stack has told this process.
func (e *engine) resumeKept(hold bool) {
	state := e.state
	var regions []region
	if hold {
		regions = make([]region, len(state.Regions.Used()))
		e.makeRoomForRegions()
	}
	var c *context
	state.Regions.Resume(state.Arena, func(index int, r *saved.Region) bool {
		if c == nil || c.id != r.Context {
			c = e.contexts[r.Context]
		}
		if !hold || c == nil {
			return false
		}
		regions[index] = region{Region: qp.Region{Start: r.IOVA, Length: r.Length, Access: r.Access}, pd: r.PD, process: c.process(r.Process), addr: r.Addr, kept: keptAt(index + 1)}
		if r.HasLayout != 0 {
			regions[index].unmapped = &state.Layouts[index]
		}
		c.regions[r.Key] = &regions[index]
		return true
	})
	state.Addresses.Resume(state.Arena, func(index int, a *saved.Address) bool {
		c := e.contexts[a.Context]
		if hold && c != nil {
			c.addresses[a.AH] = &address{pd: a.PD, route: a.Route, kept: keptAt(index + 1)}
		}
		return hold && c != nil
	})
	for _, keepNow := range e.unkept {
		keepNow()
	}
	e.unkept = nil
}

// makeRoomForRegions spares the maps from growing, which would take most of the time.
func (e *engine) makeRoomForRegions() {
	counts := map[plugins.ContextID]int{}
	for i := range e.state.Regions.Used() {
		counts[e.state.Regions.Records[i].Context]++
	}
	for id, c := range e.contexts {
		told := c.regions
		c.regions = make(map[ib.Key]*region, len(told)+counts[id])
		maps.Copy(c.regions, told)
	}
}
