package root

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"syscall"
	"time"

	"go.uber.org/zap"

	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/actors/internal/node"
	"github.com/verbena-rdma/verbena/core/fault"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/plugins"
	"github.com/verbena-rdma/verbena/plugins/host"
)

// linkChanger changes the ports of a live device, for users and for drivers.
type linkChanger struct{ root *root }

// override is what users and the host have made of a port, whatever its driver says.
type override struct {
	down bool
	// gids is nil until one has been moved.
	gids []ib.GID
	hostState
}

// hostState is what has become of a port's interface.
type hostState struct {
	interfaceDown bool
	// lostGID is the port's address while no interface has it.
	lostGID ib.GID
}

// changePort is the job of taking a link down or up, or of moving its GID.
func (l *linkChanger) changePort(s *slot, num ib.PortNum, do fault.Action, done func(error)) {
	if s.device == nil {
		done(msg.Errorf(syscall.ENODEV, "%s is not present", s.config.Spec.Name))
		return
	}
	o, port := s.overrides[num], s.attr().Port(num)
	switch {
	case do == fault.MoveGID && port.LinkLayer != ib.LinkEthernet:
		done(msg.Errorf(syscall.EOPNOTSUPP, "%s is an InfiniBand port, whose GID is not an address", s.device.PortPath(num)))
	case do == fault.MoveGID:
		gone, back := o, o
		gone.gids, back.gids = movedGID(override{gids: o.gids}.apply(s.own[num-1]).GIDs)
		l.setPort(s, num, gone, func(err error) {
			if err != nil || s.device == nil {
				done(err)
				return
			}
			l.setPort(s, num, back, done)
		})
	case o.down == (do == fault.Down):
		done(nil)
	default:
		o.down = do == fault.Down
		l.setPort(s, num, o, done)
	}
}

// movedGID returns a table without its last address, and one that has it again
// in the first other slot that is free.
func movedGID(gids []ib.GID) (gone, back []ib.GID) {
	from := len(gids) - 1
	for from > 0 && gids[from].IsZero() {
		from--
	}
	back = slices.Clone(gids)
	if !slices.Contains(back, ib.GID{}) {
		back = append(back, ib.GID{})
	}
	gone = slices.Clone(back)
	gone[from] = ib.GID{}
	back[slices.Index(back, ib.GID{})], back[from] = gids[from], ib.GID{}
	return gone, back
}

// apply returns a port as programs are to see it.
func (o override) apply(port ib.PortAttr) ib.PortAttr {
	if o.down || o.interfaceDown {
		port.State = ib.PortDown
	}
	if o.gids != nil {
		port.GIDs = o.gids
	}
	if i, ok := port.GIDIndex(o.lostGID); ok {
		port.GIDs = slices.Clone(port.GIDs)
		port.GIDs[i] = ib.GID{}
	}
	return port
}

func eventsBetween(before, after *ib.PortAttr, num ib.PortNum) (events []plugins.Event) {
	switch after.State {
	case before.State:
	case ib.PortActive:
		events = append(events, plugins.Event{Type: ib.EventPortActive, Port: num})
	default:
		events = append(events, plugins.Event{Type: ib.EventPortError, Port: num})
	}
	if !slices.Equal(before.GIDs, after.GIDs) {
		events = append(events, plugins.Event{Type: ib.EventGIDChange, Port: num})
	}
	return events
}

func (l *linkChanger) setPort(s *slot, num ib.PortNum, o override, done func(error)) {
	info := s.device
	port := o.apply(s.own[num-1])
	command := plugins.SetPort{Device: info.ID, Port: num, State: port.State, GIDs: port.GIDs}
	l.root.devices.ask(l.root.devices.driverOf(s), host.Execute{Command: command}, func(reply host.Reply) {
		switch {
		case errors.Is(reply.Err, syscall.EOPNOTSUPP):
			done(msg.Errorf(syscall.EOPNOTSUPP, "the data path of %s is not Verbena's, so its links cannot be changed from here", info.Name))
		case reply.Err != nil || s.device != info:
			done(reply.Err)
		default:
			s.overrides[num] = o
			attr := *s.attr()
			attr.Ports = slices.Clone(attr.Ports)
			attr.Ports[num-1] = port
			l.showPorts(s, &attr, eventsBetween(s.attr().Port(num), &port, num), func() { done(nil) })
		}
	})
}

