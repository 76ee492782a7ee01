package adapter

import (
	"errors"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"github.com/verbena-rdma/verbena/core/packet"
	"github.com/verbena-rdma/verbena/core/qp"
	"github.com/verbena-rdma/verbena/core/queue"
	"github.com/verbena-rdma/verbena/plugins"
	"github.com/verbena-rdma/verbena/plugins/adapter/internal/capture"
	"github.com/verbena-rdma/verbena/plugins/adapter/internal/copier"
	"github.com/verbena-rdma/verbena/plugins/adapter/internal/poller"
	"github.com/verbena-rdma/verbena/plugins/adapter/internal/saved"
	"github.com/verbena-rdma/verbena/plugins/arena"
	"github.com/verbena-rdma/verbena/plugins/eventloop"
)

const (
	// linger is how long the engine goes on watching a context that has gone
	// quiet. While it watches, posting costs the program no system call.
	linger = 200 * time.Microsecond
	// recoveryLinger is for a context that is repairing a loss. A sleep would
	// make its probe, or the answer to its peer's, up to a millisecond late.
	recoveryLinger = 1200 * time.Microsecond
	// pollInterval spaces the checks of descriptors while the engine is awake.
	pollInterval = 20 * time.Microsecond
)

// engine is the adapter's one thread of work. Other goroutines reach it through its inbox.
type engine struct {
	fabric Fabric
	stack  plugins.Stack
	log    *zap.Logger
	state  *saved.State
	// timeScale is that of plugins.Env.
	timeScale float64
	// resumed is set once the state's queues have been taken over.
	resumed bool
	// unkept save what the stack has told the engine before that.
	unkept []func()

	devices  map[plugins.DeviceID]*device
	contexts map[plugins.ContextID]*context
	// watched are the contexts whose ready lists are being polled.
	watched   []*context
	scheduler scheduler
	peers     peerTable
	timers    timers
	// unflushed are the ports whose links hold packets.
	unflushed []*Port
	notifier  notifier

	rules   ruleBook
	hold    hold
	notices func(plugins.Notice)

	capture *capture.Writer
	tx      transaction
	copier  copier.Copier
	turn    turn
	placer  placer
	burst   packet.Burst
	slots   []queue.Slot

	origin        time.Time
	now, nextPoll qp.Time
	poller        *poller.Poller
	// links counts the descriptors that links have the engine watch.
	links int
	// mappings counts the parts of regions that are mapped.
	mappings int
	pacer    pacer

	inbox   inbox
	stopped bool
	done    chan struct{}
}

func newEngine(env plugins.Env, fabric Fabric) (*engine, error) {
	state, err := saved.Open(env.State, func(a *arena.Arena) {
		switch owner := fabric.(type) {
		case Extender:
			owner.Tables(a)
		case Resident:
			owner.Tables(a)
		}
	})
	if err != nil {
		return nil, err
	}
	e := &engine{
		fabric: fabric, stack: env.Stack, log: env.Log, state: state, timeScale: env.TimeScale, notices: env.Notify, notifier: notifier{state: state},
		devices: map[plugins.DeviceID]*device{}, contexts: map[plugins.ContextID]*context{}, peers: peerTable{byKey: map[peerKey]*peer{}},
		capture: capture.New(env.Capture, env.Log), copier: copier.New(maxBurstBytes, 1), placer: newPlacer(), origin: time.Now(), done: make(chan struct{}),
	}
	e.poller, err = poller.New()
	if err != nil {
		return nil, err
	}
	e.turn.init()
	return e, e.inbox.open(e.poller)
}

func (e *engine) run() {
	defer close(e.done)
	for !e.stopped {
		e.tick()
		if e.pass() {
			e.pacer.worked()
		} else {
			e.idle()
		}
	}
}

func (e *engine) tick() { e.now = qp.Time(time.Since(e.origin)) }

