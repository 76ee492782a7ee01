package root

import (
	"maps"
	"slices"

	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/actors/internal/node"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/plugins"
	"github.com/verbena-rdma/verbena/plugins/host"
)

// This file carries out the steps of a reload.

func (r *root) receiveReload(m node.Message) {
	switch m := m.(type) {
	case *msg.RemoveDevice:
		r.removeDevice(m)
	case *msg.StopIdleDrivers:
		r.stopIdleDrivers(m)
	case *msg.ChangeDriver:
		r.changeDriver(m)
	case *msg.SetFileRules:
		// The drivers forget a rule's tally along with the rule.
		r.gather(func() { m.Reply.Send(r.setFileRules(m)) })
	case *msg.LogLevelChanged:
		waiting := node.NewGroup(func() { m.Reply.Send(msg.Done{}) })
		for _, d := range r.drivers {
			done := waiting.Add()
			r.ask(d, host.SetLogLevel{Level: r.Log.Level()}, func(host.Reply) { done() })
		}
		waiting.Close()
	}
}

func (r *root) removeDevice(m *msg.RemoveDevice) {
	s := r.slots[m.Name]
	if s == nil {
		m.Reply.Send(msg.Done{})
		return
	}
	s.enqueue(func(done func()) {
		s.removed, s.unplugged = true, true
		r.dismiss(s, done)
	})
	s.whenSettled(func() {
		delete(r.slots, m.Name)
		r.order = nil
		m.Reply.Send(msg.Done{})
	})
}

func (r *root) stopIdleDrivers(m *msg.StopIdleDrivers) {
	idle := maps.Clone(r.drivers)
	for _, s := range r.slots {
		delete(idle, s.config.Driver.Name)
	}
	// What they have counted is gathered first, since it goes with them.
	r.gather(func() {
		waiting := node.NewGroup(func() { m.Reply.Send(msg.Done{}) })
		for name, d := range idle {
			delete(r.drivers, name)
			done := waiting.Add()
			// It still answers the calls that are on their way to it.
			r.ask(d, ping, func(host.Reply) { d.actor.Stop(); done() })
		}
		waiting.Close()
	})
}

// changeDriver keeps every other job off the devices whose ports are to change,
// from before their connections are ended until programs see the new ports.
func (r *root) changeDriver(m *msg.ChangeDriver) {
	var releases []func()
	held := node.NewGroup(func() {
		r.askDriverToChange(m, func(err error) {
			for _, release := range releases {
				release()
			}
			m.Reply.Send(msg.Done{Err: err})
		})
	})
	for _, spec := range m.Specs {
		s, ready := r.slots[spec.Name], held.Add()
		s.enqueue(func(done func()) {
			releases = append(releases, done)
			r.vacatePorts(s, changedPorts(s.config.Spec, spec), ready)
		})
	}
	held.Close()
}

func changedPorts(old, spec plugins.DeviceSpec) (nums []ib.PortNum) {
	for i, port := range spec.Ports {
		if port != old.Ports[i] {
			nums = append(nums, ib.PortNum(i+1))
		}
	}
	return nums
}

// vacatePorts ends the connections on some ports, while their peers can be told.
func (r *root) vacatePorts(s *slot, nums []ib.PortNum, then func()) {
	if s.device == nil || len(nums) == 0 {
		then()
		return
	}
	askDevice(r, s, func(reply node.Reply[msg.Done]) node.Message { return &msg.Vacate{Ports: nums, Reply: reply} },
		func(msg.Done) { r.ask(r.driverOf(s), ping, func(host.Reply) { then() }) })
}

func (r *root) askDriverToChange(m *msg.ChangeDriver, then func(error)) {
	change := *m
	change.Specs = nil
	for _, spec := range m.Specs {
		if s := r.slots[spec.Name]; s.device != nil {
			spec.ID = s.device.ID
			change.Specs = append(change.Specs, spec)
		}
	}
	change.Reply = node.Then(r.self, func(done msg.Done) {
		shown := node.NewGroup(func() { then(done.Err) })
		if done.Err == nil {
			r.driverChanged(m, shown)
		}
		shown.Close()
	})
	r.drivers[m.Program.Name].actor.Send(&change)
}

func (r *root) driverChanged(m *msg.ChangeDriver, shown *node.Group) {
	for name, s := range r.slots {
		if s.config.Driver.Name != m.Program.Name {
			continue
		}
		old := s.config
		s.config = &msg.AddDevice{Driver: m.Program, Recovery: m.Recovery, Spec: old.Spec, Number: old.Number}
		if i := slices.IndexFunc(m.Specs, func(spec plugins.DeviceSpec) bool { return spec.Name == name }); i >= 0 {
			s.config.Spec = m.Specs[i]
			if s.device != nil {
				r.describePorts(s, s.renewPorts(old.Spec), shown.Add())
			}
		}
	}
}

// renewPorts forgets what users have made of the ports that have changed, and
// returns the events that tell programs of them.
func (s *slot) renewPorts(old plugins.DeviceSpec) (events []plugins.Event) {
	for _, num := range changedPorts(old, s.config.Spec) {
		was, is := old.Ports[num-1], s.config.Spec.Ports[num-1]
		if was.Address != is.Address || s.overrides[num].gids != nil {
			events = append(events, plugins.Event{Type: ib.EventGIDChange, Port: num})
		}
		if s.attr().Port(num).LinkLayer == ib.LinkInfiniBand && (was.LID != is.LID || is.LID == 0 && was.Address != is.Address) {
			events = append(events, plugins.Event{Type: ib.EventLIDChange, Port: num})
		}
		events = append(events, plugins.Event{Type: ib.EventPortActive, Port: num})
		delete(s.overrides, num)
	}
	return events
}
