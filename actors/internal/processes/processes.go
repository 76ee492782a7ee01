// Package processes tells the processes behind a stack's clients from others, and signals them.
package processes

import (
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// Identify returns a process's name and the time of its start, or zeroes if they cannot be read.
func Identify(pid int) (name string, started uint64) {
	p, err := procfs.NewProc(pid)
	if err != nil {
		return "", 0
	}
	stat, _ := p.Stat()
	return stat.Comm, stat.Starttime
}

// Process stays the same one, whichever comes to have its PID.
type Process struct{ pidfd int }

// Open returns the process that Identify has seen. The error matches ESRCH if that has gone.
func Open(pid int, started uint64) (Process, error) {
	if pid == os.Getpid() {
		return Process{}, fmt.Errorf("process %d holds the stack itself: %w", pid, syscall.EPERM)
	}
	pidfd, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return Process{}, fmt.Errorf("process %d: %w", pid, err)
	}
	p := Process{pidfd}
	if _, now := Identify(pid); now != started || p.AwaitEnd(0) {
		p.Close()
		return Process{}, fmt.Errorf("process %d: %w", pid, syscall.ESRCH)
	}
	return p, nil
}

// Signal sends a signal.
func (p Process) Signal(s syscall.Signal) error { return unix.PidfdSendSignal(p.pidfd, s, nil, 0) }

// AwaitEnd reports whether the process has ended within a time.
func (p Process) AwaitEnd(limit time.Duration) bool {
	for {
		n, err := unix.Poll([]unix.PollFd{{Fd: int32(p.pidfd), Events: unix.POLLIN}}, int(limit.Milliseconds()))
		if !errors.Is(err, unix.EINTR) {
			return n > 0
		}
	}
}

// Close lets go of the process.
func (p Process) Close() { _ = unix.Close(p.pidfd) }
