package driver

import (
	"errors"
	"fmt"
	"syscall"
	"time"

	"go.uber.org/zap"

	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/actors/internal/node"
	"github.com/verbena-rdma/verbena/plugins"
	"github.com/verbena-rdma/verbena/plugins/fdpass"
	"github.com/verbena-rdma/verbena/plugins/host"
)

// A process that dies young counts against a budget, and each such death in a
// row doubles the wait before the next try. One that has run for a while is
// followed at once.
const (
	youth       = 250 * time.Millisecond
	backoffUnit = time.Millisecond
	crashBudget = 10
)

// life is the part of the actor that follows its processes.
type life struct {
	// process is nil between one and the next.
	process  *host.Process
	born     time.Time
	restarts int
	// crashes counts the young deaths in a row.
	crashes int
	// served is set once a device has come up. Until then, a death is a
	// mistake in the set-up, and trying again would only delay the message.
	served  bool
	failure error
	backoff node.Timer
	// stopping closes as the actor stops, which ends its process.
	stopping chan struct{}
}

type (
	relaunch struct{}
	launched struct{ process *host.Process }
	exited   struct{ cause error }
)

func (d *driver) start() {
	var err error
	if d.state, err = host.NewState(d.Program.Name); err != nil {
		d.giveUp(err)
		return
	}
	d.launch()
}

// launch starts a process. One goroutine sees it through its whole life, so
// none can be left behind, whenever the actor stops.
func (d *driver) launch() {
	self, stopping := d.self, d.stopping
	options := host.Options{
		Program: d.Program, SocketDir: d.SocketDir, Log: d.Log, Abort: stopping,
		OnMAD:   func(in plugins.Datagram) { self.Offer(&msg.Arrival{Datagram: in}) },
		OnEvent: func(e plugins.Event) { awaitRoom(self); self.Send(&raised{e}) },
	}
	d.born = time.Now()
	d.Background(func() {
		process, err := host.Launch(options)
		if err != nil {
			self.Send(&exited{err})
			return
		}
		self.Send(&launched{process})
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

func (d *driver) launched(process *host.Process) {
	d.process = process
	d.Log.Debug("process started", zap.Int("pid", process.PID()))
	// Without its state or its devices a process is of no use.
	vital := node.Then(d.self, func(r host.Reply) {
		if r.Err != nil && d.process == process && d.failure == nil {
			d.abandon(fmt.Errorf("driver %q cannot start: %w", d.Program.Name, r.Err))
			process.Kill()
		}
	})
	process.Submit(host.Start{State: d.state, Capture: d.Capture, LogLevel: d.Log.Level()}, vital.Send)
	log := d.Log
	for _, request := range d.ledger.Replay() {
		if _, isDevice := request.(host.AddDevice); isDevice {
			process.Submit(request, vital.Send)
			continue
		}
		process.Submit(request, func(r host.Reply) {
			if r.Err != nil {
				log.Info("a client's object did not survive the restart", zap.Error(r.Err))
			}
		})
	}
	process.Submit(host.Execute{Command: plugins.Resume{EventsSeen: d.eventsSeen}}, func(r host.Reply) {
		if !errors.Is(r.Err, syscall.EOPNOTSUPP) {
			vital.Send(r)
		}
	})
	for _, id := range d.callsInOrder() {
		d.submit(id)
	}
	for _, m := range d.held {
		d.transmit(m)
	}
	d.held = nil
}

func (d *driver) exited(cause error) {
	// A launch that fails counts however long it took, or it would never end.
	if d.crashes++; d.process != nil && time.Since(d.born) > youth {
		d.crashes = 0
	}
	d.process = nil
	switch {
	case d.failure != nil:
	case !d.served:
		d.giveUp(cause)
	case d.crashes > crashBudget:
		d.abandon(fmt.Errorf("%w, and has died young %d times in a row", cause, d.crashes))
	default:
		d.restarts++
		wait := backoffUnit * (1<<d.crashes - 1)
		d.Log.Warn("starting a successor", zap.NamedError("cause", cause), zap.Duration("after", wait))
		d.backoff.Set(d.self, wait, &relaunch{})
	}
}

// abandon gives up on a driver, and says so unless the stack's caller will.
func (d *driver) abandon(cause error) {
	if d.served {
		d.Log.Error("giving up on the driver and its devices", zap.Error(cause))
	}
	d.giveUp(cause)
}

func (d *driver) stop() {
	close(d.stopping)
	d.backoff.Stop()
	fdpass.CloseAll(d.state)
}
