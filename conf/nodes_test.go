package conf_test

import (
	"fmt"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/verbena-rdma/verbena/conf"
)

const twoNodes = `
node = [{name = "Left", address = "192.0.2.1"}, {name = "right", address = "[2001:DB8::2]:7"}]
device = [
	{name = "vb0", node = "LEFT", port = [{address = "192.0.2.1"}]},
	{name = "vb0", node = "right", port = [{address = "192.0.2.2"}]},
]
fault = [{name = "Right/x", on = "cm", device = "RIGHT/VB0", do = "kill", target = "Right/VB0/Port/1"}]
`

func TestNodesAreResolved(t *testing.T) {
	c, err := conf.Parse("f", []byte(twoNodes))
	if err != nil {
		t.Fatal(err)
	}
	got := fmt.Sprintln(c.Nodes, c.TLS, c.Devices[0].Node, c.Faults)
	if want := "[{left 192.0.2.1:4792} {right [2001:db8::2]:7}] {certs} left [name=right/x,on=cm,device=right/vb0,do=kill,target=right/vb0/port/1]\n"; got != want {
		t.Errorf("got  %swant %s", got, want)
	}
	if again, err := c.Resolved(); err != nil || !reflect.DeepEqual(again, c) {
		t.Errorf("resolving again gives %+v, %v", again, err)
	}
	c, err = conf.Load("examples/nodes.toml")
	if want, _ := filepath.Abs("examples/certs"); err != nil || c.TLS.Directory != want {
		t.Errorf("got %+v, %v; want the certificates in %s", c, err, want)
	}
}

func TestMistakesInNodes(t *testing.T) {
	for _, c := range []struct{ old, replacement, want string }{
		{`name = "Left", `, ``, `node 1: name: is missing`},
		{`"Left"`, `"../x"`, `node 1: name: "../x" is not a valid name`},
		{`"Left"`, `"CA"`, `node 1: name: "ca" is reserved`},
		{`"Left"`, `"RIGHT"`, `node 2: name: "right" is also the name of node 1`},
		{`"Left"`, `"VB0"`, `node 1: name: "vb0" is also a device's name`},
		{`, address = "192.0.2.1"}, `, `}, `, `node 1: address: is missing`},
		{`"[2001:DB8::2]:7"`, `"192.0.2.1:4792"`, `node 2: address: 192.0.2.1:4792 is also the address of node 1`},
		{`"[2001:DB8::2]:7"`, `"0.0.0.0:7"`, `node 2: address: "0.0.0.0:7" is not one host and a port`},
		{`"[2001:DB8::2]:7"`, `":7"`, `is not one host and a port`},
		{`"[2001:DB8::2]:7"`, `"host:65536"`, `is not one host and a port`},
		{`"[2001:DB8::2]:7"`, `"tcp://host:7"`, `is not one host and a port`},
		{`node = "LEFT", `, ``, `device "vb0": node: is missing; say which has the device: left, right`},
		{`node = "LEFT"`, `node = "lef"`, `there is no node "lef"; did you mean "left"?`},
		{`node = "LEFT"`, `node = "right"`, `device 2: name: "vb0" is also the name of device 1`},
		{`node = [`, `tls.directory = "x"` + "\n#", `tls: directory: is of no use without nodes`},
		{`node = [`, `#`, `device "left/vb0": node: there is no node "left"`},
	} {
		if _, err := conf.Parse("f", []byte(strings.Replace(twoNodes, c.old, c.replacement, 1))); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s for %s: got %v, want %s", c.replacement, c.old, err, c.want)
		}
	}
}
