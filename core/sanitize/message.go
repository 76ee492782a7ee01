// Package sanitize is what programs tell the sanitizer, and what it makes of
// that: the kinds of misuse, their reports, and suppressions.
//
// The package may change between releases.
package sanitize

import (
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/ib"
)

// Topic is what a message is about.
type Topic uint32

// These keep the sanitizer in step with a process.
const (
	// Attach brings a context's memory, and Detach says that the context is closing.
	Attach Topic = iota + 1
	Detach
	// Register and Deregister follow the commands of those names.
	Register
	Deregister
	// Use asks whether a request's buffer is still the pages that were registered.
	Use
	// Unmap says that the mapping at Addr is about to go, by a call that the kernel does not announce.
	Unmap
)

// These are the kinds of misuse.
const (
	SendBufferChanged Topic = iota + 16
	SendQueueOverflow
	CQTooSmall
	RegionInUse
	RegionUnmapped
	MissingFence
	ReceiveQueueOverflow
	ReceivePostedTwice
	AddressInUse
	UnacknowledgedEvents
)

// Flags qualify a message.
type Flags uint32

// The flags.
const (
	// Doubtful says that a peer has written to the program since the post, which may have been a reply.
	Doubtful Flags = 1 << iota
	// Gone says that the buffer is not mapped.
	Gone
)

// Answer is the handle in the reply to a message.
type Answer abi.Handle

// The bits of an answer.
const (
	// Abort tells the program to stop where it is.
	Abort Answer = 1 << iota
	// Whole answers Use if none of the region's pages has been unmapped.
	Whole
)

// ContextSerial tells apart the contexts of a process.
type ContextSerial uint32

// MaxFrames bounds a backtrace.
const MaxFrames = 24

// Trace is return addresses from the innermost, up to a zero.
type Trace [MaxFrames]uint64

// Receive stands for a receive among the opcodes of send requests.
const Receive ib.WROpcode = 128

// Message has the layout of the preload library's structure. Each topic uses some of the fields.
type Message struct {
	Topic   Topic
	Flags   Flags
	Device  abi.Handle
	Context ContextSerial
	QP      ib.QPN
	Key     ib.Key
	// Opcode and ID are the request's, and the others those of an earlier one.
	Opcode, OtherOpcode ib.WROpcode
	Count, Limit        uint32
	ID, OtherID         uint64
	Addr, Length        uint64
	// Call is where the program is, and Earlier where it made what that conflicts with.
	Call, Earlier Trace
}
