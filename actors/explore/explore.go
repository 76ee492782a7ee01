// Package explore runs a command under one schedule of faults after another, as
// core/explore directs, and explains what it finds.
//
// A program that imports it can serve as the helper of its own runs. The
// package may change between releases.
package explore

import (
	"context"
	"errors"
	"io"
	"runtime"
	"time"

	"github.com/verbena-rdma/verbena/actors/explore/internal/trial"
	"github.com/verbena-rdma/verbena/core/explore"
)

// Defaults.
const (
	DefaultBudget    = time.Minute
	DefaultDepth     = 3
	DefaultTimeScale = 0.01
)

const (
	// overtime is how long after its budget a search may still confirm what it has found.
	overtime         = 20 * time.Second
	progressInterval = 200 * time.Millisecond
)

// Command is what is run.
type Command = trial.Command

// ServeIfHelper returns at once, unless this process has been started for one
// run. Call it from an init function, once the drivers have been registered.
func ServeIfHelper() { trial.ServeIfHelper() }

// Config describes a search.
type Config struct {
	Command Command
	Search  explore.Options
	Budget  time.Duration
	// Jobs is how many runs go side by side. Zero chooses by the processors, or one if they must share the network.
	Jobs        int
	HostNetwork bool
	// RequireTraffic refuses a command whose clean run moves no data.
	RequireTraffic bool
	// Replay returns the shell line that runs the command with some faults.
	Replay func(explore.Schedule) string
	// Log gets the stacks' logs, and Progress is called a few times a second. Either may be nil.
	Log      io.Writer
	Progress func(Progress)
}

// Progress says how a search is doing.
type Progress struct {
	Learning       bool
	Runs, Findings int
	Coverage       explore.Coverage
	// Left is negative while the last findings are confirmed.
	Left time.Duration
}

// finished is a run that is over.
type finished struct {
	trial   explore.Trial
	outcome *explore.Outcome
	err     error
}

// driver runs the trials of a search.
type driver struct {
	Config
	search   *explore.Search
	started  time.Time
	running  int
	finished chan finished
}

// Run searches until nothing is left to try, the budget is spent, or ctx ends.
// If it fails part of the way, it also returns what it had found.
func Run(ctx context.Context, c Config) (*Report, error) {
	c.Search.FirstTimeout = c.Budget
	d := &driver{Config: c, search: explore.New(c.Search), started: time.Now(), finished: make(chan finished)}
	d.Command.Capture = ""
	stop, err := d.drive(ctx)
	if err == nil {
		err = d.search.Err()
	}
	report := d.report(stop)
	if findings := d.search.Findings(); c.Command.Capture != "" && err == nil && ctx.Err() == nil {
		t := explore.Trial{Timeout: DefaultBudget, Patience: overtime / 10}
		if len(findings) > 0 {
			t.Rules = findings[0].Faults
		}
		_, err = trial.Run(ctx, c.Command, t, !d.HostNetwork, nil)
	}
	return report, err
}

func (d *driver) jobs() int {
	switch {
	case d.Jobs != 0:
		return d.Jobs
	case d.HostNetwork:
		return 1
	}
	// A run spends most of its time on timers.
	return min(3*runtime.GOMAXPROCS(0), 64)
}

func (d *driver) drive(interruptible context.Context) (Stop, error) {
	ctx, cancel := context.WithCancel(interruptible)
	exploring, stopExploring := context.WithCancel(ctx)
	defer func() {
		stopExploring()
		for cancel(); d.running > 0; d.running-- {
			<-d.finished
		}
	}()
	ticks := time.NewTicker(progressInterval)
	defer ticks.Stop()

	stop := Exhausted
	for !d.search.Done() {
		d.startTrials(ctx, exploring)
		select {
		case <-ctx.Done():
			return Interrupted, nil
		case f := <-d.finished:
			d.running--
			if err := d.take(ctx, f); err != nil {
				return Failed, err
			}
		case <-ticks.C:
			left := d.Budget - time.Since(d.started)
			if d.search.Learned() && left <= 0 && stop != BudgetSpent {
				stop = BudgetSpent
				d.search.Conclude()
				stopExploring()
			}
			if stop == BudgetSpent && left < -overtime {
				return stop, nil
			}
			if d.Progress != nil {
				d.Progress(Progress{!d.search.Learned(), d.search.Runs(), len(d.search.Findings()), d.search.Coverage(), left})
			}
		}
	}
	return stop, nil
}

func (d *driver) startTrials(ctx, exploring context.Context) {
	for d.running < d.jobs() {
		t, ok := d.search.Next()
		switch {
		case !ok:
			return
		case t.Exploratory:
			d.start(exploring, t)
		default:
			d.start(ctx, t)
		}
	}
}

func (d *driver) start(ctx context.Context, t explore.Trial) {
	d.running++
	ownNetwork := !d.HostNetwork
	go func() {
		outcome, err := trial.Run(ctx, d.Command, t, ownNetwork, d.Log)
		d.finished <- finished{t, outcome, err}
	}()
}

func (d *driver) take(ctx context.Context, f finished) error {
	switch isFirst := d.search.Runs() == 0; {
	case errors.Is(f.err, context.Canceled):
	case errors.Is(f.err, trial.ErrNoNamespace) && isFirst:
		d.HostNetwork = true
		d.start(ctx, f.trial)
	case f.err != nil:
		return f.err
	case isFirst && d.RequireTraffic && f.outcome.Ending == explore.Exited && f.outcome.Status == 0 && f.outcome.Report.Traffic.RxPackets == 0:
		return errors.New("--require-traffic: no RDMA packet reached a queue pair")
	default:
		d.search.Record(f.trial.ID, f.outcome)
	}
	return nil
}
