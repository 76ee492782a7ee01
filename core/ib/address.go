// Package ib holds the InfiniBand vocabulary that every other package shares:
// addresses, sequence numbers, queue pair attributes, work and events.
//
// Constants have the values of the Linux user ABI, so they cross it unchanged.
package ib

import (
	"encoding/binary"
	"fmt"
	"net/netip"
)

// GID is the global address of a port. On RoCE it is an IP address, with IPv4
// in its IPv6-mapped form.
type GID [16]byte

// GIDOf returns the GID that RoCE gives to an IP address.
func GIDOf(addr netip.Addr) GID { return addr.As16() }

// Addr returns the IP address that g stands for on RoCE.
func (g GID) Addr() netip.Addr { return netip.AddrFrom16(g).Unmap() }

// IsZero reports whether g is the value of an unused table slot.
func (g GID) IsZero() bool { return g == GID{} }

func (g GID) String() string { return netip.AddrFrom16(g).String() }

// GUID names a channel adapter or a port.
type GUID uint64

// LinkLocal returns the GID made of fe80::/64 and g.
func (g GUID) LinkLocal() GID {
	gid := GID{0xfe, 0x80}
	binary.BigEndian.PutUint64(gid[8:], uint64(g))
	return gid
}

// String returns g as sysfs and ibv_devinfo print it.
func (g GUID) String() string {
	return fmt.Sprintf("%04x:%04x:%04x:%04x", uint16(g>>48), uint16(g>>32), uint16(g>>16), uint16(g))
}

// LID is a port's address inside an InfiniBand subnet. RoCE has none.
type LID uint16

// PermissiveLID stands in for a LID on a routed path.
const PermissiveLID LID = 0xFFFF

// PortNum numbers a device's ports from 1.
type PortNum uint8

// QPN is a 24-bit queue pair number.
type QPN uint32

// Queue pair numbers with a fixed meaning.
const (
	// GSIQPN is QP 1, which carries management datagrams.
	GSIQPN QPN = 1
	// FirstQPN is the lowest number that an ordinary queue pair gets.
	FirstQPN QPN = 16
	// MulticastQPN is the destination of a multicast packet.
	MulticastQPN QPN = 0xFFFFFF
)

// PKey is a partition key. Its top bit marks full membership.
type PKey uint16

// DefaultPKey is full membership of the default partition.
const DefaultPKey PKey = 0xFFFF

// Matches reports whether ports holding p and other may talk: they share a
// partition and at least one is a full member.
func (p PKey) Matches(other PKey) bool {
	const full = 0x8000
	return p&^full != 0 && p&^full == other&^full && (p|other)&full != 0
}

// QKey guards a datagram queue pair.
type QKey uint32

// GSIQKey is the only Q_Key that QP 1 sends or accepts.
const GSIQKey QKey = 0x80010000

// Address says how to reach a remote port from a local one. Verbs calls it an
// address vector.
type Address struct {
	DGID         GID
	FlowLabel    uint32
	DLID         LID
	SGIDIndex    uint8
	HopLimit     uint8
	TrafficClass uint8
	SL           uint8
	SrcPathBits  uint8
	StaticRate   uint8
	// Global says that DGID and its companions are set. RoCE requires it.
	Global bool
	Port   PortNum
}
