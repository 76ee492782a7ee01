// Package ibcm is the part of a device that is the InfiniBand connection
// manager, as Linux's ib_cm: its tables and listeners. Each cm_id is an actor of
// its own, and tells this part every step that it takes.
package ibcm

import (
	"fmt"
	"syscall"
	"time"

	"github.com/verbena-rdma/verbena/actors/internal/cmid"
	"github.com/verbena-rdma/verbena/actors/internal/device/shared"
	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/actors/internal/node"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/cm"
	"github.com/verbena-rdma/verbena/core/fault/judge"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/mad"
)

// maxIDs bounds the cm_ids of a device.
const maxIDs = 1 << 18

// Manager is that part of one device.
type Manager struct {
	*shared.Device
	table *cm.Table
	conns map[mad.CommID]*conn
	// children are the cm_ids whose actors live.
	children map[node.ID]*conn
	clients  map[node.Ref]*holdings
	// leaving is set once the peers have been told that the device is going.
	leaving bool

	listeners map[mad.ServiceID][]*msg.AddListener
	// full says of each listener whether its backlog is.
	full     map[msg.Owner]bool
	services cm.ServiceIDAssigner
	grace    grace
	patience patience
	// connected is told of a queue pair once a REQ or a REP names it.
	connected func(qp ib.QPN, owner msg.Process, id mad.CommID, labels judge.Labels)
}

// holdings is what one client has here.
type holdings struct {
	conns map[mad.CommID]*conn
	// services are those that it listens for directly. The root has RDMA-CM's.
	services map[msg.Owner]mad.ServiceID
}

// conn is the device's record of a cm_id. The id's latest state is in the table.
type conn struct {
	id     mad.CommID
	actor  node.Ref
	client node.Ref
	// process is behind the client.
	process *msg.Process
	labels  *judge.Labels
	// overdueSince is when the wait for an answer first ended, under a time scale.
	overdueSince time.Time
	// dead is set once the actor has died. timewait then ends the record.
	dead     bool
	timewait node.Timer
}

// New returns one without ids.
func New(d *shared.Device, connected func(ib.QPN, msg.Process, mad.CommID, judge.Labels)) *Manager {
	attr := &d.Info.Attr
	return &Manager{
		Device: d, connected: connected, table: cm.NewTable(cm.Config{GUID: attr.GUID, AckDelay: attr.AckDelay, Seed: d.FirstID, MaxIDs: maxIDs, TimeScale: d.TimeScale}),
		conns: map[mad.CommID]*conn{}, children: map[node.ID]*conn{}, clients: map[node.Ref]*holdings{},
		listeners: map[mad.ServiceID][]*msg.AddListener{}, full: map[msg.Owner]bool{},
	}
}

func (d *Manager) holdingsOf(client node.Ref) *holdings {
	h := d.clients[client]
	if h == nil {
		h = &holdings{conns: map[mad.CommID]*conn{}, services: map[msg.Owner]mad.ServiceID{}}
		d.clients[client] = h
	}
	return h
}

// Release destroys all that a client has, as part of released.
func (d *Manager) Release(client node.Ref, silent bool, released *node.Group) {
	h := d.holdingsOf(client)
	delete(d.clients, client)
	for owner, service := range h.services {
		d.RemoveListener(&msg.RemoveListener{Owner: owner, Service: service})
	}
	for _, c := range h.conns {
		destroyed := released.Add()
		d.call(c, &msg.Destroy{Silent: silent}, func(msg.ConnResult) { destroyed() })
	}
}

func (d *Manager) spawn(state cm.Conn, client node.Ref, process msg.Process, labels judge.Labels) *conn {
	config := cmid.Config{Device: d.Info, Attr: d.Attr, Rules: d.Rules, Labels: &labels, Log: d.Log}
	c := &conn{id: state.ID(), client: client, process: &process, labels: &labels, actor: cmid.Spawn(d.Context, config, state)}
	d.conns[c.id], d.children[c.actor.ID()], d.holdingsOf(client).conns[c.id] = c, c, c
	return c
}

// Call passes a client's call to its cm_id, or to a new one.
func (d *Manager) Call(m *msg.ConnCall) {
	c := d.conns[m.ID]
	if m.ID == 0 {
		state, err := d.table.NewConn()
		if err != nil {
			m.Reply.Send(msg.ConnResult{Err: err})
			return
		}
		c = d.spawn(state, m.Client, m.Process, labelsOfCall(m))
	} else if c == nil || c.client != m.Client {
		m.Reply.Send(d.gone(m.ID))
		return
	}
	d.call(c, m.Op, func(result msg.ConnResult) {
		m.Reply.Send(result)
		if m.ID == 0 && result.Err != nil { // The client has not learnt of the id.
			d.call(c, &msg.Destroy{Silent: true}, func(msg.ConnResult) {})
		}
	})
}

func (d *Manager) gone(id mad.CommID) msg.ConnResult {
	return msg.ConnResult{Err: msg.Errorf(syscall.EINVAL, "%s is gone", d.Info.ConnPath(id))}
}

