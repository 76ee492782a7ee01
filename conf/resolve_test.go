package conf_test

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/verbena-rdma/verbena/conf"
	"github.com/verbena-rdma/verbena/core/ib"
)

func resolved(t *testing.T, c conf.Config) *conf.Config {
	t.Helper()
	r, err := c.Resolved()
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func TestZeroConfigResolvesToTheDefault(t *testing.T) {
	want := conf.Default()
	want.Source = "configuration"
	assertEqual(t, resolved(t, conf.Config{}), want)
}

func TestResolvedSharesNothing(t *testing.T) {
	build := func() conf.Config {
		return conf.Config{
			Devices: []conf.Device{{
				Name: "a", Ports: portsAt("::ffff:192.0.2.1"), Options: conf.Options{"lanes": []int{1}},
			}},
			Drivers: map[string]conf.Driver{"mine": {Path: "mine", Args: []string{"-v"}, SHA256: make([]byte, 32)}},
		}
	}
	original := build()
	c := resolved(t, original)
	assertEqual(t, resolved(t, *c), c)
	assertEqual(t, c.Devices[0].Options, conf.Options{"lanes": []any{int64(1)}})

	c.Devices[0].Ports[0].MTU = 256
	c.Devices[0].Options["more"] = true
	c.Drivers["mine"].Args[0] = "-q"
	c.Drivers["mine"].SHA256[0] = 1
	delete(c.Drivers, "mine")
	assertEqual(t, original, build())
}

func TestResolvedRefusesOptionsThatAreNotTOML(t *testing.T) {
	built := conf.Config{Devices: []conf.Device{{Name: "a", Ports: portsAt("192.0.2.1"), Options: conf.Options{"c": make(chan int)}}}}
	c, err := built.Resolved()
	assertRefused(t, c, err,
		`configuration: device "a": options: cannot be written as TOML: unsupported type: chan; `+
			`use only text, numbers, booleans, lists and tables`)
}

func TestOptionsAsTOML(t *testing.T) {
	for want, options := range map[string]conf.Options{
		"": nil,
		"lanes = 4\nwire = \"udp\"\n\n[tuning]\nspin = true\n": {"wire": "udp", "lanes": 4, "tuning": map[string]any{"spin": true}},
	} {
		if got, err := options.TOML(); err != nil || got != want {
			t.Errorf("got %q, %v; want %q", got, err, want)
		}
	}
}

func sized(devices, ports int) conf.Config {
	var c conf.Config
	addr := netip.MustParseAddr("2001:db8::")
	for i := range devices {
		d := conf.Device{Name: fmt.Sprint("vb", i)}
		for range ports {
			addr = addr.Next()
			d.Ports = append(d.Ports, conf.Port{Address: addr})
		}
		c.Devices = append(c.Devices, d)
	}
	return c
}

func TestLimits(t *testing.T) {
	largest := resolved(t, sized(1024, 8))
	assertEqual(t, len(largest.Devices), 1024)
	for _, d := range largest.Devices {
		if first := byte(d.GUID >> 56); first&3 != 2 {
			t.Errorf("derived GUID %v is not a locally administered, individual one", d.GUID)
		}
	}
	for want, built := range map[string]conf.Config{
		`configuration: device: there are 1025 devices; keep at most 1024`:     sized(1025, 1),
		`configuration: device "vb0": port: there are 9 ports; keep at most 8`: sized(1, 9),
	} {
		c, err := built.Resolved()
		assertRefused(t, c, err, want)
	}
}

func TestDeviceNames(t *testing.T) {
	for name, valid := range map[string]bool{
		"a": true, "mlx4_0": true, "A-b.c": true, "drivers": true, strings.Repeat("a", 63): true,
		"0a": false, "_a": false, "..": false, "a b": false, "a*": false, "a\n": false, "é": false,
		"driver": false, "client": false, strings.Repeat("a", 64): false,
	} {
		built := conf.Config{Devices: []conf.Device{{Name: name, Ports: portsAt("192.0.2.1")}}}
		if _, err := built.Resolved(); (err == nil) != valid {
			t.Errorf("%q: got %v, want valid = %t", name, err, valid)
		}
	}
}

func TestGUIDSpellings(t *testing.T) {
	for text, valid := range map[string]bool{
		"0002:c903:0000:00ab":     true,
		"0002c903000000ab":        true,
		"0x0002c903000000ab":      true,
		"0X2C903000000AB":         true,
		"00:02:c9:03:00:00:00:ab": true,
		"00-02-C9-03-00-00-00-AB": true,

		"00:02:c9:00:00:ab":   false, // A MAC address.
		"171":                 false, // Decimal, or hex?
		"2:c903:0:ab":         false,
		"0x":                  false,
		"0x10002c903000000ab": false,
		"0002:c903:0000:00ag": false,
	} {
		c, err := conf.Parse("f.toml", []byte(device+"guid = '"+text+"'"+port))
		if (err == nil) != valid {
			t.Errorf("%q: got %v, want valid = %t", text, err, valid)
		} else if valid {
			assertEqual(t, c.Devices[0].GUID, 0x0002c903000000ab)
		}
	}
}

func TestDerivedGUIDDependsOnTheNameAndTheFirstAddressOnly(t *testing.T) {
	derive := func(name string, addresses ...string) ib.GUID {
		return resolved(t, conf.Config{Devices: []conf.Device{{Name: name, Ports: portsAt(addresses...)}}}).Devices[0].GUID
	}
	guid := derive("a", "192.0.2.1")
	assertEqual(t, derive("a", "::ffff:192.0.2.1", "192.0.2.9"), guid)
	if derive("b", "192.0.2.1") == guid || derive("a", "192.0.2.2") == guid {
		t.Errorf("another device also gets %v", guid)
	}
}

func TestDerivedGUIDMayNotRepeatAWrittenOne(t *testing.T) {
	built := conf.Default()
	built.Devices[0].GUID, built.Devices[1].GUID = built.Devices[1].GUID, 0
	c, err := built.Resolved()
	assertRefused(t, c, err, fmt.Sprintf(
		`built-in configuration: device "vb1": guid: %v is also the GUID of device "vb0"; give each device its own`,
		built.Devices[0].GUID))
}
