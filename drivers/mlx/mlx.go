// Package mlx is an SR-IOV adapter in software, after mlx4. Each device is one
// function of an adapter. Its data goes straight between the engine and the
// wire, and its MADs through the multiplexer that the adapter's functions share:
//
//	device vf0 --- port --+-- data ----------------- wire
//	                      +-- QP 1 --+
//	                                 card: mux.Mux, saved in the arena
//	                      +-- QP 1 --+
//	device vf1 --- port --+-- data ----------------- wire
//
// It does not drive ConnectX cards. Programs get it by importing
// drivers/builtin. The package itself may change between releases.
package mlx

import (
	"github.com/verbena-rdma/verbena/plugins"
	"github.com/verbena-rdma/verbena/plugins/adapter"
	"github.com/verbena-rdma/verbena/plugins/wires"
)

// New returns the driver.
func New() plugins.Driver { return adapter.New(newFabric()) }

// fabric is all of the driver's adapters. Only the engine touches it.
type fabric struct {
	roce   *wires.RoCE
	subnet subnet
	store

	cards     map[string]*card
	functions map[plugins.DeviceID]*function
	// engine and alarm are valid while there is a card.
	engine adapter.Engine
	alarm  alarm
	// resumed is set once the engine has its predecessor's queue pairs.
	resumed bool
}

func newFabric() *fabric {
	return &fabric{roce: wires.NewRoCE(), subnet: subnet{}, cards: map[string]*card{}, functions: map[plugins.DeviceID]*function{}}
}

func (*fabric) Describe(spec plugins.DeviceSpec) (adapter.Model, error) {
	o, err := optionsOf(spec)
	if err != nil {
		return adapter.Model{}, err
	}
	return o.describe(spec)
}

func (f *fabric) Connect(spec plugins.DeviceSpec, own *adapter.Port) (_ adapter.Link, err error) {
	fn := f.functions[spec.ID]
	if fn == nil {
		f.engine = own.Engine()
		if fn, err = f.plug(spec); err != nil {
			return nil, err
		}
	}
	p := fn.ports[own.Num()-1]
	if err := p.connect(own); err != nil {
		fn.unplug()
		return nil, err
	}
	return p, nil
}

// Resume implements adapter.Resident. It frees what belonged to the devices
// that were removed while there was no process.
func (f *fabric) Resume() {
	f.resumed = true
	f.dropUnclaimed()
	for _, c := range f.cards {
		c.dropUnclaimed()
	}
}
