package adapter

import (
	"sync/atomic"
	"time"

	"github.com/verbena-rdma/verbena/core/queue"
	"github.com/verbena-rdma/verbena/plugins/eventloop"
)

// Bits of partner.state.
const (
	// offered says that the second lane is loaded, and that no thread has it.
	offered uint32 = 1 << iota
	// batonPassed gives the whole engine to the thread that has the second lane.
	batonPassed
)

// partner is a second thread for long turns. A transfer between two programs
// is two copies, and while one thread writes its lane into the receiver, the
// other reads the next lane from the sender:
//
//	engine   fetch | transmit, fill |     fetch      | transmit, fill |
//	partner  fetch                  | transmit, fill |     fetch      |
//
// Only the one with the baton transmits and fills, so bytes land in order and
// the engine's state needs no lock. Splitting the work by direction would be
// simpler, but moves every byte between two caches, which costs as much as a
// copy. The engine takes any lane that the partner has not, so nothing depends
// on its being woken.
type partner struct {
	state atomic.Uint32
	// lane is the second one, and advance transmits and fills it.
	lane    *lane
	advance func(*lane)

	engineCPU atomic.Uint32
	asleep    atomic.Bool
	wake      chan struct{}
}

func (p *partner) start(second *lane, advance func(*lane)) {
	p.lane, p.advance, p.wake = second, advance, make(chan struct{}, 1)
	p.asleep.Store(true)
	go p.run()
}

func (p *partner) stop() { close(p.wake) }

// offer hands over the lane, which the engine has loaded.
func (p *partner) offer() {
	p.state.Store(offered)
	p.engineCPU.Store(uint32(currentCPU()))
	if p.asleep.Load() && p.asleep.Swap(false) {
		p.wake <- struct{}{}
	}
}

// pass gives up the baton, and reclaim waits for it to come back.
func (p *partner) pass() { p.state.Or(batonPassed) }

func (p *partner) reclaim() {
	for wait := (spinner{}); p.state.Load()&batonPassed != 0; {
		if !p.take(offered | batonPassed) {
			wait.spin()
		}
	}
}

// take does one round of the second lane, if the state has all the bits wanted.
func (p *partner) take(wanted uint32) bool {
	if state := p.state.Load(); state&wanted != wanted || !p.state.CompareAndSwap(state, state&^offered) {
		return false
	}
	p.lane.fetch()
	for wait := (spinner{}); p.state.Load()&batonPassed == 0; {
		wait.spin()
	}
	if p.advance(p.lane); p.lane.heavy() {
		p.state.Store(offered)
	} else {
		p.state.Store(0)
	}
	return true
}

func (p *partner) run() {
	for range p.wake {
		for lastWork := time.Now(); time.Since(lastWork) < linger; {
			if cpu := currentCPU(); cpu == queue.CPU(p.engineCPU.Load()) {
				moveOff(cpu)
			}
			for p.take(offered) {
				lastWork = time.Now()
			}
			eventloop.Yield()
		}
		p.asleep.Store(true)
	}
}

// spinner waits for the other thread. That takes less time than a switch to a
// polling program and back, unless the other has lost its processor.
type spinner struct{ since time.Time }

func (s *spinner) spin() {
	const patience = 100 * time.Microsecond
	if s.since.IsZero() {
		s.since = time.Now()
	} else if time.Since(s.since) > patience {
		eventloop.Yield()
	}
}
