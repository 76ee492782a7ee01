package abi

import (
	"fmt"
	"syscall"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/queue"
)

// The versions that sysfs announces: of uverbs, and of the rxe provider's part.
const (
	VerbsVersion    = 6
	ProviderVersion = 2
)

const extended = 1 << 31

type verbHeader struct {
	Code uint32
	// In the plain form these count 4-byte words, and In includes the header.
	// In the extended form they count 8-byte words, without either header.
	In, Out uint16
}

type extendedHeader struct {
	Pointer                 Pointer
	ProviderIn, ProviderOut uint16
	Reserved                uint32
}

var verbs = tableOf(
	&GetContext{}, &QueryDevice{}, &QueryDeviceEx{}, &QueryPort{}, &AllocPD{}, &DeallocPD{}, &CreateAH{}, &DestroyAH{},
	&RegMR{}, &DeregMR{}, &CreateChannel{}, &CreateCQ{}, &DestroyCQ{}, &CreateQP{}, &QueryQP{}, &ModifyQP{}, &DestroyQP{},
	&CreateCQEx{}, &CreateQPEx{}, &ResizeCQ{}, &AllocMW{}, &DeallocMW{}, &AttachMulticast{}, &DetachMulticast{},
	&CreateSRQ{}, &CreateTypedSRQ{}, &ModifySRQ{}, &QuerySRQ{}, &DestroySRQ{}, &AdviseMR{},
)

// DecodeVerb reads what was written to a uverbs device.
func DecodeVerb(write []byte) (Call, error) {
	var h verbHeader
	body, err := Split(write, &h)
	if err != nil {
		return Call{}, err
	}
	command, known := verbs.new(h.Code)
	switch {
	case h.Code&^(extended|0xFF) != 0:
		return Call{}, fmt.Errorf("command word %#x: %w", h.Code, syscall.EINVAL)
	case !known:
		return Call{}, fmt.Errorf("uverbs command %#x: %w", h.Code, syscall.EOPNOTSUPP)
	case h.Code&extended == 0 && 4*int(h.In) != len(write):
		return Call{}, fmt.Errorf("%s claims %d bytes and has %d: %w", Name(command), 4*int(h.In), len(write), syscall.EINVAL)
	case h.Code&extended == 0:
		return decodeBody(command, body, 4*int(h.Out), syscall.ENOSPC)
	}

	var ex extendedHeader
	if body, err = Split(body, &ex); err != nil {
		return Call{}, err
	}
	if claimed := 8 * (int(h.In) + int(ex.ProviderIn)); claimed != len(body) || ex.Reserved != 0 {
		return Call{}, fmt.Errorf("%s claims %d bytes and has %d: %w", Name(command), claimed, len(body), syscall.EINVAL)
	}
	if _, err := Split(body[:8*int(h.In)], command); err != nil {
		return Call{}, fmt.Errorf("%s has only %d bytes: %w", Name(command), 8*int(h.In), syscall.ENOSPC)
	}
	call := Call{Command: command, Pointer: ex.Pointer, Room: 8 * int(h.Out)}
	// The provider's part follows at once, so the rest must be of the known size.
	if f := command.form(); f.providerLen > 0 {
		if call.Room != f.responseLen-f.providerLen {
			return Call{}, fmt.Errorf("%s has room for %d bytes before the provider's: %w", Name(command), call.Room, syscall.ENOSPC)
		}
		call.Room += 8 * int(ex.ProviderOut)
	}
	return call.checkRoom()
}

// EncodeVerb returns the write for a uverbs command.
func EncodeVerb(c Command) []byte {
	f := c.form()
	if f.code&extended != 0 {
		body := Append(nil, c)
		h := verbHeader{Code: f.code, In: uint16(len(body) / 8), Out: uint16((f.responseLen - f.providerLen) / 8)}
		return append(Append(Append(nil, h), extendedHeader{Pointer: standInPointer, ProviderOut: uint16(f.providerLen / 8)}), body...)
	}
	body := encodeBody(c)
	return append(Append(nil, verbHeader{Code: f.code, In: uint16(2 + len(body)/4), Out: uint16(f.responseLen / 4)}), body...)
}

