package root

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/plugins"
)

// slot is a configured device, through all its lives.
type slot struct {
	config   *msg.AddDevice
	restarts int
	// unplugged keeps the device from coming back, and failure is why it did not.
	unplugged bool
	failure   error
	// removed is set once the device is no longer configured.
	removed bool
	// fatals counts the lives in a row that the driver has ended. The last was
	// fatalID, at fatalAt.
	fatals  int
	fatalID plugins.DeviceID
	fatalAt time.Time
	incarnation

	// jobs change the device, one at a time. busy is set while one is under way.
	jobs []job
	busy bool
}

// incarnation is one life of a device. It is zero between lives.
type incarnation struct {
	// drops has the counts that the report knows of.
	drops  map[portCounter]uint64
	device *msg.Device
	// changed is nil until a port has changed. What it points to never does.
	changed *ib.DeviceAttr
	// own has the ports as the driver last described them.
	own []ib.PortAttr
	// overrides holds the ports that users or the host have changed.
	overrides map[ib.PortNum]override
	// reported are the driver's events that the ports have yet to be read for.
	reported []plugins.Event
	// interfaceChanged is set while a job waits to read the host's interfaces.
	interfaceChanged bool
	// afterStop are called once the actor has stopped.
	afterStop []func()
	traffic   abi.Traffic
	// linkDowned counts the times that each port has gone down.
	linkDowned map[ib.PortNum]uint64
}

// job is a change that takes several messages. It must call done, once.
type job func(done func())

func (s *slot) attr() *ib.DeviceAttr { return cmp.Or(s.changed, &s.device.Attr) }

func (s *slot) enqueue(j job) {
	s.jobs = append(s.jobs, j)
	s.run()
}

func (s *slot) run() {
	if !s.busy && len(s.jobs) > 0 {
		next := s.jobs[0]
		s.busy, s.jobs = true, s.jobs[1:]
		next(func() { s.busy = false; s.run() })
	}
}

// whenSettled calls then after the jobs so far, and whatever they lead to.
func (s *slot) whenSettled(then func()) { s.enqueue(func(done func()) { then(); done() }) }

// whenStopped calls then once the actor has stopped.
func (s *slot) whenStopped(then func()) { s.afterStop = append(s.afterStop, then) }

// ordered returns every slot, by number.
func (t *deviceTable) ordered() []*slot {
	if t.order == nil {
		t.order = slices.SortedFunc(maps.Values(t.slots), func(a, b *slot) int { return cmp.Compare(a.config.Number, b.config.Number) })
	}
	return t.order
}

// present returns the slots that have a device, by number.
func (t *deviceTable) present() []*slot {
	return slices.DeleteFunc(slices.Clone(t.ordered()), func(s *slot) bool { return s.device == nil })
}

// slotOf returns the slot of a device that is present, or nil.
func (t *deviceTable) slotOf(id plugins.DeviceID) *slot {
	for _, s := range t.ordered() {
		if s.device != nil && s.device.ID == id {
			return s
		}
	}
	return nil
}

// live returns the devices that are present, by number.
func (t *deviceTable) live() (devices []*msg.Device) {
	for _, s := range t.present() {
		devices = append(devices, s.device)
	}
	return devices
}

// described returns the devices that are present as they now are, by number.
func (t *deviceTable) described() (devices []abi.Device) {
	for _, s := range t.present() {
		devices = append(devices, abi.Device{Name: s.device.Name, Number: s.device.Number, Index: s.device.Index(), Attr: *s.attr()})
	}
	return devices
}

func (t *deviceTable) configured() (configs []*msg.AddDevice) {
	for _, s := range t.ordered() {
		configs = append(configs, s.config)
	}
	return configs
}
