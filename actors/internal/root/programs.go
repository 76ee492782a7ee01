package root

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"syscall"
	"time"

	"github.com/verbena-rdma/verbena/actors/internal/intercept"
	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/actors/internal/node"
	"github.com/verbena-rdma/verbena/actors/internal/paths"
	"github.com/verbena-rdma/verbena/actors/internal/processes"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/fault"
	"github.com/verbena-rdma/verbena/core/human"
)

// deathPatience bounds the wait for a killed process, which the kernel may be holding.
const deathPatience = time.Second

// programSignaller kills and stops programs. It reaches only processes that are the stack's clients.
type programSignaller struct {
	root    *root
	stopped map[processKey]*stoppedProcess
}

type processKey struct {
	pid     int
	started uint64
}

type stoppedProcess struct {
	processes.Process
	// stops counts those that have yet to end.
	stops int
}

func keyOf(p *msg.Process) processKey { return processKey{p.PID, p.Started} }

func (s *programSignaller) act(a *action) {
	clients := map[processKey][]*clientChild{}
	for _, c := range s.root.clients.byID {
		if !c.stopped && paths.MatchProgram(a.Target, c.process.Program) && cmp.Or(a.pid, c.process.PID) == c.process.PID {
			clients[keyOf(&c.process)] = append(clients[keyOf(&c.process)], c)
		}
	}
	for key, its := range clients {
		process, err := processes.Open(key.pid, key.started)
		switch {
		case err != nil:
		case a.Do == fault.Kill:
			err = s.kill(a, process, its)
		default:
			err = s.stop(process, key, a.For)
		}
		if err == nil {
			s.root.injector.noteTarget(a, paths.ProgramPrefix+human.Printable(its[0].process.Program))
		} else if !errors.Is(err, syscall.ESRCH) {
			a.result.Err = cmp.Or(a.result.Err, err)
		}
	}
}

func (s *programSignaller) kill(a *action, process processes.Process, clients []*clientChild) error {
	if err := process.Signal(syscall.SIGKILL); err != nil {
		process.Close()
		return err
	}
	for _, c := range clients {
		c.killed, c.silent = true, a.Silent
	}
	done := a.Add()
	ended := node.Then(s.root.self, func(msg.Done) { done() })
	s.root.Background(func() {
		defer process.Close()
		process.AwaitEnd(deathPatience)
		ended.Send(msg.Done{})
	})
	return nil
}

func (s *programSignaller) stop(process processes.Process, key processKey, duration time.Duration) error {
	err, stopped := process.Signal(syscall.SIGSTOP), s.stopped[key]
	if err != nil || stopped != nil {
		process.Close()
	}
	if err != nil {
		return err
	}
	stopped = cmp.Or(stopped, &stoppedProcess{Process: process})
	s.stopped[key] = stopped
	stopped.stops++
	intercept.After(s.root.self, duration, func() {
		stopped.stops--
		if stopped.stops == 0 {
			s.resume(key)
		}
	})
	return nil
}

func (s *programSignaller) resume(key processKey) {
	_ = s.stopped[key].Signal(syscall.SIGCONT) // It may have been killed meanwhile.
	s.stopped[key].Close()
	delete(s.stopped, key)
}

func (s *programSignaller) continueAll() {
	for key := range s.stopped {
		s.resume(key)
	}
}

func (s *programSignaller) noSuchProgram(target string) error {
	var names []string
	for _, c := range s.root.clients.byID {
		names = append(names, paths.ProgramPrefix+human.Printable(c.process.Program))
	}
	remedy := "none has a device open"
	if slices.Sort(names); len(names) > 0 {
		remedy = "use one of " + paths.List(slices.Compact(names))
	}
	return &abi.Failure{Errno: syscall.ENOENT, Text: fmt.Sprintf("no program is %q; %s", target, remedy)}
}
