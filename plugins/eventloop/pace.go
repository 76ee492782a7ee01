package eventloop

import (
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// linger is how long a loop goes on polling after a command. The next is
	// usually on its way, and waking a thread takes longer than serving it.
	linger = 100 * time.Microsecond
	// slowYield is a yield that handed a whole slice to a thread that does
	// not yield in turn, such as a program that spins on its own buffer.
	slowYield = 500 * time.Microsecond
	// backoff is how long a loop then sleeps instead of yielding.
	backoff = 20 * time.Millisecond
)

// Pace chooses between polling and sleeping when there is no work. Yielding is
// quicker than sleeping among threads that all yield. Beside one that never
// does, it costs that thread's whole slice, while a sleeper is woken ahead of it.
//
// Its times are counted from any one origin.
type Pace struct{ pollUntil, sleepUntil time.Duration }

// Worked notes that a command has been served.
func (p *Pace) Worked(now time.Duration) { p.pollUntil = now + linger }

// MayYield reports whether yields have been quick of late.
func (p *Pace) MayYield(now time.Duration) bool { return now >= p.sleepUntil }

// ShouldPoll reports whether to yield and look again, rather than sleep.
func (p *Pace) ShouldPoll(now time.Duration) bool { return now < p.pollUntil && p.MayYield(now) }

// Yielded notes how long a yield took.
func (p *Pace) Yielded(from, to time.Duration) {
	if to-from > slowYield {
		p.sleepUntil = to + backoff
	}
}

// Yield offers the processor to another thread.
func Yield() { _, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0) }

// Poll stores the events that an epoll set has now, and returns how many. It
// cannot block, so the Go scheduler is not told of it.
func Poll(epoll int, events []unix.EpollEvent) int {
	n, _, _ := unix.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(epoll), uintptr(unsafe.Pointer(&events[0])), uintptr(len(events)), 0, 0, 0)
	return max(int(n), 0)
}
