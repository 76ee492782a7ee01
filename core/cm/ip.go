package cm

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"syscall"

	"github.com/verbena-rdma/verbena/core/mad"
)

// PortSpace is a range of RDMA-CM port numbers, as TCP and UDP each have one.
type PortSpace uint16

// Port spaces, with the values of the Linux user ABI.
const (
	PortSpaceIPoIB PortSpace = 0x0002
	PortSpaceTCP   PortSpace = 0x0106
	PortSpaceUDP   PortSpace = 0x0111
	PortSpaceIB    PortSpace = 0x013F
)

var portSpaceNames = map[PortSpace]string{
	PortSpaceIPoIB: "IPoIB", PortSpaceTCP: "TCP", PortSpaceUDP: "UDP", PortSpaceIB: "IB",
}

// Valid reports whether s is one of the four port spaces.
func (s PortSpace) Valid() bool { return portSpaceNames[s] != "" }

func (s PortSpace) String() string {
	if !s.Valid() {
		return fmt.Sprintf("UNKNOWN(%#04x)", uint16(s))
	}
	return portSpaceNames[s]
}

// ServiceID returns the service id of a port in s.
func (s PortSpace) ServiceID(port uint16) mad.ServiceID {
	return mad.ServiceID(s)<<16 | mad.ServiceID(port)
}

// SplitServiceID undoes [PortSpace.ServiceID], and reports whether id is of that form.
func SplitServiceID(id mad.ServiceID) (space PortSpace, port uint16, ok bool) {
	space = PortSpace(id >> 16)
	if id>>32 != 0 || !space.Valid() {
		return 0, 0, false
	}
	return space, uint16(id), true
}

// The header that RDMA-CM puts at the start of a request's private data, and
// the room that it leaves for the user.
const (
	IPHeaderLen       = 36
	MaxConnectDataLen = mad.REQPrivateLen - IPHeaderLen
	MaxResolveDataLen = mad.SIDRREQPrivateLen - IPHeaderLen
)

// ErrIPHeader is the cause when a header cannot be read or written. It wraps EINVAL.
var ErrIPHeader = fmt.Errorf("%w: bad RDMA-CM header", syscall.EINVAL)

// AppendIPHeader appends to b the header of a request from src to dst. The
// destination port is not in it, but in the service id. IPv4-mapped addresses
// count as IPv6, as they do on an AF_INET6 socket.
func AppendIPHeader(b []byte, src, dst netip.AddrPort) ([]byte, error) {
	if !src.IsValid() || src.Addr().BitLen() != dst.Addr().BitLen() {
		return b, fmt.Errorf("%w: %v and %v are not addresses of one family", ErrIPHeader, src, dst)
	}
	ipVersion := byte(6)
	if src.Addr().Is4() {
		ipVersion = 4
	}
	b = binary.BigEndian.AppendUint16(append(b, 0, ipVersion<<4), src.Port())
	for _, addr := range []netip.Addr{src.Addr(), dst.Addr()} {
		field := addr.As16()
		if addr.Is4() {
			clear(field[:12]) // Unlike a GID, it has no ::ffff prefix.
		}
		b = append(b, field[:]...)
	}
	return b, nil
}

// ParseIPHeader reads the addresses of a request from its service id and its
// private data, and returns the user's part of that data.
func ParseIPHeader(service mad.ServiceID, private []byte) (src, dst netip.AddrPort, user []byte, err error) {
	if len(private) < IPHeaderLen {
		return src, dst, nil, fmt.Errorf("%w: %d bytes of %d", ErrIPHeader, len(private), IPHeaderLen)
	}
	if private[0] != 0 {
		return src, dst, nil, fmt.Errorf("%w: version %#02x, want 0", ErrIPHeader, private[0])
	}
	var from, to netip.Addr
	switch ipVersion := private[1] >> 4; ipVersion {
	case 4:
		from, to = netip.AddrFrom4([4]byte(private[16:])), netip.AddrFrom4([4]byte(private[32:]))
	case 6:
		from, to = netip.AddrFrom16([16]byte(private[4:])), netip.AddrFrom16([16]byte(private[20:]))
	default:
		return src, dst, nil, fmt.Errorf("%w: IP version %d, want 4 or 6", ErrIPHeader, ipVersion)
	}
	src = netip.AddrPortFrom(from, binary.BigEndian.Uint16(private[2:]))
	return src, netip.AddrPortFrom(to, uint16(service)), private[IPHeaderLen:], nil
}

const flowLabelMask = 1<<20 - 1

// FlowLabel returns the RoCEv2 flow label of a connection between two ports,
// for a source address that brings no label of its own.
func FlowLabel(srcPort, dstPort uint16) uint32 {
	return (uint32(srcPort)*31 + uint32(dstPort)) & flowLabelMask
}

// UDPSourcePort returns the RoCEv2 source port of a QP with that flow label.
func UDPSourcePort(flowLabel uint32) uint16 {
	label := flowLabel & flowLabelMask
	return 0xC000 | uint16(label&0x3FFF^label>>14)
}
