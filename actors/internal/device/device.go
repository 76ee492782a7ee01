// Package device is the actor DEV. It owns the records of the verbs objects on
// a device and the connection manager's tables, and is the parent of the
// device's ports and cm_ids.
package device

import (
	"fmt"

	"github.com/verbena-rdma/verbena/actors/internal/intercept"

	"github.com/asynkron/protoactor-go/actor"
	"go.uber.org/zap"

	"github.com/verbena-rdma/verbena/actors/internal/handles"
	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/actors/internal/node"
	"github.com/verbena-rdma/verbena/actors/internal/port"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/cm"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/mad"
	"github.com/verbena-rdma/verbena/core/umad"
	"github.com/verbena-rdma/verbena/plugins"
	"github.com/verbena-rdma/verbena/plugins/host"
)

// maxCMIDs bounds the cm_ids of a device.
const maxCMIDs = 1 << 18

// Config is what a device's actor starts with.
type Config struct {
	// Info is completed by Spawn, and then shared.
	Info                   *msg.Device
	Root, Driver, Timeline node.Ref
	Restarts               int
	Rules                  *msg.Rules
	// FirstID is where comm ids start.
	FirstID   uint32
	TimeScale float64
	Log       *zap.Logger
}

type device struct {
	Config
	self node.Ref
	// ctx is valid for the actor's life, so continuations can spawn with it.
	ctx      actor.Context
	stackLog *zap.Logger
	ports    []portChild
	// attr has the ports as they now are.
	attr      *ib.DeviceAttr
	sentences map[node.ID]sentence
	events    intercept.Line
	// leaving is set once the peers have been told that the device is going.
	leaving bool

	// clients holds what each client has here.
	clients     map[node.Ref]*holdings
	contexts    map[plugins.ContextID]*context
	inUse       [kinds]uint32
	nextNumber  [kinds]msg.ResourceNumber
	nextContext msg.ResourceNumber
	keys        handles.Table[region]
	qps         map[ib.QPN]*queuePair
	lastQPN     ib.QPN
	// lastModify numbers ModifyQP commands.
	lastModify uint64
	backlog    backlog

	table     *cm.Table
	conns     map[mad.CommID]*conn
	children  map[node.ID]*conn
	listeners map[mad.ServiceID][]*msg.AddListener
	// full says of each listener whether its backlog is.
	full     map[msg.Owner]bool
	services cm.ServiceIDAssigner
	grace    grace
	agents   agents
}

type portChild struct {
	actor    node.Ref
	restarts int
}

// holdings is what one client has on the device.
type holdings struct {
	process *process
	conns   map[mad.CommID]*conn
	// services are those of its plain listeners. The root has RDMA-CM's.
	services map[msg.Owner]mad.ServiceID
}

// Spawn starts a device's actor, and has the driver send it the device's events.
func Spawn(parent actor.Context, c Config) (remains Remains) {
	stackLog := c.Log
	c.Log = c.Log.Named(c.Info.Name)
	node.Spawn(parent, c.Log, func(self node.Ref) actor.Actor {
		c.Info.Actor = self
		remains.device = &device{
			Config: c, self: self, stackLog: stackLog, attr: &c.Info.Attr, sentences: map[node.ID]sentence{},
			clients: map[node.Ref]*holdings{}, contexts: map[plugins.ContextID]*context{}, qps: map[ib.QPN]*queuePair{},
			table: cm.NewTable(cm.Config{GUID: c.Info.Attr.GUID, AckDelay: c.Info.Attr.AckDelay, Seed: c.FirstID, MaxIDs: maxCMIDs, TimeScale: c.TimeScale}),
			conns: map[mad.CommID]*conn{}, children: map[node.ID]*conn{},
			listeners: map[mad.ServiceID][]*msg.AddListener{}, full: map[msg.Owner]bool{},
		}
		return remains.device
	})
	c.Driver.Send(&msg.Attach{Device: c.Info.ID, Actor: c.Info.Actor})
	return remains
}

