package umad

import (
	"cmp"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/plugins"
)

const (
	// maxSlots is how much of a GID or P_Key table an 8-bit index can reach.
	maxSlots = 256
	// ackDelay is not in sysfs. This is mlx5's, and twice Soft-RoCE's.
	ackDelay ib.TimeCode = 16
	// roceHeaders is the room that Linux leaves in a frame beside the payload.
	roceHeaders = 96
)

// dir is a directory of sysfs.
type dir string

func (k kernel) class(name string) dir { return dir(filepath.Join(k.root, "sys", "class", name)) }

func (d dir) sub(format string, args ...any) dir { return d + "/" + dir(fmt.Sprintf(format, args...)) }

func (d dir) exists() bool {
	_, err := os.Stat(string(d))
	return err == nil
}

func (d dir) names() (names []string) {
	entries, _ := os.ReadDir(string(d)) // One that is not there is empty.
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

// text returns a file's content, or nothing if it cannot be read.
func (d dir) text(format string, args ...any) string {
	content, _ := os.ReadFile(string(d.sub(format, args...)))
	return strings.TrimSpace(string(content))
}

// number reads a file such as "0x1f" or "4: ACTIVE", and gives 0 for any other.
func (d dir) number(format string, args ...any) uint64 {
	digits, _, _ := strings.Cut(d.text(format, args...), ":")
	n, _ := strconv.ParseUint(digits, 0, 64)
	return n
}

// node returns the entry of a class that belongs to a device and, unless port
// is 0, to that port. Its number depends on what else is plugged in.
func (d dir) node(device string, port ib.PortNum) (name string, found bool) {
	for _, name := range d.names() {
		if entry := d.sub("%s", name); !strings.HasPrefix(name, "issm") && entry.text("ibdev") == device && entry.number("port") == uint64(port) {
			return name, true
		}
	}
	return "", false
}

// hardware is a kernel device, as it was when it was looked at.
type hardware struct {
	kernel
	name string
	dir  dir
	attr ib.DeviceAttr
}

func (k kernel) find(spec plugins.DeviceSpec) (*hardware, error) {
	h := &hardware{kernel: k, name: spec.Name, dir: k.class("infiniband").sub("%s", spec.Name)}
	guid, _ := strconv.ParseUint(strings.ReplaceAll(h.dir.text("node_guid"), ":", ""), 16, 64)
	if guid == 0 {
		return nil, k.noSuchDevice(spec.Name)
	}
	h.attr = ib.DeviceAttr{GUID: ib.GUID(guid), AckDelay: ackDelay}
	for i := range spec.Ports {
		num := ib.PortNum(i + 1)
		if !h.portDir(num).exists() {
			return nil, &plugins.SpecError{Key: "port", Problem: fmt.Sprintf("the kernel's %s has no port %d", h.name, num), Remedy: "remove its [[device.port]]"}
		}
		h.attr.Ports = append(h.attr.Ports, h.readPort(spec, num, maxSlots))
	}
	return h, nil
}

func (h *hardware) portDir(num ib.PortNum) dir { return h.dir.sub("ports/%d", num) }

// readPort looks at no more than so many slots of each table.
func (h *hardware) readPort(spec plugins.DeviceSpec, num ib.PortNum, slots int) ib.PortAttr {
	d, asked := h.portDir(num), spec.Ports[num-1]
	port := ib.PortAttr{
		// Beyond ACTIVE lies only ACTIVE_DEFER.
		State: ib.PortState(min(max(d.number("state"), uint64(ib.PortDown)), uint64(ib.PortActive))), LinkLayer: ib.LinkEthernet,
	}
	if d.text("link_layer") == ib.LinkInfiniBand.String() {
		port.LinkLayer, port.LID, port.Address, port.Peers = ib.LinkInfiniBand, ib.LID(d.number("lid")), asked.Address, spec.Peers
	}
	port.PKeys = readTable(slots, func(i int) (ib.PKey, bool) {
		text := d.text("pkeys/%d", i)
		pkey, _ := strconv.ParseUint(text, 0, 16)
		return ib.PKey(pkey), text != ""
	})
	port.GIDs = readTable(slots, func(i int) (ib.GID, bool) {
		addr, err := netip.ParseAddr(d.text("gids/%d", i))
		// RoCE v1 has the same GIDs in other slots, and the stack must not choose those.
		if err != nil || addr.IsUnspecified() || port.LinkLayer == ib.LinkEthernet && d.text("gid_attrs/types/%d", i) != "RoCE v2" {
			return ib.GID{}, err == nil
		}
		return ib.GIDOf(addr), true
	})
	// Sysfs does not have a subnet's MTU. IPoIB makes the same guess.
	port.MTU = cmp.Or(asked.MTU, h.linkMTU(num, &port, asked.Address), ib.MTU2048)
	return port
}

// readTable keeps each entry in its slot, since the kernel is given slots. It
// drops the empty ones at the end, but for the first.
func readTable[T comparable](slots int, read func(i int) (entry T, exists bool)) []T {
	var empty T
	table, used := make([]T, slots), 1
	for i := range table {
		entry, exists := read(i)
		if !exists {
			break
		}
		if table[i] = entry; entry != empty {
			used = i + 1
		}
	}
	return table[:used:used]
}

// linkMTU returns the largest MTU that fits the interface of a RoCE address, or 0.
func (h *hardware) linkMTU(num ib.PortNum, port *ib.PortAttr, address netip.Addr) ib.MTU {
	slot, _ := port.GIDIndex(ib.GIDOf(address))
	name := h.portDir(num).text("gid_attrs/ndevs/%d", slot)
	if port.LinkLayer != ib.LinkEthernet || name == "" {
		return 0
	}
	mtu, room := ib.MTU4096, int(h.class("net").number("%s/mtu", name))-roceHeaders
	for mtu > ib.MTU256 && mtu.Bytes() > room {
		mtu--
	}
	return mtu
}
