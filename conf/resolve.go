package conf

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"unicode"

	"github.com/verbena-rdma/verbena/core/ib"
)

const (
	defaultDriver = "roce"
	maxDevices    = 1024
	maxPorts      = 8
	maxDrivers    = 64

	digestRemedy = "give the 64 hex digits that sha256sum prints"
)

// Resolved checks c and returns a copy that has its defaults filled in and
// shares no memory with c. Resolving that copy again changes nothing.
func (c *Config) Resolved() (*Config, error) {
	return resolve(newReport(cmp.Or(c.Source, "configuration")), c)
}

// resolver remembers who holds each thing that must be unique.
type resolver struct {
	*report
	names     devicePlaces
	guids     map[ib.GUID]place
	addresses map[netip.Addr]place
}

// resolve fails if c has a mistake, or if found already holds one.
func resolve(found *report, c *Config) (*Config, error) {
	r := resolver{found, devicePlaces{}, map[ib.GUID]place{}, map[netip.Addr]place{}}
	resolved := &Config{Source: r.source, Log: r.log(c.Log), Devices: r.devices(c.Devices), Drivers: r.drivers(c.Drivers)}
	r.hosts(c, resolved)
	resolved.Metrics, resolved.Faults = r.metrics(c.Metrics), r.faults(c.Faults, resolved)
	resolved.Access, resolved.Pin = r.access(c.Access), c.Pin
	r.chance(c, resolved)
	if err := r.err(); err != nil {
		return nil, &refusal{err, found, resolved}
	}
	return resolved, nil
}

func (r resolver) devices(devices []Device) []Device {
	if len(devices) == 0 {
		return Default().Devices
	}
	if len(devices) > maxDevices {
		r.add("device", fmt.Sprintf("there are %d devices", len(devices)), fmt.Sprintf("keep at most %d", maxDevices))
	}
	resolved := make([]Device, len(devices))
	for i, d := range devices {
		resolved[i] = r.device(i, d)
	}
	return resolved
}

func (r resolver) device(index int, d Device) Device {
	d.Node = foldName(d.Node)
	at := r.names.next(index, d.Node, d.Name)
	r.checkDeviceName(at, index, d.Node, d.Name)
	d.Driver = cmp.Or(foldName(d.Driver), defaultDriver)
	if !validName(d.Driver) {
		r.add(at.key("driver"), fmt.Sprintf("%q is not a valid name", d.Driver),
			`use "roce", another built-in driver, or the NAME of a [driver.NAME] table`)
	}
	var err error
	d.Options, err = d.Options.throughTOML()
	if err != nil {
		r.add(at.key("options"), oneLine(err.Error()), "use only text, numbers, booleans, lists and tables")
	}
	d.Ports, d.Peers = r.ports(at, d.Ports), r.peers(at, d.Peers)

	// A GUID derived from a repeated name would only repeat that mistake.
	if d.GUID == 0 && !r.settled[at.key("name")] && len(d.Ports) > 0 {
		d.GUID = deriveGUID(d.Name, d.Ports[0].Address)
	}
	if owner, taken := r.guids[d.GUID]; taken {
		r.add(at.key("guid"), fmt.Sprintf("%v is also the GUID of %s", d.GUID, owner), "give each device its own")
	} else if d.GUID != 0 {
		r.guids[d.GUID] = at
	}
	return d
}

func (r resolver) checkDeviceName(at place, index int, node, name string) {
	key := at.key("name")
	switch first, _ := r.names.first(node, name); {
	case name == "":
		r.add(key, "is missing", `add one, such as name = "vb0"`)
	case !validName(name):
		r.add(key, fmt.Sprintf("%q is not a valid name", name), nameRemedy)
	case reserved(name):
		r.add(key, fmt.Sprintf("%q is reserved for paths such as driver/roce and client/1", name), "choose another name")
	case first != index:
		r.add(key, fmt.Sprintf("%q is also the name of device %d", name, first+1), "give each device its own")
	}
}