func (d *device) Receive(ctx actor.Context) {
	switch m := ctx.Message().(type) {
	case *actor.Started:
		d.ctx, d.ports = ctx, make([]portChild, len(d.Info.Attr.Ports))
		for i := range d.ports {
			d.spawnPort(i)
		}
	case *msg.OpenContext:
		d.openContext(m)
	case *msg.Verb:
		d.admitVerb(m)
	case *msg.CloseChannel:
		d.closeChannel(m)
	case *msg.ReleaseClient:
		d.releaseClient(m)
	case *msg.DriverEvent:
		d.driverEvent(m.Event)
	case *flushBacklog:
		d.backlog.flush(d.self)
	case *msg.ReceivedMAD:
		if !umad.IsCM(&m.MAD) {
			d.toAgent(m)
		} else if !d.grace.hold(d.self, m) {
			d.receiveMAD(m)
		}
	case *msg.UmadCall:
		m.Reply.Send(d.umadCall(m))
	case *umadDue:
		d.umadDue(m.file)
	case *graceOver:
		d.releaseHeld()
	case *msg.ConnCall:
		d.connCall(m)
	case *msg.ConnStep:
		d.connStep(m)
	case *msg.AddListener:
		d.addListener(m)
	case *msg.Backlog:
		if _, listens := d.full[m.Owner]; listens {
			d.full[m.Owner] = m.Full
		}
	case *msg.ListenPlain:
		d.listenPlain(m)
	case *msg.RemoveListener:
		d.removeListener(m)
	case *msg.Rules:
		d.setRules(m)
	case *msg.PortsChanged:
		d.portsChanged(m)
	case *msg.Kill:
		d.kill(m)
	case *msg.Vacate:
		d.vacate(m)
	case *msg.Farewell:
		d.farewell(m)
	case *node.Gone:
		d.childGone(m.Child)
	case *msg.Inspect:
		m.Reply.Send(d.report())
	case *msg.ListResources:
		d.listResources(m)
	case *actor.Stopped:
		d.backlog.timer.Stop()
		d.grace.timer.Stop()
		for client := range d.agents.byClient {
			d.closeUmad(client)
		}
		for _, c := range d.conns {
			if c.timewait != nil {
				c.timewait.Stop()
			}
		}
	}
}

func (d *device) spawnPort(i int) {
	d.ports[i].actor = port.Spawn(d.ctx, port.Config{
		Device: d.Info, Attr: d.attr, Rules: d.Rules, Driver: d.Driver, Num: ib.PortNum(i + 1), Restarts: d.ports[i].restarts, Log: d.stackLog,
	})
}

// execute has the driver carry out a command, and then calls then here.
func (d *device) execute(c plugins.Command, then func(host.Reply)) {
	d.Driver.Send(&msg.DriverCall{Request: host.Execute{Command: c}, Reply: node.Then(d.self, then)})
}

func (d *device) holdingsOf(client node.Ref) *holdings {
	h := d.clients[client]
	if h == nil {
		h = &holdings{conns: map[mad.CommID]*conn{}, services: map[msg.Owner]mad.ServiceID{}}
		d.clients[client] = h
	}
	return h
}

func (d *device) releaseClient(m *msg.ReleaseClient) {
	h := d.holdingsOf(m.Client)
	delete(d.clients, m.Client)
	d.closeUmad(m.Client)
	for owner, service := range h.services {
		d.removeListener(&msg.RemoveListener{Owner: owner, Service: service})
	}
	waiting := node.NewGroup(func() { m.Reply.Send(msg.Done{}) })
	for _, c := range h.conns {
		destroyed := waiting.Add()
		d.call(c, &msg.Destroy{Silent: m.Silent}, node.Then(d.self, func(msg.ConnResult) { destroyed() }))
	}
	if p := h.process; p != nil && p.isLast() {
		d.Root.Send(&msg.Leftovers{Client: m.Client, Objects: p.context.census()})
		p.context.close(waiting.Add())
	} else if p != nil {
		p.leave(waiting.Add())
	}
	waiting.Close()
}

func (d *device) report() msg.Report {
	r := msg.Report{Actors: []abi.Actor{{
		Path: d.Info.Name, Kind: abi.KindDevice, State: "ACTIVE", Restarts: d.Restarts,
		Detail: fmt.Sprintf("%s, %v, %d QPs", d.Info.Driver, d.Info.Attr.GUID, len(d.qps)),
	}}}
	for _, p := range d.ports {
		r.Next = append(r.Next, p.actor)
	}
	for _, c := range d.children {
		state, _ := d.table.Conn(c.id)
		r.Actors = append(r.Actors, abi.Actor{
			Path: d.Info.ConnPath(c.id), Kind: abi.KindCMID, State: state.State().String(),
			Detail: fmt.Sprintf("QP %d to QP %d at %v", state.LocalQPN(), state.RemoteQPN(), state.Path().RemoteGID.Addr()),
		})
	}
	return r
}
