package root

import (
	"cmp"
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"

	"go.uber.org/zap"

	"github.com/verbena-rdma/verbena/actors/internal/device"
	"github.com/verbena-rdma/verbena/actors/internal/driver"
	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/actors/internal/node"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/fault"
	"github.com/verbena-rdma/verbena/core/fault/judge"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/plugins"
	"github.com/verbena-rdma/verbena/plugins/host"
)

// deviceTable brings devices and their drivers up, and cleans up after them.
type deviceTable struct {
	root    *root
	drivers map[string]*driverChild
	// slots holds the configured devices, present or not, by name.
	slots      map[string]*slot
	order      []*slot
	lastDevice plugins.DeviceID
	lives      map[*msg.Device]*life
}

// life is kept from a device's start until its driver has let go of it.
type life struct {
	device.Remains
	afterRemoval []func()
}

type driverChild struct {
	actor node.Ref
	lost  bool
}

func (t *deviceTable) add(m *msg.AddDevice) {
	if t.drivers[m.Driver.Name] == nil {
		t.spawnDriver(m)
	}
	s := &slot{config: m}
	t.slots[m.Spec.Name], t.order = s, nil
	s.enqueue(func(done func()) {
		t.bringUp(s, func() { m.Reply.Send(msg.Done{Err: s.failure}); done() })
	})
}

func (t *deviceTable) spawnDriver(m *msg.AddDevice) {
	r := t.root
	t.drivers[m.Driver.Name] = &driverChild{actor: driver.Spawn(r.ctx, driver.Config{
		Loop: r.Loop, Root: r.self, Program: m.Driver, Recovery: m.Recovery, TimeScale: r.TimeScale, Rules: r.rules.inForce,
		SocketDir: r.SocketDir, Capture: r.Capture, Log: r.Log, Background: r.Background,
	})}
}

func (t *deviceTable) driverOf(s *slot) *driverChild { return t.drivers[s.config.Driver.Name] }

// ask makes a call of a driver.
func (t *deviceTable) ask(d *driverChild, request host.Request, then func(host.Reply)) {
	d.actor.Send(&msg.DriverCall{Request: request, Reply: node.Then(t.root.self, then)})
}

// bringUp starts a new life of a device, or sets the slot's failure.
func (t *deviceTable) bringUp(s *slot, done func()) {
	t.lastDevice++
	spec, d := s.config.Spec, t.driverOf(s)
	spec.ID = t.lastDevice
	t.ask(d, host.Describe{Spec: spec}, func(described host.Reply) {
		s.failure = cmp.Or(described.Err, host.CheckDescription(&described.Device, spec))
		if s.failure != nil {
			done()
			return
		}
		t.ask(d, host.AddDevice{Spec: spec}, func(added host.Reply) {
			s.failure = added.Err
			if s.failure != nil {
				done()
				return
			}
			t.spawnDevice(s, &msg.Device{ID: spec.ID, Name: spec.Name, Driver: s.config.Driver.Name, Number: s.config.Number, Attr: described.Device})
			t.root.publisher.publish(func(err error) { s.failure = err; t.root.interfaces.start(s, done) })
		})
	})
}

func (t *deviceTable) spawnDevice(s *slot, info *msg.Device) {
	r := t.root
	// A device that has rebooted must not repeat ids that its peers still hold.
	firstID := rand.Uint32()
	if r.Seed != nil && s.restarts == 0 {
		firstID = rand.New(rand.NewPCG(*r.Seed, 0)).Uint32()
	}
	s.incarnation = incarnation{device: info, own: info.Attr.Ports, overrides: map[ib.PortNum]override{}, linkDowned: map[ib.PortNum]uint64{}}
	remains := device.Spawn(r.ctx, device.Config{
		Info: info, Root: r.self, Driver: t.driverOf(s).actor, Timeline: r.timeline, Restarts: s.restarts,
		Rules: r.rules.inForce, FirstID: firstID, TimeScale: r.TimeScale, Sanitized: r.Sanitized, Pin: r.Pin, Log: r.Log,
	})
	r.addresses.index = nil
	t.lives[info] = &life{Remains: remains}
	for b := range r.addresses.ports.wildcardListeners() {
		if b.scope.Has(info.Name) {
			info.Actor.Send(b.listener)
		}
	}
}

// stopDevice ends the device's present life, if it has one.
func (t *deviceTable) stopDevice(s *slot, panics bool, done func()) {
	if s.device == nil {
		done()
		return
	}
	s.whenStopped(done)
	s.device.Actor.Kill(panics)
}

// disconnectAndStop is stopDevice after the device has disconnected its peers.
func (t *deviceTable) disconnectAndStop(s *slot, done func()) {
	if s.device == nil {
		done()
		return
	}
	node.Request(t.root.self, s.device.Actor, func(reply node.Reply[msg.Done]) node.Message { return &msg.DisconnectAll{Reply: reply} },
		func(msg.Done, error) { t.stopDevice(s, false, done) })
}

