// Package hfi1 is a software Omni-Path adapter: InfiniBand-style ports with 9B
// packets, OPFN and TID RDMA, on a wire in memory or in a UDP tunnel. It has
// never met the hardware.
//
// Programs get it by importing drivers/builtin. The package itself may change
// between releases.
package hfi1

import (
	"fmt"
	"math/rand/v2"
	"syscall"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/tid"
	"github.com/verbena-rdma/verbena/plugins"
	"github.com/verbena-rdma/verbena/plugins/adapter"
	"github.com/verbena-rdma/verbena/plugins/arena"
	"github.com/verbena-rdma/verbena/plugins/wires"
)

// New returns the driver.
func New() plugins.Driver {
	return adapter.New(&fabric{devices: map[plugins.DeviceID]*device{}, subnets: map[wires.Kind]subnet{wires.Local: {}, wires.UDP: {}}})
}

type fabric struct {
	devices map[plugins.DeviceID]*device
	subnets map[wires.Kind]subnet

	state *arena.Arena
	// saved has an entry for each queue pair.
	saved []tid.State
}

// subnet holds the driver's own ports on one wire.
type subnet map[ib.LID]*port

// device is what a device's ports share. So a queue pair keeps its mappings
// when it migrates from one to another.
type device struct {
	options  options
	contexts []*tid.Context
	ports    []*port
}

func (*fabric) Describe(spec plugins.DeviceSpec) (adapter.Model, error) {
	o, err := optionsOf(spec)
	if err != nil {
		return adapter.Model{}, err
	}
	model := adapter.Model{Ports: adapter.InfiniBandPorts(spec, ib.MTU4096), Tuning: tunnelTuning}
	if o.Wire == wires.UDP {
		err = wires.CheckTunnel(spec)
	} else {
		model.Tuning = wires.LocalTuning
		for i := range model.Ports {
			model.Ports[i].Segment = string(wires.Local)
		}
	}
	model.Tuning.PSNSpace = ib.PSN31
	if err == nil {
		err = checkSubnet(o.Wire, model.Ports, spec.Peers)
	}
	return model, err
}

func (f *fabric) Connect(spec plugins.DeviceSpec, adapterPort *adapter.Port) (link adapter.Link, err error) {
	d := f.devices[spec.ID]
	if d == nil {
		if d, err = newDevice(spec); err != nil {
			return nil, err
		}
	}
	own, lid := f.subnets[d.options.Wire], adapterPort.Attr().LID
	if other := own[lid]; other != nil {
		return nil, fmt.Errorf("the port at %v has LID %d too; give each port its own lid: %w", other.address.Addr(), lid, syscall.EADDRINUSE)
	}
	p := newPort(spec.Name, adapterPort, d.options.udpPort, own)
	p.unplug = func() {
		delete(own, lid)
		delete(f.devices, spec.ID) // Its ports all go together.
	}
	if link = (localLink{p}); d.options.Wire == wires.UDP {
		if link, err = connectTunnel(p, d.options.Options); err != nil {
			return nil, err
		}
	}
	own[lid], f.devices[spec.ID], d.ports = p, d, append(d.ports, p)
	return link, nil
}

func newDevice(spec plugins.DeviceSpec) (*device, error) {
	o, err := optionsOf(spec)
	if err != nil {
		return nil, err
	}
	d := &device{options: o}
	for number := range o.contexts {
		// A successor must not meet its predecessor's generations again.
		config := o.tid
		config.Params.Context, config.Seed = uint8(number), rand.Uint64()
		d.contexts = append(d.contexts, tid.NewContext(config))
	}
	return d, nil
}

// List implements plugins.Listing.
func (f *fabric) List(id plugins.DeviceID) []plugins.Table {
	d := f.devices[id]
	if d == nil {
		return nil
	}
	table := plugins.Table{Name: "contexts", Columns: []string{"context", "flows", "array_entries", "waiting"}}
	for number, context := range d.contexts {
		used := context.Usage()
		table.Rows = append(table.Rows, []string{fmt.Sprint(number), fmt.Sprint(used.Flows), fmt.Sprint(used.ArraySlots), fmt.Sprint(used.Waiting)})
	}
	return []plugins.Table{table}
}
