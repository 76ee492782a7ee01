package adapter

import (
	"runtime"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/packet"
)

const (
	// readAhead is how many bursts of one turn may wait for their payload.
	readAhead = 4
	// minReadAhead is the least payload that is worth another thread.
	minReadAhead = 16 << 10
)

type readState uint32

const (
	readDone readState = iota
	readWanted
	readBusy
)

// outgoing is a burst that has been made and not yet transmitted.
type outgoing struct {
	burst packet.Burst
	// The rest is the read that fills its payload. Whoever moves state from
	// wanted to busy owns all of it until state is done.
	state   atomic.Uint32
	copier  copier
	process *process
	size    int
	err     error
}

func (o *outgoing) is(s readState) bool { return readState(o.state.Load()) == s }

// tryRead does the read, unless it is not wanted or another thread has it.
func (o *outgoing) tryRead() bool {
	if !o.is(readWanted) || !o.state.CompareAndSwap(uint32(readWanted), uint32(readBusy)) {
		return false
	}
	o.err = o.copier.run(o.process, fromProgram, o.copier.buffer[:o.size])
	o.state.Store(uint32(readDone))
	return true
}

// reader overlaps the two copies that a transfer between programs takes. While
// the engine writes one burst into its receiver, a second thread reads the next
// ones from their sender. That thread only ever fills buffers, and the engine
// does any read that it has not begun, so nothing depends on its getting a
// processor. No read outlives the turn that asked for it.
type reader struct {
	slots [readAhead]outgoing
	// The engine has made the bursts from head up to tail.
	head atomic.Uint32
	tail uint32

	// enabled is false if there is only one processor to run on.
	enabled   bool
	engineCPU atomic.Uint32
	asleep    atomic.Bool
	wake      chan struct{}
}

func newReader() *reader {
	r := &reader{enabled: runtime.NumCPU() > 1, wake: make(chan struct{}, 1)}
	for i := range r.slots {
		r.slots[i].copier = newCopier()
	}
	r.asleep.Store(true)
	go r.run()
	return r
}

func (r *reader) stop() { close(r.wake) }

func (r *reader) pending() int { return int(r.tail - r.head.Load()) }

// next returns the slot for the burst that is being made.
func (r *reader) next() *outgoing { return &r.slots[r.tail%readAhead] }

// request starts filling the next slot's buffer from spans, and returns it.
func (r *reader) request(c *context, spans []ib.SGE, size int) []byte {
	o := r.next()
	for _, span := range spans {
		o.copier.add(c.regions[span.Key].address(span), span.Length)
	}
	o.process, o.size = &c.process, size
	o.state.Store(uint32(readWanted))
	// The engine takes a turn's first read itself, so a lone message wakes nobody.
	if r.pending() == 1 {
		r.engineCPU.Store(currentCPU())
	}
	if r.pending() > 0 && r.asleep.Load() && r.asleep.Swap(false) {
		r.wake <- struct{}{}
	}
	return o.copier.buffer[:size]
}

// take returns the oldest burst once its read has ended.
func (r *reader) take() *outgoing {
	o := &r.slots[r.head.Load()%readAhead]
	for !o.is(readDone) {
		if !r.readOne() {
			yield()
		}
	}
	r.head.Add(1)
	return o
}

// readOne does the oldest read that is wanted.
func (r *reader) readOne() bool {
	head := r.head.Load()
	for i := range uint32(readAhead) {
		if r.slots[(head+i)%readAhead].tryRead() {
			return true
		}
	}
	return false
}

func (r *reader) run() {
	runtime.LockOSThread()
	var allowed unix.CPUSet
	_ = unix.SchedGetaffinity(0, &allowed) // With the set empty, the thread stays where it is.
	for range r.wake {
		for lastWork := time.Now(); time.Since(lastWork) < linger; {
			// The scheduler is content with both threads on one processor and
			// a polling program on the other, which would gain nothing.
			if cpu := r.engineCPU.Load(); cpu == currentCPU() {
				others := allowed
				others.Clear(int(cpu))
				_ = unix.SchedSetaffinity(0, &others)
			}
			for r.readOne() {
				lastWork = time.Now()
			}
			yield()
		}
		r.asleep.Store(true)
	}
}

func currentCPU() (cpu uint32) {
	_, _, _ = unix.RawSyscall(unix.SYS_GETCPU, uintptr(unsafe.Pointer(&cpu)), 0, 0)
	return cpu
}
