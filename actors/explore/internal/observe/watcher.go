// Package observe finds out how the processes of a run have died, and what
// those that live are waiting for.
package observe

import (
	"encoding/binary"
	"maps"
	"net"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/verbena-rdma/verbena/actors/internal/backtrace"
	"github.com/verbena-rdma/verbena/actors/internal/processes"
	"github.com/verbena-rdma/verbena/actors/launch"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/explore"
	"github.com/verbena-rdma/verbena/plugins/fdpass"
)

const (
	// maxWatched bounds the processes, and the backtraces, that are kept for a run.
	maxWatched = 4096
	// backtracePatience bounds the wait for threads, some of which may block the signal.
	backtracePatience = 500 * time.Millisecond
)

// trace is a backtrace as a process has sent it, with what it had mapped then.
type trace struct {
	addresses []uint64
	maps      backtrace.Maps
}

func (t trace) frames(symbols backtrace.Symbolizer) []explore.Frame {
	return symbols.Interrupted(t.maps, t.addresses)
}

// Watcher hears from the preload library in each process that opens a device.
type Watcher struct {
	listener *net.UnixListener
	// state holds what has been heard, except while someone uses that.
	state chan *heard
}

type heard struct {
	processes map[int]*watched
	// dying are the processes that have reported a fatal signal, in order.
	dying  []*watched
	traces map[int]trace
}

type watched struct {
	processes.Process
	pid     int
	program string
	signal  syscall.Signal
	// thread is the one that met the signal.
	thread int
	time   time.Time
}

// Watch listens beside a stack's view.
func Watch(view string) (*Watcher, error) {
	listener, err := net.ListenUnix("unixpacket", &net.UnixAddr{Name: view + abi.WatchSocketSuffix})
	if err != nil {
		return nil, err
	}
	w := &Watcher{listener: listener, state: make(chan *heard, 1)}
	w.state <- &heard{processes: map[int]*watched{}, traces: map[int]trace{}}
	go func() {
		for {
			conn, err := listener.AcceptUnix()
			if err != nil {
				return
			}
			go w.serve(conn)
		}
	}()
	return w, nil
}

// Close stops listening.
func (w *Watcher) Close() { w.listener.Close() }

func (w *Watcher) with(use func(*heard)) {
	h := <-w.state
	use(h)
	w.state <- h
}

func (w *Watcher) serve(conn *net.UnixConn) {
	defer conn.Close()
	peer, err := fdpass.Peer(conn)
	for buf := make([]byte, 8*(1+abi.MaxWatchFrames)); err == nil; _, err = conn.Write([]byte{0}) {
		var report abi.WatchReport
		n, _ := conn.Read(buf) // An error leaves too little to split.
		rest, err := abi.Split(buf[:n], &report)
		if err != nil {
			return
		}
		t := trace{addresses: make([]uint64, len(rest)/8)}
		_, _ = binary.Decode(rest, binary.NativeEndian, t.addresses) // It has been made to fit.
		if len(t.addresses) > 0 {
			t.maps = backtrace.MapsOf(int(report.Thread))
		}
		w.with(func(h *heard) { h.hear(int(peer.Pid), report, t) })
	}
}

func (h *heard) hear(pid int, report abi.WatchReport, t trace) {
	p, signal, thread := h.processes[pid], syscall.Signal(report.Signal), int(report.Thread)
	if _, again := h.traces[thread]; signal != 0 && (again || len(h.traces) < maxWatched) {
		h.traces[thread] = t
	}
	switch {
	case signal == 0 && p == nil && len(h.processes) < maxWatched:
		program, started := processes.Identify(pid)
		if process, err := processes.Open(pid, started); err == nil {
			h.processes[pid] = &watched{Process: process, pid: pid, program: program}
		}
	// A child that has not opened a device itself still has its parent's handlers.
	case p != nil && p.signal == 0 && signal != 0 && signal != abi.WatchBacktraceSignal:
		p.signal, p.thread, p.time = signal, thread, time.Now()
		h.dying = append(h.dying, p)
	}
}

// Program returns the name of a process that has opened a device, or else "".
func (w *Watcher) Program(pid int) (name string) {
	w.with(func(h *heard) {
		if p := h.processes[pid]; p != nil {
			name = p.program
		}
	})
	return name
}

// Failed reports whether a process is known to have ended with another status than zero.
func (w *Watcher) Failed(pid int) (failed bool) {
	w.with(func(h *heard) {
		if p := h.processes[pid]; p != nil {
			status, _ := p.Status()
			failed = status != 0 || p.signal != 0
		}
	})
	return failed
}

// HasCrash reports whether a process has said that it is dying.
func (w *Watcher) HasCrash() (has bool) {
	w.with(func(h *heard) { has = len(h.dying) > 0 })
	return has
}

// Crashes returns the deaths by a signal so far.
func (w *Watcher) Crashes() (crashes []explore.Crash) {
	w.with(func(h *heard) {
		symbols := backtrace.Symbolizer{}
		for _, p := range h.dying {
			crash := CrashBy(p.signal, p.program, p.pid)
			crash.Backtrace, crash.Time = h.traces[p.thread].frames(symbols), p.time
			crashes = append(crashes, crash)
		}
		// These had a handler of their own, or no stack left for ours.
		for _, pid := range slices.Sorted(maps.Keys(h.processes)) {
			p := h.processes[pid]
			if status, ended := p.Status(); ended && p.signal == 0 && status.Signaled() && launch.IsCrash(status.Signal()) {
				crashes = append(crashes, CrashBy(status.Signal(), p.program, pid))
			}
		}
	})
	return crashes
}

// CrashBy describes a death by a signal.
func CrashBy(signal syscall.Signal, program string, pid int) explore.Crash {
	return explore.Crash{Program: program, PID: pid, Signal: explore.Signal(signal), Cause: unix.SignalName(signal)}
}

// backtraces asks threads, by their processes, where they are. They never go on.
func (w *Watcher) backtraces(threads map[int]int) map[int][]explore.Frame {
	maps.DeleteFunc(threads, func(thread, pid int) bool {
		return w.Program(pid) == "" || unix.Tgkill(pid, thread, abi.WatchBacktraceSignal) != nil
	})
	frames, symbols := map[int][]explore.Frame{}, backtrace.Symbolizer{}
	for deadline := time.Now().Add(backtracePatience); len(threads) > 0; time.Sleep(2 * time.Millisecond) {
		late := time.Now().After(deadline)
		w.with(func(h *heard) {
			for thread := range threads {
				if t := h.traces[thread]; len(t.addresses) > 1 || late {
					frames[thread] = t.frames(symbols)
					delete(threads, thread)
				}
			}
		})
	}
	return frames
}
