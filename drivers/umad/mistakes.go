package umad

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/umad"
	"github.com/verbena-rdma/verbena/plugins"
)

// This file finds what keeps a device from being used, and says what to do.

func (k kernel) noSuchDevice(name string) error {
	remedy := fmt.Sprintf("it has no RDMA device at all, so load an adapter's module, or run `rdma link add %s type rxe netdev INTERFACE`", name)
	if names := k.class("infiniband").names(); len(names) > 0 {
		remedy = "use one of " + strings.Join(names, ", ")
	}
	return &plugins.SpecError{Key: "name", Problem: fmt.Sprintf("the kernel has no RDMA device %q", name), Remedy: remedy}
}

func unusable(problem, remedy string) error {
	return &plugins.SpecError{Key: "driver", Problem: problem, Remedy: remedy}
}

// checkUsable finds all that can be found without registering an agent.
func (h *hardware) checkUsable(spec plugins.DeviceSpec) error {
	for i, asked := range spec.Ports {
		num := ib.PortNum(i + 1)
		f, err := h.openPort(num)
		if err != nil {
			return err
		}
		f.Close()
		if h.kernelHasCM(num) {
			return h.classTaken(num)
		}
		if err := h.checkPort(num, asked); err != nil {
			return err
		}
	}
	_, err := h.verbsNode()
	return err
}

func (h *hardware) verbsNode() (dir, error) {
	class := h.class("infiniband_verbs")
	name, found := class.node(h.name, 0)
	switch {
	case !class.exists():
		return "", unusable("the kernel's ib_uverbs module is not loaded", "run `modprobe ib_uverbs` as root")
	case !found:
		return "", unusable(fmt.Sprintf("%s has no uverbs device", h.name), "if it is being removed, wait until it is back")
	}
	return class.sub("%s", name), nil
}

func (h *hardware) checkPort(num ib.PortNum, asked plugins.PortSpec) error {
	port := h.attr.Port(num)
	mistake := func(key, problem, remedy string) error {
		return &plugins.SpecError{Key: fmt.Sprintf("port %d: %s", num, key), Problem: problem, Remedy: remedy}
	}
	_, hasAddress := port.GIDIndex(ib.GIDOf(asked.Address))
	switch fits := h.linkMTU(num, port, asked.Address); {
	case asked.LID != 0:
		return mistake("lid", "a kernel device gets its LID from the subnet manager", "remove it")
	case port.LinkLayer == ib.LinkEthernet && !hasAddress:
		remedy := "add it to the device's interface"
		for _, gid := range port.GIDs {
			if !gid.IsZero() && !gid.Addr().IsLinkLocalUnicast() {
				remedy += fmt.Sprintf(", or use %v", gid.Addr())
			}
		}
		return mistake("address", fmt.Sprintf("the kernel's %s has no RoCE v2 GID for %v", h.name, asked.Address), remedy)
	case fits != 0 && asked.MTU > fits:
		return mistake("mtu", fmt.Sprintf("%d does not fit the device's interface", asked.MTU.Bytes()),
			fmt.Sprintf("use %d, or raise the interface's MTU", fits.Bytes()))
	}
	return nil
}

// openPort opens a port's umad file.
func (h *hardware) openPort(num ib.PortNum) (file, error) {
	class := h.class("infiniband_mad")
	name, found := class.node(h.name, num)
	switch version := class.number("abi_version"); {
	case version == 0:
		return nil, unusable("the kernel's ib_umad module is not loaded", "run `modprobe ib_umad` as root")
	case version != umad.Version:
		return nil, unusable(fmt.Sprintf("the kernel has version %d of the umad ABI", version), fmt.Sprintf("use one with version %d", umad.Version))
	case !found:
		return nil, unusable(fmt.Sprintf("port %d of %s has no umad device, as is the case on iWARP", num, h.name), "use a RoCE or InfiniBand device")
	}
	path := filepath.Join(h.root, "dev", "infiniband", name)
	f, err := h.open(path)
	switch {
	case errors.Is(err, fs.ErrPermission):
		return nil, unusable(fmt.Sprintf("user %d cannot %v", os.Geteuid(), err),
			"run as root, or give the user read and write access to it with chmod or a udev rule, in the device's network namespace")
	case errors.Is(err, fs.ErrNotExist):
		return nil, unusable(path+" does not exist", "in a container, pass it in along with the device's uverbs node")
	}
	return f, err
}

// kernelHasCM reports whether ib_cm serves a port, as its counters show.
func (h *hardware) kernelHasCM(num ib.PortNum) bool { return h.portDir(num).sub("cm_rx_msgs").exists() }

// classTaken explains why the CM class cannot be registered.
func (h *hardware) classTaken(num ib.PortNum) error {
	problem := fmt.Sprintf("holds the CM class on port %d of %s", num, h.name)
	if !h.kernelHasCM(num) {
		return unusable("another program "+problem, "end it; it may be another Verbena stack, which `verbena run --socket` can join")
	}
	remedy := "use a kernel that has ib_cm as a module"
	if dir(h.root).sub("sys/module/ib_cm/holders").exists() {
		remedy = fmt.Sprintf("run `rmmod %s` as root", strings.Join(h.withHolders("ib_cm", map[string]bool{}), " "))
	}
	return unusable("the kernel's ib_cm "+problem, remedy)
}

// withHolders lists a module after all those that keep it loaded.
func (k kernel) withHolders(module string, listed map[string]bool) (order []string) {
	if listed[module] {
		return nil
	}
	listed[module] = true
	for _, holder := range dir(k.root).sub("sys/module/%s/holders", module).names() {
		order = append(order, k.withHolders(holder, listed)...)
	}
	return append(order, module)
}
