package adapter

import (
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"github.com/verbena-rdma/verbena/core/packet"
	"github.com/verbena-rdma/verbena/core/qp"
	"github.com/verbena-rdma/verbena/core/queue"
	"github.com/verbena-rdma/verbena/plugins"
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

// engine is the adapter's one thread of work. Only call and post may be used
// from another goroutine.
type engine struct {
	fabric Fabric
	stack  plugins.Stack
	log    *zap.Logger
	state  *state
	// timeScale is that of plugins.Env.
	timeScale float64
	// resumed is set once the state's queues have been taken over.
	resumed bool

	devices  map[plugins.DeviceID]*device
	contexts map[plugins.ContextID]*context
	// watched are the contexts whose ready lists are being polled.
	watched []*context
	// runnable are the queue pairs that may have something to send.
	runnable, running []*queuePair
	timers            timers
	// owing are the completion queues whose channel had no room for an event.
	owing      []*completionQueue
	nextNotice qp.Time
	noticeData unix.Iovec
	// unflushed are the ports whose links hold packets.
	unflushed []*Port

	rules   ruleBook
	hold    hold
	notices func(plugins.Notice)

	capture *capture
	tx      transaction
	copier  copier
	turn    turn
	placer  placer
	burst   packet.Burst
	slots   []queue.Slot

	origin        time.Time
	now, nextPoll qp.Time
	poller        *poller
	// links counts the descriptors that links have the engine watch.
	links int
	pacer pacer

	tasks chan func()
	// requests serves those that have been read from the stack, and is nil if there are none.
	requests func()
	// asleep is set while a task has to ring bell to be noticed.
	asleep  atomic.Bool
	bell    int
	stopped bool
	done    chan struct{}
}

func newEngine(env plugins.Env, fabric Fabric) (*engine, error) {
	state, err := openState(env, fabric)
	if err != nil {
		return nil, err
	}
	e := &engine{
		fabric: fabric, stack: env.Stack, log: env.Log, state: state, timeScale: env.TimeScale, notices: env.Notify,
		devices: map[plugins.DeviceID]*device{}, contexts: map[plugins.ContextID]*context{},
		capture: newCapture(env.Capture, env.Log), copier: newCopier(maxBurstBytes, 1), placer: newPlacer(), origin: time.Now(), tasks: make(chan func(), 256), done: make(chan struct{}),
	}
	if e.poller, err = newPoller(); err != nil {
		return nil, err
	}
	if e.bell, err = unix.Eventfd(0, unix.EFD_CLOEXEC); err != nil {
		return nil, fmt.Errorf("engine's eventfd: %w", err)
	}
	e.turn.init()
	return e, e.poller.add(e.bell, unix.EPOLLET, func() {})
}

// post has the engine run a task.
func (e *engine) post(task func()) {
	e.tasks <- task
	if e.asleep.Swap(false) {
		one := [8]byte{1}
		_, _ = unix.Write(e.bell, one[:]) // The count cannot overflow.
	}
}

// call has the engine run a task, and waits for it.
func (e *engine) call(task func()) {
	done := make(chan struct{})
	e.post(func() { task(); close(done) })
	<-done
}

// serveRequests has the engine read from the stack, until serve reports false.
func (e *engine) serveRequests(fd int, read func(), serve func() bool) {
	done := make(chan struct{})
	task := func() {
		if e.requests = nil; !serve() {
			e.poller.remove(fd)
			close(done)
		}
		e.pacer.Worked(time.Duration(e.now))
	}
	e.post(func() {
		if e.poller.add(fd, 0, func() {
			if e.requests == nil {
				read()
				// What the program posted before it made them must be seen first.
				e.requests, e.nextPoll = task, e.now
			}
		}) != nil {
			read()
			close(done)
		}
	})
	<-done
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
	tasks, requests := len(e.tasks), e.requests
	if e.now >= e.nextPoll {
		e.poll(0)
	}
	e.readDoorbells()

	e.running, e.runnable = e.runnable, e.running[:0]
	for _, p := range e.running {
		p.serve()
	}
	worked := tasks > 0 || e.requests != nil || len(e.running) > 0
	clear(e.running)

	// Tasks wait for a turn of every queue pair. A program that sees a receive
	// may destroy its queue pair at once, and the acknowledgement must go first.
	for range tasks {
		if (<-e.tasks)(); e.stopped {
			return true
		}
	}
	if requests != nil {
		requests()
	}
	if e.hold.wakeAt != 0 && e.now >= e.hold.wakeAt {
		e.releaseDue()
	}
	// Timers come last: after a stall, answers that are already here must be
	// seen before anything is taken for lost.
	e.fireTimers()
	if len(e.owing) > 0 {
		e.retryNotices()
	}
	e.flushLinks()
	e.capture.flush()
	return worked || len(e.runnable) > 0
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
				c.feedStarving()
			}
		}
	}
}

// poll runs the handlers of the descriptors that are ready within timeout.
func (e *engine) poll(timeout time.Duration) {
	ready := e.poller.wait(timeout)
	if timeout != 0 {
		e.tick()
	}
	e.nextPoll = e.now.Add(pollInterval)
	e.placer.open(nil)
	e.poller.handle(ready)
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

	timeout := forever
	if len(e.owing) > 0 {
		timeout = noticeRetry
	}
	if len(e.timers) > 0 {
		timeout = min(timeout, max(0, time.Duration(e.timers[0].wakeAt-e.now)))
	}
	if e.hold.wakeAt != 0 {
		timeout = min(timeout, max(0, time.Duration(e.hold.wakeAt-e.now)))
	}
	e.asleep.Store(true)
	if len(e.tasks) == 0 && e.requests == nil {
		e.poll(timeout)
	}
	e.asleep.Store(false)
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
	e.turn.partner.stop()
	e.capture.flush()
	e.capture.close()
	return errors.Join(unix.Close(e.bell), e.poller.close(), e.state.Close())
}
