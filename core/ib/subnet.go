package ib

import (
	"net/netip"
	"slices"
)

// MaxUnicastLID is the highest LID that a port can have. The lowest is 1.
const MaxUnicastLID LID = 0xBFFF

// Peer is a port on an InfiniBand subnet. It holds what address resolution and
// a subnet administrator would tell, where there is neither.
type Peer struct {
	Address netip.Addr
	GID     GID
	LID     LID
}

// Addresses returns the IP addresses by which RDMA-CM knows the port.
func (p *PortAttr) Addresses() []netip.Addr {
	if p.Address.IsValid() {
		return []netip.Addr{p.Address}
	}
	var addresses []netip.Addr
	for _, gid := range p.GIDs {
		if !gid.IsZero() {
			addresses = append(addresses, gid.Addr())
		}
	}
	return addresses
}

// AsPeer returns the port as those see it who ask for one of its addresses.
// Its GID is that address if the table has it, and otherwise the first.
func (p *PortAttr) AsPeer(addr netip.Addr) Peer {
	peer := Peer{Address: addr.Unmap(), GID: GIDOf(addr), LID: p.LID}
	if _, ok := p.GIDIndex(peer.GID); !ok && len(p.GIDs) > 0 {
		peer.GID = p.GIDs[0]
	}
	return peer
}

// Peer returns the entry of Peers that has an address.
func (p *PortAttr) Peer(addr netip.Addr) (Peer, bool) {
	i := slices.IndexFunc(p.Peers, func(peer Peer) bool { return peer.Address == addr.Unmap() })
	if i < 0 {
		return Peer{}, false
	}
	return p.Peers[i], true
}

// AlternatePath is where a connected queue pair goes when its path fails.
type AlternatePath struct {
	// Address.Port is the port that the path starts at.
	Address   Address
	PKeyIndex uint16
	Timeout   TimeCode
}

// MigrationState says whether a queue pair is ready to take its alternate path.
type MigrationState uint8

// Migration states. A program loads a path and asks for Rearm. The queue pair
// becomes Armed by itself, once a packet shows that the peer has done the same.
const (
	Migrated MigrationState = iota
	Rearm
	Armed
)

var migrationStateNames = []string{"MIGRATED", "REARM", "ARMED"}

func (s MigrationState) String() string { return name(migrationStateNames, s) }