// call gives then the result once the MADs are on their way, and before the events.
func (d *Manager) call(c *conn, op msg.ConnOp, then func(msg.ConnResult)) {
	if c.dead {
		then(d.callDead(c, op))
		return
	}
	node.Request(d.Self, c.actor, func(r node.Reply[*msg.ConnStep]) node.Message { return &msg.CallID{Op: op, Reply: r} },
		func(step *msg.ConnStep, err error) {
			if err != nil {
				then(d.gone(c.id))
			} else {
				d.step(c, step, func() { then(step.Result) })
			}
		})
}

// Step takes in a step that no call has caused.
func (d *Manager) Step(m *msg.ConnStep) {
	if c := d.conns[m.Conn.ID()]; c != nil {
		d.step(c, m, func() {})
	}
}

func (d *Manager) step(c *conn, m *msg.ConnStep, beforeEvents func()) {
	old, _ := d.table.Conn(c.id)
	d.noteStep(nil, c.id, old.State(), m.Conn.State(), m.Effects)
	d.table.Update(m.Conn)
	if qp := m.Conn.LocalQPN(); qp != old.LocalQPN() && m.Conn.QPType() != ib.UD {
		d.connected(qp, *c.process, c.id, *c.labels)
	}
	if m.Conn.State() != old.State() {
		d.patience.noteAnswer(c, m)
	}
	d.toPorts(&m.Conn, m.Effects)
	beforeEvents()
	for _, effect := range m.Effects {
		if notify, ok := effect.(cm.Notify); ok {
			c.client.Send(&msg.ConnEvent{Device: d.Info, ID: c.id, Notify: notify, Conn: &m.Conn})
		}
	}
	if m.Destroyed {
		d.forget(c)
	}
}

// noConn stands for the table as the source of effects.
var noConn cm.Conn

// toPorts carries out the effects that concern a port.
func (d *Manager) toPorts(from *cm.Conn, effects []cm.Effect) {
	if d.leaving {
		return
	}
	for _, effect := range effects {
		switch e := effect.(type) {
		case cm.Send:
			send := &msg.SendMAD{Send: e, Conn: from.ID(), QP: from.LocalQPN()}
			if c := d.conns[from.ID()]; c != nil {
				send.Labels = *c.labels
			}
			d.SendMAD(send)
		case cm.Count:
			d.Port(e.Port).Counts.CM.Add(e)
		}
	}
}

func (d *Manager) forget(c *conn) {
	d.table.Remove(c.id)
	delete(d.conns, c.id)
	delete(d.children, c.actor.ID())
	if h := d.clients[c.client]; h != nil {
		delete(h.conns, c.id)
	}
}

// Receive takes a MAD of the connection manager's class.
func (d *Manager) Receive(m *msg.ReceivedMAD) {
	if !d.hold(m) {
		d.dispatch(m)
	}
}

func (d *Manager) dispatch(m *msg.ReceivedMAD) {
	search, port := &listenerSearch{DeviceAttr: d.Attr, manager: d}, d.Port(m.From.Port)
	effects := d.table.Receive(m.From, &m.MAD, search, nil)
	d.toPorts(&noConn, effects)
	for _, effect := range effects {
		switch e := effect.(type) {
		case cm.Deliver:
			if c := d.conns[e.ID]; c.dead {
				d.stepDead(c, func(state *cm.Conn) []cm.Effect { return state.Receive(time.Now(), e.Inbound, nil) })
			} else {
				port.Offer(c.actor, &msg.ConnInbound{Inbound: e.Inbound})
			}
		case cm.DisconnectStale:
			port.Offer(d.conns[e.ID].actor, &msg.ConnStale{})
		case cm.Start:
			owner := search.found.Owner
			d.spawn(e.Conn, owner.Client, search.found.Process, labelsOfRequest(&search.found.Process, e.Conn.ServiceID(), e.Notify.PrivateData, m.From))
			owner.Client.Send(&msg.ConnRequest{Listener: owner, Device: d.Info, Attr: d.Attr, Conn: e.Conn, Notify: e.Notify})
		}
	}
	// A new cm_id has its labels by now, and can have taken no step.
	d.noteArrival(m, effects)
	if search.refusal != nil {
		d.Root.Offer(search.refusal)
	}
}

// TellAll sends a message to every cm_id.
func (d *Manager) TellAll(m node.Message) {
	for _, c := range d.children {
		c.actor.Send(m)
	}
}

// AppendActors describes the cm_ids.
func (d *Manager) AppendActors(rows []abi.Actor) []abi.Actor {
	for _, c := range d.children {
		state, _ := d.table.Conn(c.id)
		rows = append(rows, abi.Actor{
			Path: d.Info.ConnPath(c.id), Kind: abi.KindCMID, State: state.State().String(),
			Detail: fmt.Sprintf("QP %d to QP %d at %v", state.LocalQPN(), state.RemoteQPN(), state.Path().RemoteGID.Addr()),
		})
	}
	return rows
}

// Stop ends the timers.
func (d *Manager) Stop() {
	d.grace.timer.Stop()
	for _, c := range d.conns {
		c.timewait.Stop()
	}
}
