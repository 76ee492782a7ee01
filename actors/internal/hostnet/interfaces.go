package hostnet

import (
	"errors"
	"fmt"
	"io"
	"net/netip"
	"slices"

	socket "github.com/mdlayher/netlink"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Interfaces is what the host's interfaces were like at one moment.
type Interfaces struct {
	links []netlink.Link
	addrs []netlink.Addr
}

// ReadInterfaces may fail if they change meanwhile.
func ReadInterfaces() (Interfaces, error) {
	links, linksErr := netlink.LinkList()
	addrs, addrsErr := netlink.AddrList(nil, netlink.FAMILY_ALL)
	return Interfaces{links, addrs}, errors.Join(linksErr, addrsErr)
}

// Find reports whether some interface has addr, and whether that one is up and
// has a carrier. If none has, it tells of the one that last had it.
func (all Interfaces) Find(addr netip.Addr, last string) (present, up bool) {
	for _, link := range all.links {
		// IFF_RUNNING follows the carrier up to a second late.
		const working = unix.IFF_UP | unix.IFF_LOWER_UP
		l := link.Attrs()
		if all.has(l, addr) {
			return true, l.RawFlags&working == working
		}
		up = up || l.Name == last && l.RawFlags&working == working
	}
	return false, up
}

// has must agree with the UDP wire, for which a loopback interface has every
// address of its IPv4 networks.
func (all Interfaces) has(link *netlink.LinkAttrs, addr netip.Addr) bool {
	wholeNetworks := link.RawFlags&unix.IFF_LOOPBACK != 0 && addr.Is4()
	return slices.ContainsFunc(all.addrs, func(a netlink.Addr) bool {
		return a.LinkIndex == link.Index && (addrOf(a.IP) == addr || wholeNetworks && a.Contains(addr.AsSlice()))
	})
}

// Watcher hears of changes to the interfaces and their addresses.
type Watcher struct {
	io.Closer
	conn *socket.Conn
}

// Watch starts to listen.
func Watch() (*Watcher, error) {
	conn, err := socket.Dial(unix.NETLINK_ROUTE, &socket.Config{Groups: unix.RTMGRP_LINK | unix.RTMGRP_IPV4_IFADDR | unix.RTMGRP_IPV6_IFADDR})
	if err != nil {
		return nil, fmt.Errorf("watching the host's interfaces: %w", err)
	}
	return &Watcher{conn, conn}, nil
}

// Next waits for a change. It reports false once the watcher is closed.
func (w *Watcher) Next() bool {
	_, err := w.conn.Receive()
	return err == nil || errors.Is(err, unix.ENOBUFS)
}

// IndexOf returns an interface's index, or 0. Unlike a listing, it never waits.
func IndexOf(name string) int {
	request, err := unix.NewIfreq(name)
	if err != nil {
		return 0
	}
	fd, _ := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0) // Without one the next call fails.
	defer unix.Close(fd)
	if unix.IoctlIfreq(fd, unix.SIOCGIFINDEX, request) != nil {
		return 0
	}
	return int(request.Uint32())
}
