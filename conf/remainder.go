package conf

import (
	"slices"
	"strings"
)

// refusal is the mistakes of a configuration, and what was read in spite of them.
type refusal struct {
	error
	report  *report
	partial *Config
}

func (r *refusal) Unwrap() error { return r.error }

// Remainder returns the devices that can still be shown to their drivers, or
// nil, so that `verbena check` reports the drivers' findings in the same run. A
// driver that is not built in is left out: its digest may be among the mistakes.
func (r *refusal) Remainder() *Config {
	rest := &Config{Source: r.partial.Source}
	for _, d := range r.partial.Devices[:min(len(r.partial.Devices), maxDevices)] {
		_, err := (&Config{Devices: []Device{d}}).Resolved()
		builtIn := r.partial.Drivers[d.Driver].Path == "" && !r.report.settled[driverPlace(d.Driver).key("path")]
		if err == nil && builtIn && !slices.ContainsFunc(rest.Devices, d.clashes) {
			rest.Devices = append(rest.Devices, d)
		}
	}
	if len(rest.Devices) == 0 {
		return nil
	}
	return rest
}

func (d *Device) clashes(other Device) bool {
	return strings.EqualFold(d.Name, other.Name) || d.GUID == other.GUID || slices.ContainsFunc(d.Ports, func(p Port) bool {
		return slices.ContainsFunc(other.Ports, func(q Port) bool { return p.Address == q.Address })
	})
}
