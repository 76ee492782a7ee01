package saved

import (
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/verbena-rdma/verbena/core/fault/judge"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/packet"
	"github.com/verbena-rdma/verbena/core/qp"
	"github.com/verbena-rdma/verbena/core/queue"
	"github.com/verbena-rdma/verbena/plugins"
)

// Each spec is what is kept of the command that made the object. Its Context is
// zero in a free record.
type (
	// QPSpec is from plugins.CreateQP.
	QPSpec struct {
		Context                plugins.ContextID
		QP, PD, SendCQ, RecvCQ plugins.Handle
		QPN                    ib.QPN
		Type                   ib.QPType
		Cap                    ib.QPCap
		SignalAll              bool
		SendRing, RecvRing     queue.Geometry
		SRQ                    plugins.Handle
	}
	// CQSpec is from plugins.CreateCQ.
	CQSpec struct {
		Context plugins.ContextID
		CQ      plugins.Handle
		Ring    queue.Geometry
		Channel plugins.Handle
		Cookie  uint64
	}
	// SRQSpec is from plugins.CreateSRQ.
	SRQSpec struct {
		Context plugins.ContextID
		SRQ     plugins.Handle
		Ring    queue.Geometry
		SGEs    uint32
	}
	// WindowSpec is from plugins.AllocMW.
	WindowSpec struct {
		Context plugins.ContextID
		PD      plugins.Handle
		Key     ib.Key
		Type    ib.WindowType
	}
)

// QP is a queue pair.
type QP struct {
	Spec     QPSpec
	Settings qp.Settings
	// Serial is that of the last ModifyQP that took effect.
	Serial   uint64
	Progress qp.Progress
}

// CQ is a completion queue.
type CQ struct {
	Spec     CQSpec
	Producer queue.Index
	// Raised events are owed to the channel, and Sent of them have gone.
	Raised, Sent atomic.Uint32
	Overrun      bool
	// Jammed makes the queue full for good, on purpose.
	Jammed bool
	// Destroyed keeps Sent for a repeated DestroyCQ, until the handle is reused.
	Destroyed bool
}

// SRQ is a shared receive queue.
type SRQ struct {
	Spec SRQSpec
	// Serial is that of the last ModifySRQ that took effect.
	Serial   uint64
	Progress qp.SharedProgress
}

// SRQDomain is a shared receive queue's protection domain. A driver of the first
// release does not keep it up, so it says which queue it was written for.
type SRQDomain struct {
	Context plugins.ContextID
	SRQ, PD plugins.Handle
}

// Region is from a plugins.RegisterMR that has no Backing. Its Context is zero in a free record.
type Region struct {
	Context            plugins.ContextID
	Process            plugins.ProcessID
	Addr, Length, IOVA uint64
	PD                 plugins.Handle
	Key                ib.Key
	Access             ib.Access
	// HasLayout is 1 if the Layout with the same index is the region's.
	HasLayout uint32
}

// Layout is from plugins.MapRegion. Its extents end at the first that is empty.
type Layout struct {
	File    plugins.FileID
	Extents [plugins.MaxExtents]plugins.Extent
}

// Address is from plugins.CreateAH, likewise.
type Address struct {
	Context plugins.ContextID
	AH, PD  plugins.Handle
	Route   packet.Route
}

// Window is a memory window.
type Window struct {
	Spec  WindowSpec
	State qp.MemoryWindow
}

// Port is a port's counters.
type Port struct {
	Device    plugins.DeviceID
	Num       ib.PortNum
	Transport [qp.Counters]uint64
	Named     [namedCounters]uint64
}

// Event is from plugins.Event.
type Event struct {
	Type    ib.AsyncEvent
	Device  plugins.DeviceID
	Port    ib.PortNum
	Context plugins.ContextID
	Handle  plugins.Handle
	Serial  uint64
}

// Exchange is an atomic operation that is committed and may not yet be in the
// program's memory.
type Exchange struct {
	Context      plugins.ContextID
	Span         ib.SGE
	Old, Updated uint64
}

// Tally is a packet rule's counts. It is free if its ID is zero.
type Tally struct {
	ID judge.ID
	judge.Tally
}

// Notice is the completion event that is being sent.
//
// Destroying a queue hangs the program unless the count of its events is
// exact, yet the driver can die between sending one and counting it. sendmmsg
// closes that gap: it stores the length sent in its argument before it
// returns, and the argument lies here, where a successor can read it.
type Notice struct {
	// CQ is one more than the record's index while a send is under way.
	CQ         atomic.Uint32
	SentBefore uint32
	Message    struct {
		_      [0]uintptr
		Header [unsafe.Sizeof(unix.Msghdr{})]byte
		Length atomic.Uint32
	}
}
