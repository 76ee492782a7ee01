// Package root is the stack's top actor. It owns the address table, the
// RDMA-CM port spaces and the fault rules, and is the parent of drivers, devices and clients.
package root

import (
	"cmp"
	"maps"
	"math/rand/v2"
	"os"
	"slices"

	"github.com/verbena-rdma/verbena/actors/internal/device"
	"github.com/verbena-rdma/verbena/actors/internal/sysfs"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/fault/judge"
	"github.com/verbena-rdma/verbena/plugins/eventloop"

	"github.com/asynkron/protoactor-go/actor"
	"go.uber.org/zap"

	"github.com/verbena-rdma/verbena/actors/internal/client"
	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/actors/internal/node"
	"github.com/verbena-rdma/verbena/actors/internal/timeline"
	"github.com/verbena-rdma/verbena/plugins"
)

// Config is what the root starts with.
type Config struct {
	// Loop runs every actor, and must outlast the drivers' processes.
	Loop *eventloop.Loop
	// SocketDir is where drivers put their sockets.
	SocketDir string
	// Capture is where drivers record packets, or nil.
	Capture *os.File
	Log     *zap.Logger
	// Background runs work that may block.
	Background func(func())
	// View, unless it is nil, is kept in step with the devices.
	View *sysfs.View
	// Seed is nil unless the user has chosen one.
	Seed      *uint64
	TimeScale float64
	// LastReport, unless it is nil, must have room for what the root leaves there.
	LastReport chan<- *abi.Report
}

type root struct {
	Config
	self     node.Ref
	ctx      actor.Context
	timeline node.Ref

	drivers map[string]*driverChild
	// slots holds the configured devices, present or not, by name.
	slots      map[string]*slot
	order      []*slot
	lastDevice plugins.DeviceID
	// unburied are the dead devices that their drivers have yet to let go of.
	unburied  map[*msg.Device]device.Remains
	publisher publisher
	// scoped are the files of programs that see one device. They outlast its
	// slot, since a reload may bring it back.
	scoped map[msg.Scope]*sysfs.View

	clients    map[node.ID]*clientChild
	scopes     map[node.Ref]msg.Scope
	lastClient client.Number
	ports      portTable

	rules map[judge.ID]*rule
	// retired are the latest rules to have been removed.
	retired  []*rule
	lastRule judge.ID
	inForce  *msg.Rules
	// report has what has ended: errors, leaks, and the traffic of dead devices.
	report abi.Report
}

// Spawn starts the root. Stopping it stops every actor.
func Spawn(system *actor.ActorSystem, c Config) node.Ref {
	// A chosen seed is short, since people copy it.
	report := abi.Report{Seed: *cmp.Or(c.Seed, new(uint64(rand.Uint32()))), TimeScale: cmp.Or(c.TimeScale, 1)}
	return node.SpawnTop(system, c.Loop, c.Log, func(self node.Ref) actor.Actor {
		return &root{
			Config: c, self: self, drivers: map[string]*driverChild{}, slots: map[string]*slot{},
			clients: map[node.ID]*clientChild{}, scoped: map[msg.Scope]*sysfs.View{}, scopes: map[node.Ref]msg.Scope{}, ports: newPortTable(),
			unburied: map[*msg.Device]device.Remains{}, rules: map[judge.ID]*rule{}, report: report,
		}
	})
}

func (r *root) Receive(ctx actor.Context) {
	switch m := ctx.Message().(type) {
	case *actor.Started:
		r.ctx, r.timeline = ctx, timeline.Spawn(ctx, r.Log)
	case *msg.AddDevice:
		r.addDevice(m)
	case *msg.ListDevices:
		r.listDevices(m)
	case *msg.ListResources:
		m.Reply.Send(msg.Resources{Next: r.holdersOf(m.Device)})
	case *msg.OpenView:
		r.openView(m)
	case *msg.ReadTables:
		r.readTables(m)
	case *msg.DriverLost:
		r.driverLost(m.Name)
	case *msg.DriverReset:
		r.resetDriver(m.Name)
	case *msg.DeviceEvent:
		r.deviceEvent(m.Driver, m.Event)
	case *msg.NewClient:
		m.Reply.Send(r.newClient(m))
	case *msg.DropClient:
		r.dropClient(m)
	case *msg.Bind:
		m.Reply.Send(r.bind(m))
	case *msg.Listen:
		r.listen(m)
	case *msg.Unbind:
		r.unbind(m.Owner)
	case *msg.Record:
		r.timeline.Offer(m)
	case *msg.ReadTimeline:
		r.timeline.Send(m)
	case *node.Gone:
		r.childGone(m.Child)
	case *msg.Inspect:
		m.Reply.Send(r.inspect())
	case *actor.Stopped:
		r.stopped()
	default:
		r.receiveFault(m)
	}
}

func (r *root) receiveFault(m node.Message) {
	switch m := m.(type) {
	case *msg.AddRule:
		name, err := r.addRule(m.Rule)
		m.Reply.Send(msg.Named{Names: []string{name}, Err: err})
	case *msg.RemoveRule:
		r.removeRule(m)
	case *msg.Act:
		r.command(m)
	case *msg.Consult:
		r.judge(m)
	case *msg.DriverNotice:
		r.driverNotice(m)
	case *msg.Leftovers:
		r.leftovers(m)
	case *msg.ReadReport:
		r.readReport(m)
	default:
		r.receiveReload(m)
	}
}

// stopped runs after every child has stopped.
func (r *root) stopped() {
	if r.LastReport != nil {
		r.LastReport <- r.currentReport()
	}
	for _, s := range r.present() {
		s.remains.Announce()
		s.remains.Release()
	}
	for _, remains := range r.unburied {
		remains.Release()
	}
	for _, each := range r.rules {
		if each.timer != nil {
			each.timer.Stop()
		}
	}
}

func (r *root) childGone(child node.ID) {
	if c := r.clients[child]; c != nil {
		r.clientGone(c)
		return
	}
	for _, s := range r.slots {
		if s.device != nil && s.device.Actor.ID() == child {
			r.deviceGone(s)
			return
		}
	}
}

// inspect lists the drivers last, so that whoever asks each actor in turn sees
// the effect of everything that was under way when it began.
func (r *root) inspect() (report msg.Report) {
	for _, c := range r.clients {
		if c.releasing == nil {
			report.Next = append(report.Next, c.actor)
		}
	}
	for _, s := range r.ordered() {
		if s.device != nil {
			report.Next = append(report.Next, s.device.Actor)
		} else {
			report.Actors = append(report.Actors, r.absent(s))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(r.drivers)) {
		report.Next = append(report.Next, r.drivers[name].actor)
	}
	return report
}

// absent describes a device that has no actor at present.
func (r *root) absent(s *slot) abi.Actor {
	row := abi.Actor{Path: s.config.Spec.Name, Kind: abi.KindDevice, State: "FAILED", Restarts: s.restarts}
	switch {
	case s.unplugged:
		row.State = "UNPLUGGED"
	case r.driverOf(s).lost:
		row.Detail = "its driver has been given up on"
	case s.busy:
		row.State = "STARTING"
	case s.failure != nil:
		row.Detail = s.failure.Error()
	}
	return row
}
