// Package roce is Verbena's default driver: a software RoCEv2 adapter, on a
// wire in memory or on an ordinary UDP socket.
//
// Programs get it by importing drivers/builtin. The package itself may change
// between releases.
package roce

import (
	"github.com/verbena-rdma/verbena/plugins"
	"github.com/verbena-rdma/verbena/plugins/adapter"
	"github.com/verbena-rdma/verbena/plugins/wires"
)

// New returns the driver.
func New() plugins.Driver { return adapter.New(fabric{wires.NewRoCE()}) }

type fabric struct{ wires *wires.RoCE }

func (fabric) Describe(spec plugins.DeviceSpec) (adapter.Model, error) {
	o, err := wires.OptionsOf(spec, nil)
	if err != nil {
		return adapter.Model{}, err
	}
	model, err := o.Describe(spec)
	model.Multicast = true
	return model, err
}

func (f fabric) Connect(spec plugins.DeviceSpec, port *adapter.Port) (adapter.Link, error) {
	o, err := wires.OptionsOf(spec, nil)
	if err != nil {
		return nil, err
	}
	return f.wires.Connect(o, spec.Ports[port.Num()-1].Address, port)
}
