package adapter

import (
	"fmt"
	"slices"
	"syscall"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/packet"
	"github.com/verbena-rdma/verbena/plugins"
)

// Multicaster is a Link of a [Model] with Multicast. From Join until Leave it
// delivers what anyone sends to the group, its own port included.
type Multicaster interface {
	Join(group ib.GID) error
	Leave(group ib.GID)
}

// member is a queue pair in a group. It goes by name, because a successor
// learns of groups before it has taken over the queue pairs.
type member struct {
	context *context
	qp      plugins.Handle
}

// attach joins on every port, since a queue pair may not have its own yet.
func (d *device) attach(group ib.GID, m member) error {
	members := d.groups[group]
	if slices.Contains(members, m) {
		return nil
	}
	if len(members) == 0 {
		for i, p := range d.ports {
			err := fmt.Errorf("%s has no multicast: %w", d.name, syscall.EOPNOTSUPP)
			if link, ok := p.link.(Multicaster); ok {
				err = link.Join(group)
			}
			if err != nil {
				leave(d.ports[:i], group)
				return err
			}
		}
	}
	d.groups[group] = append(members, m)
	return nil
}

// detach takes the members that match out of a group.
func (d *device) detach(group ib.GID, match func(member) bool) {
	members, joined := d.groups[group]
	if !joined {
		return
	}
	d.groups[group] = slices.DeleteFunc(members, match)
	if len(d.groups[group]) == 0 {
		delete(d.groups, group)
		leave(d.ports, group)
	}
}

func leave(ports []*Port, group ib.GID) {
	for _, p := range ports {
		p.link.(Multicaster).Leave(group)
	}
}

// deliverToGroup gives each member on this port its copy of a datagram, and
// reports whether there is any.
func (p *Port) deliverToGroup(b *packet.Burst) (delivered bool) {
	for _, m := range p.device.groups[b.Dest] {
		if target := entry(m.context.qps, m.qp); target != nil && target.port == p {
			own := *b
			target.receive(&own)
			delivered = true
		}
	}
	return delivered
}
