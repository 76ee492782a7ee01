package adapter

import "github.com/verbena-rdma/verbena/plugins/adapter/internal/fair"

// A pass ends after this many turns or bytes, so that commands, packets and
// timers never wait for long. They count work and not time, so that a light load
// is served in the same order however the engine is scheduled.
const passTurns, passBytes = 256, 1 << 20

// scheduler gives turns to the queue pairs that may have something to send. The
// contexts take turns, and so do the queue pairs of each.
type scheduler struct {
	// arriving wait for the next pass, so that none has two turns before another has one.
	arriving []*queuePair
	due      fair.Queue[*queuePair]
}

func (s *scheduler) waiting() int { return len(s.arriving) + s.due.Len() }

// schedule gives the queue pair a turn, in the next pass at the earliest.
func (p *queuePair) schedule() {
	if !p.scheduled {
		s := &p.context.engine.scheduler
		p.scheduled, s.arriving = true, append(s.arriving, p)
	}
}

// pass reports whether any queue pair had a turn.
func (s *scheduler) pass() (worked bool) {
	for _, p := range s.arriving {
		s.due.Push(&p.context.runnable, p)
	}
	clear(s.arriving)
	s.arriving = s.arriving[:0]
	for turns, bytes := 0, 0; s.due.Len() > 0 && turns < passTurns && bytes < passBytes; turns++ {
		bytes, worked = bytes+s.due.Pop().serve(), true
	}
	return worked
}

// acknowledge sends the answer that a queue pair owes, out of turn. A program
// that has seen a receive may at once end the queue pair.
func (p *queuePair) acknowledge() {
	if p == nil || !p.OwesAck() {
		return
	}
	e := p.context.engine
	e.turn.begin(p)
	e.turn.bursts = turnBursts - 1
	e.turn.sendSingly()
	p.commit()
}

// awaitsTurn reports whether the answer that a queue pair's timer waits for is
// late only because this engine has yet to come to it, or to its peer.
func (p *queuePair) awaitsTurn() bool {
	since := p.WaitingSince()
	isBehind := func(q *queuePair) bool { return q != nil && q.scheduled && q.servedAt <= since }
	return p.context.engine.scheduler.due.Len() > 0 && (isBehind(p) || isBehind(p.localPeer))
}
