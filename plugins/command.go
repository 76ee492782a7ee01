package plugins

import (
	"os"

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

// Result holds what a command returns, if anything.
type Result struct {
	// Attr answers QueryQP.
	Attr ib.QPAttr
	// EventsSent answers DestroyCQ: how many records the queue has ever
	// written to its channel. Programs hang unless it is exact.
	EventsSent uint32
	// Limit answers QuerySRQ. It is zero once its event has been raised.
	Limit uint32
	// Tallies answers Ping.
	Tallies []Tally
}

var convertResult = wire.Define(func(x *wire.Conversion, r *Result, field **pb.Reply) {
	m := wire.Part(field)
	if r.Attr != (ib.QPAttr{}) || m.GetQpAttr() != nil {
		wire.QPAttr(x, &r.Attr, &m.QpAttr)
	}
	wire.Number(x, &r.EventsSent, &m.EventsSent)
	wire.Number(x, &r.Limit, &m.SrqLimit)
	wire.List(x, &r.Tallies, &m.Tallies, func(x *wire.Conversion, t *Tally, field **pb.Tally) {
		wire.Number(x, &t.Rule, &wire.Part(field).Rule)
		wire.Number(x, &t.Matched, &wire.Part(field).Matched)
		wire.Number(x, &t.Fired, &wire.Part(field).Fired)
	})
})

// ContextID names one program's use of one device. It is never reused.
type ContextID uint64

// Handle names an object among those of its kind in a context. Handles are
// small, and are used again once the object is gone.
type Handle uint32

// object converts the name of an object.
func object[H Handle | ib.Key](x *wire.Conversion, context *ContextID, handle *H, field **pb.Object) {
	wire.Number(x, context, &wire.Part(field).Context)
	wire.Number(x, handle, &wire.Part(field).Handle)
}

// Resume tells a new process that it has been given all that lasts: devices,
// contexts, processes, channels, regions, address handles and multicast groups.
// The driver now carries on with the queues in [Env.State]. The first process gets it too.
type Resume struct {
	// EventsSeen is the Serial of the last event that arrived.
	EventsSeen uint64
	// Flush has the driver complete all work as flushed and take no more, in
	// place of carrying on. Its devices are about to be removed.
	Flush bool
}

var _ = wire.DefineCommand(func(x *wire.Conversion, c *Resume, body *pb.Request_Resume) {
	m := wire.Part(&body.Resume)
	wire.Number(x, &c.EventsSeen, &m.EventsSeen)
	wire.Same(x, &c.Flush, &m.Flush)
})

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

var _ = wire.DefineCommand(func(x *wire.Conversion, c *OpenContext, body *pb.Request_OpenContext) {
	m := wire.Part(&body.OpenContext)
	wire.Number(x, &c.Context, &m.Context)
	wire.Number(x, &c.Device, &m.Device)
	wire.Number(x, &c.PID, &m.Pid)
	wire.Number(x, &c.Guard, &m.Guard)
	wire.Files(x, &c.Queues, &c.Doorbell, &c.Memory)
})

// CloseContext flushes a context's work and destroys all that it holds. Once it
// has returned the driver must not touch the program's memory.
type CloseContext struct{ Context ContextID }

var _ = wire.DefineCommand(func(x *wire.Conversion, c *CloseContext, m *pb.Request_CloseContext) {
	wire.Number(x, &c.Context, &m.CloseContext)
})

// OpenChannel introduces a completion channel.
type OpenChannel struct {
	Context ContextID
	Channel Handle
	// Events is a socket that takes one 8-byte record for each event.
	Events *os.File
}

var _ = wire.DefineCommand(func(x *wire.Conversion, c *OpenChannel, m *pb.Request_OpenChannel) {
	object(x, &c.Context, &c.Channel, &m.OpenChannel)
	wire.Files(x, &c.Events)
})

// CloseChannel ends a channel that no completion queue uses.
type CloseChannel struct {
	Context ContextID
	Channel Handle
}

var _ = wire.DefineCommand(func(x *wire.Conversion, c *CloseChannel, m *pb.Request_CloseChannel) {
	object(x, &c.Context, &c.Channel, &m.CloseChannel)
})

// RegisterMR makes a range of the program's memory reachable.
type RegisterMR struct {
	Context ContextID
	PD      Handle
	Key     ib.Key
	Access  ib.Access
	// Work requests name the Length bytes at Addr as if they lay at IOVA.
	Addr, Length, IOVA uint64
	// Backing, if not nil, is a memfd whose start the program has mapped at
	// Addr. It cannot shrink.
	Backing *os.File
	// Process has the memory. Zero is the one that opened the context.
	Process ProcessID
}

var _ = wire.DefineCommand(func(x *wire.Conversion, c *RegisterMR, body *pb.Request_RegisterMr) {
	m := wire.Part(&body.RegisterMr)
	object(x, &c.Context, &c.Key, &m.Mr)
	wire.Number(x, &c.PD, &m.Pd)
	wire.Number(x, &c.Access, &m.Access)
	wire.Number(x, &c.Addr, &m.Addr)
	wire.Number(x, &c.Length, &m.Length)
	wire.Number(x, &c.IOVA, &m.Iova)
	wire.Number(x, &c.Process, &m.Process)
	wire.Files(x, &c.Backing)
})

// DeregisterMR ends access through a key. It fails with EINVAL while a memory
// window is bound to the region.
type DeregisterMR struct {
	Context ContextID
	Key     ib.Key
}

var _ = wire.DefineCommand(func(x *wire.Conversion, c *DeregisterMR, m *pb.Request_DeregisterMr) {
	object(x, &c.Context, &c.Key, &m.DeregisterMr)
})

// CreateAH stores a destination for datagrams.
type CreateAH struct {
	Context ContextID
	PD, AH  Handle
	Address ib.Address
}

var _ = wire.DefineCommand(func(x *wire.Conversion, c *CreateAH, body *pb.Request_CreateAh) {
	m := wire.Part(&body.CreateAh)
	object(x, &c.Context, &c.AH, &m.Ah)
	wire.Number(x, &c.PD, &m.Pd)
	wire.Address(x, &c.Address, &m.Address)
})

// DestroyAH forgets a destination.
type DestroyAH struct {
	Context ContextID
	AH      Handle
}

var _ = wire.DefineCommand(func(x *wire.Conversion, c *DestroyAH, m *pb.Request_DestroyAh) {
	object(x, &c.Context, &c.AH, &m.DestroyAh)
})

// CreateCQ makes a completion queue, and writes its ring's header.
type CreateCQ struct {
	Context ContextID
	CQ      Handle
	Ring    queue.Geometry
	// Channel, unless zero, gets Cookie as the record of each event.
	Channel Handle
	Cookie  uint64
}

var _ = wire.DefineCommand(func(x *wire.Conversion, c *CreateCQ, body *pb.Request_CreateCq) {
	m := wire.Part(&body.CreateCq)
	object(x, &c.Context, &c.CQ, &m.Cq)
	wire.Ring(x, &c.Ring, &m.Ring)
	wire.Number(x, &c.Channel, &m.Channel)
	wire.Number(x, &c.Cookie, &m.Cookie)
})

// DestroyCQ ends a completion queue that no queue pair uses.
type DestroyCQ struct {
	Context ContextID
	CQ      Handle
}

var _ = wire.DefineCommand(func(x *wire.Conversion, c *DestroyCQ, m *pb.Request_DestroyCq) {
	object(x, &c.Context, &c.CQ, &m.DestroyCq)
})

// CreateQP makes a queue pair in RESET, and writes its rings' headers.
type CreateQP struct {
	Context                ContextID
	QP, PD, SendCQ, RecvCQ Handle
	QPN                    ib.QPN
	Type                   ib.QPType
	Cap                    ib.QPCap
	SignalAll              bool
	SendRing, RecvRing     queue.Geometry
	// SRQ, unless zero, supplies the receives, and RecvRing has room for none.
	SRQ Handle
}

var _ = wire.DefineCommand(func(x *wire.Conversion, c *CreateQP, body *pb.Request_CreateQp) {
	m := wire.Part(&body.CreateQp)
	object(x, &c.Context, &c.QP, &m.Qp)
	wire.Number(x, &c.PD, &m.Pd)
	wire.Number(x, &c.SendCQ, &m.SendCq)
	wire.Number(x, &c.RecvCQ, &m.RecvCq)
	wire.Number(x, &c.SRQ, &m.Srq)
	wire.Number(x, &c.QPN, &m.Qpn)
	wire.Number(x, &c.Type, &m.Type)
	wire.Same(x, &c.SignalAll, &m.SignalAll)
	wire.Ring(x, &c.SendRing, &m.SendRing)
	wire.Ring(x, &c.RecvRing, &m.RecvRing)
	wire.Number(x, &c.Cap.SendWRs, &m.SendWrs)
	wire.Number(x, &c.Cap.RecvWRs, &m.RecvWrs)
	wire.Number(x, &c.Cap.SendSGEs, &m.SendSges)
	wire.Number(x, &c.Cap.RecvSGEs, &m.RecvSges)
	wire.Number(x, &c.Cap.InlineBytes, &m.InlineBytes)
})

// ModifyQP changes a queue pair's attributes. The driver checks them.
type ModifyQP struct {
	Context ContextID
	QP      Handle
	Attr    ib.QPAttr
	Mask    ib.QPAttrMask
	// Serial is not zero, and is the same only when the command is repeated.
	Serial uint64
}

var _ = wire.DefineCommand(func(x *wire.Conversion, c *ModifyQP, body *pb.Request_ModifyQp) {
	m := wire.Part(&body.ModifyQp)
	object(x, &c.Context, &c.QP, &m.Qp)
	wire.QPAttr(x, &c.Attr, &m.Attr)
	wire.Number(x, &c.Mask, &m.Mask)
	wire.Number(x, &c.Serial, &m.Serial)
})

// QueryQP asks for a queue pair's attributes.
type QueryQP struct {
	Context ContextID
	QP      Handle
}

var _ = wire.DefineCommand(func(x *wire.Conversion, c *QueryQP, m *pb.Request_QueryQp) {
	object(x, &c.Context, &c.QP, &m.QueryQp)
})

// DestroyQP ends a queue pair, with no completions for its work.
type DestroyQP struct {
	Context ContextID
	QP      Handle
}

var _ = wire.DefineCommand(func(x *wire.Conversion, c *DestroyQP, m *pb.Request_DestroyQp) {
	object(x, &c.Context, &c.QP, &m.DestroyQp)
})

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
