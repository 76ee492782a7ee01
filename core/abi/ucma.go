package abi

import (
	"fmt"
	"syscall"

	"github.com/verbena-rdma/verbena/core/cm"
	"github.com/verbena-rdma/verbena/core/ib"
)

// CMVersion is the version of RDMA-CM's commands that sysfs announces.
const CMVersion = 4

type cmHeader struct {
	Code uint32
	// These count bytes, without the header.
	In, Out uint16
}

// The commands for AF_IB are absent. librdmacm tries one at its start, and on
// failure uses those that take IP addresses.
var cmCommands = tableOf(
	&CreateID{}, &DestroyID{}, &Bind{}, &ResolveAddr{}, &ResolveRoute{}, &QueryRoute{}, &Connect{}, &Listen{},
	&Accept{}, &Reject{}, &Disconnect{}, &InitQPAttr{}, &GetEvent{}, &SetOption{}, &Notify{}, &MigrateID{},
	&JoinMulticast{}, &LeaveMulticast{}, &WriteEvent{},
)

// DecodeCM reads what was written to the rdma_cm device.
func DecodeCM(write []byte) (Call, error) {
	const lastCode = 24
	var h cmHeader
	body, err := Split(write, &h)
	if err != nil {
		return Call{}, err
	}
	command, known := cmCommands.new(h.Code)
	switch {
	case h.Code > lastCode:
		return Call{}, fmt.Errorf("RDMA-CM command %d: %w", h.Code, syscall.EINVAL)
	case int(h.In) > len(body):
		return Call{}, fmt.Errorf("RDMA-CM command %d claims %d bytes and has %d: %w", h.Code, h.In, len(body), syscall.EINVAL)
	case !known:
		return Call{}, fmt.Errorf("RDMA-CM command %d: %w", h.Code, syscall.EOPNOTSUPP)
	}
	call, err := decodeBody(command, body[:h.In], int(h.Out), syscall.EINVAL)
	call.Extra = body[h.In:]
	return call, err
}

// EncodeCM returns the write for an RDMA-CM command.
func EncodeCM(c Command) []byte {
	body, f := encodeBody(c), c.form()
	h := cmHeader{Code: f.code, In: uint16(len(body))}
	if f.responseLen > 0 {
		h.Out = MaxFrame - HeaderLen
	}
	return append(Append(nil, h), body...)
}

// PrivateData is the user's part of a CM message.
type PrivateData struct {
	Data [256]byte
	Len  uint8
}

// PrivateDataOf holds up to 255 bytes of b.
func PrivateDataOf(b []byte) (p PrivateData) {
	p.Len = uint8(copy(p.Data[:255], b))
	return p
}

// Bytes returns the data in use.
func (p *PrivateData) Bytes() []byte { return p.Data[:p.Len] }

// ConnParam is what one end of a connection tells the other.
type ConnParam struct {
	QPN                                ib.QPN
	QKey                               ib.QKey
	Private                            PrivateData
	SRQ                                bool
	ResponderResources, InitiatorDepth uint8
	FlowControl                        bool
	RetryCount, RNRRetryCount          uint8
	Valid                              bool
}

// ECE holds the options of enhanced connection establishment.
type ECE struct{ Vendor, Options uint32 }

const eceLen = 8

// OptionName selects what SetOption sets, at level 0.
type OptionName uint32

// Options of an id.
const (
	OptionTOS OptionName = iota
	OptionReuseAddr
	OptionV6Only
	OptionAckTimeout
)