// showPorts changes the files first, as programs read them on the event.
func (l *linkChanger) showPorts(s *slot, attr *ib.DeviceAttr, events []plugins.Event, done func()) {
	info := s.device
	s.changed, l.root.addresses.index = attr, nil
	for _, e := range events {
		if e.Type == ib.EventPortError {
			s.linkDowned[e.Port]++
		}
	}
	l.root.publisher.publish(func(err error) {
		if l.root.publisher.logViewError(err); s.device != info {
			done()
			return
		}
		node.Request(l.root.self, s.device.Actor, func(reply node.Reply[msg.Done]) node.Message {
			return &msg.PortsChanged{Attr: attr, Events: events, Reply: reply}
		}, func(msg.Done, error) { done() })
	})
}

// deviceEvent acts on a driver's word that a device has failed, or that one of
// its ports has changed.
func (l *linkChanger) deviceEvent(from string, e plugins.Event) {
	s, event := l.root.devices.slotOf(e.Device), plugins.Event{Type: e.Type, Port: e.Port}
	switch {
	case s == nil || s.device.Driver != from:
	case e.Type == ib.EventDeviceFatal:
		s.noteFatal()
		s.device.Actor.Stop()
	case s.attr().Port(e.Port) != nil:
		if len(s.reported) == 0 {
			defer s.enqueue(func(done func()) { l.readPorts(s, done) })
		}
		// Only the latest of a kind is kept, so a flapping link takes no room.
		s.reported = append(slices.DeleteFunc(s.reported, func(other plugins.Event) bool { return other == event }), event)
	}
}

func (l *linkChanger) readPorts(s *slot, done func()) {
	events := s.reported
	s.reported = nil
	if len(events) == 0 {
		done()
		return
	}
	l.describePorts(s, events, done)
}

// describePorts shows programs the ports as the driver now has them.
func (l *linkChanger) describePorts(s *slot, events []plugins.Event, done func()) {
	info, spec := s.device, s.config.Spec
	spec.ID = info.ID
	l.root.devices.ask(l.root.devices.driverOf(s), host.Describe{Spec: spec}, func(reply host.Reply) {
		if s.device != info {
			done()
			return
		}
		attr := *s.attr()
		if reply.Err == nil {
			reply.Err = host.CheckDescription(&reply.Device, spec)
		}
		if reply.Err == nil {
			s.own, attr.Ports = reply.Device.Ports, slices.Clone(reply.Device.Ports)
			for num, o := range maps.All(s.overrides) {
				attr.Ports[num-1] = o.apply(attr.Ports[num-1])
			}
		} else {
			l.root.Log.Warn("a port has changed, and its driver cannot say how", zap.String("device", info.Name), zap.Error(reply.Err))
		}
		l.showPorts(s, &attr, events, done)
	})
}

// A device that its driver keeps failing is given up on, as a driver is.
const (
	fatalBudget = 10
	provenAfter = 10 * time.Second
)

var errKeepsFailing = fmt.Errorf("its driver has reported it as failed %d times in a row", fatalBudget+1)

func (s *slot) noteFatal() {
	if s.fatalID == s.device.ID {
		return
	}
	if time.Since(s.fatalAt) > provenAfter {
		s.fatals = 0
	}
	s.fatalID, s.fatalAt, s.fatals = s.device.ID, time.Now(), s.fatals+1
	if s.fatals > fatalBudget {
		s.failure, s.fatals = errKeepsFailing, 0
	}
}