// The uverbs commands. Responses that make a queue end with the rxe
// provider's part.
type (
	// GetContext starts a context.
	GetContext struct{}
	// QueryDevice asks for a [DeviceResponse].
	QueryDevice struct{}
	// QueryDeviceEx asks for a [DeviceExResponse].
	QueryDeviceEx struct{ CompMask, Reserved uint32 }
	// QueryPort asks for a [PortResponse].
	QueryPort struct {
		Port ib.PortNum
		_    [7]byte
	}
	// AllocPD makes a protection domain.
	AllocPD struct{}
	// DeallocPD destroys one.
	DeallocPD struct{ PD Handle }
	// CreateAH makes an address handle.
	CreateAH struct {
		UserHandle uint64
		PD         Handle
		_          uint32
		Address    AddressAttr
	}
	// DestroyAH destroys one.
	DestroyAH struct{ AH Handle }
	// RegMR registers memory.
	RegMR struct {
		Addr, Length, IOVA uint64
		PD                 Handle
		Access             ib.Access
	}
	// DeregMR undoes that.
	DeregMR struct{ MR Handle }
	// CreateChannel makes a completion channel.
	CreateChannel struct{}
	// CreateCQ makes a completion queue.
	CreateCQ struct {
		UserHandle      uint64
		Entries, Vector uint32
		// ChannelFD is negative for none. The frame has the channel's handle.
		ChannelFD int32
		_         uint32
	}
	// DestroyCQ destroys one.
	DestroyCQ struct {
		CQ Handle
		_  uint32
	}
	// CreateQP makes a queue pair.
	CreateQP struct {
		UserHandle              uint64
		PD, SendCQ, RecvCQ, SRQ Handle
		Cap                     ib.QPCap
		SignalAll               bool
		Type                    ib.QPType
		HasSRQ                  bool
		_                       uint8
	}
	// QueryQP asks for a [QPResponse].
	QueryQP struct {
		QP   Handle
		Mask ib.QPAttrMask
	}
	// DestroyQP destroys a queue pair.
	DestroyQP struct {
		QP Handle
		_  uint32
	}
)

func (*GetContext) form() form  { return form{word: "get_context", code: 0, responseLen: 8} }
func (*QueryDevice) form() form { return form{word: "query_device", code: 1, responseLen: 176} }
func (*QueryDeviceEx) form() form {
	return form{word: "query_device", code: extended | 1, responseLen: 184}
}
func (*QueryPort) form() form     { return form{word: "query_port", code: 2, responseLen: 40} }
func (*AllocPD) form() form       { return form{word: "alloc_pd", code: 3, responseLen: 4} }
func (*DeallocPD) form() form     { return form{word: "dealloc_pd", code: 4} }
func (*CreateAH) form() form      { return form{word: "create_ah", code: 5, responseLen: 12} }
func (*DestroyAH) form() form     { return form{word: "destroy_ah", code: 8} }
func (*RegMR) form() form         { return form{word: "reg_mr", code: 9, responseLen: 12} }
func (*DeregMR) form() form       { return form{word: "dereg_mr", code: 13} }
func (*CreateChannel) form() form { return form{word: "create_channel", code: 17, responseLen: 4} }
func (*CreateCQ) form() form      { return form{word: "create_cq", code: 18, responseLen: 24} }
func (*DestroyCQ) form() form     { return form{word: "destroy_cq", code: 20, responseLen: 8} }
func (*CreateQP) form() form      { return form{word: "create_qp", code: 24, responseLen: 64} }
func (*QueryQP) form() form       { return form{word: "query_qp", code: 25, responseLen: 128} }
func (*ModifyQP) form() form      { return form{word: "modify_qp", code: 26} }
func (*DestroyQP) form() form     { return form{word: "destroy_qp", code: 27, responseLen: 4} }

// RingPlace tells the provider which part of the context's memory to map.
type RingPlace struct {
	Offset uint64
	Size   uint32
	_      uint32
}

// PlaceOf returns the place of a ring.
func PlaceOf(g queue.Geometry) RingPlace { return RingPlace{Offset: g.Offset, Size: uint32(g.Size())} }

// The responses to uverbs commands.
type (
	// ContextResponse answers GetContext.
	ContextResponse struct{ AsyncFD, Vectors uint32 }
	// HandleResponse answers AllocPD and CreateID; for CreateChannel it holds
	// a descriptor.
	HandleResponse struct{ Handle Handle }
	// AHResponse answers CreateAH.
	AHResponse struct {
		AH     Handle
		Number queue.AddressHandle
		_      uint32
	}
	// MRResponse answers RegMR.
	MRResponse struct {
		MR         Handle
		LKey, RKey ib.Key
	}
	// CQResponse answers CreateCQ.
	CQResponse struct {
		CQ      Handle
		Entries uint32
		Ring    RingPlace
	}
	// DestroyCQResponse counts the events that the program has read. Its
	// library waits until exactly so many are acknowledged.
	DestroyCQResponse struct{ CompletionEvents, AsyncEvents uint32 }
	// CreateQPResponse answers CreateQP.
	CreateQPResponse struct {
		QP                 Handle
		QPN                ib.QPN
		Cap                ib.QPCap
		_                  uint32
		RecvRing, SendRing RingPlace
	}
	// EventsResponse answers the other commands that destroy or move a source
	// of events, as DestroyCQResponse does.
	EventsResponse struct{ Events uint32 }
)

func (*ContextResponse) response()   {}
func (*HandleResponse) response()    {}
func (*AHResponse) response()        {}
func (*MRResponse) response()        {}
func (*CQResponse) response()        {}
func (*DestroyCQResponse) response() {}
func (*CreateQPResponse) response()  {}
func (*EventsResponse) response()    {}

// AsyncRecord is what a program reads from its context's event descriptor.
type AsyncRecord struct {
	// Element is a queue's userHandle, or a port's number.
	Element uint64
	Event   ib.AsyncEvent
	_       uint32
}

// UserHandleOf reads what a program reads from a completion channel: the user handle of
// the queue that has an event. It returns zero for anything else.
func UserHandleOf(record []byte) uint64 {
	if len(record) != 8 {
		return 0
	}
	return native.Uint64(record)
}
