package conformance

import (
	"errors"
	"reflect"
	"strings"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/plugins"
	"github.com/verbena-rdma/verbena/plugins/host"
)

var deviceChecks = []Check{
	{Name: "device/describe", run: checkDescribe, Promise: "Describe gives a usable description, and the same one before and after Start."},
	{Name: "device/options", run: checkOptions, Promise: "Describe refuses an unknown option with a SpecError that has its key and a remedy."},
	{Name: "device/repeat", run: checkRepeat, Promise: "Adding a device twice, or removing one that is not there, is no error."},
	{Name: "device/counters", run: checkCounters, Promise: "Counters belong to ports that exist, and never go down."},
}

// noDevice is an ID that the suite gives to no device.
const noDevice plugins.DeviceID = 1 << 30

func checkDescribe(b *bench) {
	var before []ib.DeviceAttr
	for _, spec := range b.Devices {
		before = append(before, b.describe(spec))
	}
	b.start()
	b.addDevices()
	for i, spec := range b.Devices {
		attr := b.describe(spec)
		if !reflect.DeepEqual(attr, before[i]) {
			failf("%s was described as\n%+v\nand then as\n%+v", spec.Name, before[i], attr)
		}
		if (attr.Limits.QPs > 0) != b.hasVerbs {
			failf("%s is said to have %d queue pairs, and that the driver implements Verbs is %t", spec.Name, attr.Limits.QPs, b.hasVerbs)
		}
		for n, port := range attr.Ports {
			asked := spec.Ports[n]
			if _, has := port.GIDIndex(ib.GIDOf(asked.Address)); !has && port.LinkLayer == ib.LinkEthernet {
				failf("port %d of %s has no GID for its address, %v", n+1, spec.Name, asked.Address)
			}
		}
	}
}

func checkOptions(b *bench) {
	const key = "no_driver_has_this_option"
	spec := b.Devices[0]
	spec.Options = key + " = 1\n" + spec.Options
	err := b.try(host.Describe{Spec: spec}).Err
	switch mistake, ok := errors.AsType[*plugins.SpecError](err); {
	case err == nil:
		failf("the option %s was accepted; Options.Decode refuses unknown keys", key)
	case !ok:
		failf("the refusal is not a *plugins.SpecError: %w", err)
	case !strings.Contains(mistake.Key, key) || mistake.Problem == "" || mistake.Remedy == "":
		failf("the refusal lacks the key, the problem or the remedy: %w", err)
	}
}

func checkRepeat(b *bench) {
	b.start()
	b.twice = true
	b.addDevices()
	b.call(host.RemoveDevice{Device: noDevice})
	b.exchangeMADs()
	for _, spec := range b.Devices {
		b.call(host.RemoveDevice{Device: spec.ID})
	}
}

func checkCounters(b *bench) {
	type counter struct {
		device plugins.DeviceID
		port   ib.PortNum
		name   string
	}
	b.start()
	b.addDevices()
	last := map[counter]uint64{}
	for range 3 {
		b.exchangeMADs()
		for _, c := range b.call(host.Counters{}).Counters {
			if c.Device < 1 || int(c.Device) > len(b.Devices) || c.Port < 1 || int(c.Port) > len(b.Devices[c.Device-1].Ports) {
				failf("there are counters for port %d of device %d, which does not exist", c.Port, c.Device)
			}
			for name, value := range c.Values {
				key := counter{c.Device, c.Port, name}
				if value < last[key] {
					failf("%s went from %d to %d", name, last[key], value)
				}
				last[key] = value
			}
		}
	}
}
