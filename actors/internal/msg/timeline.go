package msg

import (
	"fmt"
	"time"

	"github.com/verbena-rdma/verbena/actors/internal/node"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/cm"
	"github.com/verbena-rdma/verbena/core/fault"
	"github.com/verbena-rdma/verbena/core/fault/judge"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/mad"
)

// Record adds to the timeline.
type Record struct{ Entries []Entry }

// Entry is one step of a connection. It is put into words only if it is read.
type Entry struct {
	Time   time.Time
	Device *Device
	// ID is zero for a message that concerns no cm_id, and Port then says where.
	ID   mad.CommID
	Port ib.PortNum
	Kind abi.EventKind

	// What is the message, or the timeout. Reason is a REJ's.
	What   fmt.Stringer
	Peer   ib.GID
	Reason mad.RejectReason
	TID    mad.TID
	// Labels, which never change, are nil for a message that concerns no cm_id.
	Labels *judge.Labels
	// From and To are set for a change of state.
	From, To cm.State
	// Words, if set, takes the place of all but the time.
	Words *abi.Event
}

// Note returns the record of something that is in words already.
func Note(path string, kind abi.EventKind, what, detail string) *Record {
	return &Record{Entries: []Entry{{Time: time.Now(), Words: &abi.Event{Path: path, Kind: kind, What: what, Detail: detail}}}}
}

// NoteFault returns the record of an action.
func NoteFault(path string, do fault.Action, cause Cause) *Record {
	record := Note(path, abi.EventFault, string(do), cause.By)
	record.Entries[0].Words.Firing = cause.Firing
	return record
}

// ReadTimeline asks the root for the entries after a serial number.
type ReadTimeline struct {
	After uint64
	// Last, unless it is zero, asks for no more than so many, from the end.
	Last  uint64
	Reply node.Reply[[]abi.Event]
}