// The RDMA-CM commands.
type (
	// CreateID makes an id. UserHandle comes back in its events.
	CreateID struct {
		UserHandle uint64
		Space      cm.PortSpace
		Type       ib.QPType
		_          [5]byte
	}
	// DestroyID destroys one.
	DestroyID struct {
		ID Handle
		_  uint32
	}
	// Bind gives an id its own address.
	Bind struct {
		_    Pointer
		Addr Sockaddr
		ID   Handle
	}
	// ResolveAddr gives an id its peer's address, and so a device.
	ResolveAddr struct {
		Source, Dest Sockaddr
		ID           Handle
		TimeoutMS    uint32
	}
	// ResolveRoute finds the path.
	ResolveRoute struct {
		ID        Handle
		TimeoutMS uint32
	}
	// QueryRoute asks for a [RouteResponse].
	QueryRoute struct {
		ID Handle
		_  uint32
	}
	// Connect sends a request.
	Connect struct {
		Param ConnParam
		ID    Handle
		_     uint32
		ECE   ECE
	}
	// Listen waits for requests.
	Listen struct {
		ID      Handle
		Backlog uint32
	}
	// Accept answers a request or, without valid parameters, a response.
	Accept struct {
		UserHandle uint64
		Param      ConnParam
		ID         Handle
		_          uint32
		ECE        ECE
	}
	// Reject refuses a request.
	Reject struct {
		ID          Handle
		Len, Reason uint8
		_           [2]byte
		Data        [256]byte
	}
	// Disconnect ends a connection.
	Disconnect struct{ ID Handle }
	// InitQPAttr asks how to bring the id's queue pair to a state.
	InitQPAttr struct {
		ID    Handle
		State uint32
	}
	// GetEvent asks for a [CMEvent]. The stack answers EAGAIN rather than
	// wait; the client waits on the channel's descriptor.
	GetEvent struct{}
	// SetOption sets an option to the value that follows the command.
	SetOption struct {
		_      Pointer
		ID     Handle
		Level  uint32
		Name   OptionName
		Length uint32
	}
	// Notify passes on an event of the id's queue pair.
	Notify struct {
		ID    Handle
		Event ib.AsyncEvent
	}
	// JoinMulticast has an id join a group. UserHandle comes back in the event.
	JoinMulticast struct {
		UserHandle uint64
		Addr       Sockaddr
		ID         Handle
	}
	// LeaveMulticast undoes that.
	LeaveMulticast struct {
		Membership Handle
		_          uint32
	}
	// MigrateID moves an id to the channel written to. The frame has the
	// handle of the channel that it leaves.
	MigrateID struct {
		ID Handle
		_  uint32
	}
	// WriteEvent has an id raise an event of the program's own.
	WriteEvent struct {
		ID     Handle
		_      uint32
		Type   CMEventType
		Status int32
		Arg    [8]byte
	}
)

func (*CreateID) form() form       { return form{word: "create_id", code: 0, responseLen: 4, pointerAt: 8} }
func (*DestroyID) form() form      { return form{word: "destroy_id", code: 1, responseLen: 4} }
func (*Bind) form() form           { return form{word: "bind", code: 2} }
func (*ResolveAddr) form() form    { return form{word: "resolve_addr", code: 3} }
func (*ResolveRoute) form() form   { return form{word: "resolve_route", code: 4} }
func (*QueryRoute) form() form     { return form{word: "query_route", code: 5, responseLen: 200} }
func (*Connect) form() form        { return form{word: "connect", code: 6, optionalLen: eceLen} }
func (*Listen) form() form         { return form{word: "listen", code: 7} }
func (*Accept) form() form         { return form{word: "accept", code: 8, optionalLen: eceLen} }
func (*Reject) form() form         { return form{word: "reject", code: 9} }
func (*Disconnect) form() form     { return form{word: "disconnect", code: 10} }
func (*InitQPAttr) form() form     { return form{word: "init_qp_attr", code: 11, responseLen: 144} }
func (*GetEvent) form() form       { return form{word: "get_event", code: 12, responseLen: 324} }
func (*SetOption) form() form      { return form{word: "set_option", code: 14} }
func (*Notify) form() form         { return form{word: "notify", code: 15} }
func (*JoinMulticast) form() form  { return form{word: "join_multicast", code: 16, responseLen: 4} }
func (*LeaveMulticast) form() form { return form{word: "leave_multicast", code: 17, responseLen: 4} }
func (*WriteEvent) form() form     { return form{word: "write_event", code: 24} }
func (*MigrateID) form() form      { return form{word: "migrate_id", code: 18, responseLen: 4} }
