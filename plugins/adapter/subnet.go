package adapter

import (
	"cmp"
	"encoding/binary"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/plugins"
)

// InfiniBandPorts describes a device's ports as ones that are reached by LID.
// They have the GIDs of [RoCEPorts], but packets carry those only on a global
// route. A port with no LID of its own gets the low 15 bits of its address.
func InfiniBandPorts(spec plugins.DeviceSpec, mtu ib.MTU) []ib.PortAttr {
	ports := RoCEPorts(spec, mtu)
	for i, p := range spec.Ports {
		gid := ib.GIDOf(p.Address)
		derived := cmp.Or(ib.LID(binary.BigEndian.Uint16(gid[14:])&0x7FFF), 0x8000)
		ports[i].LinkLayer, ports[i].LID = ib.LinkInfiniBand, cmp.Or(p.LID, derived)
		ports[i].Address, ports[i].Peers = p.Address, spec.Peers
	}
	return ports
}

// listensOn reports whether the queue pair takes packets from a port.
func (p *queuePair) listensOn(port *Port) bool {
	return p.port == port || p.Settings.Attr.Alternate.Address.Port == port.num
}
