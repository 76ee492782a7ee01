package adapter

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/verbena-rdma/verbena/core/qp"
)

const (
	// slowYield is a yield that handed a whole slice to a thread that does
	// not yield in turn, such as a program that spins on its own buffer.
	slowYield = 500 * time.Microsecond
	// wariness is how long the engine then sleeps instead of yielding.
	wariness = 20 * time.Millisecond
)

// pacer chooses between yielding and sleeping when there is no work. Yielding
// is quicker among threads that all yield. Beside one that never does, it
// costs that thread's whole slice, while a sleeper is woken ahead of it.
type pacer struct{ waryUntil qp.Time }

// patience returns how long to go on watching a quiet context.
func (p *pacer) patience(now qp.Time) time.Duration {
	if now < p.waryUntil {
		return 0
	}
	return linger
}

func (p *pacer) yielded(from, to qp.Time) {
	if to > from.Add(slowYield) {
		p.waryUntil = to.Add(wariness)
	}
}

func yield() { _, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0) }
