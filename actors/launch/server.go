package launch

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"syscall"
	"time"

	"github.com/verbena-rdma/verbena/actors/internal/processes"
	"github.com/verbena-rdma/verbena/actors/rdma"
)

const (
	// A server gets lingerLimit to end by itself, or less once it has slept for lingerQuiet.
	lingerLimit, lingerQuiet = 2 * time.Second, 150 * time.Millisecond
	// termPatience is how long it then has between SIGTERM and SIGKILL.
	termPatience = 2 * time.Second
	// daemonPatience is how long a listener is waited for once the command has ended well.
	daemonPatience = 2 * time.Second
)

// ErrEndedEarly says that a server has ended before it listened.
var ErrEndedEarly = errors.New("the server ended before it listened")

// Server is a shell command that a client needs. It has a process group of its own.
type Server struct {
	cmd     *exec.Cmd
	session *rdma.Session
	// others are the listeners that were there before it.
	others []rdma.Actor
	// ended closes once the shell has been waited for.
	ended chan struct{}
}

// StartServer runs a shell command whose environment names the session's stack.
func StartServer(ctx context.Context, session *rdma.Session, command string, env []string, streams Streams) (*Server, error) {
	others, err := listeners(ctx, session)
	if err != nil {
		return nil, err
	}
	s := &Server{cmd: streams.command("/bin/sh", []string{"sh", "-c", command}, env), session: session, others: others, ended: make(chan struct{})}
	s.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	if err := s.cmd.Start(); err != nil {
		return nil, err
	}
	go func() {
		_ = s.cmd.Wait() // Its status is read from ProcessState.
		close(s.ended)
	}()
	return s, nil
}

func (s *Server) ending() (status syscall.WaitStatus, ended bool) {
	select {
	case <-s.ended:
		return s.cmd.ProcessState.Sys().(syscall.WaitStatus), true
	default:
		return 0, false
	}
}

// Crashed returns the signal of a crash that has ended the command, or the last program in it.
func (s *Server) Crashed() (syscall.Signal, bool) {
	status, ended := s.ending()
	signal := syscall.Signal(StatusOf(status) - killedBase)
	return signal, ended && IsCrash(signal)
}

// AwaitListening returns once the server listens, by RDMA-CM or TCP.
func (s *Server) AwaitListening(ctx context.Context) error {
	var lastAlive time.Time
	for pause := time.Millisecond; ; pause = min(pause+pause/4, 20*time.Millisecond) {
		status, ended := s.ending()
		now, err := listeners(ctx, s.session)
		members := s.members()
		switch {
		case err != nil:
			return err
		case slices.ContainsFunc(now, func(a rdma.Actor) bool { return !slices.Contains(s.others, a) }), len(processes.TCPPorts(members...)) > 0:
			return nil
		case !ended, status == 0 && (len(members) > 0 || lastAlive.IsZero()):
			lastAlive = time.Now()
		case status != 0 || time.Since(lastAlive) > daemonPatience:
			return fmt.Errorf("%w, with status %d", ErrEndedEarly, StatusOf(status))
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pause):
		}
	}
}

func (s *Server) members() []int { return processes.Family(s.cmd.Process.Pid) }

// Linger gives the server time to finish what its client has left it, and to end by itself.
func (s *Server) Linger(ctx context.Context) {
	if Linger(ctx, s.members) {
		<-s.ended
	}
}

// Linger waits a little for some processes to end, and reports whether they have.
func Linger(ctx context.Context, living func() []int) bool {
	ctx, cancel := context.WithTimeout(ctx, lingerLimit)
	defer cancel()
	var used time.Duration
	for changed, pause := time.Now(), time.Millisecond; time.Since(changed) < lingerQuiet; pause = min(2*pause, 20*time.Millisecond) {
		pids := living()
		if len(pids) == 0 {
			return true
		}
		if now, runnable := processes.Activity(pids); runnable || now > used+time.Millisecond {
			used, changed = now, time.Now()
		}
		select {
		case <-ctx.Done():
			return false
		case <-time.After(pause):
		}
	}
	return false
}

// End ends what is left of the server.
func (s *Server) End() {
	signal := func(with syscall.Signal) (reached bool) {
		members := s.members()
		for _, pid := range members {
			_ = syscall.Kill(pid, with) // It may just have ended.
		}
		return len(members) > 0
	}
	if signal(syscall.SIGTERM) {
		for deadline := time.Now().Add(termPatience); signal(syscall.SIGCONT) && time.Now().Before(deadline); {
			time.Sleep(5 * time.Millisecond)
		}
		signal(syscall.SIGKILL)
	}
	<-s.ended
}
