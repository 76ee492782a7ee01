package adapter

import (
	"cmp"
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/plugins"
	"github.com/verbena-rdma/verbena/plugins/adapter/internal/limits"
	"github.com/verbena-rdma/verbena/plugins/adapter/internal/saved"
)

// maxBurstBytes bounds Tuning.BurstBytes, and sizes the engine's copy buffer.
const maxBurstBytes = 256 << 10

// MaxQPs bounds the queue pairs of all of a driver's devices together.
const MaxQPs = saved.MaxQPs

// ackDelay is Soft-RoCE's: 134 ms, which leaves room to be descheduled.
const ackDelay ib.TimeCode = 15

// adapter is the driver that New returns. It hands each call to the engine.
type adapter struct {
	fabric Fabric
	engine *engine
	// onEngine is set while the calls come from the engine itself.
	onEngine bool
}

// New returns a driver with queue pairs and counters that runs over fabric.
func New(fabric Fabric) plugins.Driver { return &adapter{fabric: fabric} }

// describe leaves in spec only the options that are the fabric's.
func (a *adapter) describe(spec *plugins.DeviceSpec) (ib.DeviceAttr, Tuning, error) {
	rest, wanted, err := limits.Take(*spec)
	*spec = rest
	model, fabricErr := a.fabric.Describe(rest)
	if fabricErr != nil {
		model.Multicast = true // Not known, so not held against the limits.
	}
	allowed, rangeErr := wanted.Within(model.Limits, model.Multicast)
	if err = errors.Join(fabricErr, err, rangeErr); err != nil {
		return ib.DeviceAttr{}, Tuning{}, err
	}
	if len(model.Ports) != len(spec.Ports) {
		return ib.DeviceAttr{}, Tuning{}, fmt.Errorf("the fabric describes %d ports of %d: %w", len(model.Ports), len(spec.Ports), syscall.EINVAL)
	}
	t := model.Tuning
	t.PSNSpace = cmp.Or(t.PSNSpace, ib.PSN24)
	// The window and the interval are those of Linux's Soft-RoCE.
	t.Window = cmp.Or(t.Window, 129)
	t.AckInterval = cmp.Or(t.AckInterval, 66)
	t.BurstBytes = min(max(cmp.Or(t.BurstBytes, 64<<10), ib.MTU4096.Bytes()), maxBurstBytes)
	t.MinTimeout = cmp.Or(t.MinTimeout, 4*time.Millisecond)
	return ib.DeviceAttr{GUID: spec.GUID, AckDelay: ackDelay, Limits: allowed, Ports: model.Ports}, t, nil
}

func (a *adapter) Describe(spec plugins.DeviceSpec) (ib.DeviceAttr, error) {
	attr, _, err := a.describe(&spec)
	return attr, err
}

func (a *adapter) Start(env plugins.Env) (err error) {
	a.engine, err = newEngine(env, a.fabric)
	if err == nil {
		go a.engine.run()
	}
	return err
}

func (a *adapter) AddDevice(spec plugins.DeviceSpec) error {
	attr, tuning, err := a.describe(&spec)
	if err == nil {
		a.engine.inbox.call(func() { err = a.engine.addDevice(spec, attr, tuning) })
	}
	return err
}

func (a *adapter) RemoveDevice(id plugins.DeviceID) error {
	a.engine.inbox.call(func() { a.engine.removeDevice(id) })
	return nil
}

// ServeRequests is how package plugins has the engine read the stack's socket.
func (a *adapter) ServeRequests(fd int, read func(), serve func() bool) {
	a.onEngine = true
	a.engine.inbox.serveRequests(fd, read, serve)
	a.onEngine = false
}

func (a *adapter) SendMAD(d plugins.Datagram) {
	if a.onEngine {
		a.engine.sendMAD(&d)
	} else {
		a.engine.inbox.post(func() { a.engine.sendMAD(&d) })
	}
}

func (a *adapter) Execute(c plugins.Command) (result plugins.Result, err error) {
	if a.onEngine {
		return a.engine.execute(c)
	}
	a.engine.inbox.call(func() { result, err = a.engine.execute(c) })
	return result, err
}

func (a *adapter) Counters() (counters []plugins.PortCounters) {
	a.engine.inbox.call(func() { counters = a.engine.counters() })
	return counters
}

func (a *adapter) Close() error {
	a.engine.inbox.call(a.engine.stop)
	return a.engine.release()
}

// List implements plugins.Listing, for a Fabric that does.
func (a *adapter) List(id plugins.DeviceID) (tables []plugins.Table) {
	if listing, ok := a.fabric.(plugins.Listing); ok {
		a.engine.inbox.call(func() { tables = listing.List(id) })
	}
	return tables
}
