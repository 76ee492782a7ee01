package abi

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"syscall"
)

// Address families.
const (
	noFamily   = 0
	familyIPv4 = 2
	familyIPv6 = 10
)

// Sockaddr is a sockaddr_in or a sockaddr_in6, in the room of the larger.
type Sockaddr [28]byte

// SockaddrOf converts an address. The zero AddrPort has no family.
func SockaddrOf(a netip.AddrPort) (s Sockaddr) {
	binary.BigEndian.PutUint16(s[2:], a.Port())
	switch {
	case a.Addr().Is4():
		native.PutUint16(s[:], familyIPv4)
		copy(s[4:], a.Addr().AsSlice())
	case a.Addr().Is6():
		native.PutUint16(s[:], familyIPv6)
		copy(s[8:], a.Addr().AsSlice())
	}
	return s
}

// Value undoes SockaddrOf.
func (s Sockaddr) Value() (netip.AddrPort, error) {
	port := binary.BigEndian.Uint16(s[2:])
	switch family := native.Uint16(s[:]); family {
	case noFamily:
		return netip.AddrPort{}, nil
	case familyIPv4:
		return netip.AddrPortFrom(netip.AddrFrom4([4]byte(s[4:])), port), nil
	case familyIPv6:
		return netip.AddrPortFrom(netip.AddrFrom16([16]byte(s[8:])), port), nil
	default:
		return netip.AddrPort{}, fmt.Errorf("address family %d: %w", family, syscall.EINVAL)
	}
}

// ScopeID is the index of the interface that a link-local address is on.
type ScopeID uint32

const scopeAt = 24

// Scope returns an address's scope id, and whether it is one that needs it.
func (s Sockaddr) Scope() (scope ScopeID, isLinkLocal bool) {
	if a, _ := s.Value(); !a.Addr().Is6() || a.Addr().Is4In6() || !a.Addr().IsLinkLocalUnicast() {
		return 0, false
	}
	return ScopeID(native.Uint32(s[scopeAt:])), true
}

// In returns the address with a scope id, if it is one that needs it.
func (s Sockaddr) In(scope ScopeID) Sockaddr {
	if _, isLinkLocal := s.Scope(); isLinkLocal {
		native.PutUint32(s[scopeAt:], uint32(scope))
	}
	return s
}
