package client

import (
	"net/netip"
	"slices"
	"syscall"

	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/ib"
)

// groupHopLimit is what Linux gives a RoCEv2 group's packets.
const groupHopLimit = 64

// membership is an id's part in a multicast group. On RoCE there is nobody to
// ask: joining only says how to send to the group, and the program's library
// then attaches its queue pair.
type membership struct {
	handle     abi.Handle
	id         *rdmaID
	userHandle uint64
	// reported counts the events that the program has read.
	reported uint32
}

func (id *rdmaID) join(cmd *abi.JoinMulticast, r *request) error {
	addr, err := cmd.Addr.Value()
	switch {
	case err != nil:
		return err
	case id.device == nil || id.state != bound && id.state != addrResolved:
		return id.wrongState()
	case id.qpType != ib.UD:
		return msg.Errorf(syscall.EINVAL, "only a datagram id can join a group")
	case id.device.Attr.Limits.Groups == 0:
		return msg.Errorf(syscall.EOPNOTSUPP, "%s has no multicast", id.device.Name)
	case id.client.memberships.Len() == maxIDs:
		return msg.Errorf(syscall.ENOMEM, "a process can join %d groups", maxIDs)
	}
	address, err := id.groupAddress(addr.Addr().Unmap())
	if err != nil {
		return err
	}
	m := &membership{id: id, userHandle: cmd.UserHandle}
	m.handle = id.client.memberships.Add(m)
	id.memberships = append(id.memberships, m)

	e := datagramEvent(abi.MulticastJoin, &abi.DatagramParam{QPN: ib.MulticastQPN, QKey: id.qkey, Address: abi.AddressAttrOf(address)}, nil)
	e.UserHandle = cmd.UserHandle
	id.queue(e).membership = m
	r.ok(&abi.HandleResponse{Handle: m.handle})
	return nil
}

// groupAddress follows Linux's cma_iboe_set_mgid.
func (id *rdmaID) groupAddress(group netip.Addr) (ib.Address, error) {
	if !group.IsMulticast() || group.Is4() != id.source.Addr().Unmap().Is4() {
		return ib.Address{}, msg.Errorf(syscall.EINVAL, "%v is not a multicast address in the family of %v", group, id.source.Addr())
	}
	path := id.path
	path.RemoteGID, path.HopLimit, path.TrafficClass = ib.GIDOf(group), groupHopLimit, id.tos
	return path.Address(id.attr)
}

func (c *cmClient) leave(ch *channel, h abi.Handle, r *request) error {
	m := c.memberships.Get(h)
	switch {
	case m == nil:
		return msg.Errorf(syscall.ENOENT, "no group has handle %d", h)
	case m.id.channel != ch:
		return msg.Errorf(syscall.EINVAL, "group %d is on another channel", h)
	}
	id := m.id
	id.unread = slices.DeleteFunc(id.unread, func(e *event) bool {
		if e.membership == m {
			ch.remove(e)
		}
		return e.membership == m
	})
	id.memberships = slices.DeleteFunc(id.memberships, func(other *membership) bool { return other == m })
	c.memberships.Remove(h)
	r.ok(&abi.EventsResponse{Events: m.reported})
	return nil
}
