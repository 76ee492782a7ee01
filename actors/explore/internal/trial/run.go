package trial

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/verbena-rdma/verbena/actors/explore/internal/observe"
	"github.com/verbena-rdma/verbena/actors/internal/link"
	"github.com/verbena-rdma/verbena/actors/internal/rundir"
	"github.com/verbena-rdma/verbena/actors/launch"
	"github.com/verbena-rdma/verbena/actors/rdma"
	"github.com/verbena-rdma/verbena/actors/stack"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/explore"
)

// run is a helper's one run.
type run struct {
	*spec
	session *rdma.Session
	watcher *observe.Watcher
	// dir is the programs' TMPDIR.
	dir                  string
	env                  []string
	output, serverOutput *output
}

// ending is how the command has ended.
type ending struct {
	status launch.Status
	// signal is set if the command, or the server, has crashed.
	signal  syscall.Signal
	program string
	err     error
}

func perform(ctx context.Context, s *spec) (o *explore.Outcome, err error) {
	r := &run{spec: s}
	scratch, err := rundir.Scratch()
	if err != nil {
		return nil, err
	}
	defer func() { _ = scratch.Remove() }() // What a program has made unremovable stays.
	r.dir = filepath.Join(scratch.Path, "tmp")
	if err := os.Mkdir(r.dir, 0o700); err != nil {
		return nil, err
	}
	r.session, err = rdma.Start(ctx, stack.Options{Config: s.Config, Node: s.Node, Capture: s.Capture, Sanitize: s.Sanitize})
	if err != nil {
		return nil, err
	}
	defer func() {
		if incomplete := r.session.Close(); s.Capture != "" {
			err = cmp.Or(err, incomplete)
		}
	}()
	if err := r.prepare(ctx); err != nil {
		return nil, err
	}
	defer r.watcher.Close()

	o, err = r.await(ctx)
	killAll(func() []int { return programsOf(context.Background(), r.session) })
	if err != nil {
		return nil, err
	}
	o.Output, o.ServerOutput = r.output.finish(), r.serverOutput.finish()
	if len(o.Crashes) == 0 {
		if crash, found := observe.CrashIn(o.Output, filepath.Base(r.Args[0])); found {
			o.Crashes = append(o.Crashes, crash)
		}
		if crash, found := observe.CrashIn(o.ServerOutput, serverName); found {
			o.Crashes = append(o.Crashes, crash)
		}
	}
	return o, nil
}

// serverName stands for a process of --server that is not known by its own.
const serverName = "the server"

func (r *run) prepare(ctx context.Context) (err error) {
	r.output, err = newOutput()
	if err != nil {
		return err
	}
	r.serverOutput, err = newOutput()
	if err != nil {
		return err
	}
	env := observe.SanitizerEnviron(slices.Concat(os.Environ(), r.Env, []string{"TMPDIR=" + r.dir}), r.dir)
	r.env, err = launch.Environ(ctx, r.session, r.Device, env)
	if err != nil {
		return err
	}
	view := r.env[slices.IndexFunc(r.env, func(entry string) bool { return strings.HasPrefix(entry, abi.RootEnv+"=") })]
	r.watcher, err = observe.Watch(strings.TrimPrefix(view, abi.RootEnv+"="))
	return err
}

// launch runs the server and the command. Its thread lasts as long as the helper.
func (r *run) launch(ctx context.Context, ended chan<- ending) {
	// The capability that set up the network is not for the programs, and is a thread's own.
	runtime.LockOSThread()
	if r.OwnNetwork {
		_ = unix.Prctl(unix.PR_CAP_AMBIENT, unix.PR_CAP_AMBIENT_CLEAR_ALL, 0, 0, 0) // It cannot fail.
	}
	if r.Server == "" {
		ended <- r.runCommand(ctx)
	} else {
		ended <- r.runWithServer(ctx)
	}
	select {}
}

func (r *run) runCommand(ctx context.Context) ending {
	program, err := launch.Start(r.Args, r.env, launch.Streams{Out: r.output.writer, Err: r.output.writer})
	if err != nil {
		return ending{err: err}
	}
	if err := program.Wait(); program.ProcessState == nil {
		return ending{err: err}
	}
	launch.Linger(ctx, func() []int { return programsOf(ctx, r.session) })
	status := program.ProcessState.Sys().(syscall.WaitStatus)
	e := ending{status: launch.StatusOf(status)}
	if status.Signaled() && launch.IsCrash(status.Signal()) {
		e.signal, e.program = status.Signal(), filepath.Base(r.Args[0])
	}
	return e
}

func (r *run) runWithServer(ctx context.Context) (e ending) {
	server, err := launch.StartServer(ctx, r.session, r.Server, r.env, launch.Streams{Out: r.serverOutput.writer, Err: r.serverOutput.writer})
	if err == nil {
		err = server.AwaitListening(ctx)
	}
	switch {
	case err == nil:
		e = r.runCommand(ctx)
	case errors.Is(err, launch.ErrEndedEarly):
		fmt.Fprintln(r.output.writer, "verbena: --server:", err)
		e.status = launch.OwnFailure
	default:
		return ending{err: err}
	}
	if signal, crashed := server.Crashed(); crashed {
		e = ending{status: launch.KilledBy(signal), signal: signal, program: serverName}
	}
	return e
}

// await starts the programs, and returns all but their output while they are still as it found them.
func (r *run) await(ctx context.Context) (*explore.Outcome, error) {
	ended, m := make(chan ending, 1), newMonitor(r)
	go r.launch(ctx, ended)
	looks := time.NewTicker(lookInterval)
	defer looks.Stop()
	for {
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case e := <-ended:
			if e.err != nil {
				return nil, e.err
			}
			o, err := r.outcome(ctx, m)
			o.Status = int(e.status)
			if e.signal != 0 && len(o.Crashes) == 0 {
				o.Crashes = append(o.Crashes, observe.CrashBy(e.signal, e.program, 0))
			}
			return o, err
		case <-looks.C:
			if how, isOver := m.look(ctx); isOver {
				o, err := r.outcome(ctx, m)
				o.Ending = how
				if len(o.Crashes) == 0 {
					o.Waiting = r.waiting(ctx, m)
				}
				return o, err
			}
		}
	}
}

func (r *run) outcome(ctx context.Context, m *monitor) (*explore.Outcome, error) {
	o := &explore.Outcome{Duration: time.Since(m.started), LongestQuiet: m.longestQuiet}
	o.Crashes = append(r.watcher.SanitizerCrashes(r.dir), r.watcher.Crashes()...)
	report, err := r.session.Report(ctx)
	if err != nil {
		return o, err
	}
	m.readTimeline(ctx)
	o.Report, o.Timeline = *report, m.timeline
	o.Report.Leaks = slices.DeleteFunc(o.Report.Leaks, func(leak abi.Leak) bool { return r.watcher.Failed(leak.PID) })
	return o, nil
}

func (r *run) waiting(ctx context.Context, m *monitor) []explore.Process {
	held := new(abi.Holdings)
	// A stack that has been killed holds nothing.
	if answer, err := link.Ask(ctx, r.session.Socket(), abi.Query{Holdings: true}); err == nil {
		held = &answer.Holdings
	}
	return r.watcher.Waiting(programsOf(ctx, r.session), held, &m.threads)
}
