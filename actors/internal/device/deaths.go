package device

import (
	"path"
	"strconv"
	"syscall"
	"time"

	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/fault"

	"go.uber.org/zap"

	"github.com/verbena-rdma/verbena/actors/internal/intercept"
	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/actors/internal/node"
	"github.com/verbena-rdma/verbena/actors/internal/paths"
	"github.com/verbena-rdma/verbena/core/cm"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/mad"
	"github.com/verbena-rdma/verbena/plugins/host"
)

// This file has what follows the death of a port or a cm_id.

// sentence is a kill that has been asked for, of a child that has yet to stop.
type sentence struct {
	silent bool
	then   []func()
}

func (d *device) kill(m *msg.Kill) {
	var killed []string
	waiting := node.NewGroup(func() { m.Reply.Send(killed) })
	try := func(path string, child node.Ref) {
		if !paths.Match(m.Pattern, path) {
			return
		}
		killed = append(killed, path)
		d.Timeline.Offer(msg.Note(path, abi.EventFault, string(fault.Kill), m.By))
		d.condemn(child, m.Silent, waiting.Add())
		child.Kill(m.Panic)
	}
	for i, p := range d.ports {
		try(d.Info.PortPath(ib.PortNum(i+1)), p.actor)
	}
	// A rule can name each of very many ids in turn, so one is found directly.
	candidates := d.conns
	if id, err := strconv.ParseUint(path.Base(m.Pattern), 16, 32); err == nil {
		candidates = map[mad.CommID]*conn{mad.CommID(id): d.conns[mad.CommID(id)]}
	}
	for id, c := range candidates {
		if c != nil && !c.dead {
			try(d.Info.ConnPath(id), c.actor)
		}
	}
	waiting.Close()
}

// condemn has then called once a child has died, and all that follows is done.
func (d *device) condemn(child node.Ref, silent bool, then func()) {
	s := d.sentences[child.ID()]
	d.sentences[child.ID()] = sentence{s.silent || silent, append(s.then, then)}
}

func (d *device) childGone(child node.ID) {
	s := d.sentences[child]
	delete(d.sentences, child)
	waiting := node.NewGroup(func() {
		for _, then := range s.then {
			then()
		}
	})
	if c := d.children[child]; c != nil {
		d.connDied(c, s.silent, waiting)
	}
	for i := range d.ports {
		if d.ports[i].actor.ID() == child {
			d.portDied(i)
		}
	}
	waiting.Close()
}

func (d *device) portDied(i int) {
	d.ports[i].restarts++
	d.spawnPort(i)
	if d.attr.Ports[i].State == ib.PortActive {
		d.broadcast(ib.EventPortError, ib.PortNum(i+1))
		d.broadcast(ib.EventPortActive, ib.PortNum(i+1))
	}
}

// connDied does what destroying the id would have, from its last known state.
func (d *device) connDied(c *conn, silent bool, waiting *node.Group) {
	state, _ := d.table.Conn(c.id)
	last := state.State()
	d.Log.Info("cm_id died", zap.String("id", d.Info.ConnPath(c.id)), zap.Stringer("state", last))
	// Once a connection is over, its queue pair may be serving another.
	if qp := d.qps[state.LocalQPN()]; qp != nil && state.QPType() != ib.UD && last != cm.Idle && last != cm.Timewait {
		failed := waiting.Add()
		d.modify(qp, ib.QPAttr{State: ib.QPError}, ib.AttrState, func(host.Reply) { failed() })
	}
	d.bury(c, &state, silent)
	c.client.Send(&msg.ConnLost{Device: d.Info, ID: c.id, State: last, Timewait: state.State() == cm.Timewait})
	c.failReplies(d.Info)
	c.dead = true
	delete(d.children, c.actor.ID())
	d.keepTimewait(c)
}

// bury destroys the device's copy of an id.
func (d *device) bury(c *conn, state *cm.Conn, silent bool) {
	var farewell []cm.Effect
	last := state.State()
	if silent {
		state.Discard(time.Now())
	} else {
		farewell = state.Destroy(time.Now(), nil)
	}
	d.noteStep(nil, c.id, last, state.State(), farewell)
	d.table.Update(*state)
	d.toPorts(state, farewell)
}

// keepTimewait holds a dead id's number until its packets have died out.
func (d *device) keepTimewait(c *conn) {
	state, _ := d.table.Conn(c.id)
	deadline, running := state.Deadline()
	if !running {
		d.forgetConn(c)
		return
	}
	c.timewait = intercept.After(d.self, time.Until(deadline), func() {
		d.stepDead(c, func(state *cm.Conn) []cm.Effect { return state.Expire(deadline, nil) })
		d.forgetConn(c)
	})
}

// stepDead takes a step on behalf of a dead id.
func (d *device) stepDead(c *conn, step func(*cm.Conn) []cm.Effect) {
	state, _ := d.table.Conn(c.id)
	effects := step(&state)
	d.connStep(&msg.ConnStep{Conn: state, Effects: effects})
}

// callDead answers for a dead id. Ending it again is no mistake.
func (d *device) callDead(c *conn, op msg.ConnOp) msg.ConnResult {
	switch op.(type) {
	case *msg.Destroy, *msg.Disconnect:
		return msg.ConnResult{ID: c.id}
	}
	return msg.ConnResult{Err: msg.Errorf(syscall.EINVAL, "%s has died", d.Info.ConnPath(c.id))}
}

// farewell tells every peer that its connection is over, as Linux does when a
// device is removed in good order. The root stops the device on the answer.
func (d *device) farewell(m *msg.Farewell) {
	d.table.Close()
	for _, c := range d.conns {
		state, _ := d.table.Conn(c.id)
		d.bury(c, &state, false)
	}
	d.leaving = true
	d.afterPorts(func() { m.Reply.Send(msg.Done{}) })
}

// afterPorts calls then once the ports have passed on all that they were given.
func (d *device) afterPorts(then func()) {
	// A port answers only after the messages before. One that dies never does.
	waiting := node.NewGroup(then)
	for _, p := range d.ports {
		passed := waiting.Add()
		d.condemn(p.actor, false, passed)
		p.actor.Send(&msg.Inspect{Reply: node.Then(d.self, func(msg.Report) { passed() })})
	}
	waiting.Close()
}
