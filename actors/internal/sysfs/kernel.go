package sysfs

import (
	"fmt"
	"os"
	"strings"

	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/ib"
)

// linkTo starts the content of an entry that is a symbolic link.
const linkTo = "-> "

// kernel is the directory that holds the real sys and dev, or empty for /.
type kernel string

func (k kernel) path(name string) string { return string(k) + "/" + name }

func (k kernel) read(name string) string {
	content, _ := os.ReadFile(k.path(name)) // One that is not there matches nothing.
	return strings.TrimSpace(string(content))
}

// has reports whether a device's verbs are the kernel's.
func (k kernel) has(d abi.Device) bool {
	return d.Attr.Limits.QPs == 0 && k.read("sys/class/infiniband/"+d.Name+"/node_guid") == d.Attr.GUID.String()
}

// link has a node of the view, such as uverbs1, stand for the kernel's node of
// that kind and device, whose number may be another. Port 0 is the whole device.
func (k kernel) link(t tree, class, node string, d abi.Device, port ib.PortNum) {
	kind := strings.TrimRight(node, "0123456789")
	entries, _ := os.ReadDir(k.path(class))
	for _, entry := range entries {
		name := entry.Name()
		if strings.HasPrefix(name, kind) && k.read(class+name+"/ibdev") == d.Name && (port == 0 || k.read(class+name+"/port") == fmt.Sprint(port)) {
			t[class+node], t["dev/infiniband/"+node] = linkTo+k.path(class+name), linkTo+k.path("dev/infiniband/"+name)
		}
	}
}
