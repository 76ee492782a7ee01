package driver

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"syscall"
	"time"

	"go.uber.org/zap"

	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/actors/internal/node"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/plugins"
	"github.com/verbena-rdma/verbena/plugins/fdpass"
	"github.com/verbena-rdma/verbena/plugins/host"
)

// Each crash in a row doubles the wait before the next try, and counts against
// a budget. A process that has run well for a while ends the row. A kill that
// was asked for is no crash.
const (
	provenAfter = 10 * time.Second
	backoffUnit = time.Millisecond
	crashBudget = 10
)

// life is the part of the actor that follows its processes.
type life struct {
	// process is nil between one and the next.
	process  *host.Process
	born     time.Time
	restarts int
	crashes  int
	// served is set once a device has come up. Until then, a crash is a
	// mistake in the set-up, and trying again would only delay the message.
	served bool
	// killCause is why the actor has killed the process, and final says that it
	// is to have no successor.
	killCause error
	final     bool
	// kills wait for the process to die, and killed for its successor to work.
	kills, killed []node.Reply[[]string]
	// flushing is set from a death that is fatal until the root has been told.
	flushing bool
	// regionsKept says that the state file has what plugins.Resume.RegionsKept promises.
	regionsKept bool
	failure     error
	backoff     node.Timer
	// stopping closes as the actor stops, which ends its process.
	stopping chan struct{}
}

type (
	relaunch struct{}
	launched struct {
		process *host.Process
		start   host.Start
	}
	exited struct{ cause error }
)

func (d *driver) start() {
	var err error
	d.state, err = host.NewState(d.Program.Name)
	if err != nil {
		d.giveUp(err)
		return
	}
	d.launch()
}

// launch starts a process. One goroutine sees it through its whole life, so
// none can be left behind, whenever the actor stops.
func (d *driver) launch() {
	self, stopping := d.self, d.stopping
	devices, isTrial := d.trial()
	start, file := host.Start{State: d.state, LogLevel: d.Log.Level(), TimeScale: d.TimeScale}, d.Capture
	var lost uint64
	options := host.Options{
		Loop: d.Loop, Program: d.Program, SocketDir: d.SocketDir, Log: d.Log, Abort: stopping,
		OnMAD: func(in plugins.Datagram) {
			if lost++; self.Offer(&msg.Arrival{Datagram: in, LostBefore: lost - 1}) {
				lost = 0
			}
		},
		OnEvent:   func(e plugins.Event) { self.Send(&raised{e}) },
		AwaitRoom: func() { awaitRoom(self) },
		OnNotice:  func(n plugins.Notice) { self.Offer(&msg.DriverNotice{Driver: self, Notice: n}) },
	}
	d.Background(func() {
		var (
			process *host.Process
			err     error
		)
		start.Capture, err = file.Pipe()
		defer fdpass.CloseAll(start.Capture)
		if err == nil {
			process, err = host.Launch(options)
		}
		if err == nil && isTrial {
			err = tryOut(process, append([]host.Request{start}, devices...))
		}
		if err != nil {
			self.Send(&exited{err})
			return
		}
		self.Send(&launched{process, start})
		select {
		case <-process.Exited():
			self.Send(&exited{process.Err()})
		case <-stopping:
			process.Stop()
		}
	})
}

// awaitRoom holds up a driver that raises events faster than they are handled.
// They cannot be dropped, as datagrams can.
func awaitRoom(self node.Ref) {
	for self.Busy() {
		select {
		case <-self.Stopped():
			return
		case <-time.After(time.Millisecond):
		}
	}
}

func (d *driver) launched(process *host.Process, start host.Start) {
	d.process, d.born, d.watchdog.asking = process, time.Now(), false
	d.Log.Debug("process started", zap.Int("pid", process.PID()))
	d.watch()
	// Without its state or its devices a process is of no use.
	vital := func(r host.Reply) {
		if r.Err != nil && d.process == process && !d.final {
			d.killCause, d.final = fmt.Errorf("driver %q cannot start: %w", d.Program.Name, r.Err), true
			process.Kill()
		}
	}
	keeps := process.Identity().KeepsRegions
	d.regionsKept = d.regionsKept && keeps
	requests := d.ledger.Replay
	if d.regionsKept {
		requests = d.ledger.ReplayUnkept
	}
	replay := requests()
	if d.handover.at(trying) {
		replay = slices.DeleteFunc(replay, addsDevice) // It has been told in its trial.
	} else {
		process.Submit(start, node.Then(d.self, vital).Send)
	}
	for _, request := range replay {
		process.Submit(request, node.Then(d.self, func(r host.Reply) {
			d.watchdog.silent = 0
			if addsDevice(request) {
				vital(r)
			} else if r.Err != nil {
				d.Log.Info("a client's object did not survive the restart", zap.Error(r.Err))
			}
		}).Send)
	}
	if len(d.rules.given.Rules) > 0 {
		d.sendRules()
	}
	process.Submit(host.Execute{Command: plugins.Resume{EventsSeen: d.eventsSeen, Flush: d.flushing, RegionsKept: d.regionsKept}}, node.Then(d.self, func(r host.Reply) {
		if !errors.Is(r.Err, syscall.EOPNOTSUPP) {
			vital(r)
		}
		if d.process == process && !d.final {
			d.regionsKept = keeps
			d.resumed()
		}
	}).Send)
	for _, id := range d.callsInOrder() {
		d.submit(id)
	}
	d.resend()
	if len(d.kills) > 0 || d.handover.at(ending) {
		process.Kill()
	}
}

