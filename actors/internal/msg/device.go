package msg

import (
	"net/netip"
	"os"
	"time"

	"github.com/verbena-rdma/verbena/actors/internal/node"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/cm"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/mad"
	"github.com/verbena-rdma/verbena/plugins"
)

// OpenContext starts a client's use of a device's verbs.
type OpenContext struct {
	Client node.Ref
	// Context names the new one. With Join it only tells the client from others,
	// and Secret says which context it is to share.
	Context plugins.ContextID
	Secret  abi.ContextSecret
	Join    bool
	Process Process
	Guard   uint64
	// Memory may be nil. It is now the device's.
	Memory *os.File
	Reply  node.Reply[VerbResult]
}

// Verb is a command in a client's context.
type Verb struct {
	Client  node.Ref
	Command abi.Command
	// Arg is from the frame. File came with it, and is now the device's.
	Arg  uint64
	File *os.File
	// Backing, unless it is nil, says what of a new region lies in File.
	Backing *abi.Backing
	Reply   node.Reply[VerbResult]
}

// CloseChannel says that the program has closed a completion channel.
type CloseChannel struct {
	Client  node.Ref
	Channel abi.Handle
	Reply   node.Reply[VerbResult]
}

// VerbResult answers the three above.
type VerbResult struct {
	Err      error
	Response abi.Response
	// Files go to the program as copies. Channel is the handle of a new one.
	Files   []*os.File
	Channel abi.Handle
}

// ReleaseClient destroys all that a client has on a device. The answer comes
// once the driver no longer touches its memory and its peers have been told.
type ReleaseClient struct {
	Client node.Ref
	// Silent keeps the peers from being told.
	Silent bool
	Reply  node.Reply[Done]
}

// PortsChanged gives a device, and through it its children, new attributes.
type PortsChanged struct {
	Attr *ib.DeviceAttr
	// Events are for programs.
	Events []plugins.Event
	Reply  node.Reply[Done]
}

// DisconnectPorts ends the connections on some ports, and tells their peers.
type DisconnectPorts struct {
	Ports []ib.PortNum
	Reply node.Reply[Done]
}

// DriverEvent is a driver's event about a queue.
type DriverEvent struct{ Event plugins.Event }

// ReceivedMAD is a datagram that a port has accepted.
type ReceivedMAD struct {
	From     cm.Addr
	RemoteQP ib.QPN
	MAD      mad.MAD
}

// AddListener directs requests for an address to an id.
type AddListener struct {
	Owner   Owner
	Process Process
	Service mad.ServiceID
	Type    ib.QPType
	// Addr may be a wildcard. An IPv6 one covers IPv4 too, unless V6Only.
	// A bare cm_id has none.
	Addr   netip.Addr
	V6Only bool
}

// ListenIBCM directs every request for a service to a bare cm_id.
type ListenIBCM struct {
	Owner   Owner
	Process Process
	Service mad.ServiceID
	Reply   node.Reply[Listening]
}

// Listening answers ListenIBCM.
type Listening struct {
	Service mad.ServiceID
	Err     error
}

// Backlog says whether a listener has room for more requests.
type Backlog struct {
	Owner Owner
	Full  bool
}

// RemoveListener undoes AddListener or ListenIBCM.
type RemoveListener struct {
	Owner   Owner
	Service mad.ServiceID
}

// ConnCall is a client's call of one of its cm_ids. With ID zero the device
// makes a new one, which it destroys again if the call fails.
type ConnCall struct {
	Client  node.Ref
	Process Process
	ID      mad.CommID
	Op      ConnOp
	Reply   node.Reply[ConnResult]
}

// ConnResult answers ConnCall. It arrives before the events that follow from it.
type ConnResult struct {
	Err error
	ID  mad.CommID
	// Attr and Mask answer GetQPAttr.
	Attr ib.QPAttr
	Mask ib.QPAttrMask
}

// ConnStep is one step of a cm_id, on its way through the device.
type ConnStep struct {
	Conn    cm.Conn
	Effects []cm.Effect
	// Result is that of the call, if the step was one.
	Result ConnResult
	// Destroyed says that this is the last step.
	Destroyed bool
}

// TimerDue says that a request's wait has ended, which the time scale had
// shortened. The device answers with Expire once the wait has been a fair one.
type TimerDue struct {
	ID       mad.CommID
	Deadline time.Time
}

// UmadCall is a frame of a client that is a umad file: an open, a write or an
// ioctl. ReleaseClient closes the file.
type UmadCall struct {
	Client node.Ref
	Header abi.RequestHeader
	Body   []byte
	Reply  node.Reply[UmadResult]
}

// UmadResult answers UmadCall.
type UmadResult struct {
	Err error
	// Stored is an ioctl's answer, and Files has the descriptor of an open.
	Stored []byte
	Files  []*os.File
}
