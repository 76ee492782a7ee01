// Package port is the actor DEV/port/N. It owns QP 1: every management
// datagram passes through it, both ways, and meets
// the CM fault rules here.
package port

import (
	"cmp"
	"fmt"
	"maps"

	"github.com/asynkron/protoactor-go/actor"
	"go.uber.org/zap"

	"github.com/verbena-rdma/verbena/actors/internal/intercept"
	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/actors/internal/node"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/cm"
	"github.com/verbena-rdma/verbena/core/fault"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/mad"
	"github.com/verbena-rdma/verbena/core/packet"
	"github.com/verbena-rdma/verbena/plugins"
)

// Config is what a port's actor starts with.
type Config struct {
	Device   *msg.Device
	Attr     *ib.DeviceAttr
	Rules    *msg.Rules
	Driver   node.Ref
	Num      ib.PortNum
	Restarts int
	Log      *zap.Logger
}

type port struct {
	Config
	self   node.Ref
	path   string
	attr   *ib.PortAttr
	counts msg.PortCounts
	// dropped counts the datagrams that the device or the driver was too busy for.
	dropped                 uint64
	lostToRules, lostToLink uint64

	line intercept.Line
	// overtaken holds the message, each way, that waits for the next to pass.
	overtaken map[fault.Direction]*datagram
	delayed   int
}

// Spawn starts a port's actor, and has the driver send it the port's datagrams.
func Spawn(parent actor.Context, c Config) node.Ref {
	path := c.Device.PortPath(c.Num)
	c.Log = c.Log.Named(path)
	self := node.Spawn(parent, c.Log, func(self node.Ref) actor.Actor {
		return &port{Config: c, self: self, path: path, attr: c.Attr.Port(c.Num), overtaken: map[fault.Direction]*datagram{}}
	})
	c.Driver.Send(&msg.Attach{Device: c.Device.ID, Port: c.Num, Actor: self})
	return self
}

func (p *port) Receive(ctx actor.Context) {
	switch m := ctx.Message().(type) {
	case *msg.SendMAD:
		p.admit(datagram{direction: fault.TX, addr: m.To, mad: m.MAD, remoteQP: m.RemoteQP, conn: m.Conn, qp: m.QP, labels: m.Labels})
	case *msg.Arrival:
		p.admit(datagram{direction: fault.RX, addr: p.sender(&m.Datagram), mad: m.Datagram.MAD, remoteQP: m.Datagram.RemoteQP})
	case *msg.PortCounts:
		p.counts = *m
	case *msg.Inspect:
		// Whoever waits for the answer waits for the messages before it too.
		p.line.Do(func() { m.Reply.Send(p.report()) })
	case *msg.Rules:
		p.Rules = m
	case *msg.PortsChanged:
		p.attr = m.Attr.Port(p.Num)
	}
}

// pass takes a message to the wire, or to the device.
func (p *port) pass(m datagram) {
	switch {
	case p.attr.State == ib.PortDown:
		p.lostToLink++
	case m.direction == fault.TX:
		p.send(m.addr, cmp.Or(m.remoteQP, ib.GSIQPN), &m.mad)
	default:
		p.trace("received", m.addr.RemoteGID, &m.mad)
		if !p.Device.Actor.Offer(&msg.ReceivedMAD{MAD: m.mad, From: m.addr, RemoteQP: m.remoteQP}) {
			p.dropped++
		}
	}
}

func (p *port) send(to cm.Addr, qp ib.QPN, m *mad.MAD) {
	p.trace("sent", to.RemoteGID, m)
	if int(to.PKeyIndex) >= len(p.attr.PKeys) {
		p.dropped++ // The table has shrunk. No other partition may stand in.
		return
	}
	pkey := p.attr.PKeys[to.PKeyIndex]
	if !p.Driver.Offer(&msg.Transmit{Datagram: plugins.Datagram{
		Device: p.Device.ID, Port: p.Num, RemoteQP: qp, PKey: pkey, MAD: *m,
		Route: packet.Route{
			Source: to.LocalGID, Dest: to.RemoteGID, FlowLabel: to.FlowLabel, SLID: to.LocalLID, DLID: to.RemoteLID,
			TrafficClass: to.TrafficClass, HopLimit: to.HopLimit, SL: to.SL,
		},
	}}) {
		p.dropped++
	}
}

// sender returns the way back to whoever sent a datagram.
func (p *port) sender(d *plugins.Datagram) cm.Addr {
	r := d.Route
	pkeyIndex, _ := p.attr.PKeyIndex(d.PKey) // The driver has checked the key.
	return cm.Addr{
		Port: p.Num, LocalGID: r.Dest, RemoteGID: r.Source, FlowLabel: r.FlowLabel, LocalLID: r.DLID, RemoteLID: r.SLID,
		PKeyIndex: pkeyIndex, SL: r.SL, TrafficClass: r.TrafficClass,
		// What is left of the request's hop limit need not get a reply back.
		HopLimit: cm.DefaultHopLimit,
	}
}

func (p *port) trace(what string, peer ib.GID, m *mad.MAD) {
	if entry := p.Log.Check(zap.DebugLevel, what); entry != nil {
		entry.Write(zap.Stringer("mad", m.Attribute()), zap.Stringer("peer", peer.Addr()))
	}
}

func (p *port) report() msg.Report {
	counters := maps.Collect(p.counts.CM.All())
	counters["drops/cm_backlog"], counters["drops/cm_fault"], counters["drops/cm_link_down"] = p.dropped+p.counts.Dropped, p.lostToRules, p.lostToLink
	row := abi.Actor{Path: p.path, Kind: abi.KindPort, State: p.attr.State.String(), Restarts: p.Restarts}
	if addresses := p.attr.Addresses(); len(addresses) > 0 {
		row.Detail = fmt.Sprintf("%v, MTU %d", addresses[len(addresses)-1], p.attr.MTU.Bytes())
	}
	return msg.Report{Actors: []abi.Actor{row}, Counters: map[string]map[string]uint64{p.path: counters}}
}
