package stack

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/conf"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/plugins"
)

// difference is what a reload has to do to devices and drivers, in this order.
// What can be taken back without loss comes before what cannot.
type difference struct {
	drivers []*driverChange
	// early are the new devices that need nothing of one that is removed. A
	// device that is replaced is both removed and late.
	early, removed, late []msg.AddDevice

	// unproven are the devices that no driver like theirs has accepted yet.
	unproven []msg.AddDevice
	// words say all this to the user.
	words []string
}

// driverChange is what becomes of a driver that both layouts use.
type driverChange struct {
	forward, back msg.ChangeDriver
	// upgraded says that it is to run another program, and altered that its
	// table has changed in any way.
	upgraded, altered bool
	// anew says that it cannot hand over, so its devices are replaced too.
	anew bool
}

// differenceOf also numbers next's devices. failed has the names of the drivers
// that have been given up on.
func differenceOf(old, next *layout, failed map[string]bool) *difference {
	was, is := byName(old.devices), byName(next.devices)
	renumber(next.devices, was)
	d, drivers, taken := new(difference), driverChanges(old, next), identitiesOf(old.devices)
	for _, device := range next.devices {
		if c := drivers[device.Driver.Name]; c != nil && failed[device.Driver.Name] && (c.altered || !sameDevice(was[device.Spec.Name], device)) {
			c.anew = true
		}
	}

	replaced := map[string]bool{}
	for _, device := range next.devices {
		name, c := device.Spec.Name, cmp.Or(drivers[device.Driver.Name], new(driverChange))
		before, existed := was[name]
		switch {
		case !existed && !c.anew && !taken.clash(device.Spec):
			d.early = append(d.early, device)
			d.say("added device %s", name)
		case !existed:
			d.late = append(d.late, device)
			d.say("added device %s", name)
		case !c.anew && sameDevice(before, device):
			if !c.altered {
				continue
			}
		case !c.anew && changesInPlace(before, device) && !taken.clash(device.Spec):
			c.forward.Specs, c.back.Specs = append(c.forward.Specs, device.Spec), append(c.back.Specs, before.Spec)
			d.say("changed the ports or peers of device %s", name)
		default:
			replaced[name], d.late = true, append(d.late, device)
			d.say("replaced device %s", name)
		}
		d.unproven = append(d.unproven, device)
	}
	for _, device := range old.devices {
		_, stays := is[device.Spec.Name]
		if !stays {
			d.say("removed device %s", device.Spec.Name)
		}
		device.Driver = old.binaries.pin(device.Driver)
		if !stays || replaced[device.Spec.Name] {
			d.removed = append(d.removed, device)
		}
	}
	d.addDrivers(drivers)
	return d
}

func (d *difference) say(format string, args ...any) {
	d.words = append(d.words, fmt.Sprintf(format, args...))
}

func (d *difference) addDrivers(drivers map[string]*driverChange) {
	for _, name := range slices.Sorted(maps.Keys(drivers)) {
		c := drivers[name]
		if c.upgraded {
			d.say("upgraded driver %s", name)
		} else if c.altered {
			d.say("changed driver %s", name)
		}
		c.forward.Restart = c.upgraded || len(c.forward.Specs) > 0
		c.back.Restart = c.forward.Restart
		if !c.anew && (c.altered || c.forward.Restart) {
			d.drivers = append(d.drivers, c)
		}
	}
}

func byName(devices []msg.AddDevice) map[string]msg.AddDevice {
	named := map[string]msg.AddDevice{}
	for _, d := range devices {
		named[d.Spec.Name] = d
	}
	return named
}

// renumber keeps the N of each uverbsN, and gives new devices the lowest that
// are free both before and after.
func renumber(devices []msg.AddDevice, was map[string]msg.AddDevice) {
	taken, free := map[abi.Handle]bool{}, abi.Handle(0)
	for _, d := range was {
		taken[d.Number] = true
	}
	for i := range devices {
		before, existed := was[devices[i].Spec.Name]
		if !existed {
			for taken[free] {
				free++
			}
			before.Number, taken[free] = free, true
		}
		devices[i].Number = before.Number
	}
}

