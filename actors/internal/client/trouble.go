package client

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/verbena-rdma/verbena/actors/internal/advice"
	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/fault"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/mad"
)

// This file tells the root why a call or a connection has failed, which an errno or an event has no room for.

func (r *request) tellRefusal(err error) {
	b, what := r.client, "a call"
	if r.Command != nil {
		what = abi.Word(r.Command)
	}
	errno, _ := errors.AsType[syscall.Errno](err)
	name := unix.ErrnoName(cmp.Or(errno, syscall.EIO))
	if errno == syscall.EOPNOTSUPP {
		if r.Command == nil && b.Op == abi.OpOpenCM {
			return // librdmacm tries AF_IB in every program.
		}
		name = "EOPNOTSUPP" // It has two names, and this is the one that RDMA uses.
	}
	labels := b.Process.Labels()
	var named netip.AddrPort
	switch cmd := r.Command.(type) {
	case *abi.Bind:
		named, _ = cmd.Addr.Value()
	case *abi.ResolveAddr:
		named, _ = cmd.Dest.Value()
	}
	labels.Peer, labels.Service = named.Addr(), fault.Service(named.Port())
	t := msg.TroubleOf(abi.FailedCall, what+" gave "+name, labels).Because(err)
	if b.Device != nil {
		t.Path = b.Device.Name
	}
	b.Root.Offer(t)
}

// tellFailure is for an event that the program is being given.
func (id *rdmaID) tellFailure(e *event) {
	if e.raised || e.Status == 0 && e.Type != abi.DeviceRemoval {
		return
	}
	about := id.client.question(id, "", "").Subject
	if e.asked.IsValid() {
		about.Peer, about.Service = e.asked.Addr(), fault.Service(e.asked.Port())
	}
	why := e.cause
	if why == nil {
		why = id.causeOf(&e.CMEvent, about.Service)
	}
	if why == nil {
		return
	}
	t := msg.TroubleOf(abi.FailedConnection, e.Type.String(), about.Labels).Because(why)
	t.Path = about.Device
	if id.conn != 0 {
		t.Conn = id.device.ConnPath(id.conn)
	}
	id.client.Root.Offer(t)
}

// causeOf returns nil for an event that is no failure.
func (id *rdmaID) causeOf(e *abi.CMEvent, port fault.Service) error {
	rejected := func(reason mad.RejectReason) error {
		cause := reason.Sentence()
		if reason == mad.RejectBadServiceID {
			cause = fmt.Sprint("nobody listens on port ", port)
		}
		return fmt.Errorf("%s; %s", cause, advice.OnRejection(reason))
	}
	switch {
	case e.Type == abi.Rejected:
		return rejected(mad.RejectReason(e.Status))
	case e.Type == abi.Unreachable && e.Status == int32(mad.SIDRUnsupported):
		return rejected(mad.RejectBadServiceID)
	case e.Type == abi.Unreachable && e.Status > 0:
		return rejected(mad.RejectConsumer)
	case e.Type == abi.Unreachable && id.passive:
		return errors.New("the client did not confirm the connection in time")
	case e.Type == abi.Unreachable:
		return errors.New("the peer did not answer the request in time; check that it runs a stack at that address, and that no firewall drops UDP port 4791")
	case e.Type == abi.AddrError && id.qpType == ib.UD:
		return errors.New("the Q_Keys of the two ends differ, or the peer's address cannot be used")
	case e.Type == abi.DeviceRemoval:
		return errors.New("the device has been removed")
	case e.Type == abi.Disconnected && e.Status == timedOut:
		return errors.New("the peer did not confirm the disconnection in time")
	case e.Type == abi.ConnectError, e.Type == abi.Disconnected && e.Status != 0:
		return errors.New("the connection's cm_id has been killed")
	}
	return nil
}
