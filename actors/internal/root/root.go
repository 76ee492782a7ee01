// Package root is the stack's top actor. It is the parent of drivers, devices and
// clients, and has a part for each of its jobs.
package root

import (
	"cmp"
	"maps"
	"math/rand/v2"
	"slices"

	"github.com/asynkron/protoactor-go/actor"
	"go.uber.org/zap"

	"github.com/verbena-rdma/verbena/actors/internal/capture"
	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/actors/internal/node"
	"github.com/verbena-rdma/verbena/actors/internal/sysfs"
	"github.com/verbena-rdma/verbena/actors/internal/timeline"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/fault/judge"
	"github.com/verbena-rdma/verbena/plugins/eventloop"
)

// Config is what the root starts with.
type Config struct {
	// Loop runs every actor, and must outlast the drivers' processes.
	Loop *eventloop.Loop
	// SocketDir is where drivers put their sockets.
	SocketDir string
	// Capture is where drivers record packets, or nil.
	Capture *capture.File
	Log     *zap.Logger
	// Background runs work that may block.
	Background func(func())
	// View, unless it is nil, is kept in step with the devices.
	View *sysfs.View
	// Seed is nil unless the user has chosen one.
	Seed           *uint64
	TimeScale      float64
	Sanitized, Pin bool
	// LastReport, unless it is nil, must have room for what the root leaves there.
	LastReport chan<- *abi.Report
}

type root struct {
	Config
	self     node.Ref
	ctx      actor.Context
	timeline node.Ref
	troubles troubleBook

	devices    deviceTable
	links      linkChanger
	clients    clientTable
	addresses  addressTable
	neighbours neighbourResolver
	interfaces interfaceFollower
	rules      ruleBook
	injector   injector
	programs   programSignaller
	reporter   reporter
	publisher  publisher
	reloader   reloader
}

func newRoot(c Config, self node.Ref) *root {
	r := &root{Config: c, self: self}
	r.devices = deviceTable{root: r, drivers: map[string]*driverChild{}, slots: map[string]*slot{}, lives: map[*msg.Device]*life{}}
	r.clients = clientTable{root: r, byID: map[node.ID]*clientChild{}}
	r.addresses = addressTable{root: r, ports: newPortTable()}
	r.neighbours = neighbourResolver{root: r, pending: map[msg.Owner]*resolution{}}
	r.interfaces = interfaceFollower{root: r}
	r.rules = ruleBook{root: r, byID: map[judge.ID]*rule{}}
	r.troubles = troubleBook{root: r, byKind: map[abi.TroubleKind][]*abi.Trouble{}}
	// A chosen seed is short, since people copy it.
	r.reporter = reporter{root: r, ended: abi.Report{Seed: *cmp.Or(c.Seed, new(uint64(rand.Uint32()))), TimeScale: cmp.Or(c.TimeScale, 1)}}
	r.publisher = publisher{root: r, scoped: map[msg.Scope]*sysfs.View{}}
	r.programs = programSignaller{root: r, stopped: map[processKey]*stoppedProcess{}}
	r.links, r.injector, r.reloader = linkChanger{r}, injector{r}, reloader{r}
	return r
}

// Spawn starts the root. Stopping it stops every actor.
func Spawn(system *actor.ActorSystem, c Config) node.Ref {
	return node.SpawnTop(system, c.Loop, c.Log, func(self node.Ref) actor.Actor { return newRoot(c, self) })
}

