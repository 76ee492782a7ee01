package root

import (
	"syscall"

	"go.uber.org/zap"

	"github.com/verbena-rdma/verbena/actors/internal/device"
	"github.com/verbena-rdma/verbena/actors/internal/driver"
	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/actors/internal/node"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/plugins/host"
)

type driverChild struct {
	actor node.Ref
	lost  bool
}

// slot is a configured device, through all its lives.
type slot struct {
	config *msg.AddDevice
	driver *driverChild
	// device is nil between lives.
	device   *msg.Device
	restarts int
}

func (r *root) addDevice(m *msg.AddDevice) {
	d := r.drivers[m.Driver.Name]
	if d == nil {
		d = &driverChild{actor: driver.Spawn(r.ctx, driver.Config{
			Root: r.self, Program: m.Driver, SocketDir: r.SocketDir, Capture: r.Capture, Log: r.Log, Background: r.Background,
		})}
		r.drivers[m.Driver.Name] = d
	}
	s := &slot{config: m, driver: d}
	r.slots[m.Spec.Name] = s
	r.bringUp(s, func(err error) { m.Reply.Send(msg.Done{Err: err}) })
}

// ask makes a call of a slot's driver.
func (r *root) ask(s *slot, request host.Request, then func(host.Reply)) {
	s.driver.actor.Send(&msg.DriverCall{Request: request, Reply: node.Then(r.self, then)})
}

// bringUp starts a new life of a device.
func (r *root) bringUp(s *slot, done func(error)) {
	r.lastDevice++
	spec := s.config.Spec
	spec.ID = r.lastDevice
	r.ask(s, host.Describe{Spec: spec}, func(described host.Reply) {
		if described.Err == nil {
			described.Err = checkAttr(&described.Device, len(spec.Ports))
		}
		if described.Err != nil {
			done(described.Err)
			return
		}
		r.ask(s, host.AddDevice{Spec: spec}, func(added host.Reply) {
			if added.Err == nil {
				s.device = &msg.Device{ID: spec.ID, Name: spec.Name, Driver: s.config.Driver.Name, Number: s.config.Number, Attr: described.Device}
				device.Spawn(r.ctx, device.Config{Info: s.device, Driver: s.driver.actor, Timeline: r.timeline, Restarts: s.restarts, Log: r.Log})
				for b := range r.ports.wildcardListeners() {
					s.device.Actor.Send(b.listener)
				}
			}
			done(added.Err)
		})
	})
}

// checkAttr refuses a description that the rest of the stack could not use.
func checkAttr(attr *ib.DeviceAttr, ports int) error {
	const maxTable = 256
	if attr.GUID == 0 || len(attr.Ports) != ports {
		return msg.Errorf(syscall.EPROTO, "the driver describes GUID %v and %d ports of %d", attr.GUID, len(attr.Ports), ports)
	}
	for i, p := range attr.Ports {
		if !p.MTU.Valid() || min(len(p.GIDs), len(p.PKeys)) == 0 || max(len(p.GIDs), len(p.PKeys)) > maxTable {
			return msg.Errorf(syscall.EPROTO, "the driver describes port %d with MTU code %d, %d GIDs and %d P_Keys", i+1, p.MTU, len(p.GIDs), len(p.PKeys))
		}
	}
	return nil
}

// deviceGone clears up after a device and, as after a reboot, brings it back.
func (r *root) deviceGone(s *slot) {
	lost := s.device
	s.device = nil
	for _, c := range r.clients {
		c.actor.Send(&msg.DeviceLost{Device: lost})
	}
	r.ask(s, host.RemoveDevice{Device: lost.ID}, func(host.Reply) {
		for _, c := range r.clients {
			r.released(c, lost)
		}
		if s.driver.lost {
			return
		}
		s.restarts++
		r.bringUp(s, func(err error) {
			if err != nil {
				r.Log.Error("a device did not come back", zap.String("device", lost.Name), zap.Error(err))
			}
		})
	})
}

func (r *root) driverLost(name string) {
	r.drivers[name].lost = true
	for _, d := range r.devices() {
		if d.Driver == name {
			d.Actor.Stop()
		}
	}
}
