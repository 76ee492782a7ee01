package uverbs

import (
	"syscall"

	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/queue"
	"github.com/verbena-rdma/verbena/plugins"
)

type sharedQueue struct {
	record
	eventSource
	ring        queue.Geometry
	asked, sges uint32
}

func (c *context) srqShape(requests, sges uint32) (queue.Geometry, error) {
	switch l := c.device.Info.Attr.Limits; {
	case requests == 0 || requests > l.WorkRequests:
		return queue.Geometry{}, msg.Errorf(syscall.EINVAL, "a shared receive queue holds 1 to %d requests, not %d", l.WorkRequests, requests)
	case sges > l.SGEs:
		return queue.Geometry{}, msg.Errorf(syscall.EINVAL, "a request has at most %d list entries, not %d", l.SGEs, sges)
	}
	return queue.RecvShape(ib.QPCap{RecvWRs: requests, RecvSGEs: sges}), nil
}

// createSRQ ignores the limit, which only ModifySRQ can arm.
func (c *context) createSRQ(cmd *abi.CreateSRQ, to reply) error {
	pd, err := find(&c.pds, pdKind, cmd.PD)
	if err != nil {
		return err
	}
	srq := &sharedQueue{eventSource: eventSource{userHandle: cmd.UserHandle}, asked: cmd.Attr.WRs, sges: max(cmd.Attr.SGEs, 1)}
	if err := add(c, &c.srqs, srq, srqKind, pd); err != nil {
		return err
	}
	srq.ring, err = c.srqShape(cmd.Attr.WRs, srq.sges)
	if err == nil {
		err = c.place(&srq.ring)
	}
	if err != nil {
		c.forgetSRQ(srq)
		return err
	}
	c.execute(plugins.CreateSRQ{Context: c.id, SRQ: srq.name(), Ring: srq.ring, SGEs: srq.sges, PD: pd.name()}, to,
		func() { c.forgetSRQ(srq) },
		func(plugins.Result) {
			to.ok(&abi.CreateSRQResponse{SRQ: srq.handle, WRs: c.srqCapacity(srq.asked, srq.ring), SGEs: srq.sges, Ring: abi.PlaceOf(srq.ring)})
		})
	return nil
}

func (c *context) srqCapacity(asked uint32, ring queue.Geometry) uint32 {
	return c.granted(asked, ring, c.device.Info.Attr.Limits.WorkRequests)
}

func (c *context) modifySRQ(cmd *abi.ModifySRQ, to reply) error {
	srq, err := find(&c.srqs, srqKind, cmd.SRQ)
	if err != nil {
		return err
	}
	resizes, asked, ring := cmd.Mask&abi.SRQSize != 0, srq.asked, srq.ring
	if resizes {
		asked = cmd.WRs
		ring, err = c.srqShape(cmd.WRs, srq.sges)
	}
	c.device.lastModify++
	modify := plugins.ModifySRQ{Context: c.id, SRQ: srq.name(), SetLimit: cmd.Mask&abi.SRQLimit != 0, Limit: cmd.Limit, Serial: c.device.lastModify}
	switch {
	case err != nil:
		return err
	case cmd.Mask&^(abi.SRQSize|abi.SRQLimit) != 0:
		return msg.Errorf(syscall.EINVAL, "unknown attributes in %#x", uint32(cmd.Mask))
	case modify.SetLimit && cmd.Limit > c.srqCapacity(asked, ring):
		return msg.Errorf(syscall.EINVAL, "a limit of %d on a queue that holds %d", cmd.Limit, c.srqCapacity(asked, ring))
	case !resizes:
		c.execute(modify, to, func() {}, func(plugins.Result) { to.ok(nil) })
		return nil
	}
	if err := c.place(&ring); err != nil {
		return err
	}
	modify.Ring, modify.Entries = ring, ring.Mask
	c.execute(modify, to, func() { c.unplace(ring) }, func(plugins.Result) {
		c.unplace(srq.ring)
		srq.asked, srq.ring = asked, ring
		to.ok(new(abi.PlaceOf(ring)))
	})
	return nil
}

func (c *context) querySRQ(cmd *abi.QuerySRQ, to reply) error {
	srq, err := find(&c.srqs, srqKind, cmd.SRQ)
	if err == nil {
		c.execute(plugins.QuerySRQ{Context: c.id, SRQ: srq.name()}, to, func() {}, func(r plugins.Result) {
			to.ok(&abi.SRQResponse{Attr: abi.SRQAttr{WRs: c.srqCapacity(srq.asked, srq.ring), SGEs: srq.sges, Limit: r.Limit}})
		})
	}
	return err
}

func (c *context) destroySRQ(cmd *abi.DestroySRQ, to reply) error {
	srq, err := findUnused(&c.srqs, srqKind, cmd.SRQ)
	if err == nil {
		c.execute(plugins.DestroySRQ{Context: c.id, SRQ: srq.name()}, to, func() {}, func(plugins.Result) {
			read := c.settleEvents(&srq.eventSource, srqKind)
			c.forgetSRQ(srq)
			to.ok(&abi.EventsResponse{Events: read})
		})
	}
	return err
}

func (c *context) forgetSRQ(srq *sharedQueue) {
	c.unplace(srq.ring)
	forget(c, &c.srqs, srq)
}