func (r *root) Receive(ctx actor.Context) {
	switch m := ctx.Message().(type) {
	case *actor.Started:
		r.ctx, r.timeline = ctx, timeline.Spawn(ctx, r.Log)
	case *msg.AddDevice:
		r.devices.add(m)
	case *msg.ListDevices:
		r.publisher.listDevices(m)
	case *msg.ListResources:
		m.Reply.Send(msg.Resources{Next: r.clients.holdersOf(m.Device)})
	case *msg.ListHoldings:
		m.Reply.Send(msg.Holdings{Next: r.clients.holders()})
	case *msg.OpenView:
		r.publisher.openView(m)
	case *msg.ShowCounters:
		r.publisher.showCounters(m)
	case *msg.ReadTables:
		r.devices.readTables(m)
	case *msg.DriverLost:
		r.devices.driverLost(m.Name)
	case *msg.DriverReset:
		r.devices.resetDriver(m.Name)
	case *msg.DeviceEvent:
		r.links.deviceEvent(m.Driver, m.Event)
	case *msg.NewClient:
		m.Reply.Send(r.clients.add(m))
	case *msg.DropClient:
		r.clients.drop(m)
	case *msg.Bind:
		m.Reply.Send(r.addresses.bind(m, r.clients.scopeOf(m.Owner.Client)))
	case *msg.ResolveNeighbour:
		r.neighbours.resolve(m)
	case *msg.SetBindOptions:
		r.addresses.ports.setOptions(m)
	case *msg.Listen:
		r.addresses.listen(m)
	case *msg.Unbind:
		r.addresses.unbind(m.Owner)
	case *msg.Trouble:
		r.troubles.add(m)
	case *msg.Record:
		r.timeline.Offer(m)
	case *msg.ReadTimeline:
		r.timeline.Send(m)
	case *msg.AddRule:
		name, err := r.rules.add(m.Rule)
		m.Reply.Send(msg.Named{Names: []string{name}, Err: err})
	case *msg.RemoveRule:
		r.rules.remove(m)
	case *msg.Act:
		r.injector.command(m)
	case *msg.Consult:
		r.rules.judge(m)
	case *msg.DriverNotice:
		r.rules.driverNotice(m)
	case *msg.Leftovers:
		r.reporter.leftovers(m)
	case *msg.ReadReport:
		r.reporter.read(m)
	case *msg.RemoveDevice:
		r.reloader.removeDevice(m)
	case *msg.StopIdleDrivers:
		r.reloader.stopIdleDrivers(m)
	case *msg.ChangeDriver:
		r.reloader.changeDriver(m)
	case *msg.SetFileRules:
		// The drivers forget a rule's tally along with the rule.
		r.reporter.gather(func() { m.Reply.Send(r.rules.setFileRules(m)) })
	case *msg.LogLevelChanged:
		r.reloader.setLogLevel(m)
	case *msg.AwaitRemoval:
		r.devices.afterRemoval(m.Device, func() { m.Reply.Send(msg.Done{}) })
	case *node.Gone:
		r.childGone(m.Child)
	case *msg.Inspect:
		m.Reply.Send(r.inspect())
	case *actor.Stopped:
		r.stopped()
	}
}

// stopped runs after every child has stopped.
func (r *root) stopped() {
	if r.LastReport != nil {
		r.LastReport <- r.reporter.current()
	}
	for _, d := range r.devices.live() {
		r.devices.lives[d].Announce()
	}
	for _, l := range r.devices.lives {
		l.Release()
	}
	for _, each := range r.rules.byID {
		each.stopTimers()
	}
	r.programs.continueAll()
	r.neighbours.timer.Stop()
	r.publisher.recount.Stop()
	r.interfaces.stop()
}

func (r *root) childGone(child node.ID) {
	if c := r.clients.byID[child]; c != nil {
		r.clients.gone(c)
		return
	}
	for _, s := range r.devices.slots {
		if s.device != nil && s.device.Actor.ID() == child {
			r.devices.gone(s)
			return
		}
	}
}

// inspect lists the drivers last, so that whoever asks each actor in turn sees
// the effect of everything that was under way when it began.
func (r *root) inspect() (report msg.Report) {
	for _, c := range r.clients.byID {
		if !c.stopped {
			report.Next = append(report.Next, c.actor)
		}
	}
	for _, s := range r.devices.ordered() {
		if s.device != nil {
			report.Next = append(report.Next, s.device.Actor)
		} else {
			report.Actors = append(report.Actors, r.devices.absent(s))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(r.devices.drivers)) {
		report.Next = append(report.Next, r.devices.drivers[name].actor)
	}
	return report
}