func driverChanges(old, next *layout) map[string]*driverChange {
	running, changes := map[string]msg.AddDevice{}, map[string]*driverChange{}
	for _, d := range old.devices {
		running[d.Driver.Name] = d
	}
	for _, is := range next.devices {
		name := is.Driver.Name
		was, runs := running[name]
		if !runs || changes[name] != nil {
			continue
		}
		pinned := old.binaries.pin(was.Driver)
		c := &driverChange{
			forward: msg.ChangeDriver{Recovery: is.Recovery, Program: is.Driver, Fallback: pinned},
			back:    msg.ChangeDriver{Recovery: was.Recovery, Program: pinned, Fallback: is.Driver},
		}
		c.upgraded = was.Driver.Path != is.Driver.Path || !slices.Equal(was.Driver.Args, is.Driver.Args) || !old.binaries[name].is(next.binaries[name].info)
		c.altered = c.upgraded || was.Recovery != is.Recovery || !bytes.Equal(was.Driver.SHA256, is.Driver.SHA256)
		c.anew, changes[name] = c.upgraded && was.Recovery.Fatal, c
	}
	return changes
}

func sameDevice(a, b msg.AddDevice) bool {
	return a.Driver.Name == b.Driver.Name && reflect.DeepEqual(a.Spec, b.Spec)
}

// changesInPlace reports whether a device has a port that stays as it is, and
// can keep that port's connections: programs hold on to its GUID and its number
// of ports, and its driver must be able to resume.
func changesInPlace(was, is msg.AddDevice) bool {
	a, b := was.Spec, is.Spec
	if was.Driver.Name != is.Driver.Name || was.Recovery.Fatal || a.GUID != b.GUID || a.Options != b.Options || len(a.Ports) != len(b.Ports) {
		return false
	}
	for i := range a.Ports {
		if a.Ports[i] == b.Ports[i] {
			return true
		}
	}
	return false
}

// identities holds which device has each GUID, address and LID, in words.
type identities map[string]string

func identityOf(spec plugins.DeviceSpec) []string {
	parts := []string{fmt.Sprint("guid ", spec.GUID)}
	for _, p := range spec.Ports {
		if parts = append(parts, p.Address.String()); p.LID != 0 {
			parts = append(parts, fmt.Sprint("lid ", p.LID))
		}
	}
	return parts
}

func identitiesOf(devices []msg.AddDevice) identities {
	taken := identities{}
	for _, d := range devices {
		for _, part := range identityOf(d.Spec) {
			taken[part] = d.Spec.Name
		}
	}
	return taken
}

// clash reports whether a device wants what another has.
func (taken identities) clash(spec plugins.DeviceSpec) bool {
	return slices.ContainsFunc(identityOf(spec), func(part string) bool { return taken[part] != "" && taken[part] != spec.Name })
}

// checkFixed reports the changes that only a new stack can take.
func checkFixed(old, next *layout) error {
	was, is := old.config, next.config
	var errs []error
	check := func(key string, same bool) {
		if !same {
			errs = append(errs, &conf.Error{Source: is.Source, Key: key, Problem: "cannot change while the stack runs", Remedy: "put it back, or restart the stack"})
		}
	}
	check("seed", reflect.DeepEqual(was.Seed, is.Seed))
	check("time_scale", cmp.Or(was.TimeScale, 1) == cmp.Or(is.TimeScale, 1))
	check("pin", was.Pin == is.Pin)
	check("log: format", was.Log.Format == is.Log.Format)
	check("metrics: address", was.Metrics == is.Metrics)
	check("access: group", was.Access == is.Access)
	check("this stack's node", old.node == next.node)
	return errors.Join(errs...)
}
