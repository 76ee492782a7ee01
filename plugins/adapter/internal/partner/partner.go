// Package partner is a second thread for the engine's long turns.
package partner

import (
	"sync/atomic"
	"time"

	"github.com/verbena-rdma/verbena/core/queue"
	"github.com/verbena-rdma/verbena/plugins/adapter/internal/cpu"
	"github.com/verbena-rdma/verbena/plugins/eventloop"
)

// linger is how long the thread waits for another offer before it sleeps.
const linger = 200 * time.Microsecond

// Lane is the work that the two threads share.
type Lane struct {
	// Fetch touches nothing that is the engine's.
	Fetch func()
	// Advance transmits and fills the lane, and reports whether it is worth another round.
	Advance func() bool
}

// Bits of Partner.state.
const (
	// offered says that the second lane is loaded, and that no thread has it.
	offered uint32 = 1 << iota
	// batonPassed gives the whole engine to the thread that has the second lane.
	batonPassed
)

// Partner is that thread. A transfer between two programs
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
type Partner struct {
	state atomic.Uint32
	lane  Lane

	engineCPU atomic.Uint32
	asleep    atomic.Bool
	wake      chan struct{}
}

// Start starts the thread.
func (p *Partner) Start(second Lane) {
	p.lane, p.wake = second, make(chan struct{}, 1)
	p.asleep.Store(true)
	go p.run()
}

// Stop ends it.
func (p *Partner) Stop() { close(p.wake) }

// Offer hands over the lane, which the engine has loaded.
func (p *Partner) Offer() {
	p.state.Store(offered)
	p.engineCPU.Store(uint32(cpu.Current()))
	if p.asleep.Load() && p.asleep.Swap(false) {
		p.wake <- struct{}{}
	}
}

// Pass gives up the baton.
func (p *Partner) Pass() { p.state.Or(batonPassed) }

// Reclaim waits for the baton to come back.
func (p *Partner) Reclaim() {
	for wait := (spinner{}); p.state.Load()&batonPassed != 0; {
		if !p.take(offered | batonPassed) {
			wait.spin()
		}
	}
}

// take does one round of the second lane, if the state has all the bits wanted.
func (p *Partner) take(wanted uint32) bool {
	if state := p.state.Load(); state&wanted != wanted || !p.state.CompareAndSwap(state, state&^offered) {
		return false
	}
	p.lane.Fetch()
	for wait := (spinner{}); p.state.Load()&batonPassed == 0; {
		wait.spin()
	}
	if p.lane.Advance() {
		p.state.Store(offered)
	} else {
		p.state.Store(0)
	}
	return true
}

func (p *Partner) run() {
	for range p.wake {
		for lastWork := time.Now(); time.Since(lastWork) < linger; {
			if own := cpu.Current(); own == queue.CPU(p.engineCPU.Load()) {
				cpu.MoveOff(own)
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
