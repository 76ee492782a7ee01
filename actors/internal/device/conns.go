package device

import (
	"slices"
	"syscall"
	"time"

	"github.com/verbena-rdma/verbena/actors/internal/cmid"
	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/actors/internal/node"
	"github.com/verbena-rdma/verbena/core/cm"
	"github.com/verbena-rdma/verbena/core/mad"
)

// conn is the device's record of a cm_id. The id's latest state is in the table.
type conn struct {
	id     mad.CommID
	actor  node.Ref
	client node.Ref
	// replies are owed to the calls that the actor has yet to answer, in order.
	replies []node.Reply[msg.ConnResult]
	// unclaimed is set while the client does not know the id.
	unclaimed bool
	// dead is set once the actor has died. timewait then ends the record.
	dead     bool
	timewait *time.Timer
}

func (d *device) call(c *conn, op msg.ConnOp, reply node.Reply[msg.ConnResult]) {
	if c.dead {
		reply.Send(d.callDead(c, op))
		return
	}
	c.replies = append(c.replies, reply)
	c.actor.Send(op)
}

func (d *device) spawnConn(state cm.Conn, client node.Ref) *conn {
	config := cmid.Config{Device: d.Info, Attr: d.attr, Rules: d.Rules, Log: d.Log}
	c := &conn{id: state.ID(), client: client, actor: cmid.Spawn(d.ctx, config, state)}
	d.conns[c.id], d.children[c.actor.ID()], d.holdingsOf(client).conns[c.id] = c, c, c
	return c
}

func (d *device) connCall(m *msg.ConnCall) {
	if m.ID == 0 {
		state, err := d.table.NewConn()
		if err != nil {
			m.Reply.Send(msg.ConnResult{Err: err})
			return
		}
		c := d.spawnConn(state, m.Client)
		c.unclaimed = true
		d.call(c, m.Op, m.Reply)
	} else if c := d.conns[m.ID]; c != nil && c.client == m.Client {
		d.call(c, m.Op, m.Reply)
	} else {
		m.Reply.Send(msg.ConnResult{Err: msg.Errorf(syscall.EINVAL, "%s is gone", d.Info.ConnPath(m.ID))})
	}
}

func (d *device) connStep(m *msg.ConnStep) {
	c := d.conns[m.Conn.ID()]
	if c == nil {
		return
	}
	old, _ := d.table.Conn(c.id)
	d.noteStep(nil, c.id, old.State(), m.Conn.State(), m.Effects)
	d.table.Update(m.Conn)
	// The caller hears the result only once the MADs are on their way, and
	// the events only after that.
	d.toPorts(&m.Conn, m.Effects)
	if m.Result != nil {
		c.replies[0].Send(*m.Result)
		c.replies = slices.Delete(c.replies, 0, 1)
		if c.unclaimed && m.Result.Err != nil {
			d.call(c, &msg.Destroy{Silent: true}, node.Reply[msg.ConnResult]{})
		}
		c.unclaimed = false
	}
	for _, effect := range m.Effects {
		if notify, ok := effect.(cm.Notify); ok {
			c.client.Send(&msg.ConnEvent{Device: d.Info, ID: c.id, Notify: notify, Conn: &m.Conn})
		}
	}
	if m.Destroyed {
		d.forgetConn(c)
	}
}

// toPorts carries out the effects that concern a port. With the zero Conn they
// are the table's.
func (d *device) toPorts(from *cm.Conn, effects []cm.Effect) {
	if d.leaving {
		return
	}
	for _, effect := range effects {
		switch e := effect.(type) {
		case cm.Send:
			d.ports[e.To.Port-1].actor.Offer(&msg.SendMAD{Send: e, Conn: from.ID(), QP: from.LocalQPN()})
		case cm.Count:
			d.ports[e.Port-1].actor.Offer(&msg.CountMAD{Count: e})
		}
	}
}

func (c *conn) failReplies(device *msg.Device) {
	for _, reply := range c.replies {
		reply.Send(msg.ConnResult{Err: msg.Errorf(syscall.EINVAL, "%s is gone", device.ConnPath(c.id))})
	}
	c.replies = nil
}

func (d *device) forgetConn(c *conn) {
	c.failReplies(d.Info)
	d.table.Remove(c.id)
	delete(d.conns, c.id)
	delete(d.children, c.actor.ID())
	if h := d.clients[c.client]; h != nil {
		delete(h.conns, c.id)
	}
}

func (d *device) receiveMAD(m *msg.ReceivedMAD) {
	search := &listenerSearch{DeviceAttr: d.attr, device: d}
	effects := d.table.Receive(m.From, &m.MAD, search, nil)
	d.noteArrival(m, effects)
	d.toPorts(new(cm.Conn), effects)
	for _, effect := range effects {
		switch e := effect.(type) {
		case cm.Deliver:
			if c := d.conns[e.ID]; c.dead {
				d.stepDead(c, func(state *cm.Conn) []cm.Effect { return state.Receive(time.Now(), e.Inbound, nil) })
			} else {
				c.actor.Offer(&msg.ConnInbound{Inbound: e.Inbound})
			}
		case cm.DisconnectStale:
			d.conns[e.ID].actor.Offer(&msg.ConnStale{})
		case cm.Start:
			owner := search.found.Owner
			d.spawnConn(e.Conn, owner.Client)
			owner.Client.Send(&msg.ConnRequest{Listener: owner, Device: d.Info, Attr: d.attr, Conn: e.Conn, Notify: e.Notify})
		}
	}
}
