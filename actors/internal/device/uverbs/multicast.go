package uverbs

import (
	"slices"
	"syscall"

	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/plugins"
)

// admitToGroup says why the device cannot have one more member of a group.
func (d *Device) admitToGroup(group ib.GID) error {
	members := map[ib.GID]uint32{group: 1}
	for _, c := range d.contexts {
		for joined, count := range c.groups {
			members[joined] += count
		}
	}
	switch l := d.Info.Attr.Limits; {
	case l.Groups == 0 || l.GroupQPs == 0:
		return msg.Errorf(syscall.EOPNOTSUPP, "%s has no multicast", d.Info.Name)
	case len(members) > int(l.Groups):
		return msg.Errorf(syscall.ENOMEM, "%s is in its limit of %d multicast groups", d.Info.Name, l.Groups)
	case members[group] > l.GroupQPs:
		return msg.Errorf(syscall.ENOMEM, "group %v has its limit of %d queue pairs", group.Addr(), l.GroupQPs)
	}
	return nil
}

func (c *context) attachMulticast(cmd *abi.AttachMulticast, to reply) error {
	qp, err := find(&c.qps, qpKind, cmd.QP)
	switch {
	case err != nil:
		return err
	case qp.spec.Type != ib.UD || !cmd.Group.IsMulticast():
		return msg.Errorf(syscall.EINVAL, "multicast takes a UD queue pair and a group, not %v and %v", qp.spec.Type, cmd.Group.Addr())
	case slices.Contains(qp.groups, cmd.Group):
		to.ok(nil)
		return nil
	}
	if err := c.device.admitToGroup(cmd.Group); err != nil {
		return err
	}
	if c.groups == nil {
		c.groups = map[ib.GID]uint32{}
	}
	qp.groups = append(qp.groups, cmd.Group)
	c.groups[cmd.Group]++
	c.execute(plugins.AttachMulticast{Context: c.id, QP: qp.name(), Group: cmd.Group}, to,
		func() { c.forgetMember(qp, cmd.Group) }, func(plugins.Result) { to.ok(nil) })
	return nil
}

func (c *context) detachMulticast(cmd *abi.DetachMulticast, to reply) error {
	qp, err := find(&c.qps, qpKind, cmd.QP)
	switch {
	case err != nil:
		return err
	case !slices.Contains(qp.groups, cmd.Group):
		return msg.Errorf(syscall.EINVAL, "the queue pair is not in group %v", cmd.Group.Addr())
	}
	c.execute(plugins.DetachMulticast{Context: c.id, QP: qp.name(), Group: cmd.Group}, to, func() {}, func(plugins.Result) {
		c.forgetMember(qp, cmd.Group)
		to.ok(nil)
	})
	return nil
}

func (c *context) forgetMember(qp *queuePair, group ib.GID) {
	qp.groups = slices.DeleteFunc(qp.groups, func(g ib.GID) bool { return g == group })
	c.groups[group]--
	if c.groups[group] == 0 {
		delete(c.groups, group)
	}
}
