// Package abi is what clients and the stack say to each other: the commands
// that Linux takes on /dev/infiniband/uverbsN and /dev/infiniband/rdma_cm, in
// their write form, and the frames that carry them over the stack's socket.
//
// Structures have the kernel's layout and the host's byte order. Decoding
// errors wrap the errno that Linux gives.
//
// The package may change between releases.
package abi

import (
	"errors"
	"fmt"
	"syscall"
)

// Version is that of the frames. The preload library has it too.
const Version = 1

// MaxFrame bounds a frame in either direction.
const MaxFrame = 4096

// The variables by which a program finds its stack.
const (
	// SocketEnv holds the path of the stack's socket.
	SocketEnv = "VERBENA_SOCKET"
	// RootEnv holds [Answer.Root], and KeyEnv [Answer.Key].
	RootEnv = "VERBENA_ROOT"
	KeyEnv  = "VERBENA_KEY"
)

// ViewSocketSuffix makes of a root the path of a socket whose clients see its
// devices. Any user who can read that root can reach it.
const ViewSocketSuffix = ".socket"

// ContextSecret is chosen by the process that opens a device. Its forked
// children know it, and nobody else. Zero lets none join.
type ContextSecret [16]byte

// SessionID tells apart the sessions of one Go program, which are separate clients.
type SessionID uint64

// Opening may be the body of a connection's first frame.
type Opening struct {
	Secret  ContextSecret
	Session SessionID
}

// Op is what a frame asks for.
type Op uint16

// A connection starts with OpControl, OpShowCounters, OpJoinVerbs or one of the OpOpen frames
// other than OpOpenChannel, which fixes its kind. Only OpAdmit may come before
// that. Each request is answered before the next is read.
const (
	// OpOpenVerbs opens device number File. Arg is the client's guard address,
	// and its /proc/self/mem and a [ContextSecret] may come along. The reply
	// brings the context's memory and its doorbell.
	OpOpenVerbs Op = iota + 1
	// OpOpenCM starts a process's use of RDMA-CM.
	OpOpenCM
	// OpControl asks one [Query], in JSON. The answer follows the reply, as
	// JSON in any number of packets, and then the connection closes.
	OpControl
	// OpWrite carries the bytes of a write. For RDMA-CM, File is the event
	// channel. Arg stands in for what the stack cannot look up: the handle of
	// the descriptor that CREATE_CQ or MIGRATE_ID names, or for REG_MR, 1 if
	// the pages cannot be used as asked. SET_OPTION is followed by its value,
	// and a REG_MR whose File is not zero by a [Backing].
	OpWrite
	// OpOpenChannel makes an RDMA-CM event channel. The reply brings a handle,
	// and a descriptor that polls readable while an event is queued.
	OpOpenChannel
	// OpCloseChannel closes the event or completion channel File.
	OpCloseChannel
	// OpOpenIBCM starts the use of the InfiniBand CM of device number File.
	// The reply brings a descriptor that gets a record when an id has a new
	// event. Each OpWrite then carries a [IBCMCall].
	OpOpenIBCM
	// OpOpenMAD opens the umad file of port Arg of device number File. The reply
	// brings a socket with the records to read, and each OpWrite carries one.
	OpOpenMAD
	// OpIoctl carries the argument of a umad file's ioctl number File, which lies
	// at the address Arg.
	OpIoctl
	// OpAdmit carries a key, from a user other than the stack's. It has no answer.
	OpAdmit
	// OpJoinVerbs is OpOpenVerbs for a forked child, whose secret names the
	// context. The reply brings nothing, since the child has inherited it.
	OpJoinVerbs
	// OpLeave says that the client is about to close its copy of the connection,
	// which a forked child may have too. It brings a second socket, which the
	// client shuts once it has. The stack closes that when it has released what
	// the connection held, or has seen that it is still open.
	OpLeave
	// OpOpenNetlink makes the connection a NETLINK_RDMA socket with the port Arg.
	// After the reply it carries netlink messages, with no header of ours.
	OpOpenNetlink
	// OpDataVerb puts the [DataVerb] Arg, on the queue pair File if it has one,
	// before the fault rules. The client carries it out unless the reply is an error.
	OpDataVerb
	// OpOpenSanitizer starts a process's use of the sanitizer, and may bring a
	// userfaultfd of that process. Each OpWrite then carries a sanitize.Message.
	OpOpenSanitizer
	// OpShowCounters is answered once the counters' files are up to date, and
	// then the connection closes.
	OpShowCounters
)

// WrittenForLinux is an Arg of OpOpenCM. It asks for the checks that only Linux's
// programs must pass. Package rdma has never given timeouts or scope ids.
const WrittenForLinux = 1

// Handle names an object among those of its kind in a connection.
type Handle uint32

// RequestHeader starts each frame from a client.
type RequestHeader struct {
	Version uint16
	Op      Op
	File    Handle
	Arg     uint64
}

// ReplyHeader starts each frame from the stack. After an error the body says
// why, in words. Otherwise it is to be stored at Pointer, and if a descriptor
// came with it, that descriptor's number replaces its first four bytes.
type ReplyHeader struct {
	Errno uint32
	// File is the handle of a new channel.
	File    Handle
	Pointer Pointer
}

// Pointer is an address in the client.
type Pointer uint64

// HeaderLen is the size of either header.
const HeaderLen = 16

// SplitRequest returns the header and the body of a client's frame.
func SplitRequest(frame []byte) (h RequestHeader, body []byte, err error) {
	if body, err = Split(frame, &h); err == nil && h.Version != Version {
		err = fmt.Errorf("the client speaks version %d and the stack version %d; use the same release of both: %w",
			h.Version, Version, syscall.EPROTO)
	}
	return h, body, err
}

// AppendFailure appends the reply that reports err, whose errno is EIO unless
// it wraps another.
func AppendFailure(dst []byte, err error) []byte {
	errno, ok := errors.AsType[syscall.Errno](err)
	if !ok || errno == 0 {
		errno = syscall.EIO
	}
	text := err.Error()
	return append(Append(dst, ReplyHeader{Errno: uint32(errno)}), text[:min(len(text), MaxFrame-HeaderLen)]...)
}

// Failure is an error that the stack has reported.
type Failure struct {
	Errno syscall.Errno
	Text  string
}

func (f *Failure) Error() string { return f.Text }
func (f *Failure) Unwrap() error { return f.Errno }

// SplitReply returns the header and the body of the stack's frame, or the
// [*Failure] that it reports.
func SplitReply(frame []byte) (h ReplyHeader, body []byte, err error) {
	if body, err = Split(frame, &h); err == nil && h.Errno != 0 {
		err = &Failure{Errno: syscall.Errno(h.Errno), Text: string(body)}
	}
	return h, body, err
}