func (r resolver) ports(device place, ports []Port) []Port {
	switch {
	case len(ports) == 0:
		r.add(device.key("port"), "is missing", "add a [[device.port]] with an address")
	case len(ports) > maxPorts:
		r.add(device.key("port"), fmt.Sprintf("there are %d ports", len(ports)), fmt.Sprintf("keep at most %d", maxPorts))
	}
	resolved := make([]Port, len(ports))
	for i, p := range ports {
		at := device.port(i)
		resolved[i] = Port{Address: r.address(at, p.Address), MTU: p.MTU, LID: p.LID}
		r.checkLID(at, p.LID)
		if _, ok := ib.MTUOf(p.MTU); !ok && p.MTU != 0 {
			r.add(at.key("mtu"), fmt.Sprintf("%d is not an RDMA MTU", p.MTU),
				"use 256, 512, 1024, 2048 or 4096 (a 1500-byte link fits 1024)")
		}
	}
	return resolved
}

func (r resolver) address(port place, written netip.Addr) netip.Addr {
	const unicast = "use the unicast address that peers will reach this port at"
	key, addr := port.key("address"), written.Unmap()
	switch owner, taken := r.addresses[addr]; {
	case !addr.IsValid():
		r.add(key, "is missing", `add one, such as address = "192.0.2.1"`)
	case written.Zone() != "":
		r.add(key, fmt.Sprintf("%q has a zone, which a GID cannot hold", written), fmt.Sprintf("write %q", addr.WithZone("")))
	case addr.IsUnspecified():
		r.add(key, fmt.Sprintf("%v is the unspecified address", addr), unicast)
	case addr.IsMulticast():
		r.add(key, fmt.Sprintf("%v is a multicast address", addr), unicast)
	case addr == netip.AddrFrom4([4]byte{255, 255, 255, 255}):
		r.add(key, fmt.Sprintf("%v is the broadcast address", addr), unicast)
	case taken:
		r.add(key, fmt.Sprintf("%v is also the address of %s", addr, owner), "give each port its own")
	default:
		r.addresses[addr] = port
	}
	return addr
}

func (r resolver) drivers(drivers map[string]Driver) map[string]Driver {
	if len(drivers) == 0 {
		return nil
	}
	if len(drivers) > maxDrivers {
		r.add("driver", fmt.Sprintf("there are %d drivers", len(drivers)), fmt.Sprintf("keep at most %d", maxDrivers))
	}
	resolved := make(map[string]Driver, len(drivers))
	for _, name := range slices.Sorted(maps.Keys(drivers)) {
		d, at := drivers[name], driverPlace(name)
		if !validName(name) {
			r.add(string(at), "is not a valid name", nameRemedy)
		}
		if _, taken := resolved[foldName(name)]; taken {
			r.add(string(at), "has a second table, in other letter case", "keep one")
		}
		// A table that only says how to recover is for a built-in driver.
		tunes := d.OnCrash != "" || d.Watchdog != 0 || r.settled[at.key("on_crash")] || r.settled[at.key("watchdog")]
		switch {
		case d.Path == "" && (!tunes || len(d.Args)+len(d.SHA256) > 0):
			r.add(at.key("path"), "is missing", `add the driver's executable, such as path = "bin/mine"`)
		case strings.HasPrefix(d.Path, "~"):
			r.add(at.key("path"), fmt.Sprintf("%q starts with ~, which only a shell expands", d.Path), "write the whole path")
		}
		if strings.ContainsFunc(d.Path, unicode.IsControl) {
			r.add(at.key("path"), fmt.Sprintf("%q has a control character", d.Path), "separate directories with /; in double quotes a backslash starts an escape")
		}
		if size := len(d.SHA256); size != 0 && size != sha256.Size {
			r.add(at.key("sha256"), fmt.Sprintf("has %d hex digits", 2*size), digestRemedy)
		}
		d.Args, d.SHA256 = slices.Clone(d.Args), slices.Clone(d.SHA256)
		d.OnCrash, d.Watchdog = r.recovery(at, d)
		resolved[foldName(name)] = d
	}
	return resolved
}
