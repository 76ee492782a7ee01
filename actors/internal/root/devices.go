package root

import (
	"cmp"
	"errors"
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
	"github.com/verbena-rdma/verbena/plugins/host"
)

// This file brings devices up, and clears up after them.

type driverChild struct {
	actor node.Ref
	lost  bool
}

func (r *root) addDevice(m *msg.AddDevice) {
	if r.drivers[m.Driver.Name] == nil {
		r.spawnDriver(m)
	}
	s := &slot{config: m}
	r.slots[m.Spec.Name], r.order = s, nil
	s.enqueue(func(done func()) {
		r.bringUp(s, func() { m.Reply.Send(msg.Done{Err: s.failure}); done() })
	})
}

func (r *root) spawnDriver(m *msg.AddDevice) {
	r.drivers[m.Driver.Name] = &driverChild{actor: driver.Spawn(r.ctx, driver.Config{
		Loop: r.Loop, Root: r.self, Program: m.Driver, Recovery: m.Recovery, TimeScale: r.TimeScale, Rules: r.inForce,
		SocketDir: r.SocketDir, Capture: r.Capture, Log: r.Log, Background: r.Background,
	})}
}

func (r *root) driverOf(s *slot) *driverChild { return r.drivers[s.config.Driver.Name] }

// ask makes a call of a driver.
func (r *root) ask(d *driverChild, request host.Request, then func(host.Reply)) {
	d.actor.Send(&msg.DriverCall{Request: request, Reply: node.Then(r.self, then)})
}

// bringUp starts a new life of a device, or sets the slot's failure.
func (r *root) bringUp(s *slot, done func()) {
	r.lastDevice++
	spec, d := s.config.Spec, r.driverOf(s)
	spec.ID = r.lastDevice
	r.ask(d, host.Describe{Spec: spec}, func(described host.Reply) {
		if s.failure = cmp.Or(described.Err, host.CheckDescription(&described.Device, spec)); s.failure != nil {
			done()
			return
		}
		r.ask(d, host.AddDevice{Spec: spec}, func(added host.Reply) {
			if s.failure = added.Err; s.failure != nil {
				done()
				return
			}
			r.spawnDevice(s, &msg.Device{ID: spec.ID, Name: spec.Name, Driver: s.config.Driver.Name, Number: s.config.Number, Attr: described.Device})
			r.publish(func(err error) { s.failure = err; done() })
		})
	})
}

func (r *root) spawnDevice(s *slot, info *msg.Device) {
	// A device that has rebooted must not repeat ids that its peers still hold.
	firstID := rand.Uint32()
	if r.Seed != nil && s.restarts == 0 {
		firstID = rand.New(rand.NewPCG(*r.Seed, 0)).Uint32()
	}
	s.incarnation = incarnation{device: info, own: info.Attr.Ports, owed: map[*func()]struct{}{}, overrides: map[ib.PortNum]override{}}
	s.remains = device.Spawn(r.ctx, device.Config{
		Info: info, Root: r.self, Driver: r.driverOf(s).actor, Timeline: r.timeline, Restarts: s.restarts,
		Rules: r.inForce, FirstID: firstID, TimeScale: r.TimeScale, Log: r.Log,
	})
	for b := range r.ports.wildcardListeners() {
		if b.scope.Has(info.Name) {
			info.Actor.Send(b.listener)
		}
	}
}

// stopDevice ends the device's present life, if it has one.
func (r *root) stopDevice(s *slot, panics bool, done func()) {
	if s.device == nil {
		done()
		return
	}
	s.whenGone(done)
	s.device.Actor.Kill(panics)
}

// dismiss is stopDevice after the device has disconnected its peers.
func (r *root) dismiss(s *slot, done func()) {
	if s.device == nil {
		done()
		return
	}
	askDevice(r, s, func(reply node.Reply[msg.Done]) node.Message { return &msg.Farewell{Reply: reply} },
		func(msg.Done) { r.stopDevice(s, false, done) })
}

// deviceGone clears up after a device and, as after a reboot, brings it back.
func (r *root) deviceGone(s *slot) {
	last := s.incarnation
	s.incarnation, r.unburied[last.device] = incarnation{}, last.remains
	s.jobs = slices.Insert(s.jobs, 0, func(done func()) {
		r.bury(s, last, func() {
			givenUp := errors.Is(s.failure, errKeepsFailing)
			if givenUp {
				r.Log.Error("giving up on a device", zap.String("device", last.device.Name), zap.Error(s.failure))
			}
			if givenUp || s.unplugged || r.driverOf(s).lost {
				done()
				return
			}
			r.bringBack(s, done)
		})
	})
	r.announce(last)
	for then := range last.owed {
		(*then)()
	}
	s.run()
}

// announce raises DEVICE_FATAL, unless a rule drops it.
func (r *root) announce(last incarnation) {
	event := ib.EventDeviceFatal.String()
	subject := judge.Subject{Class: fault.Event, Name: strings.ToLower(event), Device: last.device.Name}
	if fate := r.judge(&msg.Consult{Subject: subject, Path: subject.Device, What: event}); !fate.Does(fault.Drop) {
		r.note(subject.Device, abi.EventRaised, event, "")
		last.remains.Announce()
	}
}

// bury has the driver let go of a dead device. Only then are programs told that
// it has been removed, since they may free their memory at once.
func (r *root) bury(s *slot, last incarnation, done func()) {
	r.publish(r.logViewError)
	r.ask(r.driverOf(s), host.Counters{}, func(counted host.Reply) {
		addTraffic(&r.report.Traffic, cmp.Or(trafficOf(last.device.ID, counted.Counters), last.traffic))
	})
	r.ask(r.driverOf(s), host.RemoveDevice{Device: last.device.ID}, func(host.Reply) {
		if r.driverOf(s).lost {
			last.remains.Flush()
		}
		last.remains.Release()
		delete(r.unburied, last.device)
		for _, c := range r.clients {
			c.actor.Send(&msg.DeviceLost{Device: last.device})
			r.released(c, last.device)
		}
		r.publish(func(error) { done() })
	})
}

func (r *root) bringBack(s *slot, done func()) {
	s.restarts++
	r.bringUp(s, func() {
		if s.failure != nil {
			r.Log.Error("a device did not come back", zap.String("device", s.config.Spec.Name), zap.Error(s.failure))
		}
		done()
	})
}

func (r *root) driverLost(name string) {
	// A reload may have stopped it meanwhile.
	if d := r.drivers[name]; d != nil {
		d.lost = true
		r.resetDriver(name)
	}
}

// resetDriver ends the present life of each of a driver's devices.
func (r *root) resetDriver(name string) {
	for _, d := range r.devices() {
		if d.Driver == name {
			d.Actor.Stop()
		}
	}
}
