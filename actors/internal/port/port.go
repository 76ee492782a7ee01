// Package port is the actor DEV/port/N. It owns QP 1: every management
// datagram passes through it, both ways, and is counted here.
package port

import (
	"fmt"
	"maps"

	"github.com/asynkron/protoactor-go/actor"
	"go.uber.org/zap"

	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/actors/internal/node"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/cm"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/mad"
	"github.com/verbena-rdma/verbena/core/packet"
	"github.com/verbena-rdma/verbena/plugins"
)

// Config is what a port's actor starts with.
type Config struct {
	Device   *msg.Device
	Driver   node.Ref
	Num      ib.PortNum
	Restarts int
	Log      *zap.Logger
}

type port struct {
	Config
	path     string
	attr     *ib.PortAttr
	counters cm.Counters
	// dropped counts the datagrams that the device or the driver was too busy for.
	dropped uint64
}

// Spawn starts a port's actor, and has the driver send it the port's datagrams.
func Spawn(parent actor.Context, c Config) node.Ref {
	path := c.Device.PortPath(c.Num)
	c.Log = c.Log.Named(path)
	self := node.Spawn(parent, c.Log, func(node.Ref) actor.Actor {
		return &port{Config: c, path: path, attr: c.Device.Attr.Port(c.Num)}
	})
	c.Driver.Send(&msg.Attach{Device: c.Device.ID, Port: c.Num, Actor: self})
	return self
}

func (p *port) Receive(ctx actor.Context) {
	switch m := ctx.Message().(type) {
	case *msg.SendMAD:
		p.send(m.To, &m.MAD)
	case *msg.Arrival:
		p.receive(&m.Datagram)
	case *msg.CountMAD:
		p.counters.Add(m.Count)
	case *msg.Inspect:
		m.Reply.Send(p.report())
	}
}

func (p *port) send(to cm.Addr, m *mad.MAD) {
	p.trace("sent", to.RemoteGID, m)
	if int(to.PKeyIndex) >= len(p.attr.PKeys) {
		p.dropped++ // The table has shrunk. No other partition may stand in.
		return
	}
	pkey := p.attr.PKeys[to.PKeyIndex]
	if !p.Driver.Offer(&msg.Transmit{Datagram: plugins.Datagram{
		Device: p.Device.ID, Port: p.Num, RemoteQP: ib.GSIQPN, PKey: pkey, MAD: *m,
		Route: packet.Route{
			Source: to.LocalGID, Dest: to.RemoteGID, FlowLabel: to.FlowLabel, SLID: to.LocalLID, DLID: to.RemoteLID,
			TrafficClass: to.TrafficClass, HopLimit: to.HopLimit, SL: to.SL,
		},
	}}) {
		p.dropped++
	}
}

func (p *port) receive(d *plugins.Datagram) {
	r := d.Route
	pkeyIndex, _ := p.attr.PKeyIndex(d.PKey) // The driver has checked the key.
	in := &msg.ReceivedMAD{MAD: d.MAD, From: cm.Addr{
		Port: p.Num, LocalGID: r.Dest, RemoteGID: r.Source, FlowLabel: r.FlowLabel, LocalLID: r.DLID, RemoteLID: r.SLID,
		PKeyIndex: pkeyIndex, SL: r.SL, TrafficClass: r.TrafficClass,
		// What is left of the request's hop limit need not get a reply back.
		HopLimit: cm.DefaultHopLimit,
	}}
	p.trace("received", r.Source, &in.MAD)
	if !p.Device.Actor.Offer(in) {
		p.dropped++
	}
}

func (p *port) trace(what string, peer ib.GID, m *mad.MAD) {
	if entry := p.Log.Check(zap.DebugLevel, what); entry != nil {
		entry.Write(zap.Stringer("mad", m.Attribute()), zap.Stringer("peer", peer.Addr()))
	}
}

func (p *port) report() msg.Report {
	counters := maps.Collect(p.counters.All())
	counters["drops/cm_backlog"] = p.dropped
	row := abi.Actor{Path: p.path, Kind: abi.KindPort, State: p.attr.State.String(), Restarts: p.Restarts}
	if n := len(p.attr.GIDs); n > 0 {
		row.Detail = fmt.Sprintf("%v, MTU %d", p.attr.GIDs[n-1].Addr(), p.attr.MTU.Bytes())
	}
	return msg.Report{Actors: []abi.Actor{row}, Counters: map[string]map[string]uint64{p.path: counters}}
}
