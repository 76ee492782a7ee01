package conf_test

import (
	"fmt"
	"net/netip"

	"github.com/verbena-rdma/verbena/conf"
)

func ExampleParse() {
	_, err := conf.Parse("host.toml", []byte(`
[[device]]
name = "vb0"

[[device.port]]
address = "198.51.100.1/24"
mut = 1024
`))
	fmt.Println(err)
	// Output:
	// host.toml: device "vb0" port 1: mut: unknown key; did you mean "mtu"?
	// host.toml: device "vb0" port 1: address: "198.51.100.1/24" is not an IP address; write "198.51.100.1", without the prefix length
}

func ExampleConfig_Resolved() {
	built := conf.Config{Devices: []conf.Device{{
		Name:  "vb0",
		Ports: []conf.Port{{Address: netip.MustParseAddr("198.51.100.1")}},
	}}}
	c, err := built.Resolved()
	if err != nil {
		fmt.Println(err)
		return
	}
	fmt.Println(c.Devices[0].Driver, c.Log.Level)
	// Output: roce warn
}
