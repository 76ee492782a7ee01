package client

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"syscall"

	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/actors/internal/paths"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/cm"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/mad"
)

// This file raises RDMA-CM events on demand. They keep their place among the
// id's others, and meet no rule, so none can lead to itself.

// raisedStatus has the usual status of each event that reports a failure.
var raisedStatus = map[abi.CMEventType]int32{
	abi.AddrError: timedOut, abi.RouteError: timedOut, abi.ConnectError: timedOut, abi.Unreachable: timedOut,
	abi.Rejected: int32(mad.RejectConsumer), abi.MulticastError: -int32(syscall.ENETRESET),
}

func (id *rdmaID) ownPath() string { return fmt.Sprintf("%s/id/%d", id.client.path, id.serial) }

func (id *rdmaID) listenerPath() string {
	return fmt.Sprintf("%s/listen/%d", id.client.path, id.source.Port())
}

// paths returns all that the id goes by. The first is the one that users know best.
func (id *rdmaID) paths() (all []string) {
	if id.state == listening {
		all = append(all, id.listenerPath())
	}
	if id.conn != 0 {
		all = append(all, id.device.ConnPath(id.conn))
	}
	all = append(all, id.ownPath(), id.client.path)
	if id.device != nil && id.state != removed {
		all = append(all, id.device.Name, id.device.PortPath(id.path.Port))
		if id.qpn != 0 {
			all = append(all, id.device.QPPath(id.qpn))
		}
	}
	return all
}

// raise returns the paths of the ids that have got the event.
func (c *cmClient) raise(m *msg.Raise) (raised []string) {
	for _, id := range slices.Collect(c.ids.All()) {
		names := id.paths()
		named := paths.MatchAny(m.Pattern, names...) || paths.MatchProgram(m.Pattern, c.Process.Program)
		if named && id.userHandle != 0 && len(id.unread)+id.line.Waiting() < maxUnread && id.raiseOnDemand(m) {
			raised = append(raised, names[0])
		}
	}
	return raised
}

// raiseOnDemand reports false if the id cannot have such an event.
func (id *rdmaID) raiseOnDemand(m *msg.Raise) bool {
	e := abi.CMEvent{Type: m.CM, Status: raisedStatus[m.CM], UserHandle: id.userHandle}
	switch m.CM {
	case abi.ConnectRequest:
		return id.raiseRequest(m)
	case abi.MulticastJoin, abi.MulticastError:
		for _, member := range id.memberships {
			e.UserHandle = member.userHandle
			id.deliverInTurn(e, member)
		}
		return len(id.memberships) > 0
	}
	id.deliverInTurn(e, nil)
	return true
}

// maxWritten is the length of a channel's queue at which a program can add no more.
const maxWritten = 1 << 14

// writeEvent serves rdma_write_cm_event, and the thread of rdma_resolve_addrinfo.
func (id *rdmaID) writeEvent(cmd *abi.WriteEvent, r *request) error {
	switch {
	case cmd.Type != abi.UserEvent && cmd.Type != abi.LibraryEvent:
		return msg.Errorf(syscall.EINVAL, "a program cannot raise %v", cmd.Type)
	case id.channel.events.Len()+id.line.Waiting() >= maxWritten:
		return msg.Errorf(syscall.ENOMEM, "the channel has %d unread events", maxWritten)
	}
	e := abi.CMEvent{Type: cmd.Type, Status: cmd.Status, UserHandle: id.userHandle}
	copy(e.Param[:], cmd.Arg[:])
	id.deliverInTurn(e, nil)
	r.ok(nil)
	return nil
}

func (id *rdmaID) deliverInTurn(e abi.CMEvent, m *membership) {
	e.ID = id.handle
	id.line.Do(func() { id.deliver(&event{CMEvent: e, subject: id, membership: m, raised: true}) })
}

// raiseRequest gives a listener a request whose sender has gone, so accepting it fails.
func (id *rdmaID) raiseRequest(m *msg.Raise) bool {
	device := cmp.Or(id.device, m.Device)
	if id.state != listening || len(id.requests) >= id.backlog || device == nil {
		return false
	}
	request, err := id.client.newID(id.channel, id.space, id.qpType)
	if err != nil {
		return false
	}
	request.joinBacklog(id)
	request.state, request.device, request.attr = disconnected, device, cmp.Or(id.attr, m.Attr)
	request.source, request.dest = id.source, netip.AddrPortFrom(id.source.Addr(), 0)
	request.path = cm.Path{Addr: cm.Addr{Port: cmp.Or(id.path.Port, ib.PortNum(1))}, PKey: ib.DefaultPKey}
	request.deliverInTurn(abi.CMEvent{Type: abi.ConnectRequest, UserHandle: id.userHandle}, nil)
	return true
}
