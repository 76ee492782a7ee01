package processes

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/verbena-rdma/verbena/core/abi"
)

// TCPListeners returns the ports that are listened on in this network namespace, by socket.
func TCPListeners() map[abi.Inode]uint16 {
	const listen = 10
	ports := map[abi.Inode]uint16{}
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return nil
	}
	v4, _ := proc.NetTCP()  //nolint:staticcheck // Its successor, netlink, needs a module that some kernels lack.
	v6, _ := proc.NetTCP6() //nolint:staticcheck // The same.
	for _, socket := range slices.Concat(v4, v6) {
		if socket.St == listen {
			ports[abi.Inode(socket.Inode)] = uint16(socket.LocalPort)
		}
	}
	return ports
}

// TCPPorts returns the ports on which some processes listen.
func TCPPorts(pids ...int) (ports []uint16) {
	var sockets []abi.Inode
	for _, pid := range pids {
		links, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid)) // The pattern is valid.
		for _, link := range links {
			if protocol, inode := Socket(link); strings.HasPrefix(protocol, "TCP") {
				sockets = append(sockets, inode)
			}
		}
	}
	// Reading the table takes milliseconds, and most RDMA programs have no TCP socket.
	if len(sockets) > 0 {
		for socket, port := range TCPListeners() {
			if slices.Contains(sockets, socket) {
				ports = append(ports, port)
			}
		}
	}
	return ports
}

// Socket describes the socket behind a link in /proc/PID/fd. The protocol is empty for any other file.
func Socket(link string) (protocol string, inode abi.Inode) {
	var (
		name [32]byte
		info unix.Stat_t
	)
	if _, err := unix.Getxattr(link, "system.sockprotoname", name[:]); err != nil || unix.Stat(link, &info) != nil {
		return "", 0
	}
	return unix.ByteSliceToString(name[:]), abi.Inode(info.Ino)
}
