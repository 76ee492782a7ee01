package adapter

import (
	"cmp"
	"runtime"

	"github.com/verbena-rdma/verbena/core/fault"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/packet"
	"github.com/verbena-rdma/verbena/plugins/adapter/internal/partner"
)

// A queue pair's turn ends after this many bursts or bytes, so that others get
// theirs. Getting both lanes going again takes time, so a long transfer goes on
// for several such stretches while nothing else waits.
const (
	turnBursts    = 64
	turnBytes     = 1 << 20
	turnStretches = 8
	// All that is sent between a loss and the reading of its NAK is wasted, so
	// turns are short for as long as loss has the window narrowed.
	shortTurnBytes = 64 << 10
)

// turn is one queue pair's go at sending. Nothing of it outlives serve.
type turn struct {
	// receiver is the queue pair of this engine, if any, that the last bursts came to.
	sender, receiver *queuePair
	// bursts and bytes are those of the present stretch.
	bursts, bytes, stretches, allBytes int
	// over ends the making of bursts, and broken the transmitting too.
	over, broken bool
	// filling is nil while each burst must leave before the next is made.
	filling *lane
	// single, and the buffer for its payload, are for a burst that is in no lane.
	single packet.Burst
	buffer []byte

	own, second lane
	// younger is the lane that was loaded last.
	younger *lane
	partner partner.Partner
}

func (t *turn) init() {
	t.buffer = make([]byte, maxBurstBytes)
	t.own.init()
	t.second.init()
	t.partner.Start(partner.Lane{Fetch: t.second.fetch, Advance: func() bool {
		t.transmit(&t.second)
		t.fill(&t.second)
		return t.second.heavy()
	}})
}

func (t *turn) begin(p *queuePair) {
	t.sender, t.bursts, t.bytes, t.allBytes, t.stretches, t.over, t.broken = p, 0, 0, 0, 0, false, false
	t.receiver, p.context.engine.placer.last, p.gathers = nil, nil, false
}

// serve takes a turn at sending, and returns how many bytes that was.
func (p *queuePair) serve() int {
	p.scheduled = false
	if p.gone {
		return 0
	}
	e := p.context.engine
	t := &e.turn
	t.begin(p)
	p.servedAt = e.now
	// A rule must see each burst before the next is made, and only RC can take
	// back one whose payload turns out to be missing.
	if p.Type == ib.RC && p.port != nil && !p.port.filtered {
		t.sendInLanes()
	} else {
		t.sendSingly()
	}
	p.commit()
	e.timers.arm(p)
	e.peers.endTurn(p)
	p.context.recovering, p.localPeer = p.Recovering(), cmp.Or(t.receiver, p.localPeer)
	return t.allBytes
}

// next makes one more burst, if the turn has one.
func (t *turn) next(b *packet.Burst) bool {
	p := t.sender
	e := p.context.engine
	if !t.over && e.hold.pauses > 0 {
		p.park()
		t.over = true
	}
	if t.over || !p.Next(e.now, b) {
		return false
	}
	limit := turnBytes
	if p.InFlightLimit() < p.Profile.Window {
		limit = shortTurnBytes
	}
	t.bursts, t.bytes, t.allBytes = t.bursts+1, t.bytes+len(b.Payload), t.allBytes+len(b.Payload)
	if t.bursts == turnBursts || t.bytes >= limit {
		t.stretches++
		t.over = t.bytes < turnBytes || t.stretches == turnStretches || t.othersWait()
		if t.over {
			// Its next turn may be further off than its timeout.
			b.AckRequest = b.AckRequest || b.Service == ib.RC && (b.Op == packet.OpSend || b.Op == packet.OpWrite) && t.othersAreScheduled()
			p.schedule()
		}
		t.bursts, t.bytes = 0, 0
	}
	return true
}

// othersWait reports whether the engine has work that is not this transfer's.
func (t *turn) othersWait() bool {
	e := t.sender.context.engine
	e.tick()
	e.readDoorbells()
	return !e.inbox.isEmpty() || t.othersAreScheduled() || len(e.timers) > 0 && e.timers[0].wakeAt <= e.now || e.poller.AnyReady()
}

func (t *turn) othersAreScheduled() bool {
	others := t.sender.context.engine.scheduler.waiting()
	if t.sender.scheduled {
		others--
	}
	if t.receiver != nil && t.receiver != t.sender && t.receiver.scheduled {
		others--
	}
	return others > 0
}

