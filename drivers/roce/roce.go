// Package roce is Verbena's default driver: a software RoCEv2 adapter, on a
// wire in memory or on an ordinary UDP socket.
//
// Programs get it by importing drivers/builtin. The package itself may change
// between releases.
package roce

import (
	"fmt"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/plugins"
	"github.com/verbena-rdma/verbena/plugins/adapter"
)

// New returns the driver.
func New() plugins.Driver { return adapter.New(&fabric{local: localWire{}, udp: map[ib.GID]bool{}}) }

// wire is the value of a device's `wire` option.
type wire string

const (
	wireLocal wire = "local"
	wireUDP   wire = "udp"
)

// options are a device's own keys.
type options struct {
	wire wire
	// offload allows segmentation and receive offload on the UDP wire.
	offload bool
}

func optionsOf(spec plugins.DeviceSpec) (options, error) {
	name, offload := string(wireLocal), true
	if err := spec.Options.Decode(map[string]any{"wire": &name, "offload": &offload}); err != nil {
		return options{}, err
	}
	if wire(name) != wireLocal && wire(name) != wireUDP {
		return options{}, &plugins.SpecError{Key: "options.wire", Problem: fmt.Sprintf("there is no wire %q", name), Remedy: `write "local" or "udp"`}
	}
	return options{wire: wire(name), offload: offload}, nil
}

type fabric struct {
	local localWire
	// udp holds the addresses of this driver's ports on the UDP wire.
	udp map[ib.GID]bool
}

func (*fabric) Describe(spec plugins.DeviceSpec) (adapter.Model, error) {
	o, err := optionsOf(spec)
	switch {
	case err != nil:
		return adapter.Model{}, err
	case o.wire == wireUDP:
		return describeUDP(spec)
	}
	ports := adapter.RoCEPorts(spec, ib.MTU4096)
	for i := range ports {
		ports[i].Segment = string(wireLocal)
	}
	return adapter.Model{Ports: ports, Tuning: localTuning}, nil
}

func (f *fabric) Connect(spec plugins.DeviceSpec, port *adapter.Port) (adapter.Link, error) {
	o, err := optionsOf(spec)
	switch {
	case err != nil:
		return nil, err
	case o.wire == wireUDP:
		return connectUDP(port, spec.Ports[port.Num()-1].Address, o.offload, f.udp)
	}
	return f.local.connect(port)
}
