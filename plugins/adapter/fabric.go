// Package adapter is a software RDMA adapter, less its wire: shared-memory
// queues, access to programs' memory, the RC, UC and UD transports, QP 1, and
// carrying on after a crash. A driver supplies a [Fabric] and serves the result:
//
//	func main() { plugins.Serve(adapter.New(myFabric{})) }
//
// All work is done by the engine. It makes every call to a Fabric but Describe,
// and every call to a [Link], one at a time though not all on one goroutine.
// They need no lock, and must not block.
package adapter

import (
	"cmp"
	"encoding/binary"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/packet"
	"github.com/verbena-rdma/verbena/core/qp"
	"github.com/verbena-rdma/verbena/plugins"
)

// Fabric is a way to move packets between ports.
type Fabric interface {
	// Describe checks a device's configuration and says what its ports are.
	Describe(spec plugins.DeviceSpec) (Model, error)
	// Connect plugs in one port of a device that Describe has accepted.
	Connect(spec plugins.DeviceSpec, port *Port) (Link, error)
}

// Link is one port's connection to its fabric. What arrives on it goes to
// [Port.Deliver].
type Link interface {
	// Send transmits a burst, whole or cut into packets. It may lose any of
	// them, and may change b but not keep it.
	Send(b *packet.Burst)
	Close() error
}

// Flusher is a Link that collects packets in Send. Flush is called before the
// engine next looks for work.
type Flusher interface {
	Flush()
}

// Spoiler is a Link that can send one packet with a bad checksum, for a rule
// that corrupts it. On any other link such a packet is lost before it leaves.
type Spoiler interface {
	SendSpoiled(b *packet.Burst)
}

// Tuning fits the transport to a link. Zero fields take the values that suit
// RoCE on a network.
type Tuning = qp.Tuning

// Model is a Fabric's description of a device.
type Model struct {
	// Ports holds one entry for each port of the spec.
	Ports  []ib.PortAttr
	Tuning Tuning
	// Limits lowers the adapter's own, except where it is zero. A user lowers
	// them further with the option `limits`, which a Fabric never sees.
	Limits ib.Limits
	// Multicast says that each of the device's links is a [Multicaster].
	Multicast bool
}

// RoCEPorts describes a device's ports as Soft-RoCE would: GID 0 is link-local
// and GID 1 is the address. A port with no MTU of its own gets mtu.
func RoCEPorts(spec plugins.DeviceSpec, mtu ib.MTU) []ib.PortAttr {
	ports := make([]ib.PortAttr, len(spec.Ports))
	for i, p := range spec.Ports {
		portGUID := spec.GUID ^ ib.GUID(i)<<32
		ports[i] = ib.PortAttr{
			State: ib.PortActive, LinkLayer: ib.LinkEthernet, MTU: mtu,
			GIDs: []ib.GID{portGUID.LinkLocal(), ib.GIDOf(p.Address)}, PKeys: []ib.PKey{ib.DefaultPKey},
		}
		if p.MTU != 0 {
			ports[i].MTU = p.MTU
		}
	}
	return ports
}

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
