package nldev

import (
	"encoding/binary"
	"net"
	"syscall"

	"github.com/mdlayher/netlink/nlenc"

	"github.com/verbena-rdma/verbena/actors/internal/sysfs"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/ib"
)

func (r *request) devices() (records []record, err error) {
	const channelAdapter = 1
	devices, err := r.namedDevices()
	for _, d := range devices {
		records = append(records, func(e encoder) {
			protocol := "roce"
			if d.Attr.Ports[0].LinkLayer == ib.LinkInfiniBand {
				protocol = "ib"
			}
			writeHandle(e, &d)
			e.Uint32(attrPortIndex, uint32(len(d.Attr.Ports)))
			e.Uint64(attrCapFlags, abi.DeviceExResponseOf(&d.Attr).AllFlags)
			e.Uint64(attrNodeGUID, uint64(d.Attr.GUID))
			e.Uint64(attrSysImageGUID, uint64(d.Attr.GUID))
			e.Uint8(attrDevNodeType, channelAdapter)
			e.Uint8(attrDevDIM, 0)
			e.String(attrDevProtocol, protocol)
		})
	}
	return records, err
}

func (r *request) ports() (records []record, err error) {
	d, named, err := r.port(!r.dump)
	if err != nil {
		return nil, err
	}
	for i := range d.Attr.Ports {
		if num := ib.PortNum(i + 1); r.dump || num == named {
			records = append(records, func(e encoder) { r.writePort(e, d, num) })
		}
	}
	return records, nil
}

func (r *request) writePort(e encoder, d *abi.Device, num ib.PortNum) {
	port := d.Attr.Port(num)
	described := abi.PortResponseOf(port, d.Attr.Limits)
	writeHandle(e, d)
	e.Uint32(attrPortIndex, uint32(num))
	e.Uint8(attrPortState, uint8(port.State))
	e.Uint8(attrPortPhysState, described.Physical)
	if port.LinkLayer == ib.LinkInfiniBand {
		e.Uint64(attrCapFlags, uint64(described.Capabilities))
		e.Uint64(attrSubnetPrefix, binary.BigEndian.Uint64(port.GIDs[0][:]))
		e.Uint32(attrLID, uint32(port.LID))
		e.Uint32(attrSMLID, 0)
		e.Uint8(attrLMC, 0)
	}
	// An InfiniBand port has one too, as with IPoIB, since test suites find its address so.
	if netdev, err := net.InterfaceByName(sysfs.Netdev(r.stack.Files(), d.Name, num)); err == nil {
		e.Uint32(attrNdevIndex, uint32(netdev.Index))
		e.String(attrNdevName, netdev.Name)
	}
}

// system says that a fork harms no region, so that libraries skip ibv_fork_init.
func (*request) system() ([]record, error) {
	const sharedByNamespaces = 1
	return []record{func(e encoder) {
		e.Uint8(sysAttrNetnsMode, sharedByNamespaces)
		e.Uint8(sysAttrCopyOnFork, 1)
	}}, nil
}

func (r *request) chardev() ([]record, error) {
	const softRoCE = 14
	node, err := r.node()
	if err != nil {
		return nil, err
	}
	return []record{func(e encoder) {
		// This is the kernel's huge_encode_dev.
		e.Uint64(attrChardev, uint64(node.Minor&0xFF|node.Major<<8|node.Minor&^0xFF<<12))
		e.Uint64(attrChardevABI, uint64(node.ABI))
		e.String(attrChardevName, node.Name)
		// Without it, libibverbs matches a kernel device by its files.
		if node.IsSoftRoCE {
			e.Uint32(attrUverbsDriverID, softRoCE)
		}
	}}, nil
}

func (r *request) node() (sysfs.Node, error) {
	kind := nlenc.String(r.attrs[attrChardevType])
	if kind == "rdma_cm" {
		return sysfs.CMNode, nil
	}
	d, port, err := r.port(kind == "umad")
	switch {
	case err != nil:
		return sysfs.Node{}, err
	case kind == "uverbs":
		return sysfs.VerbsNode(r.stack.Files(), d)
	case kind == "umad":
		return sysfs.UmadNode(r.stack.Files(), d, port)
	}
	return sysfs.Node{}, syscall.ENOENT
}
