package uverbs

import (
	"cmp"
	"syscall"

	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/fault/judge"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/mad"
	"github.com/verbena-rdma/verbena/core/packet"
	transport "github.com/verbena-rdma/verbena/core/qp"
	"github.com/verbena-rdma/verbena/core/queue"
	"github.com/verbena-rdma/verbena/plugins"
	"github.com/verbena-rdma/verbena/plugins/host"
)

type queuePair struct {
	record
	eventSource
	// spec is the command that made it.
	spec plugins.CreateQP
	// granted is what the program has been told of its size.
	granted ib.QPCap
	// groups are the multicast groups that it is attached to.
	groups []ib.GID
	// These are for fault rules. conn is the cm_id that last named it, if any has.
	port   ib.PortNum
	conn   mad.CommID
	labels judge.Labels
}

func checkQP(cmd *abi.CreateQP, l ib.Limits) error {
	switch c := cmd.Cap; {
	case !transport.Supports(cmd.Type):
		return msg.Errorf(syscall.EOPNOTSUPP, "queue pairs of type %d", cmd.Type)
	case max(c.SendWRs, c.RecvWRs) > l.WorkRequests:
		return msg.Errorf(syscall.EINVAL, "a work queue holds at most %d requests, not %d", l.WorkRequests, max(c.SendWRs, c.RecvWRs))
	case max(c.SendSGEs, c.RecvSGEs) > l.SGEs:
		return msg.Errorf(syscall.EINVAL, "a request has at most %d list entries, not %d", l.SGEs, max(c.SendSGEs, c.RecvSGEs))
	case c.InlineBytes > l.InlineBytes:
		return msg.Errorf(syscall.EINVAL, "a request has at most %d inline bytes, not %d", l.InlineBytes, c.InlineBytes)
	}
	return nil
}

// freeQPN returns the next unused number. They go round, so that a late packet
// does not meet a new queue pair.
func (d *Device) freeQPN() ib.QPN {
	for {
		d.lastQPN++
		if d.lastQPN < ib.FirstQPN || d.lastQPN >= ib.MulticastQPN {
			d.lastQPN = ib.FirstQPN
		}
		if d.qps[d.lastQPN] == nil && d.lastQPN>>16 != packet.KDETHPrefix {
			return d.lastQPN
		}
	}
}

func (c *context) createQPEx(cmd *abi.CreateQPEx, to reply) error {
	if cmd.CompMask != 0 || cmd.Flags != 0 {
		return msg.Errorf(syscall.EOPNOTSUPP, "queue pair flags %#x and extensions %#x", cmd.Flags, cmd.CompMask)
	}
	return c.createQP(cmd.Base, to, func(r *abi.CreateQPResponse) { to.ok(r.Extended()) })
}

