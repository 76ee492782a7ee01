package e2etest

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/verbena-rdma/verbena/cmd/internal/e2etest/host"
)

// Process is a command that has been started. When the test ends, it and all
// that it started are killed. If the test has failed, its output is logged.
type Process struct {
	t   testing.TB
	cmd *exec.Cmd
	// Files, unlike pipes, neither fill up nor wait for a grandchild to end.
	stdout, stderr *os.File

	ended     chan struct{}
	survivors []*os.Process
}

// Result is how a process ended.
type Result struct {
	// Status is the exit status, or -1 if a signal ended the process.
	Status         int
	Stdout, Stderr string
	// Survivors are the processes that it started and that outlived it.
	Survivors []host.PID
}

// Start starts a command from [User.Command], to which the caller may
// have given a standard input or more environment.
func Start(t testing.TB, cmd *exec.Cmd) *Process {
	t.Helper()
	p := &Process{t: t, cmd: cmd, stdout: outputFile(t), stderr: outputFile(t), ended: make(chan struct{})}
	cmd.Stdout, cmd.Stderr = p.stdout, p.stderr
	if err := cmd.Start(); err != nil {
		t.Fatalf("%v (`make test` installs the programs that the tests need)", err)
	}
	go p.reap()
	t.Cleanup(p.cleanUp)
	return p
}

func outputFile(t testing.TB) *os.File {
	t.Helper()
	file, err := os.CreateTemp(workDir, "output-")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { file.Close() })
	return file
}

// reap takes hold of the rest of the session while its leader is a zombie, and
// so while the session's number cannot belong to anyone else.
func (p *Process) reap() {
	defer close(p.ended)
	for errors.Is(unix.Waitid(unix.P_PID, int(p.PID()), new(unix.Siginfo), unix.WEXITED|unix.WNOWAIT, nil), unix.EINTR) {
	}
	for _, pid := range p.PID().Session() {
		if survivor, err := os.FindProcess(int(pid)); err == nil {
			p.survivors = append(p.survivors, survivor)
		}
	}
	_ = p.cmd.Wait() // The status is in ProcessState.
}

func (p *Process) cleanUp() {
	_ = p.cmd.Process.Kill() // It may have ended.
	<-p.ended
	for _, survivor := range p.survivors {
		_ = survivor.Kill()
	}
	if stdout, stderr := p.Stdout(), p.Stderr(); p.t.Failed() && stdout+stderr != "" {
		p.t.Logf("%v: %v\nstdout: %s\nstderr: %s", p, p.cmd.ProcessState, tail(stdout), tail(stderr))
	}
}

func tail(output string) string {
	const most = 3000
	return output[max(0, len(output)-most):]
}

func (p *Process) String() string { return fmt.Sprintf("%#q", strings.Join(p.cmd.Args, " ")) }

// PID returns the process's number.
func (p *Process) PID() host.PID { return host.PID(p.cmd.Process.Pid) }

// Stdout returns what has been written to standard output so far.
func (p *Process) Stdout() string { return contents(p.stdout) }

// Stderr returns what has been written to standard error so far.
func (p *Process) Stderr() string { return contents(p.stderr) }

func contents(file *os.File) string {
	all, _ := io.ReadAll(io.NewSectionReader(file, 0, 1<<40))
	return string(all)
}

// Ended reports whether the process has ended.
func (p *Process) Ended() bool {
	select {
	case <-p.ended:
		return true
	default:
		return false
	}
}

// Signal signals the process alone, which must be running.
func (p *Process) Signal(s syscall.Signal) {
	p.t.Helper()
	if err := p.cmd.Process.Signal(s); err != nil {
		p.t.Fatalf("%v: %v", p, err)
	}
}

// Terminate sends SIGTERM, unless the process has ended, and waits for it.
func (p *Process) Terminate() Result {
	p.t.Helper()
	_ = p.cmd.Process.Signal(syscall.SIGTERM)
	return p.Wait()
}

// Wait waits for the process to end.
func (p *Process) Wait() Result {
	p.t.Helper()
	select {
	case <-p.ended:
	case <-time.After(Limit):
		p.t.Fatalf("%v is still running after %v", p, Limit)
	}
	result := Result{Status: p.cmd.ProcessState.ExitCode(), Stdout: p.Stdout(), Stderr: p.Stderr()}
	for _, survivor := range p.survivors {
		result.Survivors = append(result.Survivors, host.PID(survivor.Pid))
	}
	return result
}

// Pass waits for the process to exit with 0.
func (p *Process) Pass() Result {
	p.t.Helper()
	result := p.Wait()
	if result.Status != 0 {
		p.t.Fatalf("%v: %v", p, p.cmd.ProcessState)
	}
	return result
}

// Await is [Await] for something that this process brings about, so it fails
// at once if the process ends first.
func (p *Process) Await(what string, ready func() bool) {
	p.t.Helper()
	Await(p.t, what, func() bool {
		p.t.Helper()
		ended := p.Ended()
		if ready() {
			return true
		}
		if ended {
			p.t.Fatalf("waiting for %s, but %v has ended: %v", what, p, p.cmd.ProcessState)
		}
		return false
	})
}

// AwaitOutput waits for text on standard output or standard error. A C program
// may need `stdbuf -oL` to write it promptly.
func (p *Process) AwaitOutput(text string) {
	p.t.Helper()
	p.Await(fmt.Sprintf("the output %q", text), func() bool {
		return strings.Contains(p.Stdout(), text) || strings.Contains(p.Stderr(), text)
	})
}

// AwaitTCP waits for the process to listen on a TCP port.
func (p *Process) AwaitTCP(port host.Port) {
	p.t.Helper()
	p.Await("a listener on TCP port "+port.String(), port.Listening)
}
