package observe

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/verbena-rdma/verbena/actors/internal/processes"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/explore"
	"github.com/verbena-rdma/verbena/core/human"
)

// maxThreads bounds the threads of a process that are described.
const maxThreads = 64

// Waiting says what each thread of some processes waits for. Those that have
// opened a device are of no further use afterwards.
func (w *Watcher) Waiting(pids []int, held *abi.Holdings, seen *Threads) (waiting []explore.Process) {
	owners, ids := map[int]int{}, [][]int{}
	for _, pid := range pids {
		s := sight{pid: pid, held: held, listening: processes.TCPPorts(pid)}
		p := explore.Process{PID: pid, UsesRDMA: w.Program(pid) != "" || len(s.channels()) > 0}
		p.Program, _ = processes.Identify(pid)
		threads := processes.Threads(pid)
		var its []int
		for _, t := range threads[:min(len(threads), maxThreads)] {
			p.Threads = append(p.Threads, s.describe(callOf(pid, t.ID), seen.spins(t.ID)))
			owners[t.ID], its = pid, append(its, t.ID)
		}
		p.AwaitsClients = s.awaitsClients()
		waiting, ids = append(waiting, p), append(ids, its)
	}
	backtraces := w.backtraces(owners)
	for i := range waiting {
		for j, id := range ids[i] {
			t := &waiting[i].Threads[j]
			t.Backtrace = backtraces[id]
			explainDestroy(t)
		}
	}
	return waiting
}

// WaitsForChild describes a thread in wait(2).
const WaitsForChild = "waits for a child to end"

const waitsOnLock = "waits on a lock, a semaphore or a condition, or for another thread"

var awaitsAcknowledgement = regexp.MustCompile(`^(ibv_destroy_(cq|qp|srq|wq)|ibv_cmd_destroy_(cq|qp|srq|wq)|rdma_(destroy_id|migrate_id|leave_multicast))$`)

func explainDestroy(t *explore.Thread) {
	if at := slices.IndexFunc(t.Backtrace, func(f explore.Frame) bool { return awaitsAcknowledgement.MatchString(f.Function) }); at >= 0 && t.Waits == waitsOnLock {
		t.Waits = fmt.Sprintf("waits in %s for events that were read and never acknowledged", strings.Replace(t.Backtrace[at].Function, "_cmd", "", 1))
	}
}

// sight is what has been seen of one process.
type sight struct {
	pid       int
	held      *abi.Holdings
	listening []uint16
	// acceptors counts its threads that a new client would wake, and others the rest.
	acceptors, others int
}

func (s *sight) channels() []abi.Channel {
	return slices.DeleteFunc(slices.Clone(s.held.Channels), func(ch abi.Channel) bool { return ch.PID != s.pid })
}

// awaitsClients holds for a listener with no connection. If it still has the id
// of one that has ended, it must be waiting for nothing else.
func (s *sight) awaitsClients() bool {
	var connected, disconnected int
	for _, ch := range s.channels() {
		connected, disconnected = connected+ch.Connected, disconnected+ch.Disconnected
	}
	return s.acceptors > 0 && connected == 0 && (disconnected == 0 || s.others == 0)
}

func (s *sight) describe(c call, spins bool) explore.Thread {
	var (
		things  []string
		accepts bool
	)
	for _, fd := range c.descriptors() {
		thing, listens := s.descriptor(fd)
		things, accepts = append(things, thing), accepts || listens
	}
	// A server that polls without blocking is at its listener as much as anywhere.
	if spins && len(things) == 0 {
		accepts = slices.ContainsFunc(s.channels(), func(ch abi.Channel) bool { return len(ch.Ports) > 0 && ch.Unread == 0 })
	}
	if accepts {
		s.acceptors++
	} else {
		s.others++
	}

	t := explore.Thread{Spins: spins}
	switch {
	case len(things) > 0:
		t.Waits = "waits for " + strings.Join(slices.Compact(slices.Sorted(slices.Values(things))), ", or ")
	case spins || c.blocking == inNothing:
		t.Waits, t.Spins = "goes round a loop"+s.queues(), true
	case c.blocking == inFutex:
		t.Waits = waitsOnLock
	case c.blocking == inWait:
		t.Waits = WaitsForChild
	case c.blocking == inPause:
		t.Waits = "waits for a signal"
	case c.blocking == inOther:
		t.Waits = fmt.Sprint("waits in system call ", c.number)
	default:
		t.Waits = "sleeps"
	}
	return t
}

// queues describes the completion queues of a process that may be polling them.
func (s *sight) queues() string {
	var count, unpolled uint32
	for _, cq := range s.held.CQs {
		if cq.PID == s.pid {
			count, unpolled = count+1, unpolled+cq.Unpolled
		}
	}
	switch {
	case count == 0:
		return ""
	case unpolled == 0:
		return ", and its completion queues are empty"
	}
	return fmt.Sprintf(", and has not polled %s", human.Count(int(unpolled), "completion"))
}

// descriptor says what would make a descriptor readable, and whether a new client would.
func (s *sight) descriptor(fd int) (thing string, listens bool) {
	link := fmt.Sprintf("/proc/%d/fd/%d", s.pid, fd)
	protocol, inode := processes.Socket(link)
	if at := slices.IndexFunc(s.held.Channels, func(ch abi.Channel) bool { return ch.Inode == inode && inode != 0 }); at >= 0 {
		ch := &s.held.Channels[at]
		return s.channel(ch), len(ch.Ports) > 0
	}
	if len(s.listening) > 0 {
		if port, listens := processes.TCPListeners()[inode]; listens {
			return fmt.Sprint("a TCP client on port ", port), true
		}
	}
	target, _ := os.Readlink(link) // It may just have been closed.
	switch {
	case strings.HasPrefix(protocol, "TCP"):
		return "data on a TCP connection", false
	case protocol != "":
		return "data on a socket", false
	case strings.HasPrefix(target, "pipe:"):
		return "data on a pipe", false
	}
	return "data from " + human.Printable(strings.TrimPrefix(target, "anon_inode:")), false
}

func (s *sight) channel(ch *abi.Channel) string {
	switch {
	case ch.Kind == abi.AsyncChannel:
		return "an asynchronous event of " + ch.Device
	case ch.Kind == abi.CMChannel && len(ch.Ports) > 0:
		return fmt.Sprint("an event on the RDMA-CM channel that listens on port ", slices.Min(ch.Ports))
	case ch.Kind == abi.CMChannel && ch.Connected == 0:
		return "an event on an RDMA-CM channel that has no connection"
	case ch.Kind == abi.CMChannel:
		return "an event on an RDMA-CM channel"
	}
	state := "has no CQ"
	for _, cq := range s.held.CQs {
		switch {
		case cq.Channel != ch.Inode:
		case cq.Armed && cq.Unpolled > 0:
			return fmt.Sprintf("an event from a CQ of %s that was armed after its completion came, and has %d unpolled", ch.Device, cq.Unpolled)
		case !cq.Armed:
			state = "has a CQ that is not armed"
		case state == "has no CQ":
			state = "has an armed CQ with no completion"
		}
	}
	return fmt.Sprintf("an event on a completion channel of %s, which %s", ch.Device, state)
}
