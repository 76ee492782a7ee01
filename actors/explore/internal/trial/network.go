package trial

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"syscall"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/verbena-rdma/verbena/conf"
)

// ErrNoNamespace says that this user may not make a network namespace, or not set one up.
var ErrNoNamespace = errors.New("no network namespace can be made")

// isolation keeps the terminal's signals from a helper, and its ports from others.
func isolation(ownNetwork bool) *syscall.SysProcAttr {
	attr := &syscall.SysProcAttr{Setsid: true}
	if ownNetwork {
		attr.Cloneflags = unix.CLONE_NEWNET
	}
	if uid, gid := os.Geteuid(), os.Getegid(); ownNetwork && uid != 0 {
		attr.Cloneflags |= unix.CLONE_NEWUSER
		attr.UidMappings = []syscall.SysProcIDMap{{ContainerID: uid, HostID: uid, Size: 1}}
		attr.GidMappings = []syscall.SysProcIDMap{{ContainerID: gid, HostID: gid, Size: 1}}
		attr.AmbientCaps = []uintptr{unix.CAP_NET_ADMIN}
	}
	return attr
}

// setUpNetwork raises a new namespace's loopback, and gives it the devices' other
// addresses. Those get an interface of their own, since libfabric ignores lo.
func setUpNetwork(config *conf.Config) error {
	loopback, err := netlink.LinkByName("lo")
	if err != nil {
		return err
	}
	errs := []error{netlink.LinkSetUp(loopback)}
	addresses := map[netip.Addr]bool{}
	for _, device := range config.Devices {
		for _, port := range device.Ports {
			if port.Address.IsGlobalUnicast() {
				addresses[port.Address] = true
			}
		}
	}
	if len(addresses) == 0 {
		return errs[0]
	}

	const jumboMTU = 9000
	link := netlink.NewVeth(netlink.NewLinkAttrs())
	link.Name, link.PeerName, link.MTU = "eth0", "eth1", jumboMTU
	errs = append(errs, netlink.LinkAdd(link), netlink.LinkSetUp(link))
	peer, err := netlink.LinkByName(link.PeerName)
	if err != nil {
		return err
	}
	errs = append(errs, netlink.LinkSetUp(peer))
	for address := range addresses {
		own := &net.IPNet{IP: address.AsSlice(), Mask: net.CIDRMask(address.BitLen(), address.BitLen())}
		errs = append(errs, netlink.AddrAdd(link, &netlink.Addr{IPNet: own, Flags: unix.IFA_F_NODAD}))
	}
	return errors.Join(errs...)
}
