package observe

import (
	"debug/buildinfo"
	"fmt"
	"slices"
	"time"

	"github.com/verbena-rdma/verbena/actors/internal/processes"
)

const (
	// A thread that has run within spinWindow spins, or wakes again and again.
	spinWindow = 500 * time.Millisecond
	// One that has not run for longSleep, and will wake by itself, may be the program's own timer.
	longSleep = 2 * time.Second
)

// Threads follows what the scheduler does with a run's threads. The zero value has seen none.
type Threads struct {
	byID map[int]*thread
}

type thread struct {
	processes.Thread
	pid int
	// lastRan is zero unless it has been seen to run.
	lastRan time.Time
}

// Look notes which threads have run, and returns the most time that any has
// lost to other work since the last look.
func (ts *Threads) Look(pids []int) (lost time.Duration) {
	now, seen := time.Now(), map[int]*thread{}
	for _, pid := range pids {
		for _, sample := range processes.Threads(pid) {
			t := &thread{Thread: sample, pid: pid}
			if before := ts.byID[sample.ID]; before != nil {
				t.lastRan, lost = before.lastRan, max(lost, timeLost(before.Thread, sample))
				if sample.Runnable || sample.Switches != before.Switches || sample.Ran != before.Ran {
					t.lastRan = now
				}
			}
			seen[sample.ID] = t
		}
	}
	ts.byID = seen
	return lost
}

// timeLost is a thread's wait for a processor, unless it has had a quarter of
// one, or keeps giving up the one it gets. Otherwise runs that spin side by
// side would each wait for the others for ever.
func timeLost(before, after processes.Thread) time.Duration {
	const fewTurns, shortTurn = 3, 500 * time.Microsecond
	ran, turns := after.Ran-before.Ran, after.Switches-before.Switches
	if turns > fewTurns && ran < time.Duration(turns)*shortTurn {
		return 0
	}
	return after.Queued - before.Queued - 3*ran
}

// HasSleeper reports whether a thread of some processes is in a long wait that will end by itself.
func (ts *Threads) HasSleeper(pids []int) bool {
	for _, t := range ts.byID {
		if !slices.Contains(pids, t.pid) || time.Since(t.lastRan) < longSleep {
			continue
		}
		// Go's runtime always has a thread that sleeps for a minute. A program's timers are in its epoll.
		if c := callOf(t.pid, t.ID); c.isTimed() && (c.blocking == inEpoll || !isGo(t.pid)) {
			return true
		}
	}
	return false
}

func isGo(pid int) bool {
	_, err := buildinfo.ReadFile(fmt.Sprintf("/proc/%d/exe", pid))
	return err == nil
}

func (ts *Threads) spins(id int) bool {
	t := ts.byID[id]
	return t != nil && time.Since(t.lastRan) < spinWindow
}
