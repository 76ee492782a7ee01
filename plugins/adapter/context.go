package adapter

import (
	"fmt"
	"os"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/verbena-rdma/verbena/core/fault/judge"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/packet"
	"github.com/verbena-rdma/verbena/core/qp"
	"github.com/verbena-rdma/verbena/core/queue"
	"github.com/verbena-rdma/verbena/plugins"
	"github.com/verbena-rdma/verbena/plugins/adapter/internal/backing"
	"github.com/verbena-rdma/verbena/plugins/adapter/internal/copier"
	"github.com/verbena-rdma/verbena/plugins/adapter/internal/fair"
	"github.com/verbena-rdma/verbena/plugins/adapter/internal/saved"
	"github.com/verbena-rdma/verbena/plugins/fdpass"
)

// context is one program's use of one device. It owns its files and mappings.
type context struct {
	id     plugins.ContextID
	engine *engine
	device *device

	queues   []byte
	control  queue.Control
	doorbell *os.File
	// accesses is nil unless the stack sanitizes.
	accesses *accessLog
	// processes holds the opener, under zero, and the children that share the context.
	processes map[plugins.ProcessID]*copier.Process

	// qps, cqs and srqs are indexed by handle, and windows by their keys' index.
	qps       []*queuePair
	cqs       []*completionQueue
	srqs      []*sharedQueue
	windows   map[uint32]*window
	regions   map[ib.Key]*region
	addresses map[plugins.Handle]*address
	channels  map[plugins.Handle]*os.File
	files     map[plugins.FileID]*backing.File
	// labels are by queue pair. A successor has them before it has those.
	labels map[plugins.Handle]judge.Labels

	// lastRegion, if not nil, is that of lastKey.
	lastKey    ib.Key
	lastRegion *region

	// sharedWaiters are the queue pairs that may be waiting for a shared receive.
	sharedWaiters []*queuePair
	goneWaiters   int

	runnable fair.Line[*queuePair]
	watched  bool
	lastWork qp.Time
	// recovering is what the last queue pair to have a turn said of itself.
	recovering bool
}

type address struct {
	pd    plugins.Handle
	route packet.Route
	kept  keptAt
}

func (e *engine) openContext(cmd plugins.OpenContext) (err error) {
	defer fdpass.CloseAll(cmd.Queues)
	c := &context{
		id: cmd.Context, engine: e, device: e.devices[cmd.Device], doorbell: cmd.Doorbell,
		processes: map[plugins.ProcessID]*copier.Process{},
		regions:   map[ib.Key]*region{}, addresses: map[plugins.Handle]*address{}, channels: map[plugins.Handle]*os.File{},
		windows: map[uint32]*window{}, labels: map[plugins.Handle]judge.Labels{}, files: map[plugins.FileID]*backing.File{},
	}
	defer func() {
		if e.contexts[c.id] != c {
			c.release()
		}
	}()
	unreachable := c.addProcess(plugins.AddProcess{PID: cmd.PID, Guard: cmd.Guard, Memory: cmd.Memory})
	switch {
	case e.contexts[c.id] != nil:
		return nil
	case c.device == nil:
		return fmt.Errorf("device %d: %w", cmd.Device, syscall.ENODEV)
	case c.id == 0 || cmd.Queues == nil || cmd.Doorbell == nil:
		return fmt.Errorf("a context needs an ID, queues and a doorbell: %w", syscall.EINVAL)
	case unreachable != nil:
		return unreachable
	}
	c.queues, err = fdpass.Map(cmd.Queues, queue.ContextBytes)
	if err != nil {
		return err
	}
	if err := e.poller.Add(int(c.doorbell.Fd()), unix.EPOLLET, c.watch); err != nil {
		return err
	}
	c.control = queue.OpenControl(c.queues)
	if c.control.Sanitized() {
		c.accesses = &accessLog{Accesses: c.control.Accesses()}
		c.accesses.Begin()
	}
	e.contexts[c.id] = c
	c.watch()
	return nil
}

func (c *context) createAH(cmd plugins.CreateAH) error {
	route, err := qp.RouteOf(&c.device.attr, &cmd.Address)
	if err != nil {
		return err
	}
	c.destroyAH(cmd.AH)
	e, a := c.engine, &address{pd: cmd.PD, route: route}
	err = keep(e, &e.state.Addresses, &saved.Address{Context: c.id, AH: cmd.AH, PD: cmd.PD, Route: route}, &a.kept, "address handles")
	if err == nil {
		c.addresses[cmd.AH] = a
	}
	return err
}

func (c *context) destroyAH(h plugins.Handle) {
	if a := c.addresses[h]; a != nil {
		discard(c.engine, &c.engine.state.Addresses, a.kept)
		delete(c.addresses, h)
	}
}

func (c *context) closeChannel(h plugins.Handle) {
	fdpass.CloseAll(c.channels[h])
	delete(c.channels, h)
}

// watch has the engine poll the context's ready list for a while.
func (c *context) watch() {
	c.lastWork = c.engine.now
	if !c.watched {
		c.watched, c.engine.watched = true, append(c.engine.watched, c)
		c.control.Wake()
	}
}

// abort flushes all the context's work, and makes further posts fail.
func (c *context) abort() {
	for _, p := range c.qps {
		if p != nil {
			c.control.SetQP(p.slot(), 0)
			p.gone = true
			p.Fail(errDeviceGone)
			p.flush()
		}
	}
}

// flush completes the context's pending work, and raises no event. The stack
// can close a context under a program that still polls, and would for ever.
func (c *context) flush() {
	for _, p := range c.qps {
		p.acknowledge()
		// Only a queue pair in RESET refuses, and it has no work.
		if p != nil && p.Modify(&ib.QPAttr{State: ib.QPError}, ib.AttrState) == nil {
			p.flush()
		}
	}
}

// close destroys all that the context holds.
func (c *context) close() {
	e := c.engine
	for _, cq := range c.cqs {
		cq.showDelayed()
	}
	for _, p := range c.qps {
		p.destroy()
	}
	for _, cq := range c.cqs {
		if cq != nil {
			cq.free()
		}
	}
	for h := range c.srqs {
		c.destroySRQ(plugins.Handle(h))
	}
	for index := range c.windows {
		c.deallocMW(index)
	}
	for group := range c.device.groups {
		c.device.detach(group, func(m member) bool { return m.context == c })
	}
	e.watched = slices.DeleteFunc(e.watched, func(other *context) bool { return other == c })
	e.poller.Remove(int(c.doorbell.Fd()))
	delete(e.contexts, c.id)
	c.release()
}

func (c *context) release() {
	for key := range c.regions {
		c.deregister(key)
	}
	for h := range c.addresses {
		c.destroyAH(h)
	}
	for id := range c.files {
		c.removeFile(id)
	}
	for _, channel := range c.channels {
		channel.Close()
	}
	if c.queues != nil {
		_ = unix.Munmap(c.queues) // It fails only for memory that Map did not return.
	}
	for _, p := range c.processes {
		p.Close()
	}
	fdpass.CloseAll(c.doorbell)
}

// entry returns the object with that handle, or nil.
func entry[T any](list []*T, h plugins.Handle) *T {
	if int(h) < len(list) {
		return list[h]
	}
	return nil
}

// setEntry stores an object under a handle below queue.MaxSlots.
func setEntry[T any](list *[]*T, h plugins.Handle, object *T) {
	if missing := int(h) + 1 - len(*list); missing > 0 {
		*list = append(*list, make([]*T, missing)...)
	}
	(*list)[h] = object
}
