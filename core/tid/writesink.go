package tid

import (
	"slices"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/packet"
	"github.com/verbena-rdma/verbena/core/qp"
)

const (
	// maxWrites is how many WRITEs a requester may have in flight.
	maxWrites = 8
	// reaperTimeouts is how many of the peer's timeouts a grant waits for data.
	reaperTimeouts = 56
	// roleWait is the estimate, in segments, of a wait for the queue pair's READs.
	roleWait = 4
)

// Write is a TID WRITE that was accepted and has not all arrived.
type Write struct {
	Range ib.SGE
	// Its segments have the PSNs from PSN up to End.
	PSN, End ib.PSN
}

// WriteQueue holds a responder's unfinished WRITEs, oldest first.
type WriteQueue struct {
	// Unfinished is the PSN of the oldest segment that has not all arrived, or
	// with an empty queue the one after the last that has.
	Unfinished ib.PSN
	Len        uint32
	// Linux's queue has this much room, if no reads are in it.
	Entries [maxMapped + maxWrites]Write
}

// holding returns the WRITE that has a segment at psn, or nil.
func (q *WriteQueue) holding(psn ib.PSN) *Write {
	for i := range q.Len {
		if w := &q.Entries[i]; psns.Sub(psn, w.PSN) >= 0 && psns.Sub(psn, w.End) < 0 {
			return w
		}
	}
	return nil
}

// after returns the PSN of the segment that follows the one at psn, if any does.
func (q *WriteQueue) after(psn ib.PSN) (ib.PSN, bool) {
	next := psns.Add(psn, 1)
	for _, w := range q.Entries[:q.Len] {
		if psns.Sub(w.PSN, next) >= 0 {
			return w.PSN, true
		}
		if psns.Sub(w.End, next) > 0 {
			return next, true
		}
	}
	return next, false
}

// writeSink is what the responder of WRITEs can forget in a crash.
type writeSink struct {
	// announced is how many of the mapped segments have had their WRITE_RESP.
	announced int
	owesAck   bool
	// nakked is set from a gap in the data until there is progress.
	owesNAK, nakked bool
	// resync, if not zero, is the syndrome that a RESYNC at resyncPSN is owed.
	resync    packet.Syndrome
	resyncPSN ib.PSN
	// stalled is set from a shortage at stallPSN until the request is repeated.
	// rnr, if not zero, is the NAK that is owed for it.
	stalled  bool
	stallPSN ib.PSN
	rnr      packet.Syndrome
	reapAt   qp.Time
}

// writePages is the size of a segment when this end responds.
func (c *Conn) writePages() int { return int(c.context.config.Params.SegmentPages) }

func (c *Conn) receiveWriteRequest(now qp.Time, b *packet.Burst) {
	s, q := &c.sink, &c.Writes
	if s.stalled && psns.Sub(b.PSN, c.qp.Progress.ExpectedPSN) >= 0 {
		c.qp.Host.Count(qp.DropOutOfSequence, 1)
		return
	}
	switch order := c.qp.OrderOf(b); {
	case order == qp.Dropped:
		return
	case order == qp.Duplicate:
		c.repeatGrants(b.PSN)
	case b.Length == 0 || b.Length%PageBytes != 0 || b.Addr%PageBytes != 0:
		c.qp.Refuse(b.PSN, packet.NakInvalidRequest, errPages)
	case int(q.Len) == len(q.Entries):
		c.qp.Refuse(b.PSN, packet.NakInvalidRequest, errWriteQueue)
	case c.qp.AcceptWrite(b, packet.Count(int(b.Length/PageBytes), c.writePages())):
		if q.Len == 0 {
			q.Unfinished = b.PSN
		}
		q.Entries[q.Len] = Write{Range: ib.SGE{Addr: b.Addr, Length: b.Length, Key: b.RKey}, PSN: b.PSN, End: c.qp.Progress.ExpectedPSN}
		q.Len++
	}
	c.progressSink(now)
}

