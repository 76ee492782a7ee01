package processes

import (
	"slices"
	"time"

	"github.com/prometheus/procfs"
)

// Family returns the living processes that descend from one, or are in the
// process group that it leads, with itself among them.
func Family(head int) (members []int) {
	all, _ := procfs.AllProcs() // With no /proc, none can be found.
	children, alive := map[int][]int{}, map[int]bool{}
	members = []int{head}
	for _, p := range all {
		stat, err := p.Stat()
		if err != nil {
			continue
		}
		// A process whose main thread has ended looks like a zombie.
		alive[p.PID] = stat.State != "Z" || stat.NumThreads > 1
		if stat.PGRP != head {
			children[stat.PPID] = append(children[stat.PPID], p.PID)
		} else if p.PID != head {
			members = append(members, p.PID)
		}
	}
	for i := 0; i < len(members); i++ {
		members = append(members, children[members[i]]...)
		delete(children, members[i])
	}
	return slices.DeleteFunc(members, func(pid int) bool { return !alive[pid] })
}

// Activity returns the processor time that processes have used, and whether any wants more now.
func Activity(pids []int) (used time.Duration, runnable bool) {
	for _, pid := range pids {
		for _, t := range Threads(pid) {
			used, runnable = used+t.Ran, runnable || t.Runnable
		}
	}
	return used, runnable
}

// Thread is what the scheduler says of one.
type Thread struct {
	ID int
	// Ran is its time on a processor, and Queued the time it has waited for one.
	Ran, Queued time.Duration
	// Switches counts the times that it has been given one.
	Switches uint64
	Runnable bool
}

// Threads returns those of a process that are alive.
func Threads(pid int) (threads []Thread) {
	all, _ := procfs.AllThreads(pid) // It may just have ended.
	for _, t := range all {
		stat, err := t.Stat()
		if err != nil || stat.State == "Z" {
			continue
		}
		times, _ := t.Schedstat()
		threads = append(threads, Thread{
			ID: t.PID, Ran: time.Duration(times.RunningNanoseconds), Queued: time.Duration(times.WaitingNanoseconds),
			Switches: times.RunTimeslices, Runnable: stat.State == "R" || stat.State == "D",
		})
	}
	return threads
}