// resumed tells those who wait that a successor has taken over.
func (d *driver) resumed() {
	if d.flushing {
		d.flushing = false
		d.Root.Send(&msg.DriverReset{Name: d.Program.Name})
	}
	for _, reply := range d.killed {
		reply.Send([]string{d.path})
	}
	d.killed = nil
	d.endHandover()
}

func (d *driver) kill(m *msg.Kill) {
	if d.failure != nil {
		m.Reply.Send(nil)
		return
	}
	d.kills = append(d.kills, m.Reply)
	if m.Panic {
		d.self.Panic()
	} else if d.process != nil {
		d.process.Kill()
	}
}

// Recover implements node.Survivor. Nobody knows what the process was told
// last, so it is replaced by one that is told everything.
func (d *driver) Recover(failed node.Message) {
	if call, ok := failed.(*msg.DriverCall); ok && d.unanswered[d.lastCall] != call {
		call.Reply.Send(host.Reply{Err: msg.Errorf(syscall.EIO, "%s panicked", d.path)})
	}
	if d.process != nil {
		d.killCause = fmt.Errorf("the actor of driver %q panicked", d.Program.Name)
		d.process.Kill()
	}
}

func (d *driver) exited(cause error) {
	// A launch that fails counts however long it took, or it would never end.
	requested := len(d.kills) > 0 && d.process != nil
	if d.process != nil && time.Since(d.born) > provenAfter+2*max(0, d.patience()) {
		d.crashes = 0
	}
	cause = cmp.Or(d.killCause, cause)
	if d.served && !requested && d.handover == nil {
		d.tellCrash(cause)
	}
	d.process, d.killCause, d.flushing = nil, nil, d.Recovery.Fatal
	switch {
	case d.handOver(cause):
	case d.final || !d.served && !requested:
		d.giveUp(cause)
	case requested:
		d.restarts++
		d.kills, d.killed = nil, append(d.killed, d.kills...)
		d.launch()
	case d.crashes == crashBudget:
		d.giveUp(fmt.Errorf("%w, and has crashed %d times in a row", cause, d.crashes+1))
	default:
		wait := backoffUnit * (1<<d.crashes - 1)
		d.restarts, d.crashes = d.restarts+1, d.crashes+1
		d.Log.Warn("starting a successor", zap.NamedError("cause", cause), zap.Duration("after", wait))
		d.backoff.Set(d.self, wait, &relaunch{})
	}
}

func (d *driver) tellCrash(cause error) {
	t := (&msg.Trouble{Trouble: abi.Trouble{Kind: abi.FailedDriver, What: "a crash", Path: d.path}}).Because(cause)
	if d.process != nil {
		t.Dump = d.process.Dump()
	}
	if t.Dump != "" {
		t.Remedy = "the log and the report have what its threads were doing"
		d.Log.Warn("the driver that hung has written this", zap.String("dump", t.Dump))
	}
	d.Root.Send(t)
}

// giveUp fails every call, now and from now on. There is no process.
func (d *driver) giveUp(cause error) {
	// Before a device has come up, the stack's caller reports the cause.
	d.failure = &msg.DriverFailure{Cause: cause}
	if d.served {
		d.failure = fmt.Errorf("%w: %w", cause, syscall.EIO)
		d.Log.Error("giving up on the driver and its devices", zap.Error(cause))
	}
	d.Root.Send(&msg.DriverLost{Name: d.Program.Name})
	for _, id := range d.callsInOrder() {
		d.unanswered[id].Reply.Send(host.Reply{Err: d.failure})
	}
	clear(d.unanswered)
	d.kills, d.killed, d.flushing = nil, append(d.killed, d.kills...), false
	d.resumed()
}

func (d *driver) stop() {
	close(d.stopping)
	d.backoff.Stop()
	d.watchdog.timer.Stop()
	d.outbox.timer.Stop()
	fdpass.CloseAll(d.state)
}
