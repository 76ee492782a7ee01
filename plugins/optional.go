package plugins

import (
	"os"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/queue"
	"github.com/verbena-rdma/verbena/plugins/internal/pb"
	"github.com/verbena-rdma/verbena/plugins/internal/wire"
)

// A driver can do without the commands in this file. It gets those for shared
// receive queues, windows and multicast only if its limits allow some.

// ProcessID names a forked child that shares a context. It is never reused.
type ProcessID uint64

// AddProcess introduces such a child, so that it can register its own memory.
// If the driver refuses, the child can do all but that.
type AddProcess struct {
	Context ContextID
	Process ProcessID
	// These are as in [OpenContext].
	PID    int
	Guard  uint64
	Memory *os.File
}

var _ = wire.DefineCommand(func(x *wire.Conversion, c *AddProcess, body *pb.Request_AddProcess) {
	m := wire.Part(&body.AddProcess)
	wire.Number(x, &c.Context, &m.Context)
	wire.Number(x, &c.Process, &m.Process)
	wire.Number(x, &c.PID, &m.Pid)
	wire.Number(x, &c.Guard, &m.Guard)
	wire.Files(x, &c.Memory)
})

// RemoveProcess ends access to a child's memory. Its regions stay registered,
// and a successor is told of them though not of the process.
type RemoveProcess struct {
	Context ContextID
	Process ProcessID
}

var _ = wire.DefineCommand(func(x *wire.Conversion, c *RemoveProcess, body *pb.Request_RemoveProcess) {
	m := wire.Part(&body.RemoveProcess)
	wire.Number(x, &c.Context, &m.Context)
	wire.Number(x, &c.Process, &m.Process)
})

// ResizeCQ moves a completion queue's unread entries to a new ring, and writes
// that ring's header. It fails with EINVAL if there are more than Entries.
type ResizeCQ struct {
	Context ContextID
	CQ      Handle
	Ring    queue.Geometry
	Entries uint32
}

var _ = wire.DefineCommand(func(x *wire.Conversion, c *ResizeCQ, body *pb.Request_ResizeCq) {
	m := wire.Part(&body.ResizeCq)
	object(x, &c.Context, &c.CQ, &m.Cq)
	wire.Ring(x, &c.Ring, &m.Ring)
	wire.Number(x, &c.Entries, &m.Entries)
})

// CreateSRQ makes a shared receive queue, and writes its ring's header.
type CreateSRQ struct {
	Context ContextID
	SRQ     Handle
	Ring    queue.Geometry
	// SGEs bounds the list of one receive.
	SGEs uint32
}

var _ = wire.DefineCommand(func(x *wire.Conversion, c *CreateSRQ, body *pb.Request_CreateSrq) {
	m := wire.Part(&body.CreateSrq)
	object(x, &c.Context, &c.SRQ, &m.Srq)
	wire.Ring(x, &c.Ring, &m.Ring)
	wire.Number(x, &c.SGEs, &m.Sges)
})

// ModifySRQ changes a shared receive queue, wholly or not at all.
type ModifySRQ struct {
	Context ContextID
	SRQ     Handle
	// Entries, unless zero, resizes the queue to Ring, as in [ResizeCQ].
	Ring    queue.Geometry
	Entries uint32
	// SetLimit asks for an event once fewer than Limit receives are left.
	SetLimit bool
	Limit    uint32
	// Serial is as in [ModifyQP].
	Serial uint64
}

var _ = wire.DefineCommand(func(x *wire.Conversion, c *ModifySRQ, body *pb.Request_ModifySrq) {
	m := wire.Part(&body.ModifySrq)
	object(x, &c.Context, &c.SRQ, &m.Srq)
	wire.Ring(x, &c.Ring, &m.Ring)
	wire.Number(x, &c.Entries, &m.Entries)
	wire.Same(x, &c.SetLimit, &m.SetLimit)
	wire.Number(x, &c.Limit, &m.Limit)
	wire.Number(x, &c.Serial, &m.Serial)
})

// QuerySRQ asks for a shared receive queue's limit.
type QuerySRQ struct {
	Context ContextID
	SRQ     Handle
}

var _ = wire.DefineCommand(func(x *wire.Conversion, c *QuerySRQ, m *pb.Request_QuerySrq) {
	object(x, &c.Context, &c.SRQ, &m.QuerySrq)
})

// DestroySRQ ends a shared receive queue that no queue pair uses.
type DestroySRQ struct {
	Context ContextID
	SRQ     Handle
}

var _ = wire.DefineCommand(func(x *wire.Conversion, c *DestroySRQ, m *pb.Request_DestroySrq) {
	object(x, &c.Context, &c.SRQ, &m.DestroySrq)
})

// AllocMW makes an unbound memory window. Work requests change it, so like a
// queue it is the driver's to keep through a crash.
type AllocMW struct {
	Context ContextID
	PD      Handle
	// Key has an index that no region or other window has.
	Key  ib.Key
	Type ib.WindowType
}

var _ = wire.DefineCommand(func(x *wire.Conversion, c *AllocMW, body *pb.Request_AllocMw) {
	m := wire.Part(&body.AllocMw)
	object(x, &c.Context, &c.Key, &m.Mw)
	wire.Number(x, &c.PD, &m.Pd)
	wire.Number(x, &c.Type, &m.Type)
})

// DeallocMW ends the window that was made with Key, bound or not.
type DeallocMW struct {
	Context ContextID
	Key     ib.Key
}

var _ = wire.DefineCommand(func(x *wire.Conversion, c *DeallocMW, m *pb.Request_DeallocMw) {
	object(x, &c.Context, &c.Key, &m.DeallocMw)
})

// AttachMulticast has a UD queue pair receive what is sent to a group. A
// successor is told again, before [Resume].
type AttachMulticast struct {
	Context ContextID
	QP      Handle
	Group   ib.GID
}

var _ = wire.DefineCommand(func(x *wire.Conversion, c *AttachMulticast, body *pb.Request_AttachMulticast) {
	m := wire.Part(&body.AttachMulticast)
	object(x, &c.Context, &c.QP, &m.Qp)
	wire.GID(x, &c.Group, &m.Group)
})

// DetachMulticast undoes that. It comes before the queue pair is destroyed.
type DetachMulticast AttachMulticast

var _ = wire.DefineCommand(func(x *wire.Conversion, c *DetachMulticast, body *pb.Request_DetachMulticast) {
	m := wire.Part(&body.DetachMulticast)
	object(x, &c.Context, &c.QP, &m.Qp)
	wire.GID(x, &c.Group, &m.Group)
})

func (ResizeCQ) command()        {}
func (AddProcess) command()      {}
func (RemoveProcess) command()   {}
func (CreateSRQ) command()       {}
func (ModifySRQ) command()       {}
func (QuerySRQ) command()        {}
func (DestroySRQ) command()      {}
func (AllocMW) command()         {}
func (DeallocMW) command()       {}
func (AttachMulticast) command() {}
func (DetachMulticast) command() {}
