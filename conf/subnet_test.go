package conf_test

import (
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/verbena-rdma/verbena/conf"
	"github.com/verbena-rdma/verbena/core/ib"
)

const subnetDevice = "[[device]]\nname = \"ib0\"\n[[device.port]]\naddress = \"192.0.2.1\"\n"

func TestLIDsAndPeers(t *testing.T) {
	c, err := conf.Parse("f.toml", []byte(subnetDevice+`lid = 7
[[device.peer]]
address = "192.0.2.2"
lid = 8
[[device.peer]]
address = "192.0.2.3"
lid = 0xBFFF
gid = "fe80::3"`))
	if err != nil {
		t.Fatal(err)
	}
	addr := netip.MustParseAddr
	want := []ib.Peer{
		{Address: addr("192.0.2.2"), GID: ib.GIDOf(addr("192.0.2.2")), LID: 8},
		{Address: addr("192.0.2.3"), GID: ib.GIDOf(addr("fe80::3")), LID: 0xBFFF},
	}
	if d := c.Devices[0]; d.Ports[0].LID != 7 || !slices.Equal(d.Peers, want) {
		t.Errorf("got %+v", d)
	}
}

func TestSubnetMistakes(t *testing.T) {
	const peer = "[[device.peer]]\naddress = \"192.0.2.2\"\n"
	for text, want := range map[string]string{
		"lid = 0":                           "port 1: lid: 0 is not a unicast LID",
		"lid = 0xC000":                      "port 1: lid: 49152 is not a unicast LID",
		peer:                                "peer 1: lid: is missing",
		"[[device.peer]]\nlid = 2":          "peer 1: address: is missing",
		peer + "lid = 2\ngid = '1.2.3.4'":   `peer 1: gid: "1.2.3.4" is not a GID`,
		strings.Repeat(peer+"lid = 2\n", 2): "peer 2: address: 192.0.2.2 is also the address of",
	} {
		if _, err := conf.Parse("f.toml", []byte(subnetDevice+text)); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "\n") {
			t.Errorf("%q: got %v, want only %q", text, err, want)
		}
	}
}
