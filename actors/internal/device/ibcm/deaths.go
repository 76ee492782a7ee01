package ibcm

import (
	"slices"
	"strconv"
	"syscall"
	"time"

	"go.uber.org/zap"

	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/actors/internal/node"
	"github.com/verbena-rdma/verbena/core/cm"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/mad"
)

// This file ends cm_ids from outside, and has what follows their deaths.

// ActorsLike returns the live cm_ids that the last part of a path could name.
func (d *Manager) ActorsLike(name string) map[mad.CommID]node.Ref {
	// A rule can name each of very many ids in turn, so one is found directly.
	candidates := d.conns
	if id, err := strconv.ParseUint(name, 16, 32); err == nil {
		candidates = map[mad.CommID]*conn{mad.CommID(id): d.conns[mad.CommID(id)]}
	}
	actors := map[mad.CommID]node.Ref{}
	for id, c := range candidates {
		if c != nil && !c.dead {
			actors[id] = c.actor
		}
	}
	return actors
}

// ActorsOn returns the live cm_ids on some ports.
func (d *Manager) ActorsOn(ports []ib.PortNum) (actors []node.Ref) {
	for _, c := range d.children {
		if state, _ := d.table.Conn(c.id); slices.Contains(ports, state.Path().Port) {
			actors = append(actors, c.actor)
		}
	}
	return actors
}

// ChildGone does what destroying a cm_id would have, from its last known state,
// if the child was one. It calls failQP if the id had a connection under way.
func (d *Manager) ChildGone(child node.ID, silent bool, failQP func(ib.QPN, msg.Process)) {
	c := d.children[child]
	if c == nil {
		return
	}
	state, _ := d.table.Conn(c.id)
	last := state.State()
	d.Log.Info("cm_id died", zap.String("id", d.Info.ConnPath(c.id)), zap.Stringer("state", last))
	// Once a connection is over, its queue pair may be serving another.
	if state.QPType() != ib.UD && last != cm.Idle && last != cm.Timewait {
		failQP(state.LocalQPN(), *c.process)
	}
	d.destroyCopy(c, &state, silent)
	c.client.Send(&msg.ConnLost{Device: d.Info, ID: c.id, State: last, Timewait: state.State() == cm.Timewait})
	c.dead = true
	delete(d.children, child)
	d.keepTimewait(c)
}

// destroyCopy destroys the device's copy of an id.
func (d *Manager) destroyCopy(c *conn, state *cm.Conn, silent bool) {
	var effects []cm.Effect
	last := state.State()
	if silent {
		state.Discard(time.Now())
	} else {
		effects = state.Destroy(time.Now(), nil)
	}
	d.noteStep(nil, c.id, last, state.State(), effects)
	d.table.Update(*state)
	d.toPorts(state, effects)
}

// keepTimewait holds a dead id's number until its packets have died out.
func (d *Manager) keepTimewait(c *conn) {
	state, _ := d.table.Conn(c.id)
	deadline, running := state.Deadline()
	if !running {
		d.forget(c)
		return
	}
	c.timewait.Call(d.Self, time.Until(deadline), func() {
		d.stepDead(c, func(state *cm.Conn) []cm.Effect { return state.Expire(deadline, nil) })
		d.forget(c)
	})
}

// stepDead takes a step on behalf of a dead id.
func (d *Manager) stepDead(c *conn, step func(*cm.Conn) []cm.Effect) {
	state, _ := d.table.Conn(c.id)
	effects := step(&state)
	d.Step(&msg.ConnStep{Conn: state, Effects: effects})
}

// callDead answers for a dead id. Ending it again is no mistake.
func (d *Manager) callDead(c *conn, op msg.ConnOp) msg.ConnResult {
	switch op.(type) {
	case *msg.Destroy, *msg.Disconnect:
		return msg.ConnResult{ID: c.id}
	}
	return msg.ConnResult{Err: msg.Errorf(syscall.EINVAL, "%s has died", d.Info.ConnPath(c.id))}
}

// DisconnectAll tells every peer that its connection is over, as Linux's
// cm_remove_one leads to. The device is stopped next.
func (d *Manager) DisconnectAll() {
	d.table.Close()
	for _, c := range d.conns {
		state, _ := d.table.Conn(c.id)
		d.destroyCopy(c, &state, false)
	}
	d.leaving = true
}
