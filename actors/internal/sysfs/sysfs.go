// Package sysfs writes the files through which rdma-core finds devices. They
// are ordinary files under a private root, to which the preload library
// redirects /sys/class/infiniband* and /dev/infiniband. A device whose verbs are
// the kernel's has links to the real ones.
package sysfs

import (
	"encoding/binary"
	"fmt"
	"net"
	"net/netip"
	"strings"

	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/umad"
)

// The device numbers of uverbs0. The preload library reports the same.
const (
	VerbsMajor      = 231
	FirstVerbsMinor = 192
)

const (
	verbsClass = "sys/class/infiniband_verbs/"
	// virtualDevices is where Linux has those that are on no bus. Libraries know Soft-RoCE by it.
	virtualDevices = "sys/devices/virtual/infiniband/"
)

// tree is the contents of files, by path. A path that ends in / is a directory.
type tree map[string]string

func treeOf(devices []abi.Device, k kernel) tree {
	t := tree{
		"sys/class/infiniband/":              "",
		virtualDevices:                       "",
		verbsClass + "abi_version":           fmt.Sprint(abi.VerbsVersion),
		"sys/class/misc/rdma_cm/abi_version": fmt.Sprint(abi.CMVersion),
		umadClass + "abi_version":            fmt.Sprint(umad.Version),
		"dev/infiniband/rdma_cm":             "",
	}
	interfaces := interfacesByAddress()
	var numbers umadNumbers
	for _, d := range devices {
		numbers.last = max(numbers.last, d.Number)
	}
	for _, d := range devices {
		isKernels, verbs := k.has(d), fmt.Sprintf("uverbs%d", d.Number)
		if dir := "sys/class/infiniband/" + d.Name; isKernels {
			t[dir], t[virtualDevices+d.Name] = linkTo+k.path(dir), linkTo+k.path(dir)
			k.link(t, verbsClass, verbs, d, 0)
		} else if t.addDevice(d, interfaces); d.Attr.Limits.QPs > 0 {
			t.addVerbs(verbs, d)
		}
		for i := range d.Attr.Ports {
			port := ib.PortNum(i + 1)
			if node, ok := numbers.next(d, port); ok && isKernels {
				k.link(t, umadClass, node, d, port)
			} else if ok {
				t.addUmad(node, d, port)
			}
		}
	}
	return t
}

func (t tree) add(dir string, files tree) {
	for name, content := range files {
		t[dir+"/"+name] = content
	}
}

func (t tree) addVerbs(node string, d abi.Device) {
	t["dev/infiniband/"+node] = ""
	t.add(verbsClass+node, tree{
		"ibdev": d.Name, "dev": fmt.Sprintf("%d:%d", VerbsMajor, FirstVerbsMinor+d.Number), "abi_version": fmt.Sprint(abi.ProviderVersion),
	})
}

func (t tree) addDevice(d abi.Device, interfaces map[netip.Addr]string) {
	dir := virtualDevices + d.Name
	t["sys/class/infiniband/"+d.Name] = linkTo + "../../" + strings.TrimPrefix(dir, "sys/")
	t.add(dir, tree{
		"node_type": "1: CA", "node_guid": d.Attr.GUID.String(), "sys_image_guid": d.Attr.GUID.String(),
		"node_desc": "Verbena " + d.Name, "fw_ver": "0.0.0", "hca_type": "Verbena", "board_id": "Verbena", "hw_rev": "0",
		// This selects the rxe provider, whatever the device is called.
		"device/modalias": "rdma_device:Nrxe0",
	})

	for i := range d.Attr.Ports {
		port := &d.Attr.Ports[i]
		files := tree{
			"state": fmt.Sprintf("%d: %v", port.State, port.State), "phys_state": "5: LinkUp", "rate": "2.5 Gb/sec (1X SDR)",
			"link_layer": port.LinkLayer.String(), "lid": fmt.Sprintf("%#x", uint16(port.LID)), "sm_lid": "0x0", "sm_sl": "0",
			"lid_mask_count": "0", "cap_mask": fmt.Sprintf("0x%08x", abi.PortResponseOf(port, d.Attr.Limits).Capabilities),
		}
		if port.State == ib.PortDown {
			files["phys_state"] = "3: Disabled"
		}
		netdev, gidType := "lo", "IB/RoCE v1"
		if port.LinkLayer == ib.LinkEthernet {
			gidType = "RoCE v2"
		}
		for _, addr := range port.Addresses() {
			if name, ok := interfaces[addr]; ok {
				netdev = name
			}
		}
		for n, gid := range abi.GIDTable(port) {
			files[fmt.Sprint("gids/", n)] = formatGID(gid)
			files[fmt.Sprint("gid_attrs/types/", n)] = gidType
			files[fmt.Sprint("gid_attrs/ndevs/", n)] = netdev
		}
		for n, pkey := range port.PKeys {
			files[fmt.Sprint("pkeys/", n)] = fmt.Sprintf("0x%04x", uint16(pkey))
		}
		t.add(fmt.Sprintf("%s/ports/%d", dir, i+1), files)
		t.addCounters(Port{d.Name, ib.PortNum(i + 1)}, nil)
		t[dir+"/device/net/"+netdev+"/"] = ""
	}
}

func formatGID(gid ib.GID) string {
	return strings.Join([]string{
		ib.GUID(binary.BigEndian.Uint64(gid[:])).String(), ib.GUID(binary.BigEndian.Uint64(gid[8:])).String(),
	}, ":")
}

// interfacesByAddress names the host's interfaces. If they cannot be listed,
// every port is said to be on lo, which is also where an absent address is.
func interfacesByAddress() map[netip.Addr]string {
	names := map[netip.Addr]string{}
	interfaces, _ := net.Interfaces()
	for _, ifc := range interfaces {
		addrs, _ := ifc.Addrs()
		for _, addr := range addrs {
			if prefix, err := netip.ParsePrefix(addr.String()); err == nil {
				names[prefix.Addr()] = ifc.Name
			}
		}
	}
	return names
}