func (c *context) createQP(cmd abi.CreateQP, to reply, answer func(*abi.CreateQPResponse)) error {
	d := c.device
	if cmd.HasSRQ {
		cmd.Cap.RecvWRs, cmd.Cap.RecvSGEs = 0, 0
	}
	pd, pdErr := find(&c.pds, pdKind, cmd.PD)
	sendCQ, sendErr := find(&c.cqs, cqKind, cmd.SendCQ)
	recvCQ, recvErr := find(&c.cqs, cqKind, cmd.RecvCQ)
	if err := cmp.Or(pdErr, sendErr, recvErr, checkQP(&cmd, d.Info.Attr.Limits)); err != nil {
		return err
	}
	needs, shared := []*record{pd, &sendCQ.record, &recvCQ.record}, plugins.Handle(0)
	if cmd.HasSRQ {
		srq, err := find(&c.srqs, srqKind, cmd.SRQ)
		if err != nil {
			return err
		}
		needs, shared = append(needs, &srq.record), srq.name()
	}
	qp := &queuePair{eventSource: eventSource{userHandle: cmd.UserHandle}, labels: c.caller.owner.Labels()}
	if err := add(c, &c.qps, qp, qpKind, needs...); err != nil {
		return err
	}

	spec := &qp.spec
	*spec = plugins.CreateQP{
		Context: c.id, QP: qp.name(), PD: pd.name(), SendCQ: sendCQ.name(), RecvCQ: recvCQ.name(),
		QPN: d.freeQPN(), Type: cmd.Type, SignalAll: cmd.SignalAll, SRQ: shared,
	}
	spec.SendRing, spec.RecvRing = c.workRings(cmd.Cap)
	// As on Linux, a slot's room serves for a list or for inline data.
	limits := &d.Info.Attr.Limits
	room := max(cmd.Cap.SendSGEs*queue.SGELen, cmd.Cap.InlineBytes, queue.MinInline)
	spec.Cap = ib.QPCap{
		SendWRs: capacity(spec.SendRing, limits.WorkRequests), RecvWRs: capacity(spec.RecvRing, limits.WorkRequests),
		SendSGEs: min(room/queue.SGELen, limits.SGEs), RecvSGEs: cmd.Cap.RecvSGEs, InlineBytes: min(room, limits.InlineBytes),
	}
	qp.granted = spec.Cap
	if d.Sanitized {
		qp.granted = cmd.Cap
	}
	d.qps[spec.QPN] = qp
	if err := cmp.Or(c.place(&spec.SendRing), c.place(&spec.RecvRing)); err != nil {
		c.forgetQP(qp)
		return err
	}
	c.execute(*spec, to, func() { c.forgetQP(qp) }, func(plugins.Result) {
		d.tellLabels(qp)
		answer(&abi.CreateQPResponse{
			QP: qp.handle, QPN: spec.QPN, Cap: qp.granted, SendRing: abi.PlaceOf(spec.SendRing), RecvRing: abi.PlaceOf(spec.RecvRing),
		})
	})
	return nil
}

// modify leaves the checks to the driver, which alone knows the state.
func (d *Device) modify(qp *queuePair, attr ib.QPAttr, mask ib.QPAttrMask, then func(host.Reply)) {
	d.lastModify++
	d.execute(plugins.ModifyQP{Context: qp.spec.Context, QP: qp.name(), Attr: attr, Mask: mask, Serial: d.lastModify}, then)
}

func (c *context) modifyQP(cmd *abi.ModifyQP, to reply) error {
	attr := cmd.Attr()
	modify := func() error {
		qp, err := find(&c.qps, qpKind, cmd.QP)
		if err == nil {
			c.device.modify(qp, attr, cmd.Mask, func(r host.Reply) {
				if r.Err == nil {
					c.device.noteModified(qp, &attr, cmd.Mask)
				}
				to.send(msg.VerbResult{Err: r.Err})
			})
		}
		return err
	}
	if cmd.Mask&ib.AttrAddress == 0 {
		return modify()
	}
	return c.device.resolveNeighbour(c, &attr.Address, to, modify)
}

func (c *context) queryQP(cmd *abi.QueryQP, to reply) error {
	qp, err := find(&c.qps, qpKind, cmd.QP)
	if err == nil {
		c.execute(plugins.QueryQP{Context: c.id, QP: qp.name()}, to, func() {}, func(r plugins.Result) {
			to.ok(abi.QPResponseOf(&r.Attr, qp.granted, qp.spec.SignalAll))
		})
	}
	return err
}

func (c *context) destroyQP(cmd *abi.DestroyQP, to reply) error {
	qp, err := findUnused(&c.qps, qpKind, cmd.QP)
	if err == nil && len(qp.groups) > 0 {
		return msg.Errorf(syscall.EBUSY, "the queue pair is in multicast group %v", qp.groups[0].Addr())
	}
	if err == nil {
		c.execute(plugins.DestroyQP{Context: c.id, QP: qp.name()}, to, func() {}, func(plugins.Result) {
			read := c.settleEvents(&qp.eventSource, qpKind)
			c.forgetQP(qp)
			to.ok(&abi.EventsResponse{Events: read})
		})
	}
	return err
}

func (c *context) forgetQP(qp *queuePair) {
	c.unplace(qp.spec.SendRing)
	c.unplace(qp.spec.RecvRing)
	delete(c.device.qps, qp.spec.QPN)
	forget(c, &c.qps, qp)
}
