package device

import (
	"syscall"
	"time"

	"go.uber.org/zap"

	"github.com/verbena-rdma/verbena/actors/internal/cmid"
	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/actors/internal/node"
	"github.com/verbena-rdma/verbena/core/cm"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/mad"
	"github.com/verbena-rdma/verbena/plugins/host"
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
}

func (c *conn) call(op msg.ConnOp, reply node.Reply[msg.ConnResult]) {
	c.replies = append(c.replies, reply)
	c.actor.Send(op)
}

func (d *device) spawnConn(state cm.Conn, client node.Ref) *conn {
	c := &conn{id: state.ID(), client: client, actor: cmid.Spawn(d.ctx, d.Log, d.Info, state)}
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
		c.call(m.Op, m.Reply)
	} else if c := d.conns[m.ID]; c != nil && c.client == m.Client {
		c.call(m.Op, m.Reply)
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
	d.toPorts(m.Effects)
	if m.Result != nil {
		c.replies[0].Send(*m.Result)
		c.replies = c.replies[1:]
		if c.unclaimed && m.Result.Err != nil {
			c.call(&msg.Destroy{Silent: true}, node.Reply[msg.ConnResult]{})
		}
		c.unclaimed = false
	}
	for _, effect := range m.Effects {
		if notify, ok := effect.(cm.Notify); ok {
			c.client.Send(&msg.ConnEvent{Device: d.Info, ID: c.id, Notify: notify})
		}
	}
	if m.Destroyed {
		d.forgetConn(c)
	}
}

// toPorts carries out the effects that concern a port.
func (d *device) toPorts(effects []cm.Effect) {
	for _, effect := range effects {
		switch e := effect.(type) {
		case cm.Send:
			d.ports[e.To.Port-1].actor.Offer(&msg.SendMAD{Send: e})
		case cm.Count:
			d.ports[e.Port-1].actor.Offer(&msg.CountMAD{Count: e})
		}
	}
}

func (d *device) forgetConn(c *conn) {
	for _, reply := range c.replies {
		reply.Send(msg.ConnResult{Err: msg.Errorf(syscall.EINVAL, "%s is gone", d.Info.ConnPath(c.id))})
	}
	d.table.Remove(c.id)
	delete(d.conns, c.id)
	delete(d.children, c.actor.ID())
	if h := d.clients[c.client]; h != nil {
		delete(h.conns, c.id)
	}
}

// connDied does what destroying the id would have, from its last known state.
func (d *device) connDied(c *conn) {
	state, _ := d.table.Conn(c.id)
	d.Log.Warn("cm_id died", zap.String("id", d.Info.ConnPath(c.id)), zap.Stringer("state", state.State()))
	c.client.Send(&msg.ConnLost{Device: d.Info, ID: c.id, State: state.State()})
	if qp := d.qps[state.LocalQPN()]; qp != nil && state.QPType() != ib.UD {
		d.modify(qp, ib.QPAttr{State: ib.QPError}, ib.AttrState, func(host.Reply) {})
	}
	last := state.State()
	farewell := state.Destroy(time.Now(), nil)
	d.noteStep(nil, c.id, last, state.State(), farewell)
	d.toPorts(farewell)
	d.forgetConn(c)
}

func (d *device) receiveMAD(m *msg.ReceivedMAD) {
	search := &listenerSearch{DeviceAttr: &d.Info.Attr, device: d}
	effects := d.table.Receive(m.From, &m.MAD, search, nil)
	d.noteArrival(m, effects)
	d.toPorts(effects)
	for _, effect := range effects {
		switch e := effect.(type) {
		case cm.Deliver:
			d.conns[e.ID].actor.Offer(&msg.ConnInbound{Inbound: e.Inbound})
		case cm.DisconnectStale:
			d.conns[e.ID].actor.Offer(&msg.ConnStale{})
		case cm.Start:
			owner := search.found.Owner
			d.spawnConn(e.Conn, owner.Client)
			owner.Client.Send(&msg.ConnRequest{Listener: owner, Device: d.Info, Conn: e.Conn, Notify: e.Notify})
		}
	}
}
