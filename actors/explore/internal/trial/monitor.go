package trial

import (
	"context"
	"os"
	"slices"
	"time"

	"github.com/verbena-rdma/verbena/actors/explore/internal/observe"
	"github.com/verbena-rdma/verbena/actors/internal/processes"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/explore"
	"github.com/verbena-rdma/verbena/core/fault"
)

const (
	lookInterval = 100 * time.Millisecond
	// sleeperCheck is how long a run is quiet before its threads are asked why.
	sleeperCheck = 500 * time.Millisecond
	// maxStretch bounds how much longer a run gets for having waited for a processor.
	maxStretch = 5
	// maxSteps bounds the timeline that is kept. Beyond it the middle is left out.
	maxSteps = 1 << 16
)

// waitsForTimer holds the states of a cm_id that end by themselves.
var waitsForTimer = []string{"REQ_SENT", "MRA_REQ_RCVD", "REP_SENT", "MRA_REP_RCVD", "DREQ_SENT", "TIMEWAIT", "SIDR_REQ_SENT"}

// monitor decides when a run that has not ended is over. Its clocks stand still
// while a thread waits for a processor, so that load alone stalls nothing.
type monitor struct {
	run      *run
	timeline []abi.Event
	threads  observe.Threads

	started, lastLook time.Time
	// quiet is how long the stack has had nothing to do, and stalled how much of that came after the last long sleep.
	elapsed, quiet, stalled, longestQuiet time.Duration
	packets, refusals                     uint64
	sawCrash                              bool
}

func newMonitor(r *run) *monitor { return &monitor{run: r, started: time.Now(), lastLook: time.Now()} }

// readTimeline reports whether anything but a packet has been added.
func (m *monitor) readTimeline(ctx context.Context) (grew bool) {
	var last uint64
	if len(m.timeline) > 0 {
		last = m.timeline[len(m.timeline)-1].Serial
	}
	steps, _ := m.run.session.Timeline(ctx, last) // A stack that has been killed has none.
	m.timeline = append(m.timeline, steps...)
	if len(m.timeline) > maxSteps {
		m.timeline = slices.Delete(m.timeline, maxSteps*3/4, len(m.timeline)-maxSteps/8)
	}
	return slices.ContainsFunc(steps, func(e abi.Event) bool {
		class, _ := fault.Trigger(e.On).Split()
		return class != fault.Packet
	})
}

// isBusy reports whether the stack has done something since the last look, or has a timer running.
func (m *monitor) isBusy(ctx context.Context) bool {
	grew := m.readTimeline(ctx)
	status, err := m.run.session.Status(ctx)
	if err != nil {
		return false
	}
	var packets, refusals uint64
	for _, counters := range status.Counters {
		packets, refusals = packets+counters["tx_packets"]+counters["rx_packets"], refusals+counters["rx_rnr_naks"]
	}
	// A message that is refused for ever is no progress.
	moved := packets != m.packets && refusals == m.refusals
	m.packets, m.refusals = packets, refusals
	return grew || moved || slices.ContainsFunc(status.Actors, func(a abi.Actor) bool {
		return a.Kind == abi.KindCMID && slices.Contains(waitsForTimer, a.State)
	})
}

func (m *monitor) look(ctx context.Context) (how explore.Ending, isOver bool) {
	// One more look lets a crash be printed. What follows it does not matter.
	if m.sawCrash {
		return explore.TimedOut, true
	}
	m.sawCrash = m.run.watcher.HasCrash()
	busy, passed := m.isBusy(ctx), time.Since(m.lastLook)
	m.lastLook = time.Now()
	// Most runs are over before it is worth reading /proc.
	if m.quiet > 0 {
		passed = max(passed/maxStretch, min(passed, 5*lookInterval)-m.threads.Look(processes.Family(os.Getpid())))
	}
	m.elapsed, m.quiet, m.stalled = m.elapsed+passed, m.quiet+passed, m.stalled+passed
	switch {
	case busy:
		m.quiet, m.stalled, m.threads = 0, 0, observe.Threads{}
	case m.stalled >= min(sleeperCheck, m.run.Timeout/4) && m.threads.HasSleeper(programsOf(ctx, m.run.session)):
		m.stalled = 0
	}
	m.longestQuiet = max(m.longestQuiet, m.quiet)

	timedOut := m.elapsed >= m.run.Timeout
	if m.stalled >= m.run.Patience || timedOut && m.stalled >= m.run.Timeout/2 {
		return explore.Stalled, true
	}
	return explore.TimedOut, timedOut
}
