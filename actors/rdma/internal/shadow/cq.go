package shadow

import (
	"slices"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/queue"
	"github.com/verbena-rdma/verbena/core/sanitize"
)

// CQ is the shadow of a completion queue.
type CQ struct {
	device  *Device
	ring    queue.CompletionRing
	granted uint32
	created sanitize.Trace
	// The entries before next count as polled, and there have been polled of them.
	next   queue.Index
	polled uint64
}

// NewCQ returns the shadow of a new queue.
func (d *Device) NewCQ(ring queue.CompletionRing, granted uint32) *CQ {
	return &CQ{device: d, ring: ring, granted: granted, created: here()}
}

func (cq *CQ) gathered() uint32 {
	end, _ := cq.ring.Producer()
	return cq.ring.Between(cq.next, end)
}

func (cq *CQ) arrived() uint64 { return cq.polled + uint64(cq.gathered()) }

// Polling takes up to room entries as polled, and returns how many. The caller then reads exactly those.
func (cq *CQ) Polling(room int) int {
	defer cq.device.lock()()
	gathered := cq.gathered()
	if room > 0 {
		cq.checkSize(gathered)
	}
	room = min(room, int(gathered))
	for range room {
		c := cq.ring.Read(cq.next)
		if cq.completed(&c); c.Status != ib.WCSuccess {
			cq.ring.FillUndefined(cq.next)
		}
		cq.next, cq.polled = cq.ring.Next(cq.next), cq.polled+1
	}
	return room
}

// Closing comes when the queue will not be polled again. The flushes of a teardown do not count.
func (cq *CQ) Closing() {
	defer cq.device.lock()()
	var successes uint32
	for i := range queue.Index(cq.gathered()) {
		if cq.ring.Read(cq.next+i).Status == ib.WCSuccess {
			successes++
		}
	}
	cq.checkSize(successes)
}

func (cq *CQ) checkSize(gathered uint32) {
	if gathered > cq.granted {
		cq.device.report(&sanitize.Message{Topic: sanitize.CQTooSmall, Count: gathered, Limit: cq.granted, Call: here(), Earlier: cq.created}, cq.created)
	}
}

func (cq *CQ) completed(c *queue.Completion) {
	qp, isReceive := cq.device.qps[c.QP], c.Opcode&ib.WCRecv != 0
	switch {
	case qp == nil:
	case c.Status != ib.WCSuccess:
		qp.forget()
		qp.failed = true
	case isReceive:
		qp.receives = qp.receives[1+slices.IndexFunc(qp.receives, func(r *request) bool { return r.id == c.ID }):]
	default:
		qp.sent(c.ID)
	}
	if c.Status != ib.WCSuccess || !isReceive {
		return
	}
	// Any message may be the reply to what was posted before it came, on whichever queue pair.
	for owner := range cq.device.owners {
		count := owner.released
		for count < len(owner.sends) && (owner.recvCQ != cq || owner.sends[count].arrived <= cq.polled) {
			count++
		}
		owner.release(count)
	}
}