// pass gives every source of work one turn, and reports whether any had some.
func (e *engine) pass() bool {
	waiting := e.inbox.waiting()
	// What a program posted before it made a request must be seen first.
	if e.now >= e.nextPoll || waiting.requests != nil {
		e.poll(0)
	}
	e.readDoorbells()

	worked := e.scheduler.pass() || !e.inbox.isEmpty()
	for range waiting.tasks {
		if (<-e.inbox.tasks)(); e.stopped {
			return true
		}
	}
	if waiting.requests != nil {
		waiting.requests()
		e.pacer.Worked(time.Duration(e.now))
	}
	if e.hold.wakeAt != 0 && e.now >= e.hold.wakeAt {
		e.releaseDue()
	}
	// Timers come last: after a stall, answers that are already here must be
	// seen before anything is taken for lost.
	e.fireTimers()
	e.peers.grant(e.now)
	e.notifier.retry(e.now)
	e.flushLinks()
	e.capture.Flush()
	return worked || e.scheduler.waiting() > 0
}

func (e *engine) flushLinks() {
	for _, port := range e.unflushed {
		port.unflushed = false
		port.flusher.Flush()
	}
	e.unflushed = e.unflushed[:0]
}

func (e *engine) readDoorbells() {
	for _, c := range e.watched {
		e.slots = c.control.TakeReady(queue.Slot(len(c.qps)), e.slots[:0])
		for _, slot := range e.slots {
			if p := c.qps[slot]; p != nil {
				c.lastWork = e.now
				p.schedule()
			} else if slot == queue.SharedSlot {
				c.lastWork = e.now
				c.sharedReceivePosted()
			}
		}
	}
}

// poll runs the handlers of the descriptors that are ready within timeout.
func (e *engine) poll(timeout time.Duration) {
	ready := e.poller.Wait(timeout)
	if timeout != 0 {
		e.tick()
	}
	e.nextPoll = e.now.Add(pollInterval)
	e.placer.open(nil)
	e.poller.Handle(ready)
	e.placer.close()
}

// idle gives up the processor: for a moment if a program is likely to post
// again soon, and otherwise until something happens.
func (e *engine) idle() {
	kept := e.watched[:0]
	for _, c := range e.watched {
		if e.now < c.lastWork.Add(e.pacer.patience(e.now, c)) || !c.control.Sleep() {
			kept = append(kept, c)
		} else {
			c.watched = false
		}
	}
	clear(e.watched[len(kept):])
	e.watched = kept
	if expectsCommand := e.pacer.ShouldPoll(time.Duration(e.now)); expectsCommand || len(kept) > 0 {
		if before := e.now; expectsCommand || e.pacer.shouldYield(before, kept) {
			eventloop.Yield()
			e.tick()
			e.pacer.yielded(before, e.now, len(kept) > 0)
		}
		// Nothing but a system call shows that a packet or a command has come.
		if e.links > 0 || expectsCommand {
			e.nextPoll = e.now
		}
		return
	}

	timeout := e.peers.sleepAtMost(poller.Forever, e.now)
	if len(e.notifier.owing) > 0 {
		timeout = min(timeout, noticeRetry)
	}
	if len(e.timers) > 0 {
		timeout = min(timeout, max(0, time.Duration(e.timers[0].wakeAt-e.now)))
	}
	if e.hold.wakeAt != 0 {
		timeout = min(timeout, max(0, time.Duration(e.hold.wakeAt-e.now)))
	}
	e.inbox.asleep.Store(true)
	if e.inbox.isEmpty() {
		e.poll(timeout)
	}
	e.inbox.asleep.Store(false)
}

// stop flushes all work, so that no program waits for an adapter that is gone.
func (e *engine) stop() {
	for id := range e.devices {
		e.removeDevice(id)
	}
	e.stopped = true
}

// release frees what is left once stop has run.
func (e *engine) release() error {
	<-e.done
	e.turn.partner.Stop()
	e.capture.Flush()
	e.capture.Close()
	return errors.Join(unix.Close(e.inbox.bell), e.poller.Close(), e.state.Close())
}
