// Package root is the stack's top actor. It owns the address table and the
// RDMA-CM port spaces, and is the parent of drivers, devices and clients.
package root

import (
	"cmp"
	"maps"
	"os"
	"slices"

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
	// SocketDir is where drivers put their sockets.
	SocketDir string
	// Capture is where drivers record packets, or nil.
	Capture *os.File
	Log     *zap.Logger
	// Background runs work that may block.
	Background func(func())
}

type root struct {
	Config
	self     node.Ref
	ctx      actor.Context
	timeline node.Ref

	drivers map[string]*driverChild
	// slots holds the configured devices, present or not, by name.
	slots      map[string]*slot
	lastDevice plugins.DeviceID

	clients    map[node.ID]*clientChild
	lastClient client.Number
	ports      portTable
}

// Spawn starts the root. Stopping it stops every actor.
func Spawn(system *actor.ActorSystem, c Config) node.Ref {
	return node.Spawn(system.Root, c.Log, func(self node.Ref) actor.Actor {
		return &root{
			Config: c, self: self, drivers: map[string]*driverChild{}, slots: map[string]*slot{},
			clients: map[node.ID]*clientChild{}, ports: newPortTable(),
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
		m.Reply.Send(r.devices())
	case *msg.DriverLost:
		r.driverLost(m.Name)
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
	case *msg.ReadTimeline:
		r.timeline.Send(m)
	case *node.Gone:
		r.childGone(m.Child)
	case *msg.Inspect:
		m.Reply.Send(r.report())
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
	if child == r.timeline.ID() {
		r.Log.Error("the timeline's actor has died; stopping the stack")
		r.self.Stop()
	}
	for name, d := range r.drivers {
		if d.actor.ID() == child {
			// With it went the only record of what its process was told.
			r.Log.Error("a driver's actor has died; stopping the stack", zap.String("driver", name))
			r.self.Stop()
		}
	}
}

// devices returns the devices that are present, by number.
func (r *root) devices() (present []*msg.Device) {
	for _, s := range r.slots {
		if s.device != nil {
			present = append(present, s.device)
		}
	}
	slices.SortFunc(present, func(a, b *msg.Device) int { return cmp.Compare(a.Number, b.Number) })
	return present
}

// report lists the drivers last, so that whoever asks each actor in turn sees
// the effect of everything that was under way when it began.
func (r *root) report() (report msg.Report) {
	for _, c := range r.clients {
		if c.releasing == nil {
			report.Next = append(report.Next, c.actor)
		}
	}
	for _, d := range r.devices() {
		report.Next = append(report.Next, d.Actor)
	}
	for _, name := range slices.Sorted(maps.Keys(r.drivers)) {
		report.Next = append(report.Next, r.drivers[name].actor)
	}
	return report
}
