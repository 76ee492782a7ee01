package hostnet

import (
	"net/netip"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/verbena-rdma/verbena/core/must"
)

func TestOnlyALoopbackInterfaceHasItsWholeNetwork(t *testing.T) {
	const working = unix.IFF_UP | unix.IFF_LOWER_UP
	all := Interfaces{
		links: []netlink.Link{
			&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: 1, Name: "lo", RawFlags: working | unix.IFF_LOOPBACK}},
			&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: 2, Name: "eth0", RawFlags: unix.IFF_UP}},
		},
		addrs: []netlink.Addr{
			{LinkIndex: 1, IPNet: must.Get(netlink.ParseIPNet("192.0.2.1/24"))},
			{LinkIndex: 2, IPNet: must.Get(netlink.ParseIPNet("198.51.100.1/24"))},
		},
	}
	for addr, want := range map[string][2]bool{"192.0.2.9": {true, true}, "198.51.100.1": {true, false}, "198.51.100.9": {false, false}} {
		present, up := all.Find(netip.MustParseAddr(addr), "eth0")
		must.Equal(t, addr+" is present and up", [2]bool{present, up}, want)
	}
}
