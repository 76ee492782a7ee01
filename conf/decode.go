package conf

import (
	"encoding/hex"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
)

// fileVersion is the newest format that this package reads.
const fileVersion = 1

// checkNotNewer runs before any other check, since the keys of a newer format
// would all be reported as mistakes.
func checkNotNewer(source string, document map[string]any) error {
	if version, _ := lookUp(document, "version").(int64); version > fileVersion {
		return &Error{
			Source:  source,
			Key:     "version",
			Problem: fmt.Sprintf("%d is newer than %d, the newest that this Verbena reads", version, fileVersion),
			Remedy:  "upgrade Verbena",
		}
	}
	return nil
}

// decodeConfig reports unknown keys and values that do not fit their field,
// and leaves those fields zero. Judging the rest is resolve's job.
func decodeConfig(r *report, document map[string]any) *Config {
	top := openTable(r, topSection, "", document)
	c := &Config{Source: r.source}
	if version, ok := top.integer("version"); ok && version != fileVersion {
		top.reject("version", fmt.Sprintf("there is no version %d", version), "write version = 1")
	}
	decodeWatching(top, c)
	decodeAccess(top, c)
	decodeNodes(top, c)
	places := devicePlaces{}
	for i, values := range top.tables("device") {
		name, _ := lookUp(values, "name").(string)
		node, _ := lookUp(values, "node").(string)
		at := places.next(i, strings.TrimSpace(node), strings.TrimSpace(name))
		c.Devices = append(c.Devices, decodeDevice(openTable(r, deviceSection, at, values)))
	}
	if values, ok := top.table("driver"); ok {
		c.Drivers = decodeDrivers(r, values)
	}
	for i, values := range top.tables("fault") {
		c.Faults = append(c.Faults, decodeFault(r, faultPlace(i), values))
	}
	decodeChance(top, c)
	c.Pin = top.flag("pin")
	return c
}

func decodeDevice(t table) Device {
	var d Device
	d.Name, _ = t.text("name")
	d.Node, _ = t.text("node")
	d.Driver, _ = t.text("driver")
	if text, ok := t.text("guid"); ok {
		d.GUID, ok = parseGUID(text)
		switch {
		case !ok:
			t.reject("guid", fmt.Sprintf("%q is not a GUID", text), `write 16 hex digits, as in "0002:c903:0000:0001"`)
		case d.GUID == 0:
			t.reject("guid", "is zero", "choose another, or remove the key to have one derived")
		}
	}
	d.Options, _ = t.table("options")
	for i, values := range t.tables("port") {
		d.Ports = append(d.Ports, decodePort(openTable(t.report, portSection, t.place.port(i), values)))
	}
	for i, values := range t.tables("peer") {
		d.Peers = append(d.Peers, decodePeer(openTable(t.report, peerSection, t.place.peer(i), values)))
	}
	return d
}

func decodePort(t table) Port {
	p := Port{Address: decodeAddress(t)}
	p.MTU, _ = t.size("mtu")
	p.LID = decodeLID(t)
	return p
}

func decodeAddress(t table) netip.Addr {
	text, ok := t.text("address")
	addr, err := netip.ParseAddr(text)
	if ok && err != nil {
		t.reject("address", fmt.Sprintf("%q is not an IP address", text), addressRemedy(text))
	}
	return addr
}

func addressRemedy(text string) string {
	if prefix, err := netip.ParsePrefix(text); err == nil {
		return fmt.Sprintf("write %q, without the prefix length", prefix.Addr())
	}
	if end, err := netip.ParseAddrPort(text); err == nil {
		return fmt.Sprintf("write %q, without the port number", end.Addr())
	}
	return `write one such as "192.0.2.1" or "2001:db8::1"`
}

func decodeDrivers(r *report, byName map[string]any) map[string]Driver {
	drivers := map[string]Driver{}
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		values, ok := byName[name].(map[string]any)
		if !ok {
			r.add(place("driver").key(spell(name)), mismatch(byName[name], "a table"),
				"start each driver with [driver.NAME], and put its keys under that")
			continue
		}
		drivers[name] = decodeDriver(openTable(r, driverSection, driverPlace(name), values))
	}
	return drivers
}

func decodeDriver(t table) Driver {
	var d Driver
	d.Path, _ = t.text("path")
	d.Args = t.texts("args")
	decodeRecovery(t, &d)
	if text, ok := t.text("sha256"); ok {
		var err error
		d.SHA256, err = hex.DecodeString(strings.TrimPrefix(strings.ToLower(text), "sha256:"))
		if err != nil {
			t.reject("sha256", fmt.Sprintf("%q is not a SHA-256 digest", text), digestRemedy)
		}
	}
	return d
}
