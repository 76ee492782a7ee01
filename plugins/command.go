package plugins

import (
	"os"
	"reflect"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/queue"
	"github.com/verbena-rdma/verbena/plugins/internal/pb"
	"github.com/verbena-rdma/verbena/plugins/internal/wire"
)

// Command is a request to a driver that has [Verbs]. The stack has checked
// handles, limits and what is in use, and has chosen every name and place.
//
// A driver may die after acting and before answering, and its successor then
// gets the command again, so repeating a command must be harmless. Files in a
// command belong to the driver, which closes them.
type Command interface{ command() }

// commands finds a command's type by that of the body that it travels as.
var commands = byBody(
	Resume{}, OpenContext{}, CloseContext{}, OpenChannel{}, CloseChannel{}, RegisterMR{}, DeregisterMR{}, CreateAH{}, DestroyAH{},
	CreateCQ{}, DestroyCQ{}, CreateQP{}, ModifyQP{}, QueryQP{}, DestroyQP{}, ResizeCQ{}, AddProcess{}, RemoveProcess{}, CreateSRQ{},
	ModifySRQ{}, QuerySRQ{}, DestroySRQ{}, AllocMW{}, DeallocMW{}, AttachMulticast{}, DetachMulticast{}, Ping{}, SetRules{}, Proceed{},
	SetPort{}, LabelQP{}, AddFile{}, RemoveFile{}, MapRegion{},
)

func byBody(all ...Command) map[reflect.Type]reflect.Type {
	types := map[reflect.Type]reflect.Type{}
	for _, c := range all {
		types[wire.BodyOf(reflect.TypeOf(c))] = reflect.TypeOf(c)
	}
	return types
}

// commandIn returns nil for a request that is no command of this release's.
func commandIn(request *pb.Request) reflect.Type { return commands[reflect.TypeOf(request.GetBody())] }

// Result holds what a command returns, if anything.
type Result struct {
	// Attr answers QueryQP.
	Attr ib.QPAttr `wire:"QPAttr"`
	// EventsSent answers DestroyCQ: how many records the queue has ever
	// written to its channel. Programs hang unless it is exact.
	EventsSent uint32
	// Limit answers QuerySRQ. It is zero once its event has been raised.
	Limit uint32 `wire:"SRQLimit"`
	// Tallies answers Ping.
	Tallies []Tally
}

// ContextID names one program's use of one device. It is never reused.
type ContextID uint64

// Handle names an object among those of its kind in a context. Handles are
// small, and are used again once the object is gone.
type Handle uint32

// Resume tells a new process that it has been given all that lasts: devices,
// contexts, processes, channels, regions, address handles and multicast groups.
// The driver now carries on with the queues in [Env.State]. The first process gets it too.
type Resume struct {
	// EventsSeen is the Serial of the last event that arrived.
	EventsSeen uint64
	// Flush has the driver complete all work as flushed and take no more, in
	// place of carrying on. Its devices are about to be removed.
	Flush bool
	// RegionsKept is set only for a driver that says that it keeps its address
	// handles, and its regions that have no Backing, in the state file. It has
	// then not been told of them, since its predecessor kept them too.
	RegionsKept bool
}

// OpenContext introduces a program.
type OpenContext struct {
	Context ContextID
	Device  DeviceID
	// Queues holds the control page and all rings. It cannot shrink.
	Queues *os.File
	// Doorbell is an eventfd that the program writes to wake the driver.
	Doorbell *os.File
	// PID is the program's process, and Guard an address that is mapped in it
	// and in no process that may come to have the same PID. PID is zero for a
	// program that may be reached only through Memory.
	PID   int
	Guard uint64
	// Memory is the program's /proc/self/mem, or nil.
	Memory *os.File
}

// CloseContext flushes a context's work and destroys all that it holds. Once it
// has returned the driver must not touch the program's memory.
type CloseContext struct {
	Context ContextID `wire:"CloseContext"`
}

// OpenChannel introduces a completion channel.
type OpenChannel struct {
	Context ContextID
	Channel Handle `wire:"Handle"`
	// Events is a socket that takes one 8-byte record for each event.
	Events *os.File
}

// CloseChannel ends a channel that no completion queue uses.
type CloseChannel struct {
	Context ContextID
	Channel Handle `wire:"Handle"`
}

// RegisterMR makes a range of the program's memory reachable.
type RegisterMR struct {
	Context ContextID `wire:"MR.Context"`
	PD      Handle
	Key     ib.Key `wire:"MR.Handle"`
	Access  ib.Access
	// Work requests name the Length bytes at Addr as if they lay at IOVA.
	Addr, Length, IOVA uint64
	// Backing, if not nil, is a memfd whose start the program has mapped at
	// Addr. It cannot shrink.
	Backing *os.File
	// Process has the memory. Zero is the one that opened the context.
	Process ProcessID
}

// DeregisterMR ends access through a key. It fails with EINVAL while a memory
// window is bound to the region.
type DeregisterMR struct {
	Context ContextID
	Key     ib.Key `wire:"Handle"`
}

// CreateAH stores a destination for datagrams.
type CreateAH struct {
	Context ContextID `wire:"AH.Context"`
	PD      Handle
	AH      Handle `wire:"AH.Handle"`
	Address ib.Address
}

// DestroyAH forgets a destination.
type DestroyAH struct {
	Context ContextID
	AH      Handle `wire:"Handle"`
}

// CreateCQ makes a completion queue, and writes its ring's header.
type CreateCQ struct {
	Context ContextID `wire:"CQ.Context"`
	CQ      Handle    `wire:"CQ.Handle"`
	Ring    queue.Geometry
	// Channel, unless zero, gets Cookie, the user_handle of verbs, as the record of each event.
	Channel Handle
	Cookie  uint64
}

// DestroyCQ ends a completion queue that no queue pair uses.
type DestroyCQ struct {
	Context ContextID
	CQ      Handle `wire:"Handle"`
}

// CreateQP makes a queue pair in RESET, and writes its rings' headers.
type CreateQP struct {
	Context            ContextID `wire:"QP.Context"`
	QP                 Handle    `wire:"QP.Handle"`
	PD, SendCQ, RecvCQ Handle
	QPN                ib.QPN
	Type               ib.QPType
	Cap                ib.QPCap
	SignalAll          bool
	SendRing, RecvRing queue.Geometry
	// SRQ, unless zero, supplies the receives, and RecvRing has room for none.
	SRQ Handle
}

// ModifyQP changes a queue pair's attributes. The driver checks them.
type ModifyQP struct {
	Context ContextID `wire:"QP.Context"`
	QP      Handle    `wire:"QP.Handle"`
	Attr    ib.QPAttr
	Mask    ib.QPAttrMask
	// Serial is not zero, and is the same only when the command is repeated.
	Serial uint64
}

// QueryQP asks for a queue pair's attributes.
type QueryQP struct {
	Context ContextID
	QP      Handle `wire:"Handle"`
}

// DestroyQP ends a queue pair, with no completions for its work.
type DestroyQP struct {
	Context ContextID
	QP      Handle `wire:"Handle"`
}

func (Resume) command()       {}
func (OpenContext) command()  {}
func (CloseContext) command() {}
func (OpenChannel) command()  {}
func (CloseChannel) command() {}
func (RegisterMR) command()   {}
func (DeregisterMR) command() {}
func (CreateAH) command()     {}
func (DestroyAH) command()    {}
func (CreateCQ) command()     {}
func (DestroyCQ) command()    {}
func (CreateQP) command()     {}
func (ModifyQP) command()     {}
func (QueryQP) command()      {}
func (DestroyQP) command()    {}