// gone clears up after a device and, as after a reboot, brings it back.
func (t *deviceTable) gone(s *slot) {
	last := s.incarnation
	s.incarnation, t.root.addresses.index = incarnation{}, nil
	s.jobs = slices.Insert(s.jobs, 0, func(done func()) {
		t.cleanUp(s, last, func() {
			givenUp := errors.Is(s.failure, errKeepsFailing)
			if givenUp {
				t.root.Log.Error("giving up on a device", zap.String("device", last.device.Name), zap.Error(s.failure))
			}
			if givenUp || s.unplugged || t.driverOf(s).lost {
				done()
				return
			}
			t.bringBack(s, done)
		})
	})
	t.raiseFatal(last)
	for _, then := range last.afterStop {
		then()
	}
	s.run()
}

// raiseFatal raises DEVICE_FATAL, unless a rule drops it.
func (t *deviceTable) raiseFatal(last incarnation) {
	event := ib.EventDeviceFatal.String()
	subject := judge.Subject{Class: fault.Event, Name: strings.ToLower(event), Device: last.device.Name}
	if firing := t.root.rules.judge(&msg.Consult{Subject: subject, Path: subject.Device, What: event}); !firing.Does(fault.Drop) {
		t.root.reporter.note(subject.Device, abi.EventRaised, event, "")
		t.lives[last.device].Announce()
	}
}

// cleanUp has the driver let go of a dead device. Only then are programs told that
// it has been removed, since they may free their memory at once.
func (t *deviceTable) cleanUp(s *slot, last incarnation, done func()) {
	r := t.root
	r.publisher.publish(r.publisher.logViewError)
	t.ask(t.driverOf(s), host.Counters{}, func(counted host.Reply) {
		addTraffic(&r.reporter.ended.Traffic, cmp.Or(trafficOf(last.device.ID, counted.Counters), last.traffic))
	})
	t.ask(t.driverOf(s), host.RemoveDevice{Device: last.device.ID}, func(host.Reply) {
		l := t.lives[last.device]
		if t.driverOf(s).lost {
			l.Flush()
		}
		l.Release()
		delete(t.lives, last.device)
		r.clients.tell(&msg.DeviceLost{Device: last.device})
		for _, then := range l.afterRemoval {
			then()
		}
		r.publisher.publish(func(error) { done() })
	})
}

// afterRemoval calls then once a device that has stopped has been cleaned up after.
func (t *deviceTable) afterRemoval(d *msg.Device, then func()) {
	if l := t.lives[d]; l != nil {
		l.afterRemoval = append(l.afterRemoval, then)
	} else {
		then()
	}
}

func (t *deviceTable) bringBack(s *slot, done func()) {
	s.restarts++
	t.bringUp(s, func() {
		if s.failure != nil {
			t.root.Log.Error("a device did not come back", zap.String("device", s.config.Spec.Name), zap.Error(s.failure))
		}
		done()
	})
}

func (t *deviceTable) driverLost(name string) {
	// A reload may have stopped it meanwhile.
	if d := t.drivers[name]; d != nil {
		d.lost = true
		t.resetDriver(name)
	}
}

// resetDriver ends the present life of each of a driver's devices.
func (t *deviceTable) resetDriver(name string) {
	for _, d := range t.live() {
		if d.Driver == name {
			d.Actor.Stop()
		}
	}
}

// reviveDriver gives a driver that was given up on a new start, once all its
// live have been cleared away.
func (t *deviceTable) reviveDriver(s *slot) {
	name := s.config.Driver.Name
	left := slices.Collect(maps.Keys(t.lives))
	if old := t.drivers[name]; old.lost && !slices.ContainsFunc(left, func(d *msg.Device) bool { return d.Driver == name }) {
		// It still answers the calls that are on their way to it.
		t.ask(old, ping, func(host.Reply) { old.actor.Stop() })
		t.spawnDriver(s.config)
	}
}

// absent describes a device that has no actor at present.
func (t *deviceTable) absent(s *slot) abi.Actor {
	row := abi.Actor{Path: s.config.Spec.Name, Kind: abi.KindDevice, State: "FAILED", Restarts: s.restarts}
	switch {
	case s.unplugged:
		row.State = "UNPLUGGED"
	case t.driverOf(s).lost:
		row.Detail = "its driver has been given up on"
	case s.busy:
		row.State = "STARTING"
	case s.failure != nil:
		row.Detail = s.failure.Error()
	}
	return row
}

// readTables answers with none for a device that has gone, or a driver that fails.
func (t *deviceTable) readTables(m *msg.ReadTables) {
	s := t.slots[m.Device]
	if s == nil || s.device == nil {
		m.Reply.Send(nil)
		return
	}
	t.ask(t.driverOf(s), host.List{Device: s.device.ID}, func(listed host.Reply) {
		var tables []abi.Table
		for _, t := range listed.Tables {
			tables = append(tables, abi.Table{Device: m.Device, Name: t.Name, Columns: t.Columns, Rows: t.Rows, Omitted: t.Omitted})
		}
		m.Reply.Send(tables)
	})
}
