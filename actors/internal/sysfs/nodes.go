package sysfs

import (
	"fmt"
	"io/fs"
	"path"
	"strings"
	"syscall"

	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/ib"
)

// This file reads a view back, so that netlink agrees with it on a kernel device too.

// Node is a character device in /dev/infiniband.
type Node struct {
	Name              string
	Major, Minor, ABI uint32
	// IsSoftRoCE says that it is a uverbs node of ours.
	IsSoftRoCE bool
}

// CMNode is RDMA-CM's. The preload library reports the same numbers.
var CMNode = Node{Name: "rdma_cm", Major: 10, Minor: 58, ABI: abi.CMVersion}

func read(view fs.FS, name string) string {
	content, _ := fs.ReadFile(view, name) // One that is not there matches nothing.
	return strings.TrimSpace(string(content))
}

func readNode(view fs.FS, dir, abiFile string) (Node, error) {
	n := Node{Name: path.Base(dir)}
	if _, err := fmt.Sscanf(read(view, dir+"/dev")+" "+read(view, abiFile), "%d:%d %d", &n.Major, &n.Minor, &n.ABI); err != nil {
		return Node{}, fmt.Errorf("%s: %w", dir, syscall.EOPNOTSUPP)
	}
	return n, nil
}

// VerbsNode returns a device's uverbs node, if it has one.
func VerbsNode(view fs.FS, d *abi.Device) (Node, error) {
	dir := fmt.Sprint(verbsClass, "uverbs", d.Number)
	n, err := readNode(view, dir, dir+"/abi_version")
	n.IsSoftRoCE = d.Attr.Limits.QPs > 0
	return n, err
}

// UmadNode returns a port's umad node, if it has one.
func UmadNode(view fs.FS, d *abi.Device, port ib.PortNum) (Node, error) {
	dirs, _ := fs.Glob(view, umadClass+"umad*") // The pattern is valid.
	for _, dir := range dirs {
		if read(view, dir+"/ibdev") == d.Name && read(view, dir+"/port") == fmt.Sprint(port) {
			return readNode(view, dir, umadClass+"abi_version")
		}
	}
	return Node{}, syscall.EOPNOTSUPP
}

// Netdev returns the name of a port's interface, or "".
func Netdev(view fs.FS, device string, port ib.PortNum) string {
	return read(view, fmt.Sprintf("sys/class/infiniband/%s/ports/%d/gid_attrs/ndevs/0", device, port))
}
