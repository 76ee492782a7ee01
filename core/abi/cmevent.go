package abi

import (
	"encoding/binary"
	"strconv"

	"github.com/verbena-rdma/verbena/core/cm"
	"github.com/verbena-rdma/verbena/core/ib"
)

// CMEventType is what has happened to an RDMA-CM id.
type CMEventType uint32

// RDMA-CM events.
const (
	AddrResolved CMEventType = iota
	AddrError
	RouteResolved
	RouteError
	ConnectRequest
	ConnectResponse
	ConnectError
	Unreachable
	Rejected
	Established
	Disconnected
	DeviceRemoval
	MulticastJoin
	MulticastError
	AddrChange
	TimewaitExit
)

// A program and its library raise these two themselves, with [WriteEvent].
const (
	UserEvent CMEventType = iota + 18
	LibraryEvent
)

var cmEventNames = map[CMEventType]string{
	AddrResolved: "ADDR_RESOLVED", AddrError: "ADDR_ERROR", RouteResolved: "ROUTE_RESOLVED", RouteError: "ROUTE_ERROR",
	ConnectRequest: "CONNECT_REQUEST", ConnectResponse: "CONNECT_RESPONSE", ConnectError: "CONNECT_ERROR",
	Unreachable: "UNREACHABLE", Rejected: "REJECTED", Established: "ESTABLISHED", Disconnected: "DISCONNECTED",
	DeviceRemoval: "DEVICE_REMOVAL", MulticastJoin: "MULTICAST_JOIN", MulticastError: "MULTICAST_ERROR",
	AddrChange: "ADDR_CHANGE", TimewaitExit: "TIMEWAIT_EXIT",
}

func (t CMEventType) String() string {
	if name, ok := cmEventNames[t]; ok {
		return name
	}
	return "EVENT_" + strconv.Itoa(int(t))
}

// DatagramParam is how to reach a datagram service.
type DatagramParam struct {
	QPN     ib.QPN
	QKey    ib.QKey
	Address AddressAttr
	Private PrivateData
	_       [7]byte
}

// CMEvent answers GetEvent.
type CMEvent struct {
	// UserHandle is the id's, or for a request its listener's.
	UserHandle uint64
	ID         Handle
	Type       CMEventType
	// Status is a negative errno, or the peer's reason for refusing.
	Status int32
	// Param holds a ConnParam or, for a datagram id, a DatagramParam.
	Param [304]byte
	_     uint32
	ECE   ECE
}

// SetParam stores an event's parameters.
func SetParam[P ConnParam | DatagramParam](e *CMEvent, p *P) { Append(e.Param[:0], p) }

// ParamOf undoes SetParam.
func ParamOf[P ConnParam | DatagramParam](e *CMEvent) *P {
	p := new(P)
	_, _ = Split(e.Param[:], p) // Either kind fits.
	return p
}

// PathRecord is a path as the subnet administrator would describe it. The
// byte arrays are in network order.
type PathRecord struct {
	DGID, SGID                       ib.GID
	DLID, SLID                       [2]byte
	_                                uint32
	FlowLabel                        [4]byte
	Reversible, MTU                  uint32
	PKey                             [2]byte
	HopLimit, TrafficClass, Paths    uint8
	SL, MTUSelector                  uint8
	RateSelector, Rate               uint8
	LifetimeSelector, PacketLifetime uint8
	_                                uint8
}

// PathRecordOf converts p.
func PathRecordOf(p *cm.Path) PathRecord {
	const exactly = 2
	r := PathRecord{
		DGID: p.RemoteGID, SGID: p.LocalGID, Reversible: 1, MTU: uint32(p.MTU), HopLimit: p.HopLimit,
		TrafficClass: p.TrafficClass, Paths: 1, SL: p.SL, MTUSelector: exactly, RateSelector: exactly, Rate: p.Rate,
		LifetimeSelector: exactly, PacketLifetime: uint8(p.PacketLifetime),
	}
	binary.BigEndian.PutUint16(r.DLID[:], uint16(p.RemoteLID))
	binary.BigEndian.PutUint16(r.SLID[:], uint16(p.LocalLID))
	binary.BigEndian.PutUint32(r.FlowLabel[:], p.FlowLabel)
	binary.BigEndian.PutUint16(r.PKey[:], uint16(p.PKey))
	return r
}

// NoDeviceIndex makes librdmacm find a device by its GUID.
const NoDeviceIndex = ^DeviceIndex(0)

// RouteResponse answers QueryRoute.
type RouteResponse struct {
	// NodeGUID is zero while the id has no device.
	NodeGUID GUID
	// Path gives the GIDs and the P_Key even while Paths is zero.
	Path, _      PathRecord
	Source, Dest Sockaddr
	Paths        uint32
	Port         ib.PortNum
	_            [3]byte
	DeviceIndex  DeviceIndex
	_            uint32
}

func (*CMEvent) response()       {}
func (*RouteResponse) response() {}
