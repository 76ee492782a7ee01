package msg

import (
	"os"

	"github.com/verbena-rdma/verbena/actors/internal/node"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/cm"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/mad"
)

// Frame is a request from a client's socket. The next is not read until this
// one is answered, which bounds what a program can queue.
type Frame struct {
	Header abi.RequestHeader
	Body   []byte
	// File may be nil. It is now the client actor's.
	File  *os.File
	Reply node.Reply[Answer]
	// Unasked sends a frame that answers no request, once at most for this one.
	Unasked node.Reply[Answer]
}

// Answer is the frame that goes back, with files that are sent as copies.
type Answer struct {
	Frame []byte
	Files []*os.File
}

// ConnRequest hands a new passive cm_id to the client that listens for it.
type ConnRequest struct {
	Listener Owner
	Device   *Device
	Attr     *ib.DeviceAttr
	Conn     cm.Conn
	Notify   cm.Notify
}

// ConnEvent is an event of one of a client's cm_ids.
type ConnEvent struct {
	Device *Device
	ID     mad.CommID
	Notify cm.Notify
	// Conn is the id's state after the event.
	Conn *cm.Conn
}

// ConnLost says that a cm_id's actor has died in the given state.
type ConnLost struct {
	Device *Device
	ID     mad.CommID
	State  cm.State
	// Timewait says that the device keeps the id, and will report TimewaitExit.
	Timewait bool
}

// DeviceLost says that a device is gone, and will answer nothing more.
type DeviceLost struct{ Device *Device }
