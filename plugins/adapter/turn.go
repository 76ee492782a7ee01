package adapter

import (
	"github.com/verbena-rdma/verbena/core/fault"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/packet"
)

// A queue pair's turn ends after this many bursts or bytes, so that others,
// and the acknowledgements that it is waiting for, get theirs.
const (
	turnBursts = 64
	turnBytes  = 4 << 20
)

// turn is one queue pair's go at sending. Nothing of it outlives serve.
type turn struct {
	sender        *queuePair
	bursts, bytes int
	// over ends the making of bursts, and broken the transmitting too.
	over, broken bool
	// filling is nil while each burst must leave before the next is made.
	filling *lane

	own, second lane
	partner     partner
}

func (t *turn) init() {
	t.own.init()
	t.second.init()
	t.partner.start(&t.second, t.advance)
}

// schedule gives the queue pair a turn in the next pass.
func (p *queuePair) schedule() {
	if !p.scheduled {
		e := p.context.engine
		p.scheduled, e.runnable = true, append(e.runnable, p)
	}
}

// serve takes a turn at sending.
func (p *queuePair) serve() {
	if p.scheduled = false; p.gone {
		return
	}
	e := p.context.engine
	t := &e.turn
	t.sender, t.bursts, t.bytes, t.over, t.broken = p, 0, 0, false, false
	// A rule must see each burst before the next is made, and only RC can take
	// back one whose payload turns out to be missing.
	if p.Type != ib.RC || p.port == nil || p.port.filtered {
		t.sendSingly()
	} else {
		t.sendInLanes()
	}
	p.commit()
	e.timers.arm(p)
}

// next makes one more burst, if the turn has one.
func (t *turn) next(b *packet.Burst) bool {
	p := t.sender
	e := p.context.engine
	if !t.over && e.hold.pauses > 0 {
		p.park()
		t.over = true
	}
	if t.over = t.over || !p.Next(e.now, b); t.over {
		return false
	}
	if t.bursts, t.bytes = t.bursts+1, t.bytes+len(b.Payload); t.bursts == turnBursts || t.bytes >= turnBytes {
		p.schedule()
		t.over = true
	}
	return true
}

func (t *turn) sendSingly() {
	p := t.sender
	t.filling = nil
	for b := t.own.next(); t.next(b); p.Sent() {
		if p.commit(); p.port.filtered {
			crossing{port: p.port, direction: fault.TX, sender: p}.filter(b)
		} else {
			p.port.transmit(b)
		}
	}
}

func (t *turn) sendInLanes() {
	// At the top, the engine has the baton and its own lane is the older.
	for t.fill(&t.own); t.own.loaded() || t.second.loaded(); {
		if !t.second.loaded() {
			if t.fill(&t.second); t.second.loaded() {
				t.partner.offer()
			}
		}
		t.own.fetch()
		if t.advance(&t.own); t.second.loaded() {
			t.partner.pass()
			t.own.fetch()
			t.partner.reclaim()
		}
	}
	t.sender.Sent()
}

// fill makes bursts for an empty lane.
func (t *turn) fill(l *lane) {
	if t.over {
		return
	}
	for t.filling = l; !l.full() && t.next(l.next()); {
		l.keep()
	}
	t.sender.commit()
}

// advance transmits the older lane, which has been fetched, and fills it again.
func (t *turn) advance(l *lane) {
	p := t.sender
	placer := &p.context.engine.placer
	placer.open(l.copier.buffer)
	sent := 0
	// Once a burst is missing, those behind it are simply lost to the peer.
	for ; !t.broken && sent < len(l.bursts) && l.bursts[sent].needs <= l.fetched; sent++ {
		p.port.transmit(&l.bursts[sent].Burst)
	}
	placer.close()
	if !t.broken && sent < len(l.bursts) {
		p.Retract(&l.bursts[sent].Burst, l.err)
		p.schedule()
		t.over, t.broken = true, true
	}
	l.clear()
	t.fill(l)
}

// Gather implements qp.Host.
func (p *queuePair) Gather(spans []ib.SGE) ([]byte, error) {
	t := &p.context.engine.turn
	if t.filling != nil {
		return t.filling.gather(p.context, spans), nil
	}
	return p.context.load(spans, t.own.copier.buffer)
}
