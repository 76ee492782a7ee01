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

// reloader carries out the steps of a reload.
type reloader struct{ root *root }

func (l *reloader) removeDevice(m *msg.RemoveDevice) {
	r := l.root
	s := r.devices.slots[m.Name]
	if s == nil {
		m.Reply.Send(msg.Done{})
		return
	}
	s.enqueue(func(done func()) {
		s.removed, s.unplugged = true, true
		r.devices.disconnectAndStop(s, done)
	})
	s.whenSettled(func() {
		delete(r.devices.slots, m.Name)
		r.devices.order, r.addresses.index = nil, nil
		m.Reply.Send(msg.Done{})
	})
}

func (l *reloader) stopIdleDrivers(m *msg.StopIdleDrivers) {
	r := l.root
	idle := maps.Clone(r.devices.drivers)
	for _, s := range r.devices.slots {
		delete(idle, s.config.Driver.Name)
	}
	// What they have counted is gathered first, since it goes with them.
	r.reporter.gather(func() {
		waiting := node.NewGroup(func() { m.Reply.Send(msg.Done{}) })
		for name, d := range idle {
			delete(r.devices.drivers, name)
			done := waiting.Add()
			// It still answers the calls that are on their way to it.
			r.devices.ask(d, ping, func(host.Reply) { d.actor.Stop(); done() })
		}
		waiting.Close()
	})
}

// changeDriver keeps every other job off the devices whose ports are to change,
// from before their connections are ended until programs see the new ports.
func (l *reloader) changeDriver(m *msg.ChangeDriver) {
	var releases []func()
	held := node.NewGroup(func() {
		l.askDriverToChange(m, func(err error) {
			for _, release := range releases {
				release()
			}
			m.Reply.Send(msg.Done{Err: err})
		})
	})
	for _, spec := range m.Specs {
		s, ready := l.root.devices.slots[spec.Name], held.Add()
		s.enqueue(func(done func()) {
			releases = append(releases, done)
			l.disconnectPorts(s, changedPorts(s.config.Spec, spec), ready)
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

// disconnectPorts ends the connections on some ports, while their peers can be told.
func (l *reloader) disconnectPorts(s *slot, nums []ib.PortNum, then func()) {
	if s.device == nil || len(nums) == 0 {
		then()
		return
	}
	node.Request(l.root.self, s.device.Actor, func(reply node.Reply[msg.Done]) node.Message { return &msg.DisconnectPorts{Ports: nums, Reply: reply} },
		func(msg.Done, error) {
			l.root.devices.ask(l.root.devices.driverOf(s), ping, func(host.Reply) { then() })
		})
}

func (l *reloader) askDriverToChange(m *msg.ChangeDriver, then func(error)) {
	change := *m
	change.Specs = nil
	for _, spec := range m.Specs {
		if s := l.root.devices.slots[spec.Name]; s.device != nil {
			spec.ID = s.device.ID
			change.Specs = append(change.Specs, spec)
		}
	}
	change.Reply = node.Then(l.root.self, func(done msg.Done) {
		shown := node.NewGroup(func() { then(done.Err) })
		if done.Err == nil {
			l.driverChanged(m, shown)
		}
		shown.Close()
	})
	l.root.devices.drivers[m.Program.Name].actor.Send(&change)
}

func (l *reloader) driverChanged(m *msg.ChangeDriver, shown *node.Group) {
	for name, s := range l.root.devices.slots {
		if s.config.Driver.Name != m.Program.Name {
			continue
		}
		old := s.config
		s.config = &msg.AddDevice{Driver: m.Program, Recovery: m.Recovery, Spec: old.Spec, Number: old.Number}
		if i := slices.IndexFunc(m.Specs, func(spec plugins.DeviceSpec) bool { return spec.Name == name }); i >= 0 {
			s.config.Spec = m.Specs[i]
			if s.device != nil {
				l.root.links.describePorts(s, s.renewPorts(old.Spec), shown.Add())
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

func (l *reloader) setLogLevel(m *msg.LogLevelChanged) {
	waiting := node.NewGroup(func() { m.Reply.Send(msg.Done{}) })
	for _, d := range l.root.devices.drivers {
		done := waiting.Add()
		l.root.devices.ask(d, host.SetLogLevel{Level: l.root.Log.Level()}, func(host.Reply) { done() })
	}
	waiting.Close()
}
