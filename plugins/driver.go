// Package plugins is the interface between a Verbena stack and its drivers.
//
// A driver is a program whose main calls [Serve]. The stack runs it as a
// subprocess, one for all the devices that name it, and starts a successor if
// it dies. Every driver implements [Driver]; one with queue pairs implements
// [Verbs] too. An author who has only a way to move packets gets both from
// package adapter.
package plugins

import (
	"net/netip"
	"os"

	"go.uber.org/zap"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/packet"
)

// Driver describes devices and carries their management datagrams.
//
// Calls come one at a time, in the order in which the stack made them. An
// error that wraps a [syscall.Errno] reaches programs as that errno.
type Driver interface {
	// Describe checks a device's configuration and says what the device
	// would be. It changes nothing, and may be called without Start.
	Describe(DeviceSpec) (ib.DeviceAttr, error)
	// Start is called once, before any method but Describe.
	Start(Env) error
	// AddDevice brings a device up. A successor is given its predecessor's
	// devices again, with the same IDs.
	AddDevice(DeviceSpec) error
	// RemoveDevice takes a device down and ends all work on it. Removing one
	// that is not there is no error.
	RemoveDevice(DeviceID) error
	// SendMAD sends a datagram from QP 1. Like the wire, it may lose it.
	SendMAD(Datagram)
	// Close is called when the stack has ended or died, if Start succeeded.
	// The process exits when it returns.
	Close() error
}

// Verbs is implemented by a driver that has queue pairs.
type Verbs interface {
	// Execute carries out a command. For one that it does not know, it
	// returns syscall.EOPNOTSUPP: later releases add commands.
	Execute(Command) (Result, error)
}

// Counting is implemented by a driver that keeps counters.
type Counting interface {
	Counters() []PortCounters
}

// PortCounters holds the counters of one port, by name.
type PortCounters struct {
	Device DeviceID
	Port   ib.PortNum
	Values map[string]uint64
}

// DeviceID names a device for as long as its stack runs. It is never reused.
type DeviceID uint32

// DeviceSpec is a device as the user configured it.
type DeviceSpec struct {
	ID      DeviceID
	Name    string
	GUID    ib.GUID
	Options Options
	// Ports holds port 1 first.
	Ports []PortSpec
	// Peers are the InfiniBand ports outside the stack that the user has listed.
	Peers []ib.Peer
}

// PortSpec is a port as the user configured it.
type PortSpec struct {
	Address netip.Addr
	// MTU is zero if the choice is the driver's.
	MTU ib.MTU
	// LID is zero unless the user gave one. Only InfiniBand ports have it.
	LID ib.LID
}

// Env is what a stack gives its driver.
type Env struct {
	// Stack takes what arrives and what happens.
	Stack Stack
	// State is a sparse file that outlives the process and is handed to its
	// successor. Package arena keeps tables in it.
	State *os.File
	// Capture is nil unless the user wants packets recorded. It takes the records
	// of a little-endian pcap file of raw IP with nanosecond times, whose header
	// has been written. It may be a pipe.
	Capture *os.File
	// Log writes to the stack's log.
	Log *zap.Logger
	// TimeScale is what the user wants protocol timers multiplied by. Zero means 1.
	TimeScale float64
	// Notify adds to the stack's timeline and report. It does not block, and
	// drops the notice if the stack is too far behind.
	Notify func(Notice)
}

// Stack is a driver's way to its stack. Its methods may be called from any
// goroutine, and do not block.
type Stack interface {
	// ReceiveMAD hands over a datagram that arrived at QP 1. It reports false
	// if the stack is too far behind to take it.
	ReceiveMAD(Datagram) bool
	// Raise reports an event.
	Raise(Event)
}

// MADLen is the size of a management datagram.
const MADLen = 256

// Datagram is a management datagram, with the route that it has on the wire.
type Datagram struct {
	Device DeviceID
	Port   ib.PortNum
	Route  packet.Route
	// RemoteQP is the queue pair at the other end, normally 1.
	RemoteQP ib.QPN
	PKey     ib.PKey
	MAD      [MADLen]byte
}

// Event is something that happened to a device, a port or a queue. After an
// event of a port the stack calls Describe again, to learn what has changed.
// After [ib.EventDeviceFatal] it removes the device, and tries once to add it.
type Event struct {
	Type   ib.AsyncEvent
	Device DeviceID
	// Port is set for a port's event, and Context and Handle for a queue's.
	Port    ib.PortNum
	Context ContextID `wire:"Object.Context"`
	Handle  Handle    `wire:"Object.Handle"`
	// Serial counts a driver's events from 1 across its restarts, so that
	// [Resume] can say which have arrived. It is zero if they are not counted.
	Serial uint64
}