// repeatGrants answers a duplicate WRITE_REQ, and maps nothing anew.
func (c *Conn) repeatGrants(psn ib.PSN) {
	s := &c.sink
	// A requester that asks for what has arrived has lost its grants in a crash.
	s.owesAck = s.owesAck || psns.Sub(psn, c.Writes.Unfinished) < 0
	if i := slices.IndexFunc(c.segments(Writing), func(m Segment) bool { return psns.Sub(m.PSN, psn) >= 0 }); i >= 0 {
		s.announced = min(s.announced, i)
	}
	if w := c.Writes.holding(s.stallPSN); s.stalled && psns.Sub(psn, w.PSN) >= 0 {
		s.stalled, s.rnr = false, 0
	}
}

// progressSink follows a packet that shows the requester to be at work.
func (c *Conn) progressSink(now qp.Time) {
	c.sink.reapAt = 0
	switch psn, short := c.grant(now); {
	case c.sink.stalled:
	case short == otherRole:
		c.stall(psn, roleWait)
	case short == queued && c.mapper.queue == &c.context.flowQueue:
		c.stall(psn, (slices.Index(*c.mapper.queue, c)+1)*(generationPackets+1)/MaxSegmentPages)
	case short == queued:
		c.stall(psn, slices.Index(*c.mapper.queue, c)+1)
	}
}

// grant maps segments up to max_write. If it runs short, it says at which.
func (c *Conn) grant(now qp.Time) (psn ib.PSN, short shortage) {
	for short == none && c.Writes.Len > 0 {
		mapped, more := c.segments(Writing), true
		if psn = c.Writes.Unfinished; len(mapped) > 0 {
			psn, more = c.Writes.after(mapped[len(mapped)-1].PSN)
		}
		if !more || len(mapped) == int(c.context.config.Params.MaxWrite) || c.qp.Refusing(psn) {
			break
		}
		w := c.Writes.holding(psn)
		first := psns.Sub(psn, w.PSN) * c.writePages()
		short = c.mapper.mapSegment(Writing, psn, []ib.SGE{w.Range}, first, min(c.writePages(), int(w.Range.Length/PageBytes)-first))
	}
	if wait := c.qp.Profile.Timeout(c.Peer.Timeout); c.sink.reapAt == 0 && wait != 0 && len(c.segments(Writing)) > 0 {
		c.sink.reapAt = now.Add(reaperTimeouts * wait)
	}
	return psn, short
}

// stall tells the requester to come back for the segment at psn, once about so
// many others have gone by. The requests after that one are forgotten.
func (c *Conn) stall(psn ib.PSN, segments int) {
	s, q := &c.sink, &c.Writes
	s.stalled, s.stallPSN, s.rnr = true, psn, packet.SyndromeRNR|packet.Syndrome(c.context.rnrTimer(segments))
	for last := &q.Entries[q.Len-1]; last != q.holding(psn) && last.End == c.qp.Progress.ExpectedPSN; last = &q.Entries[q.Len-1] {
		c.qp.Forget(last.PSN)
		*last, q.Len = Write{}, q.Len-1
	}
}

func (c *Conn) receiveWriteData(now qp.Time, b *packet.Burst, h *Header) {
	s, q := &c.sink, &c.Writes
	switch verdict := c.mapper.judge(Writing, b, h); {
	case verdict == unwanted || c.qp.Refusing(q.Unfinished):
		return
	case verdict != inOrder:
		s.owesNAK, s.nakked = s.owesNAK || !s.nakked, true
		return
	}
	spans := c.mapper.destination(b, h)
	if spans == nil {
		return
	}
	if err := c.qp.Place(spans, b.Payload, ib.AccessRemoteWrite); err != nil {
		c.qp.Refuse(q.Unfinished, packet.NakRemoteAccess, err)
		return
	}
	s.owesNAK, s.nakked = false, false
	if c.mapper.placed(b) {
		c.finishSegment()
	}
	c.progressSink(now)
	c.mapper.releaseIdle()
}

