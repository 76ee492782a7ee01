//go:build interop

package interop

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/verbena-rdma/verbena/cmd/internal/e2etest"
)

// link is two machines that face each other.
type link struct {
	t              *testing.T
	server, client machine
	// near is a Verbena among the two: the client, if both are.
	near *verbena
}

// topology is one way to make a link.
type topology struct {
	name string
	make func(*testing.T, offload) link
}

var (
	linuxServer = topology{"linux-server", func(t *testing.T, o offload) link {
		v := besideLinux(t, o)
		return link{t: t, server: newLinux(t), client: v, near: v}
	}}
	linuxClient = topology{"linux-client", func(t *testing.T, o offload) link {
		v := besideLinux(t, o)
		return link{t: t, server: v, client: newLinux(t), near: v}
	}}
	overIPv4 = topology{"ipv4", func(t *testing.T, o offload) link { return twoStacks(t, o, vethIPv4) }}
	overIPv6 = topology{"ipv6", func(t *testing.T, o offload) link { return twoStacks(t, o, vethIPv6) }}

	topologies = []topology{linuxServer, linuxClient, overIPv4, overIPv6}
)

// onEveryTopology runs a test on a new link of each kind.
func onEveryTopology(t *testing.T, o offload, test func(*testing.T, link)) {
	for _, kind := range topologies {
		t.Run(kind.name, func(t *testing.T) { test(t, kind.make(t, o)) })
	}
}

func besideLinux(t *testing.T, o offload) *verbena {
	return newVerbena(t, site{namespace: tapNamespace(t), link: tapName, roce: tapAddress, tcp: tapAddress}, o)
}

// vethAddresses are the server's and the client's.
type vethAddresses [2]netip.Addr

var (
	vethIPv4 = vethAddresses{netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("192.0.2.2")}
	vethIPv6 = vethAddresses{netip.MustParseAddr("2001:db8::1"), netip.MustParseAddr("2001:db8::2")}
)

func twoStacks(t *testing.T, o offload, roce vethAddresses) link {
	const name = "veth0"
	ends := [2]*namespace{newNamespace(t), newNamespace(t)}
	ends[0].shell(fmt.Sprintf("ip link add %s type veth peer name %[1]s netns %s", name, ends[1].path()))
	for i, end := range ends {
		end.shell(fmt.Sprintf("ip address add %v/24 dev %s; ip address add %v/64 dev %[2]s nodad; ip link set %[2]s up",
			vethIPv4[i], name, vethIPv6[i]))
	}
	var stacks [2]*verbena
	for i, end := range ends {
		// The kernel drops what is sent before it has noticed the carrier.
		e2etest.Await(t, "the link to come up", func() bool { return strings.Contains(end.shell("ip link show "+name), "state UP") })
		stacks[i] = newVerbena(t, site{namespace: end, link: name, roce: roce[i], tcp: vethIPv4[i]}, o)
	}
	return link{t: t, server: stacks[0], client: stacks[1], near: stacks[1]}
}

func (l link) hasLinux() bool {
	_, serves := l.server.(*linux)
	_, connects := l.client.(*linux)
	return serves || connects
}
