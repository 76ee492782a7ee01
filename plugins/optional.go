package plugins

import (
	"os"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/queue"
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

// RemoveProcess ends access to a child's memory. Its regions stay registered,
// and a successor is told of them though not of the process.
type RemoveProcess struct {
	Context ContextID
	Process ProcessID
}

// FileID names a file among those of a context. It is never reused.
type FileID uint64

// AddFile introduces a file in memory that regions lie in. The program may shrink it at any time.
type AddFile struct {
	Context ContextID
	File    FileID
	Memory  *os.File
}

// RemoveFile comes once no region lies in the file.
type RemoveFile struct {
	Context ContextID
	File    FileID
}

// MaxExtents bounds those of a [MapRegion].
const MaxExtents = 8

// Extent says that Length bytes of a region, from its byte Start on, lie at Offset in a file.
type Extent struct{ Start, Length, Offset uint64 }

// MapRegion follows [RegisterMR] if parts of the region lie in a file. A driver
// that maps those keeps the pages, as a card does, whatever the program maps at
// their address later. If it refuses, they are reached as the rest is.
type MapRegion struct {
	Context ContextID `wire:"MR.Context"`
	Key     ib.Key    `wire:"MR.Handle"`
	File    FileID
	// Extents come from the program. They should be in order, and inside the region.
	Extents []Extent
}

// ResizeCQ moves a completion queue's unread entries to a new ring, and writes
// that ring's header. It fails with EINVAL if there are more than Entries.
type ResizeCQ struct {
	Context ContextID `wire:"CQ.Context"`
	CQ      Handle    `wire:"CQ.Handle"`
	Ring    queue.Geometry
	Entries uint32
}

// CreateSRQ makes a shared receive queue, and writes its ring's header.
type CreateSRQ struct {
	Context ContextID `wire:"SRQ.Context"`
	SRQ     Handle    `wire:"SRQ.Handle"`
	Ring    queue.Geometry
	// SGEs bounds the list of one receive.
	SGEs uint32
	// PD has the regions that its receives name. A stack of the first release sends zero.
	PD Handle
}

// ModifySRQ changes a shared receive queue, wholly or not at all.
type ModifySRQ struct {
	Context ContextID `wire:"SRQ.Context"`
	SRQ     Handle    `wire:"SRQ.Handle"`
	// Entries, unless zero, resizes the queue to Ring, as in [ResizeCQ].
	Ring    queue.Geometry
	Entries uint32
	// SetLimit asks for an event once fewer than Limit receives are left.
	SetLimit bool
	Limit    uint32
	// Serial is as in [ModifyQP].
	Serial uint64
}

// QuerySRQ asks for a shared receive queue's limit.
type QuerySRQ struct {
	Context ContextID
	SRQ     Handle `wire:"Handle"`
}

// DestroySRQ ends a shared receive queue that no queue pair uses.
type DestroySRQ struct {
	Context ContextID
	SRQ     Handle `wire:"Handle"`
}

// AllocMW makes an unbound memory window. Work requests change it, so like a
// queue it is the driver's to keep through a crash.
type AllocMW struct {
	Context ContextID `wire:"MW.Context"`
	PD      Handle
	// Key has an index that no region or other window has.
	Key  ib.Key `wire:"MW.Handle"`
	Type ib.WindowType
}

// DeallocMW ends the window that was made with Key, bound or not.
type DeallocMW struct {
	Context ContextID
	Key     ib.Key `wire:"Handle"`
}

// AttachMulticast has a UD queue pair receive what is sent to a group. A
// successor is told again, before [Resume].
type AttachMulticast struct {
	Context ContextID `wire:"QP.Context"`
	QP      Handle    `wire:"QP.Handle"`
	Group   ib.GID
}

// DetachMulticast undoes that. It comes before the queue pair is destroyed.
type DetachMulticast AttachMulticast

func (ResizeCQ) command()        {}
func (AddFile) command()         {}
func (RemoveFile) command()      {}
func (MapRegion) command()       {}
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