func (c *Conn) finishSegment() {
	s, q := &c.sink, &c.Writes
	c.mapper.unmapOldest()
	c.host.Count(WriteSegments, 1)
	s.announced, s.owesAck, c.FinishedPSN = max(0, s.announced-1), true, c.LastPSN
	// Only a grant from before the stall can have been used.
	s.stalled = s.stalled && s.stallPSN != q.Unfinished
	finished := q.Unfinished
	q.Unfinished, _ = q.after(finished)
	if psns.Add(finished, 1) == q.Entries[0].End {
		_ = slices.Delete(q.Entries[:q.Len], 0, 1)
		q.Len--
	}
}

// receiveResync moves to the generation that b asks for, and numbers what has
// yet to arrive from its start.
func (c *Conn) receiveResync(b *packet.Burst) {
	s, wanted, mapped := &c.sink, GenerationOf(psns.Add(b.PSN, 1)), c.segments(Writing)
	s.resync, s.resyncPSN, s.owesNAK = packet.AckUnlimited, b.PSN, false
	switch {
	case wanted == c.Flow.Generation:
		return // A repeat.
	case wanted != c.Flow.Generation.Next() || len(c.segments(Reading)) > 0:
		// The source's grants are from an earlier flow. The answer's verbs PSN
		// covers them, and the syndrome says that nothing was renumbered.
		s.resync = packet.NakSequence
		return
	}
	c.ResyncPSN, c.Flow.Generation, c.Flow.Packets, s.nakked = c.LastPSN, wanted, 0, false
	if !c.Flow.Held {
		c.Promised = true
		return
	}
	flow := &c.context.flows[c.Flow.Index]
	flow.generation = flow.generation.Next()
	next := psns.Add(wanted.First(), -int(c.Received))
	for i := range mapped {
		mapped[i].FlowPSN, next = next, psns.Add(next, int(mapped[i].Pages))
	}
	c.Flow.Packets = uint16(psns.Sub(next, wanted.First()))
}

// Respond implements qp.Carrier.
func (c *Conn) Respond(now qp.Time, b *packet.Burst) bool {
	s := &c.sink
	if c.Writes.Len > 0 {
		c.grant(now)
	}
	mapped := c.segments(Writing)
	ack := Header{VerbsPSN: psns.Add(c.Writes.Unfinished, -1), FlowQP: c.mapper.flowQP()}
	switch {
	case s.resync != 0:
		ack.FlowPSN = c.ResyncPSN
		c.begin(b, packet.TIDAck, s.resyncPSN, ack)
		b.Syndrome, s.resync = s.resync, 0
	case s.owesAck:
		c.begin(b, packet.TIDAck, c.FinishedPSN, ack)
		s.owesAck = false
	case s.owesNAK:
		ack.VerbsPSN = c.Writes.Unfinished
		c.begin(b, packet.TIDAck, c.expectedPSN(), ack)
		b.Syndrome, s.owesNAK = packet.NakSequence, false
		c.host.Count(NAKsSent, 1)
	case s.announced < len(mapped) && (!s.stalled || psns.Sub(mapped[s.announced].PSN, s.stallPSN) < 0):
		m := &mapped[s.announced]
		c.begin(b, packet.TIDWriteResponse, m.PSN, Header{FlowPSN: m.FlowPSN, FlowQP: c.mapper.flowQP()})
		b.Payload = c.mapper.entryList(m)
		s.announced++
	case s.stalled && s.rnr != 0:
		c.qp.Address(b, packet.OpAck, s.stallPSN)
		b.Syndrome, b.MSN, s.rnr = s.rnr, c.qp.Progress.MSN, 0
		c.qp.Host.Count(qp.RNRNAKsSent, 1)
	default:
		return false
	}
	return true
}

// Unfinished implements qp.Carrier.
func (c *Conn) Unfinished() (ib.PSN, bool) {
	if c.sink.owesAck {
		return psns.Add(c.Writes.Unfinished, -1), true
	}
	return c.Writes.Unfinished, c.Writes.Len > 0
}
