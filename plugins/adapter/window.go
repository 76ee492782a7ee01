package adapter

import (
	"fmt"
	"slices"
	"syscall"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/qp"
	"github.com/verbena-rdma/verbena/plugins/adapter/internal/saved"
	"github.com/verbena-rdma/verbena/plugins/arena"
)

// window is a memory window. Its state runs ahead of the record until the next commit.
type window struct {
	state  qp.MemoryWindow
	index  int
	record *saved.Window
}

func (c *context) allocMW(spec saved.WindowSpec) error {
	state := c.engine.state
	if c.windows[spec.Key.Index()] != nil {
		return nil
	}
	index, ok := state.Windows.Take()
	if !ok {
		return fmt.Errorf("a driver can have %d memory windows: %w", saved.MaxWindows, syscall.ENOMEM)
	}
	arena.Stage(state.Arena, &state.Windows.Records[index], &saved.Window{Spec: spec, State: qp.MemoryWindow{Type: spec.Type, Key: spec.Key}})
	state.Commit()
	c.attachWindow(index)
	return nil
}

// attachWindow builds the engine's view of the window in a record.
func (c *context) attachWindow(index int) {
	w := &window{index: index, record: &c.engine.state.Windows.Records[index]}
	c.setWindow(w, w.record.State)
	c.windows[w.state.Key.Index()] = w
}

func (e *engine) resumeWindows() {
	e.state.Windows.Resume(e.state.Arena, func(index int, record *saved.Window) bool {
		c := e.contexts[record.Spec.Context]
		if c != nil {
			c.attachWindow(index)
		}
		return c != nil
	})
}

// setWindow changes a window, and keeps count in the regions that it leaves and enters.
func (c *context) setWindow(w *window, state qp.MemoryWindow) {
	if r := c.regions[w.state.Parent]; r != nil {
		r.windows--
	}
	if r := c.regions[state.Parent]; r != nil {
		r.windows++
	}
	w.state = state
}

func (c *context) deallocMW(index uint32) {
	if w := c.windows[index]; w != nil {
		c.setWindow(w, qp.MemoryWindow{})
		delete(c.windows, index)
		c.engine.state.Windows.Put(c.engine.state.Arena, w.index)
		c.engine.state.Commit()
	}
}

func (c *context) deregisterUnlessBound(key ib.Key) error {
	if r := c.regions[key]; r != nil && r.windows > 0 {
		return fmt.Errorf("%d memory windows are bound to the region: %w", r.windows, syscall.EINVAL)
	}
	c.deregister(key)
	return nil
}

// Window implements qp.MemoryWindows.
func (p *queuePair) Window(key ib.Key) (qp.MemoryWindow, bool) {
	w := p.context.windows[key.Index()]
	if w == nil || w.record.Spec.PD != p.record.Spec.PD {
		return qp.MemoryWindow{}, false
	}
	return w.state, true
}

// Rebind implements qp.MemoryWindows.
func (p *queuePair) Rebind(state qp.MemoryWindow) {
	w, tx := p.context.windows[state.Key.Index()], &p.context.engine.tx
	p.context.setWindow(w, state)
	if !slices.Contains(tx.windows, w) {
		tx.windows = append(tx.windows, w)
	}
	p.schedule()
}

func (tx *transaction) stageWindows(a *arena.Arena) {
	for _, w := range tx.windows {
		arena.Stage(a, &w.record.State, &w.state)
	}
	tx.windows = tx.windows[:0]
}
