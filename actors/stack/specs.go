package stack

import (
	"github.com/verbena-rdma/verbena/conf"
	"github.com/verbena-rdma/verbena/plugins"
)

// Specs returns what a driver would be told of its devices in a configuration.
// Package conformance takes them.
func Specs(config *conf.Config, driver string) ([]plugins.DeviceSpec, error) {
	config, err := config.Resolved()
	if err != nil {
		return nil, err
	}
	devices, err := devicesOf(config)
	var specs []plugins.DeviceSpec
	for _, d := range devices {
		if d.Driver.Name == driver {
			specs = append(specs, d.Spec)
		}
	}
	return specs, err
}
