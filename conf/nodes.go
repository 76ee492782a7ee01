package conf

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/verbena-rdma/verbena/core/human"
)

// This file has the keys that spread one configuration over several hosts.

const (
	maxNodes = 64
	// defaultNodePort is the one after RoCEv2's.
	defaultNodePort = "4792"
)

// Node describes one host's stack.
type Node struct {
	// Name starts the paths of the node's actors. It is spelled like a device's,
	// is that of none, and is put in lower case.
	Name string
	// Address is the HOST:PORT at which the node listens for the others, over
	// TCP. The default port is 4792.
	Address string
}

// TLS says how nodes know each other. It is empty unless there are nodes.
type TLS struct {
	// Directory holds ca.pem and, on each host, NODE.pem and NODE.key. The
	// default is "certs". [Load] makes it absolute.
	Directory string
}

var (
	nodeSection = &section{"under [[node]]", []field{
		{"name", `name = "left"`},
		{"address", `address = "192.0.2.1:4792"`},
	}}
	tlsSection = &section{"under [tls]", []field{
		{"directory", `directory = "certs"`},
	}}
)

func nodePlace(index int) place { return place("node " + strconv.Itoa(index+1)) }

func decodeNodes(top table, c *Config) {
	for i, values := range top.tables("node") {
		var n Node
		t := openTable(top.report, nodeSection, nodePlace(i), values)
		n.Name, _ = t.text("name")
		n.Address, _ = t.text("address")
		c.Nodes = append(c.Nodes, n)
	}
	if values, ok := top.table("tls"); ok {
		c.TLS.Directory, _ = openTable(top.report, tlsSection, "tls", values).text("directory")
	}
}

// hosts resolves the nodes, and the devices' claims to be on them.
func (r resolver) hosts(c, resolved *Config) {
	switch key := place("tls").key("directory"); {
	case len(c.Nodes) > maxNodes:
		r.add("node", fmt.Sprintf("there are %d nodes", len(c.Nodes)), fmt.Sprintf("keep at most %d", maxNodes))
		return
	case len(c.Nodes) == 0 && c.TLS.Directory != "":
		r.add(key, "is of no use without nodes", "add a [[node]] for each host, or remove it")
	case strings.HasPrefix(c.TLS.Directory, "~"):
		r.add(key, fmt.Sprintf("%q starts with ~, which only a shell expands", c.TLS.Directory), "write the whole path")
	case len(c.Nodes) > 0:
		resolved.TLS.Directory = cmp.Or(c.TLS.Directory, "certs")
	}
	for i, n := range c.Nodes {
		n = Node{Name: foldName(n.Name), Address: r.nodeAddress(nodePlace(i), n.Address, resolved.Nodes)}
		r.checkNodeName(nodePlace(i), n.Name, resolved)
		resolved.Nodes = append(resolved.Nodes, n)
	}
	if len(c.Nodes) > 0 && len(c.Devices) == 0 {
		r.add("device", "is missing, and the default devices belong to no node", "add a [[device]] that names its node")
		return
	}
	places := devicePlaces{}
	for i, d := range resolved.Devices {
		r.checkDevicesNode(places.next(i, d.Node, d.Name), d.Node, resolved.Nodes)
	}
}

func nodeIndex(nodes []Node, name string) int {
	return slices.IndexFunc(nodes, func(n Node) bool { return n.Name == foldName(name) })
}

func (r resolver) checkNodeName(at place, name string, resolved *Config) {
	switch key, first := at.key("name"), nodeIndex(resolved.Nodes, name); {
	case name == "":
		r.add(key, "is missing", `add one, such as name = "left"`)
	case !validName(name), strings.HasSuffix(name, "."), strings.Contains(name, ".."): // It goes in a certificate.
		r.add(key, fmt.Sprintf("%q is not a valid name", name), nameRemedy+", as in a host's name")
	case reserved(name), name == "ca":
		r.add(key, fmt.Sprintf("%q is reserved", name), "choose another name")
	case first >= 0:
		r.add(key, fmt.Sprintf("%q is also the name of %s", name, nodePlace(first)), "give each node its own")
	case slices.ContainsFunc(resolved.Devices, func(d Device) bool { return foldName(d.Name) == name }):
		r.add(key, fmt.Sprintf("%q is also a device's name, so a path could mean either", name), "rename one of them")
	}
}

func (r resolver) nodeAddress(at place, written string, earlier []Node) string {
	const remedy = `write the one that the other nodes reach it at, such as "192.0.2.1:4792"`
	host, port, err := net.SplitHostPort(written)
	if err != nil {
		host, port = strings.TrimSuffix(strings.TrimPrefix(written, "["), "]"), defaultNodePort
	}
	number, _ := strconv.ParseUint(port, 10, 64)
	addr, err := netip.ParseAddr(host)
	if host = strings.ToLower(host); err == nil {
		host = addr.Unmap().String()
	}
	address := net.JoinHostPort(host, fmt.Sprint(number))
	switch key, first := at.key("address"), slices.IndexFunc(earlier, func(n Node) bool { return n.Address == address }); {
	case written == "":
		r.add(key, "is missing", remedy)
	case host == "", err != nil && !hostName.MatchString(host), number == 0, number > 0xffff, addr.Unmap().IsUnspecified(), addr.IsMulticast():
		r.add(key, fmt.Sprintf("%q is not one host and a port", written), remedy)
	case first >= 0:
		r.add(key, fmt.Sprintf("%s is also the address of %s", address, nodePlace(first)), "give each node its own")
	}
	return address
}

func (r resolver) checkDevicesNode(at place, name string, nodes []Node) {
	var names []string
	for _, n := range nodes {
		names = append(names, n.Name)
	}
	switch key := at.key("node"); {
	case len(nodes) == 0 && name != "":
		r.add(key, fmt.Sprintf("there is no node %q", name), "add a [[node]] for each host, or remove the key")
	case len(nodes) > 0 && name == "":
		r.add(key, "is missing", "say which has the device: "+strings.Join(names, ", "))
	case len(nodes) > 0 && !slices.Contains(names, name):
		r.add(key, fmt.Sprintf("there is no node %q", name), human.Advise(name, "use one of", names))
	}
}
