// Package processes finds the processes that use a stack, says what they hold, and signals them.
package processes

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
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
type Process struct{ pid, pidfd int }

// Open returns the process that Identify has seen. The error matches ESRCH if that has gone.
func Open(pid int, started uint64) (Process, error) {
	if pid == os.Getpid() {
		return Process{}, fmt.Errorf("process %d holds the stack itself: %w", pid, syscall.EPERM)
	}
	pidfd, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return Process{}, fmt.Errorf("process %d: %w", pid, err)
	}
	p := Process{pid, pidfd}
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

// Status returns how the process has ended, if it has and that can be told.
// Before Linux 6.15 it cannot be once its parent has waited for it.
func (p Process) Status() (status syscall.WaitStatus, known bool) {
	if !p.AwaitEnd(0) {
		return 0, false
	}
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", p.pid))
	// Until it is waited for, the PID is still its own, and the last field is the status.
	if code, err := strconv.Atoi(strings.TrimSpace(string(stat[bytes.LastIndexByte(stat, ' ')+1:]))); err == nil && p.Signal(0) == nil {
		return syscall.WaitStatus(code), true
	}
	info := unix.PidfdInfo{Mask: unix.PIDFD_INFO_EXIT}
	err := unix.IoctlPidfdInfo(p.pidfd, &info)
	return syscall.WaitStatus(info.Exit_code), err == nil && info.Mask&unix.PIDFD_INFO_EXIT != 0
}

// Close lets go of the process.
func (p Process) Close() { _ = unix.Close(p.pidfd) }
