// Package node is how Verbena uses protoactor-go. It closes the library's
// traps once, for every actor: a failed actor stops and its parent decides
// what follows, a panic in clean-up cannot break the lifecycle, and news of a
// child's end never overtakes the child's last messages.
package node

import (
	"fmt"
	"log/slog"
	"runtime/debug"

	"github.com/asynkron/protoactor-go/actor"
	"go.uber.org/zap"
	"go.uber.org/zap/exp/zapslog"

	"github.com/verbena-rdma/verbena/plugins/eventloop"
)

// Message is a pointer to a named struct, most of them from package msg. Once
// sent, neither it nor anything that it points to may change.
type Message interface{}

// Gone tells a parent that a child has stopped, however that came about.
type Gone struct{ Child ID }

// ID tells actors apart. None is ever used again.
type ID string

// admissionLimit is how long a mailbox may be before Offer refuses.
const admissionLimit = 1 << 14

// Ref is the way to an actor. It is comparable, and safe on any goroutine.
type Ref struct{ *ref }

type ref struct {
	system  *actor.ActorSystem
	pid     *actor.PID
	mailbox actor.Mailbox
	stopped chan struct{}
	// parent is nil at the top of a tree.
	parent   *actor.PID
	requests requests
}

// ID returns the actor's identity.
func (r Ref) ID() ID { return ID(r.pid.Id) }

// Send queues a message. If the actor has stopped, it is lost.
func (r Ref) Send(m Message) { r.system.Root.Send(r.pid, m) }

// Busy reports whether the actor is too far behind to take work from outsiders.
func (r Ref) Busy() bool { return r.mailbox.UserMessageCount() >= admissionLimit }

// Offer is Send for a message that an outsider can cause without limit. It
// reports false, and drops the message, if the actor is Busy.
func (r Ref) Offer(m Message) bool {
	if r.Busy() {
		return false
	}
	r.Send(m)
	return true
}

// Stop ends the actor after its current message. The others are lost.
func (r Ref) Stop() { r.system.Root.Stop(r.pid) }

// Panic has the actor panic, after the messages that are queued.
func (r Ref) Panic() { Then(r, func(cause deliberate) { panic(cause) }).Send(deliberate{}) }

type deliberate struct{}

// Kill is Panic if panics is set, and otherwise Stop.
func (r Ref) Kill(panics bool) {
	if panics {
		r.Panic()
	} else {
		r.Stop()
	}
}

// Survivor is an actor that outlives a panic, with its mailbox. Others stop.
type Survivor interface {
	// Recover is given the message that was being handled.
	Recover(failed Message)
}

// Stopped closes once the actor and its children have stopped and cleaned up.
func (r Ref) Stopped() <-chan struct{} { return r.stopped }

// NewSystem returns an actor system that logs to log. The library reports
// routine events at Info, so only its warnings get through.
func NewSystem(log *zap.Logger) *actor.ActorSystem {
	core := log.WithOptions(zap.IncreaseLevel(max(log.Level(), zap.WarnLevel))).Core()
	return actor.NewActorSystem(actor.WithLoggerFactory(func(*actor.ActorSystem) *slog.Logger {
		return slog.New(zapslog.NewHandler(core))
	}))
}

var stopOnFailure = actor.NewOneForOneStrategy(0, 0, func(any) actor.Directive { return actor.StopDirective })

// Spawn starts the actor that build returns, as a child of parent and on its
// loop. build runs on the caller's goroutine, and may keep self but not yet use it.
func Spawn(parent actor.Context, log *zap.Logger, build func(self Ref) actor.Actor) Ref {
	return spawn(parent, parent.Actor().(*guarded).dispatcher, log, build)
}

// SpawnTop is Spawn for the top of a tree. All its actors take turns on loop.
// If that is nil each has goroutines of its own, which suits a virtual clock.
func SpawnTop(system *actor.ActorSystem, loop *eventloop.Loop, log *zap.Logger, build func(self Ref) actor.Actor) Ref {
	return spawn(system.Root, dispatcher{loop}, log, build)
}

func spawn(parent actor.SpawnerContext, d dispatcher, log *zap.Logger, build func(self Ref) actor.Actor) Ref {
	self := Ref{&ref{system: parent.ActorSystem(), mailbox: actor.Unbounded()(), stopped: make(chan struct{})}}
	instance := &guarded{Actor: build(self), self: self, log: log, dispatcher: d}
	options := []actor.PropsOption{
		actor.WithMailbox(func() actor.Mailbox { return self.mailbox }),
		actor.WithDispatcher(d),
		actor.WithSupervisor(stopOnFailure),
		actor.WithOnInit(func(ctx actor.Context) { self.pid, self.requests.ctx = ctx.Self(), ctx }),
	}
	if above, hasParent := parent.Actor().(*guarded); hasParent {
		self.parent = above.self.pid
	} else {
		options = append(options, actor.WithGuardian(stopOnFailure))
	}
	parent.Spawn(actor.PropsFromProducer(func() actor.Actor { return instance }, options...))
	return self
}

type dispatcher struct{ loop *eventloop.Loop }

// Throughput is the library's own: how many messages pass between yields.
func (dispatcher) Throughput() int { return 300 }

func (d dispatcher) Schedule(mailbox func()) {
	if d.loop != nil {
		d.loop.Post(mailbox)
	} else {
		go mailbox()
	}
}

// guarded wraps every actor.
type guarded struct {
	actor.Actor
	self       Ref
	log        *zap.Logger
	stopping   bool
	dispatcher dispatcher
}

func (g *guarded) Receive(ctx actor.Context) {
	defer func() {
		if cause := recover(); cause != nil {
			g.panicked(ctx.Message(), cause)
		}
	}()
	// The library goes on delivering while children stop. A child spawned then
	// would never be stopped, and its parent would wait for it for ever.
	if _, last := ctx.Message().(*actor.Stopped); g.stopping && !last {
		return
	}
	switch m := ctx.Message().(type) {
	case *actor.Stopping:
		g.stopping = true
		g.Actor.Receive(ctx)
	case *actor.Terminated:
		// It is a system message, and so has jumped the queue.
		if _, watched := g.self.requests.watched[ID(m.Who.Id)]; watched {
			g.self.Send(&stopped{ID(m.Who.Id)})
		} else {
			g.self.Send(&Gone{Child: ID(m.Who.Id)})
		}
	case *Gone:
		g.Actor.Receive(ctx)
		g.self.requests.failAll(m.Child)
	case *stopped:
		g.self.requests.failAll(m.id)
	case *actor.Stopped:
		defer close(g.self.stopped)
		g.self.requests.unwatchAll()
		g.Actor.Receive(ctx)
	case answer:
		m.deliver()
	default:
		g.Actor.Receive(ctx)
	}
}

func (g *guarded) panicked(m Message, cause any) {
	if cause != (deliberate{}) {
		g.log.Error("actor panicked", zap.String("actor", fmt.Sprintf("%T", g.Actor)),
			zap.String("message", fmt.Sprintf("%T", m)), zap.Any("cause", cause), zap.ByteString("stack", debug.Stack()))
	}
	switch m.(type) {
	case *actor.Stopping, *actor.Stopped:
	default:
		survivor, ok := g.Actor.(Survivor)
		if !ok {
			panic(cause)
		}
		survivor.Recover(m)
	}
}
