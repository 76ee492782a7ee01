package adapter

import (
	"errors"
	"fmt"
	"slices"
	"syscall"

	"go.uber.org/zap"

	"github.com/verbena-rdma/verbena/core/fault"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/qp"
	"github.com/verbena-rdma/verbena/plugins"
	"github.com/verbena-rdma/verbena/plugins/adapter/internal/saved"
	"github.com/verbena-rdma/verbena/plugins/arena"
)

var errDeviceGone = errors.New("the device has been removed, or its stack has ended")

type device struct {
	id      plugins.DeviceID
	name    string
	attr    ib.DeviceAttr
	profile qp.Profile
	ports   []*Port
	qps     map[ib.QPN]*queuePair
	groups  map[ib.GID][]member
}

func (e *engine) addDevice(spec plugins.DeviceSpec, attr ib.DeviceAttr, tuning Tuning) error {
	if e.devices[spec.ID] != nil {
		return nil
	}
	attr.Ports = slices.Clone(attr.Ports) // The fabric may keep them, and SetPort changes them.
	d := &device{id: spec.ID, name: spec.Name, attr: attr, qps: map[ib.QPN]*queuePair{}, groups: map[ib.GID][]member{}}
	d.profile = qp.Profile{Tuning: tuning, Device: &d.attr, TimeScale: e.timeScale}
	e.devices[d.id] = d
	for i := range attr.Ports {
		port, err := e.newPort(d, ib.PortNum(i+1))
		if err == nil {
			d.ports = append(d.ports, port)
			port.link, err = e.fabric.Connect(spec, port)
		}
		if err != nil {
			e.removeDevice(d.id)
			return err
		}
		port.declareLateCounters()
		port.flusher, _ = port.link.(Flusher)
	}
	return nil
}

// newPort makes a port, with its predecessor's counters if it had one.
func (e *engine) newPort(d *device, num ib.PortNum) (*Port, error) {
	ports := &e.state.Ports
	find := func(id plugins.DeviceID, num ib.PortNum) int {
		return slices.IndexFunc(ports.Used(), func(r saved.Port) bool { return r.Device == id && r.Num == num })
	}
	index := find(d.id, num)
	if index < 0 {
		if index = find(0, 0); index < 0 {
			var ok bool
			if index, ok = ports.Take(); !ok {
				return nil, fmt.Errorf("a driver can have %d ports: %w", saved.MaxPorts, syscall.ENOSPC)
			}
		}
		arena.Stage(e.state.Arena, &ports.Records[index], &saved.Port{Device: d.id, Num: num})
		e.state.Commit()
	}
	p := &Port{engine: e, device: d, num: num, record: &ports.Records[index], overtaken: map[fault.Direction]*heldPacket{}}
	p.declareCounters()
	p.chooseFiltered()
	return p, nil
}

func (e *engine) removeDevice(id plugins.DeviceID) {
	d := e.devices[id]
	if d == nil {
		return
	}
	for _, c := range e.contexts {
		if c.device == d {
			c.abort()
			c.close()
		}
	}
	for _, port := range d.ports {
		for _, fd := range port.watching {
			e.poller.Remove(fd)
			e.links--
		}
		if port.link != nil {
			if err := port.link.Close(); err != nil {
				e.log.Warn("closing a link", zap.String("device", d.name), zap.Error(err))
			}
		}
		arena.Stage(e.state.Arena, port.record, &saved.Port{})
	}
	e.state.Commit()
	e.unflushed = slices.DeleteFunc(e.unflushed, func(p *Port) bool { return p.device == d })
	e.hold.forget(d)
	delete(e.devices, id)
}

func (d *device) port(num ib.PortNum) *Port {
	if d == nil || num < 1 || int(num) > len(d.ports) {
		return nil
	}
	return d.ports[num-1]
}

func (e *engine) counters() (all []plugins.PortCounters) {
	for _, d := range e.devices {
		for _, p := range d.ports {
			values := make(map[string]uint64)
			for c := range qp.Counters {
				values[c.String()] = p.record.Transport[c]
			}
			for i, name := range p.counterNames {
				values[name] = p.record.Named[i]
			}
			all = append(all, plugins.PortCounters{Device: d.id, Port: p.num, Values: values})
		}
	}
	return all
}
