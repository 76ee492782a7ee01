package adapter

import (
	"bytes"
	"slices"
	"sort"
	"time"

	"github.com/verbena-rdma/verbena/core/fault/judge"
	"github.com/verbena-rdma/verbena/core/packet"
	"github.com/verbena-rdma/verbena/core/qp"
)

const (
	// maxHeld bounds the packets that are delayed, and those that wait out a
	// pause. More are lost, as in a full switch.
	maxHeld = 1 << 14
	// longestPause ends a pause of which the stack never heard.
	longestPause = 2 * time.Second
)

// hold has the packets that rules keep back. They die with the process, as they
// might with a cable.
type hold struct {
	// delayed is in the order in which they are due.
	delayed []*heldPacket
	// delayedCQs have completions that wait likewise.
	delayedCQs map[*completionQueue]struct{}

	// pauses counts the aimed rules that the stack is carrying out. Until it is
	// done queue pairs are parked and packets wait, so that the action comes
	// exactly at the packet that it was aimed at.
	pauses    int
	pauseEnds qp.Time
	parked    map[*queuePair]struct{}
	waiting   []*heldPacket

	// wakeAt is zero unless there is something to do then.
	wakeAt qp.Time
}

type heldPacket struct {
	portFilter
	burst packet.Burst
	due   qp.Time
	// firing is nil if the rules have yet to see the packet.
	firing *judge.Firing
	left   bool
}

// keep copies a packet, unless so many are kept already.
func (c portFilter) keep(one *packet.Burst, already int) *heldPacket {
	if already >= maxHeld {
		*c.port.lostToRules++
		return nil
	}
	h := &heldPacket{portFilter: c, burst: *one}
	h.burst.Payload = bytes.Clone(one.Payload)
	return h
}

func (e *engine) delay(c portFilter, one *packet.Burst, wait time.Duration) *heldPacket {
	h := c.keep(one, len(e.hold.delayed))
	if h != nil {
		h.due = e.now.Add(wait)
		place := sort.Search(len(e.hold.delayed), func(i int) bool { return e.hold.delayed[i].due > h.due })
		e.hold.delayed = slices.Insert(e.hold.delayed, place, h)
		e.hold.plan()
	}
	return h
}

// release lets a delayed packet go on, unless it is nil or has gone already.
func (h *heldPacket) release() {
	if h == nil || h.left {
		return
	}
	h.left = true
	if h.port.overtaken[h.direction] == h {
		delete(h.port.overtaken, h.direction)
		h.port.chooseFiltered()
	}
	h.pass(&h.burst)
}

func (h *hold) plan() {
	h.wakeAt = 0
	if h.pauses > 0 {
		h.wakeAt = h.pauseEnds
		return
	}
	if len(h.delayed) > 0 {
		h.wakeAt = h.delayed[0].due
	}
	for cq := range h.delayedCQs {
		if due := cq.delayed[0].due; h.wakeAt == 0 || due < h.wakeAt {
			h.wakeAt = due
		}
	}
}

// releaseDue acts on the clock reaching wakeAt.
func (e *engine) releaseDue() {
	h := &e.hold
	if h.pauses > 0 {
		h.pauses = 1
		e.proceed()
	}
	for h.pauses == 0 && len(h.delayed) > 0 && h.delayed[0].due <= e.now {
		first := h.delayed[0]
		h.delayed[0], h.delayed = nil, h.delayed[1:]
		first.release()
	}
	for cq := range h.delayedCQs {
		if h.pauses == 0 {
			cq.showDue(e.now)
		}
	}
	h.plan()
}

func (e *engine) pause() {
	e.hold.pauses, e.hold.pauseEnds = e.hold.pauses+1, e.now.Add(longestPause)
	e.hold.plan()
	e.chooseFiltered()
}

func (e *engine) await(c portFilter, one *packet.Burst, firing *judge.Firing) {
	if h := c.keep(one, len(e.hold.waiting)); h != nil {
		h.firing, e.hold.waiting = firing, append(e.hold.waiting, h)
	}
}

// park keeps a queue pair from its turn until the pause is over.
func (p *queuePair) park() {
	h := &p.context.engine.hold
	if h.parked == nil {
		h.parked = map[*queuePair]struct{}{}
	}
	h.parked[p] = struct{}{}
}

// proceed ends one pause. A successor can be told to end its predecessor's.
func (e *engine) proceed() {
	h := &e.hold
	h.pauses = max(0, h.pauses-1)
	if h.pauses > 0 {
		return
	}
	e.chooseFiltered()
	waiting := h.waiting
	h.waiting = nil
	for _, w := range waiting {
		switch {
		case h.pauses > 0:
			h.waiting = append(h.waiting, w)
		case w.lostItsGID(&w.burst):
		case w.firing != nil:
			w.treat(w.burst, *w.firing)
		default:
			w.filter(&w.burst)
		}
	}
	for p := range h.parked {
		p.schedule()
	}
	clear(h.parked)
	h.plan()
}

// forget drops the packets of a device that is being removed.
func (h *hold) forget(d *device) {
	its := func(held *heldPacket) bool { return held.port.device == d }
	h.delayed, h.waiting = slices.DeleteFunc(h.delayed, its), slices.DeleteFunc(h.waiting, its)
	h.plan()
}
