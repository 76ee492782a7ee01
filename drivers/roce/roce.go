// Package roce is Verbena's default driver: a software RoCEv2 adapter.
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
func New() plugins.Driver { return adapter.New(&fabric{local: localWire{}}) }

// wire is the value of a device's `wire` option.
type wire string

const wireLocal wire = "local"

type fabric struct{ local localWire }

func wireOf(spec plugins.DeviceSpec) (wire, error) {
	name := string(wireLocal)
	if err := spec.Options.Decode(map[string]any{"wire": &name}); err != nil {
		return "", err
	}
	if wire(name) != wireLocal {
		return "", &plugins.SpecError{Key: "options.wire", Problem: fmt.Sprintf("there is no wire %q", name), Remedy: `write "local"`}
	}
	return wire(name), nil
}

func (*fabric) Describe(spec plugins.DeviceSpec) (adapter.Model, error) {
	if _, err := wireOf(spec); err != nil {
		return adapter.Model{}, err
	}
	ports := adapter.RoCEPorts(spec, ib.MTU4096)
	for i := range ports {
		ports[i].Segment = string(wireLocal)
	}
	return adapter.Model{Ports: ports, Tuning: localTuning}, nil
}

func (f *fabric) Connect(_ plugins.DeviceSpec, port *adapter.Port) (adapter.Link, error) {
	return f.local.connect(port)
}
