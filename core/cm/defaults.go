package cm

import (
	"net/netip"
	"time"

	"github.com/verbena-rdma/verbena/core/ib"
)

// The settings that RDMA-CM uses in Linux.
const (
	// DefaultResponseTimeout is both CM response timeouts of a REQ, about 4 s.
	DefaultResponseTimeout ib.TimeCode = 20
	// DefaultMaxCMRetries makes 16 transmissions in all.
	DefaultMaxCMRetries = 15
	// DefaultSIDRTimeout is the wait after each SIDR_REQ.
	DefaultSIDRTimeout = 4096 * time.Millisecond
	// DefaultMRATimeout, about a minute, goes in the delayed MRA that is armed
	// on each REQ and REP.
	DefaultMRATimeout ib.TimeCode = 24
	// DefaultQPRetries is both retry counts when the user gives no parameters.
	DefaultQPRetries = 7
	// DefaultPacketLifetime, about 1 s, is that of a RoCE path.
	DefaultPacketLifetime ib.TimeCode = 18
	// DefaultHopLimit is the usual TTL of an IP route.
	DefaultHopLimit = 64
	// DefaultAckDelay is the CA ACK delay that Soft-RoCE states.
	DefaultAckDelay ib.TimeCode = 15
	// DefaultUDPQKey is the Q_Key of the UDP port space.
	DefaultUDPQKey ib.QKey = 0x01234567
)

// PacketLifetime returns the lifetime of a RoCE path whose user chose that ACK
// timeout. Zero means that the user chose none.
func PacketLifetime(ackTimeout ib.TimeCode) ib.TimeCode {
	if ackTimeout == 0 {
		return DefaultPacketLifetime
	}
	return min(ackTimeout, ib.MaxTimeCode) - 1
}

// RoCEMTU returns the largest MTU whose packets fit an interface's, if any does.
func RoCEMTU(interfaceMTU int) (ib.MTU, bool) {
	const headers = 96
	for mtu := ib.MTU4096; mtu.Valid(); mtu-- {
		if mtu.Bytes()+headers <= interfaceMTU {
			return mtu, true
		}
	}
	return 0, false
}

// RoCEPath returns the default path from src, an address of the port, to dst.
func RoCEPath(port ib.PortNum, src, dst netip.AddrPort, mtu ib.MTU) Path {
	return Path{
		Addr: Addr{
			Port: port, LocalGID: ib.GIDOf(src.Addr()), RemoteGID: ib.GIDOf(dst.Addr()),
			FlowLabel: FlowLabel(src.Port(), dst.Port()), HopLimit: DefaultHopLimit,
		},
		PKey: ib.DefaultPKey, MTU: mtu, PacketLifetime: DefaultPacketLifetime,
	}
}

// SubnetPath returns the default path between two ports of one InfiniBand
// subnet. Its packets have no GRH.
func SubnetPath(port ib.PortNum, from, to ib.Peer, mtu ib.MTU) Path {
	return Path{
		Addr: Addr{Port: port, LocalGID: from.GID, RemoteGID: to.GID, LocalLID: from.LID, RemoteLID: to.LID},
		PKey: ib.DefaultPKey, MTU: mtu, PacketLifetime: DefaultPacketLifetime,
	}
}
