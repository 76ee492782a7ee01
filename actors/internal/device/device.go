// Package device is the actor DEV, and the parent of the device's ports and
// cm_ids. Like a device of Linux's it has three clients, each in a package of
// its own: uverbs, the connection manager, and umad.
package device

import (
	"fmt"

	"github.com/asynkron/protoactor-go/actor"
	"go.uber.org/zap"

	"github.com/verbena-rdma/verbena/actors/internal/device/agents"
	"github.com/verbena-rdma/verbena/actors/internal/device/ibcm"
	"github.com/verbena-rdma/verbena/actors/internal/device/shared"
	"github.com/verbena-rdma/verbena/actors/internal/device/uverbs"
	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/actors/internal/node"
	"github.com/verbena-rdma/verbena/actors/internal/port"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/fault"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/umad"
)

// Config is what a device's actor starts with.
type Config = shared.Config

// Remains is what a device leaves to its parent.
type Remains = uverbs.Remains

type device struct {
	shared.Device
	stackLog *zap.Logger
	verbs    *uverbs.Device
	cm       *ibcm.Manager
	agents   *agents.Agents
	kills    map[node.ID]pendingKill
}

// Spawn starts a device's actor, and has the driver send it the device's events.
func Spawn(parent actor.Context, c Config) Remains {
	d := &device{stackLog: c.Log, kills: map[node.ID]pendingKill{}}
	c.Log = c.Log.Named(c.Info.Name)
	node.Spawn(parent, c.Log, func(self node.Ref) actor.Actor {
		c.Info.Actor = self
		d.Device = shared.Device{Config: c, Self: self, Attr: &c.Info.Attr, Ports: make([]shared.Port, len(c.Info.Attr.Ports))}
		d.verbs = uverbs.New(&d.Device)
		d.cm, d.agents = ibcm.New(&d.Device, d.verbs.Connected), agents.New(&d.Device)
		return d
	})
	c.Driver.Send(&msg.Attach{Device: c.Info.ID, Actor: c.Info.Actor})
	return d.verbs.Remains()
}

func (d *device) Receive(ctx actor.Context) {
	switch m := ctx.Message().(type) {
	case *actor.Started:
		d.Context = ctx
		for i := range d.Ports {
			d.spawnPort(ib.PortNum(i + 1))
		}
	case *msg.OpenContext:
		d.verbs.OpenContext(m)
	case *msg.Verb:
		d.verbs.Verb(m)
	case *msg.CloseChannel:
		d.verbs.CloseChannel(m)
	case *msg.DriverEvent:
		d.verbs.DriverEvent(m.Event)
	case *msg.ListResources:
		d.verbs.ListResources(m)
	case *msg.ListHoldings:
		m.Reply.Send(msg.Holdings{Holdings: d.verbs.Holdings()})
	case *msg.ReceivedMAD:
		if umad.IsCM(&m.MAD) {
			d.cm.Receive(m)
		} else {
			d.agents.Receive(m)
		}
	case *msg.UmadCall:
		m.Reply.Send(d.agents.Call(m))
	case *msg.ConnCall:
		d.cm.Call(m)
	case *msg.ConnStep:
		d.cm.Step(m)
	case *msg.TimerDue:
		d.cm.TimerDue(m)
	case *msg.Consult:
		d.Root.Send(d.cm.Label(*m))
	case *msg.DriverNotice:
		d.Root.Send(d.verbs.LabelNotice(*m))
	case *msg.Raise:
		m.Reply.Send(d.verbs.Raise(m))
	case *msg.AddListener:
		d.cm.AddListener(m)
	case *msg.ListenIBCM:
		d.cm.Listen(m)
	case *msg.Backlog:
		d.cm.SetBacklog(m)
	case *msg.RemoveListener:
		d.cm.RemoveListener(m)
	case *msg.ReleaseClient:
		d.releaseClient(m)
	case *msg.Rules:
		d.setRules(m)
	case *msg.PortsChanged:
		d.portsChanged(m)
	case *msg.Kill:
		d.kill(m)
	case *msg.DisconnectPorts:
		d.disconnectPorts(m)
	case *msg.DisconnectAll:
		d.cm.DisconnectAll()
		d.afterPorts(func() { m.Reply.Send(msg.Done{}) })
	case *node.Gone:
		d.childGone(m.Child)
	case *msg.Inspect:
		m.Reply.Send(d.report())
	case *actor.Stopped:
		d.Pipes.Stop()
		d.agents.Stop()
		d.cm.Stop()
	}
}

func (d *device) spawnPort(num ib.PortNum) {
	p := d.Port(num)
	p.Actor = port.Spawn(d.Context, port.Config{Device: d.Info, Attr: d.Attr, Rules: d.Rules, Driver: d.Driver, Num: num, Restarts: p.Restarts, Log: d.stackLog})
}

func (d *device) releaseClient(m *msg.ReleaseClient) {
	released := node.NewGroup(func() { m.Reply.Send(msg.Done{}) })
	d.agents.Release(m.Client)
	d.cm.Release(m.Client, m.Silent, released)
	d.verbs.Release(m.Client, released.Add())
	released.Close()
}

func (d *device) tellPorts(m node.Message) {
	for i := range d.Ports {
		d.Ports[i].Actor.Send(m)
	}
}

func (d *device) setRules(rules *msg.Rules) {
	concernsIDs := len(d.Rules.Of(fault.State))+len(rules.Of(fault.State)) > 0
	d.Rules = rules
	d.verbs.RulesChanged()
	if d.tellPorts(rules); concernsIDs {
		d.cm.TellAll(rules)
	}
}

// portsChanged has the children work with the new attributes, and tells programs.
func (d *device) portsChanged(m *msg.PortsChanged) {
	d.Attr = m.Attr
	d.tellPorts(m)
	d.cm.TellAll(m)
	for _, e := range m.Events {
		d.verbs.Broadcast(e.Type, e.Port)
	}
	m.Reply.Send(msg.Done{})
}

// afterPorts calls then once the ports have passed on all that they were given.
func (d *device) afterPorts(then func()) {
	passed := node.NewGroup(then)
	for i := range d.Ports {
		done := passed.Add()
		node.Request(d.Self, d.Ports[i].Actor, func(r node.Reply[msg.Report]) node.Message { return &msg.Inspect{Reply: r} },
			func(msg.Report, error) { done() })
	}
	passed.Close()
}

func (d *device) report() msg.Report {
	r := msg.Report{Actors: []abi.Actor{{
		Path: d.Info.Name, Kind: abi.KindDevice, State: "ACTIVE", Restarts: d.Restarts,
		Detail: fmt.Sprintf("%s, %v, %d QPs", d.Info.Driver, d.Info.Attr.GUID, d.verbs.QPCount()),
	}}}
	for i := range d.Ports {
		p := &d.Ports[i]
		p.Actor.Send(new(p.Counts))
		r.Next = append(r.Next, p.Actor)
	}
	r.Actors = d.cm.AppendActors(r.Actors)
	return r
}
