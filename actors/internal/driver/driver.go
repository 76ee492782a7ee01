// Package driver is the actor driver/NAME. It owns one subprocess, and hides
// that process's deaths from the other actors: a successor is told all that
// lasts, and then given the calls that were never answered.
package driver

import (
	"fmt"
	"maps"
	"os"
	"slices"

	"github.com/asynkron/protoactor-go/actor"
	"go.uber.org/zap"

	"github.com/verbena-rdma/verbena/actors/internal/capture"
	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/actors/internal/node"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/plugins"
	"github.com/verbena-rdma/verbena/plugins/eventloop"
	"github.com/verbena-rdma/verbena/plugins/host"
)

// Config is what a driver's actor starts with.
type Config struct {
	Loop      *eventloop.Loop
	Root      node.Ref
	Program   host.Program
	Recovery  msg.Recovery
	TimeScale float64
	Rules     *msg.Rules
	SocketDir string
	// Capture may be nil. It stays the stack's.
	Capture *capture.File
	Log     *zap.Logger
	// Background runs work that may block, and that the stack waits for as
	// it closes.
	Background func(func())
}

type endpoint struct {
	device plugins.DeviceID
	port   ib.PortNum
}

type callID uint64

type driver struct {
	Config
	self node.Ref
	path string

	state  *os.File
	ledger host.Ledger
	// unanswered are the calls that a successor must be given, by their order.
	unanswered map[callID]*msg.DriverCall
	lastCall   callID
	eventsSeen uint64
	rules      givenRules

	names  map[plugins.DeviceID]string
	routes map[endpoint]node.Ref
	outbox outbox
	// dropped counts the datagrams lost here, to a backlog or a restart.
	dropped uint64

	life
	watchdog watchdog
	// handover is nil unless the process is being replaced on purpose.
	handover *handover
}

type (
	answered struct {
		call callID
		// madsBefore counts those that the process was given before the call.
		madsBefore uint64
		reply      host.Reply
	}
	raised struct{ event plugins.Event }
)

// Spawn starts a driver's actor, which starts its process.
func Spawn(parent actor.Context, c Config) node.Ref {
	path := "driver/" + c.Program.Name
	c.Log = c.Log.Named(path)
	return node.Spawn(parent, c.Log, func(self node.Ref) actor.Actor {
		return &driver{
			Config: c, self: self, path: path, unanswered: map[callID]*msg.DriverCall{},
			names: map[plugins.DeviceID]string{}, routes: map[endpoint]node.Ref{},
			life: life{stopping: make(chan struct{})},
		}
	})
}

func (d *driver) Receive(ctx actor.Context) {
	switch m := ctx.Message().(type) {
	case *actor.Started:
		d.setRules(d.Rules)
		d.start()
	case *relaunch:
		d.launch()
	case *launched:
		d.launched(m.process, m.start)
	case *exited:
		d.exited(m.cause)
	case *msg.DriverCall:
		d.call(m)
	case *answered:
		d.answered(m)
	case *msg.Attach:
		d.routes[endpoint{m.Device, m.Port}] = m.Actor
	case *msg.Transmit:
		d.transmit(m)
	case *msg.Arrival:
		d.dropped += m.LostBefore
		if port, ok := d.routes[endpoint{m.Datagram.Device, m.Datagram.Port}]; !ok || m.Datagram.Port == 0 || !port.Offer(m) {
			d.dropped++
		}
	case *raised:
		d.raised(m.event)
	case *msg.DriverNotice:
		if device, ok := d.routes[endpoint{device: m.Notice.Device}]; !ok || !device.Offer(m) || m.Notice.Rule == 0 {
			d.Root.Offer(m)
		}
	case *confirm:
		d.confirm()
	case *watchdogTick:
		d.tick(m)
	case *msg.Kill:
		d.kill(m)
	case *msg.ChangeDriver:
		d.change(m)
	case *msg.Rules:
		d.setRules(m)
	case *msg.Inspect:
		d.inspect(m.Reply)
	case *actor.Stopped:
		d.stop()
	}
}

func (d *driver) call(m *msg.DriverCall) {
	if d.failure != nil {
		m.Reply.Send(host.Reply{Err: d.failure})
		return
	}
	d.lastCall++
	d.unanswered[d.lastCall] = m
	if d.process != nil {
		d.submit(d.lastCall)
	}
}

func (d *driver) submit(id callID) {
	self, madsBefore := d.self, d.outbox.count()
	d.process.Submit(d.unanswered[id].Request, func(r host.Reply) { self.Send(&answered{id, madsBefore, r}) })
}

func (d *driver) answered(m *answered) {
	call := d.unanswered[m.call]
	if call == nil {
		return // The driver was given up on meanwhile.
	}
	delete(d.unanswered, m.call)
	d.watchdog.silent = 0
	if m.reply.Err == nil {
		d.outbox.settle(m.madsBefore)
		d.ledger.Record(call.Request)
		switch r := call.Request.(type) {
		case host.AddDevice:
			d.names[r.Spec.ID], d.served = r.Spec.Name, true
		case host.RemoveDevice:
			delete(d.names, r.Device)
			maps.DeleteFunc(d.routes, func(e endpoint, _ node.Ref) bool { return e.device == r.Device })
		}
	}
	call.Reply.Send(m.reply)
}

// callsInOrder returns the unanswered calls, oldest first.
func (d *driver) callsInOrder() []callID {
	return slices.Sorted(maps.Keys(d.unanswered))
}

func (d *driver) raised(e plugins.Event) {
	d.eventsSeen = max(d.eventsSeen, e.Serial)
	if e.Type.OfPort() || e.Type == ib.EventDeviceFatal {
		d.Root.Send(&msg.DeviceEvent{Driver: d.Program.Name, Event: e})
	} else if device, ok := d.routes[endpoint{device: e.Device}]; ok {
		device.Send(&msg.DriverEvent{Event: e})
	}
}

func (d *driver) inspect(reply node.Reply[msg.Report]) {
	row := abi.Actor{Path: d.path, Kind: abi.KindDriver, State: "STARTING", Restarts: d.restarts}
	switch {
	case d.failure != nil:
		row.State, row.Detail = "FAILED", d.failure.Error()
	case d.process != nil:
		row.State, row.PID = "RUNNING", d.process.PID()
	}
	report := msg.Report{Actors: []abi.Actor{row}, Counters: map[string]map[string]uint64{d.path: {"drops/mad_undelivered": d.dropped}}}
	d.call(&msg.DriverCall{Request: host.Counters{}, Reply: node.Then(d.self, func(r host.Reply) {
		for _, c := range r.Counters {
			if name, ok := d.names[c.Device]; ok {
				report.Counters[fmt.Sprintf("%s/port/%d", name, c.Port)] = c.Values
			}
		}
		reply.Send(report)
	})})
}
