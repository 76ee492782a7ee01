package cm

import (
	"fmt"
	"syscall"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/mad"
)

// Host is what a Table asks of its owner while it routes a MAD.
type Host interface {
	Ports
	// Lookup finds the listener for a request. It must not commit to anything,
	// as the request may still fail. Only a [Start] says that it succeeded.
	Lookup(Request) Verdict
}

// Request is a REQ or SIDR_REQ that is looking for a listener.
type Request struct {
	From      Addr
	ServiceID mad.ServiceID
	// QPType is as in [Conn.QPType]: UD for a SIDR_REQ.
	QPType ib.QPType
	// PrivateData is the whole area, and must not be changed.
	PrivateData []byte
}

// ListenerID is a Host's own name for a listener. The Table only passes it on.
type ListenerID uint64

// Verdict is a Host's answer to a Request. The zero value accepts it.
type Verdict struct {
	Listener ListenerID
	// Reject, if set, refuses the request: RejectBadServiceID if nobody
	// listens, RejectBadGID if there is no route back, and RejectConsumer if
	// the listener will not have it. A SIDR_REQ gets SIDRUnsupported for the
	// first and SIDRReject for any other.
	Reject mad.RejectReason
	// Drop ignores the request, so that the peer tries again. It is for a full backlog.
	Drop bool
}

// AssignServiceID asks a [ServiceIDAssigner] to choose.
const AssignServiceID mad.ServiceID = 0x02 << 56

// ServiceIDAssigner hands out the service ids whose top byte is 2, which no
// listener may choose for itself. The zero value is ready to use.
type ServiceIDAssigner struct{ assigned uint32 }

// Resolve returns the id to listen on: a new one for [AssignServiceID], and
// otherwise the one wanted. The error wraps EINVAL if that is in the assigned range.
func (a *ServiceIDAssigner) Resolve(want mad.ServiceID) (mad.ServiceID, error) {
	switch {
	case want == AssignServiceID:
		want += mad.ServiceID(a.assigned)
		a.assigned++
	case want>>56 == AssignServiceID>>56:
		return 0, fmt.Errorf("service id %v: %w: that range is assigned; ask for %v", want, syscall.EINVAL, AssignServiceID)
	}
	return want, nil
}
