package adapter

import (
	"time"

	"github.com/verbena-rdma/verbena/core/qp"
	"github.com/verbena-rdma/verbena/core/queue"
	"github.com/verbena-rdma/verbena/plugins/adapter/internal/cpu"
	"github.com/verbena-rdma/verbena/plugins/eventloop"
)

const (
	// spin is how long the engine goes without yielding, when it is in the way
	// of no program that it knows.
	spin = 10 * time.Microsecond
	// crowdedYield is one that went to a thread with real work, such as another
	// stack's engine. The engine then tries another processor, if it has not
	// within moveInterval.
	crowdedYield = 100 * time.Microsecond
	moveInterval = 10 * time.Millisecond
	// locateInterval spaces the system calls that ask which processor this is.
	locateInterval = 100 * time.Microsecond
)

// pacer chooses among spinning, yielding and sleeping when there is no work.
type pacer struct {
	eventloop.Pace
	spinUntil, nextMove qp.Time
	// cpu is where the engine ran not long before locateAt.
	cpu      queue.CPU
	locateAt qp.Time
}

// patience returns how long to go on watching a quiet context.
func (p *pacer) patience(now qp.Time, c *context) time.Duration {
	switch {
	case !p.MayYield(time.Duration(now)):
		return 0
	case c.recovering:
		return recoveryLinger
	}
	return linger
}

// locate returns the engine's processor.
func (p *pacer) locate(now qp.Time) queue.CPU {
	if now >= p.locateAt {
		p.cpu, p.locateAt = cpu.Current(), now.Add(locateInterval)
	}
	return p.cpu
}

// shouldYield is asked after each pass that found no work.
func (p *pacer) shouldYield(now qp.Time, watched []*context) bool {
	own, inTheWay := p.locate(now), false
	for _, c := range watched {
		c.control.SetAdapterCPU(own)
		poller := c.control.PollerCPU()
		inTheWay = inTheWay || poller == own || poller == 0
	}
	if p.spinUntil == 0 {
		p.spinUntil = now.Add(spin)
	}
	return inTheWay || now >= p.spinUntil
}

func (p *pacer) worked() { p.spinUntil = 0 }

// yielded may move the engine only if it has a program's queues to watch.
func (p *pacer) yielded(from, to qp.Time, mayMove bool) {
	p.spinUntil = 0
	p.Yielded(time.Duration(from), time.Duration(to))
	if mayMove && to > from.Add(crowdedYield) && to >= p.nextMove {
		cpu.MoveOff(cpu.Current())
		p.nextMove, p.locateAt = to.Add(moveInterval), 0
	}
}