func (t *turn) sendSingly() {
	p := t.sender
	t.filling = nil
	for b := &t.single; t.next(b); p.Sent() {
		if p.commit(); p.port.filtered && !p.silent {
			portFilter{port: p.port, direction: fault.TX, sender: p}.filter(b)
		} else {
			p.transmit(b)
		}
	}
	t.receiver = p.context.engine.placer.last
}

func (t *turn) sendInLanes() {
	own, second := &t.own, &t.second
	// At the top, the engine has the baton.
	for offered := false; ; {
		t.fill(t.due())
		t.fill(t.due())
		if !offered && own.loaded() && second.heavy() && t.sender.port.hasRoomForPartner() {
			t.partner.Offer()
			offered = true
		}
		switch older := t.older(); {
		case !older.loaded():
			t.sender.Sent()
			return
		case older == second && offered:
			t.partner.Pass()
			own.fetch()
			t.partner.Reclaim()
			offered = second.heavy()
		default:
			older.fetch()
			if t.transmit(older); own.loaded() || second.loaded() {
				t.answer()
			}
		}
	}
}

// older returns the lane whose bursts must leave next, if either has any.
func (t *turn) older() *lane {
	if !t.own.loaded() || t.second.loaded() && t.younger == &t.own {
		return &t.second
	}
	return &t.own
}

// due returns the lane that is to take the sender's next bursts. The two get
// alternate stretches of its bytes, whatever pauses there are, so a buffer that
// is used again and again stays in the same caches.
func (t *turn) due() *lane {
	if t.sender.laned/laneBytes%2 == 1 {
		return &t.second
	}
	return &t.own
}

// fill makes bursts for a lane, if it is empty and due.
func (t *turn) fill(l *lane) {
	if t.over || l.loaded() || l != t.due() {
		return
	}
	p := t.sender
	start := p.laned
	for t.filling = l; l == t.due() && !l.full() && t.next(l.next()); t.younger = l {
		l.keep()
		p.laned = start + uint(l.size)
	}
	if l.full() && l == t.due() && l.heavy() {
		p.laned += laneBytes - p.laned%laneBytes
	}
	p.commit()
}

// transmit empties the older lane, which has been fetched.
func (t *turn) transmit(l *lane) {
	p := t.sender
	placer := &p.context.engine.placer
	placer.open(l.copier.Buffer)
	sent := 0
	// Once a burst is missing, those behind it are simply lost to the peer.
	for ; !t.broken && sent < len(l.bursts) && l.bursts[sent].needs <= l.fetched; sent++ {
		p.transmit(&l.bursts[sent].Burst)
	}
	t.receiver = placer.close()
	if !t.broken && sent < len(l.bursts) {
		p.Retract(&l.bursts[sent].Burst, p.afterCopy(l.err))
		p.schedule()
		t.over, t.broken = true, true
	}
	l.clear()
}

// answer lets a queue pair on the same engine send what the turn's bursts have
// led to. Its acknowledgements and requests then keep both lanes moving, where
// otherwise they would run dry once in each of the sender's windows. Only the
// engine's thread does this, so that the state involved stays in its cache.
func (t *turn) answer() {
	p := t.receiver
	if p == nil || p == t.sender {
		return
	}
	e := p.context.engine
	t.filling = nil
	for n := 0; n < laneBursts && !p.gathers && !p.port.filtered && e.hold.pauses == 0 && p.Next(e.now, &t.single); n++ {
		p.commit()
		p.transmit(&t.single)
		p.Sent()
	}
	p.commit()
	t.broken = t.broken || t.sender.Progress.State == ib.QPError
}

// Gather implements qp.Host.
func (p *queuePair) Gather(spans []ib.SGE) ([]byte, error) {
	t := &p.context.engine.turn
	p.gathers = true
	if p.context.accesses != nil {
		p.context.logRead(spans)
	}
	if t.filling != nil {
		return t.filling.gather(p.context, spans), nil
	}
	data, err := p.context.load(spans, t.buffer)
	return data, p.afterCopy(err)
}

// hasRoomForPartner reports whether a processor is likely to be free for it. The
// far end of a link with a descriptor may be another engine on this machine.
func (p *Port) hasRoomForPartner() bool {
	if len(p.watching) > 0 {
		return runtime.NumCPU() >= 4
	}
	return runtime.NumCPU() >= 2
}
