package wires

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/packet"
)

// SocketBuffer is what each direction asks for by default. The system may allow less.
const SocketBuffer = 8 << 20

// socket is a non-blocking UDP socket. It is never
// connected: only then is the IPv4 identification, which the ICRC covers, known.
type socket struct {
	fd  int
	is6 bool
}

type socketOption struct{ level, name, value int }

func openSocket(addr netip.Addr, offload bool, more ...socketOption) (socket, error) {
	return bindSocket(netip.AddrPortFrom(addr, packet.UDPPort), offload, more...)
}

func bindSocket(where netip.AddrPort, offload bool, more ...socketOption) (_ socket, err error) {
	addr, port := where.Addr(), int(where.Port())
	s, scope := socket{is6: addr.Is6()}, 0
	if addr.Zone() != "" {
		link, err := net.InterfaceByName(addr.Zone())
		if err != nil {
			return s, err
		}
		// The interface has its link-local address only a while after it comes up.
		scope, more = link.Index, append(more, socketOption{unix.SOL_IPV6, unix.IPV6_FREEBIND, 1})
	}
	var (
		local  unix.Sockaddr = &unix.SockaddrInet6{Addr: addr.As16(), Port: port, ZoneId: uint32(scope)}
		family               = unix.AF_INET6
	)
	vital := []socketOption{
		{unix.SOL_IPV6, unix.IPV6_MTU_DISCOVER, unix.IPV6_PMTUDISC_DO}, {unix.SOL_IPV6, unix.IPV6_V6ONLY, 1},
		{unix.SOL_UDP, unix.UDP_NO_CHECK6_RX, 1}, // Linux's Soft-RoCE sends no checksum.
	}
	useful := []socketOption{{unix.SOL_IPV6, unix.IPV6_RECVTCLASS, 1}, {unix.SOL_IPV6, unix.IPV6_RECVHOPLIMIT, 1}}
	if !s.is6 {
		local, family = &unix.SockaddrInet4{Addr: addr.As4(), Port: port}, unix.AF_INET
		vital = []socketOption{{unix.SOL_IP, unix.IP_MTU_DISCOVER, unix.IP_PMTUDISC_DO}}
		useful = []socketOption{{unix.SOL_IP, unix.IP_RECVTOS, 1}, {unix.SOL_IP, unix.IP_RECVTTL, 1}}
	}
	useful = append(useful, socketOption{unix.SOL_SOCKET, unix.SO_RXQ_OVFL, 1},
		socketOption{unix.SOL_SOCKET, unix.SO_RCVBUF, SocketBuffer}, socketOption{unix.SOL_SOCKET, unix.SO_SNDBUF, SocketBuffer})
	if offload {
		useful = append(useful, socketOption{unix.SOL_UDP, unix.UDP_GRO, 1})
	}

	s.fd, err = unix.Socket(family, unix.SOCK_DGRAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return s, fmt.Errorf("a UDP socket for %v: %w", addr, err)
	}
	for _, o := range useful {
		_ = unix.SetsockoptInt(s.fd, o.level, o.name, o.value) // The wire works without any of them.
	}
	for _, o := range append(vital, more...) {
		err = errors.Join(err, unix.SetsockoptInt(s.fd, o.level, o.name, o.value))
	}
	if err == nil {
		err = unix.Bind(s.fd, local)
	}
	switch {
	case err == nil:
		return s, nil
	case errors.Is(err, unix.EADDRINUSE) && port != packet.UDPPort:
		err = fmt.Errorf("UDP port %v is taken, perhaps by another stack; stop that, or use another address: %w", where, err)
	case errors.Is(err, unix.EADDRINUSE):
		err = fmt.Errorf("UDP port %v is taken, by another stack or by the kernel's Soft-RoCE; stop that, or use another address: %w", where, err)
	default:
		err = fmt.Errorf("binding UDP port %v: %w", where, err)
	}
	unix.Close(s.fd)
	return s, err
}

// canSegment reports whether the kernel knows of segmentation offload. One that
// does not would ignore the request, and send a whole run as one datagram.
func (s socket) canSegment() bool {
	_, err := unix.GetsockoptInt(s.fd, unix.SOL_UDP, unix.UDP_SEGMENT)
	return err == nil
}

// header is the kernel's struct mmsghdr.
type header struct {
	unix.Msghdr
	length uint32
}

// transfer calls sendmmsg or recvmmsg, neither of which can block here.
func (s socket) transfer(call uintptr, headers []header) (int, unix.Errno) {
	n, _, errno := unix.RawSyscall6(call, uintptr(s.fd), uintptr(unsafe.Pointer(&headers[0])), uintptr(len(headers)), 0, 0, 0)
	return max(int(n), 0), errno
}

// message is the memory that one header points to.
type message struct {
	data    unix.Iovec
	name    abi.Sockaddr
	_       [0]uint64 // Control messages are aligned.
	control [128]byte
}

// point makes h describe data, with this much of the message's control room.
func (m *message) point(h *header, data []byte, controlLen int) {
	m.data.Base = unsafe.SliceData(data)
	m.data.SetLen(len(data))
	h.Msghdr = unix.Msghdr{Name: &m.name[0], Namelen: uint32(len(m.name)), Iov: &m.data, Iovlen: 1, Control: &m.control[0]}
	h.SetControllen(controlLen)
}

// putControl adds a control message of size bytes at offset, and returns the
// offset after it.
func (m *message) putControl(offset int, level, kind int32, size int, value uint32) int {
	h := (*unix.Cmsghdr)(unsafe.Pointer(&m.control[offset]))
	h.Level, h.Type = level, kind
	h.SetLen(unix.CmsgLen(size))
	if data := m.control[offset+unix.CmsgLen(0):]; size == 2 {
		binary.NativeEndian.PutUint16(data, uint16(value))
	} else {
		binary.NativeEndian.PutUint32(data, value)
	}
	return offset + unix.CmsgSpace(size)
}
