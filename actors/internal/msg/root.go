package msg

import (
	"net/netip"
	"time"

	"github.com/verbena-rdma/verbena/actors/internal/node"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/cm"
	"github.com/verbena-rdma/verbena/core/fault/judge"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/plugins"
	"github.com/verbena-rdma/verbena/plugins/host"
)

// AddDevice brings up a configured device, and its driver if that is not up.
type AddDevice struct {
	Driver   host.Program
	Recovery Recovery
	Spec     plugins.DeviceSpec
	Number   abi.Handle
	Reply    node.Reply[Done]
}

// Recovery says what a driver's actor does about its process's failures.
type Recovery struct {
	// Fatal has the devices die with the process.
	Fatal bool
	// Watchdog is how long the process may be silent. Zero means the default,
	// and below zero for ever.
	Watchdog time.Duration
}

// ListDevices asks for the devices that are present, by number. The answer
// comes once their files are there.
type ListDevices struct{ Reply node.Reply[[]abi.Device] }

// ShowCounters brings the counters' files up to date, once or every second FromNowOn.
type ShowCounters struct {
	FromNowOn bool
	Reply     node.Reply[Done]
}

// DriverLost says that a driver has been given up on.
type DriverLost struct{ Name string }

// DriverReset says that a driver has flushed its devices' work, so they must die.
type DriverReset struct{ Name string }

// DeviceEvent is a driver's event about a port or a whole device.
type DeviceEvent struct {
	Driver string
	Event  plugins.Event
}

// Process is what is behind a connection.
type Process struct {
	PID     int
	Program string
	// Started tells it from a later process with that PID.
	Started uint64
	// Session tells a Go program's sessions apart.
	Session abi.SessionID
	// OtherUser says that it does not run as the stack's user.
	OtherUser bool
}

// Labels returns what rules know of the process.
func (p *Process) Labels() judge.Labels { return judge.Labels{Program: p.Program, PID: p.PID} }

// NewClient starts the actor of a connection, given its first frame.
type NewClient struct {
	Process Process
	Op      abi.Op
	Device  abi.Handle
	Scope   Scope
	Reply   node.Reply[Client]
}

// Client answers NewClient.
type Client struct {
	Actor node.Ref
	Err   error
}

// DropClient stops a client whose program has hung up or ended. The answer
// comes once all that it held has been released.
type DropClient struct {
	Client node.Ref
	// Goodbye says that the program has asked for that, so nothing counts as leaked.
	Goodbye bool
	Reply   node.Reply[Done]
}

// AwaitRemoval is answered once the driver has let go of a device that has
// stopped. Only then may programs be told, since they may free their memory at once.
type AwaitRemoval struct {
	Device *Device
	Reply  node.Reply[Done]
}

// Owner is an RDMA-CM id of a client.
type Owner struct {
	Client node.Ref
	// Serial, unlike the id's handle, is never used again.
	Serial uint64
}

// Bind gives an id a port in its port space, replacing any that it has.
type Bind struct {
	Owner Owner
	Space cm.PortSpace
	// Source may be a wildcard, and its port zero.
	Source netip.AddrPort
	// Dest, if valid, makes the stack choose a source address that reaches it.
	Dest netip.AddrPort
	// ScopeID, unless it is zero, keeps the choice to the ports on that interface.
	ScopeID           abi.ScopeID
	ReuseAddr, V6Only bool
	Reply             node.Reply[Bound]
}

// Bound answers Bind.
type Bound struct {
	Source, Dest netip.AddrPort
	// Device is nil for a wildcard. Attr has its ports as they now are.
	Device *Device
	Attr   *ib.DeviceAttr
	Port   ib.PortNum
	// MTU is the largest that suits both ends, as far as the stack knows them.
	MTU ib.MTU
	// StandIn is the port's own address, if both ends are a loopback address that no port has.
	StandIn netip.Addr
	// Peer is the port that has Dest, if Port is an InfiniBand one.
	Peer ib.Peer
	// Global says that the way to Peer needs a GRH.
	Global bool
	// Unresolved says that Dest is not yet known to be there.
	Unresolved bool
	// Err refuses the call. Unreachable accepts it, and says why Dest failed.
	Err, Unreachable error
}

// SetBindOptions changes the options of an id that already has a port.
type SetBindOptions struct {
	Owner             Owner
	ReuseAddr, V6Only bool
}

// ResolveNeighbour waits until a RoCE port's peer is known to be there. An
// owner has one at a time, which Unbind ends without an answer.
type ResolveNeighbour struct {
	Owner        Owner
	Device       *Device
	Port         ib.PortNum
	Source, Dest netip.Addr
	Timeout      time.Duration
	Reply        node.Reply[Neighbour]
}

// Neighbour answers ResolveNeighbour.
type Neighbour struct {
	// HopLimit is the route's, or zero on a wire that has no routes.
	HopLimit uint8
	Err      error
}

// Listen makes a bound id a listener on every device that its address covers.
type Listen struct {
	Owner   Owner
	Process Process
	Type    ib.QPType
	Reply   node.Reply[Done]
}

// Unbind gives up an id's port, and stops its listening.
type Unbind struct{ Owner Owner }
