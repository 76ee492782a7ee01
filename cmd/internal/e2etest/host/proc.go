package host

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

// PID is a process's number.
type PID int

// Columns of /proc/PID/stat, counted from the one after the name.
const (
	stateColumn, sessionColumn       = 0, 3
	userTimeColumn, systemTimeColumn = 11, 12
	threadsColumn                    = 17
)

// tick is the unit of times in /proc, whatever the kernel's own rate.
const tick = 10 * time.Millisecond

// stat returns nothing for a process that is gone.
func (p PID) stat() []string {
	line, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", p))
	columns := strings.Fields(string(line[strings.LastIndexByte(string(line), ')')+1:]))
	if len(columns) <= threadsColumn {
		return nil
	}
	return columns
}

// A process whose first thread has ended looks like a zombie while others run.
func alive(stat []string) bool {
	return len(stat) > threadsColumn && (!strings.ContainsAny(stat[stateColumn], "ZX") || stat[threadsColumn] != "1")
}

// Alive reports whether the process exists and has not exited.
func (p PID) Alive() bool { return alive(p.stat()) }

// Session returns the living processes of the session that p leads or led.
func (p PID) Session() (members []PID) {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			if stat := PID(pid).stat(); alive(stat) && stat[sessionColumn] == strconv.Itoa(int(p)) {
				members = append(members, PID(pid))
			}
		}
	}
	return members
}

// Usage is what processes have cost so far.
type Usage struct {
	CPU time.Duration
	// Wakeups counts the times that a thread has gone to sleep of its own accord.
	Wakeups int
}

// Since returns what has been used after an earlier reading.
func (u Usage) Since(before Usage) Usage {
	return Usage{CPU: u.CPU - before.CPU, Wakeups: u.Wakeups - before.Wakeups}
}

// UsageOf sums the usage of every thread of the processes.
func UsageOf(pids ...PID) (total Usage, err error) {
	for _, pid := range pids {
		stat := pid.stat()
		if !alive(stat) {
			return total, fmt.Errorf("process %d has ended", pid)
		}
		total.CPU += tick * time.Duration(leadingNumber(stat[userTimeColumn])+leadingNumber(stat[systemTimeColumn]))
		threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/status", pid))
		for _, path := range threads {
			status, _ := os.ReadFile(path) // The thread may just have ended.
			_, rest, _ := strings.Cut(string(status), "\nvoluntary_ctxt_switches:")
			total.Wakeups += leadingNumber(rest)
		}
	}
	return total, nil
}

func leadingNumber(text string) (n int) {
	_, _ = fmt.Sscan(text, &n)
	return n
}
