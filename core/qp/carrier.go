package qp

import (
	"time"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/packet"
	"github.com/verbena-rdma/verbena/core/queue"
)

// Carrier is an [Extension] that moves some of an RC queue pair's READs and
// WRITEs with packets of its own. The queue pair still orders, retries and
// completes them. This file has the requester's side, and carried.go the
// responder's.
//
// A claimed READ is asked for in parts, each of which counts as one read. A
// claimed WRITE is announced, and its data follows later, so nothing but another
// claimed WRITE may pass it.
type Carrier interface {
	// Claim returns how many PSNs the READ or WRITE at psn takes and a note to
	// keep with it, or zeros to leave it plain. A successor asks again about each
	// request that had begun, and must get the same answer.
	Claim(w *queue.SendWR, length uint32, psn ib.PSN) (psns, note int)
	// Ask moves over PSNs of c from its from'th on, and reports whether that
	// takes the packet in b. It returns 0 to wait.
	Ask(c Claim, from int, b *packet.Burst) (psns int, send bool)
	// Patience says how many timeouts the answer to c, the oldest request, may
	// take, and when to probe for it. Zero timeouts means that none is due.
	Patience(c Claim) (timeouts int, probeAfter time.Duration)

	// Respond offers an answer once the transport has none of its own.
	Respond(now Time, b *packet.Burst) bool
	// Reply makes b the header of the next part of a READ that [QP.ServeClaimed]
	// took, and returns the size of that part, or 0 to give the READ up.
	Reply(b *packet.Burst, psn ib.PSN, left uint32) uint32
	// Unfinished returns the oldest claimed request that was accepted and has yet
	// to be acknowledged. Answers to later ones wait for it.
	Unfinished() (ib.PSN, bool)
	// Retract is [QP.Retract] for the carrier's bursts.
	Retract(b *packet.Burst, cause error)

	// Entered is called for each move to a state, even the one already held.
	Entered(state ib.QPState)
	// Migrated and Resumed follow [QP.Migrate] and [QP.Resume].
	Migrated()
	Resumed()
}

// Claim is a view of a request that a [Carrier] has taken.
type Claim struct {
	*queue.SendWR
	Length     uint32
	PSN        ib.PSN
	PSNs, Note int
	// Failed is set once the request is bound to end in an error.
	Failed bool
}

func (r *request) claimed() bool { return r.note != 0 }

func (r *request) claimedWrite() bool { return r.note != 0 && r.Opcode == ib.WRWrite }

func (r *request) claim() Claim {
	return Claim{SendWR: &r.SendWR, Length: r.length, PSN: r.psn, PSNs: r.packets, Note: r.note, Failed: r.cause != nil}
}

// offer lets the carrier take a request that has just been fetched.
func (sq *sendQueue) offer(r *request) {
	if r.cause == nil && r.Flags&ib.SendInline == 0 && (r.Opcode == ib.WRRead || r.Opcode == ib.WRWrite) {
		if psns, note := sq.qp.Carrier.Claim(&r.SendWR, r.length, r.psn); note != 0 {
			r.packets, r.note = psns, note
		}
	}
}

// requestAt returns the uncompleted request that has psn, or nil.
func (sq *sendQueue) requestAt(psn ib.PSN) *request {
	for n := sq.head; n != sq.tail; n++ {
		if into := sq.qp.Profile.PSNSpace.Sub(psn, sq.at(n).psn); into >= 0 && into < sq.at(n).packets {
			return sq.at(n)
		}
	}
	return nil
}

// ClaimAt returns the claimed request that has asked for psn, if that PSN has
// yet to be acknowledged.
func (q *QP) ClaimAt(psn ib.PSN) (Claim, bool) {
	space := q.Profile.PSNSpace
	if q.sending() && space.Sub(psn, q.Progress.UnackedPSN) >= 0 && space.Sub(psn, q.Progress.UnsentPSN) < 0 {
		if r := q.sendQueue.requestAt(psn); r != nil && r.claimed() {
			return r.claim(), true
		}
	}
	return Claim{}, false
}

// interlocked reports whether r, which is at the cursor, must wait for the
// request before it.
func (s *requester) interlocked(r *request) bool {
	if s.atOldest() {
		return false
	}
	previous := s.qp.sendQueue.at(s.cursor - 1)
	if previous.claimedWrite() {
		return !r.claimedWrite()
	}
	return r.claimed() && r.Opcode == ib.WRRead && previous.Opcode == ib.WRRead && !previous.claimed()
}

// fenced reports whether r, which has not begun, must wait for earlier reads.
// The parts of claimed READs arrive in order, so one need not wait for another.
func (s *requester) fenced(r *request) bool {
	if r.claimed() && r.Opcode == ib.WRRead {
		return s.reads > s.claimedReads
	}
	return s.reads > 0
}

// ask is buildFetch and buildData for a claimed request.
func (s *requester) ask(b *packet.Burst, r *request) (psns int, send bool) {
	q := s.qp
	isRead := r.Opcode == ib.WRRead
	need := ib.Access(0)
	if isRead {
		need = ib.AccessLocalWrite
	}
	switch _, err := q.memory.clip(r.SGEs, 0, r.length, need); {
	case err != nil:
		r.refuse(ib.WCLocalProtectionError, err)
		return 0, false
	case isRead && q.Settings.Attr.MaxReads == 0:
		r.refuse(ib.WCLocalQPError, errNoReadDepth)
		return 0, false
	case isRead && s.reads >= int(q.Settings.Attr.MaxReads):
		return 0, false
	}
	if psns, send = q.Carrier.Ask(r.claim(), s.sent, b); send && isRead {
		s.reads, s.claimedReads = s.reads+1, s.claimedReads+1
	}
	return psns, send
}

// nextCarried is Next for a queue pair with a carrier.
func (q *QP) nextCarried(now Time, b *packet.Burst) bool {
	own := func() bool { return q.requester.next(now, b) || q.receiving() && q.Extension.Next(now, b) }
	// The peer holds resources for this end's requests, so a stream of replies
	// must not starve them.
	s := &q.responder
	s.yields = !s.yields && len(s.replies) > 0
	made := s.yields && own() || q.receiving() && (q.responder.next(b) || q.Carrier.Respond(now, b) || own())
	if made && b.Op != packet.OpVendor {
		q.Extension.Mark(b)
	}
	return made
}

// answerClaimedWrite handles an ordinary acknowledgement that has met a
// claimed WRITE. It says nothing of the data, and so completes none.
func (c *completer) answerClaimedWrite(now Time, syndrome packet.Syndrome) {
	if syndrome.Kind() == packet.SyndromeRNR {
		c.rnrRetriesLeft = ib.RetryForever // It is the adapter that is not ready.
	}
	if syndrome.Kind() != packet.SyndromeAck {
		c.receiveNAK(now, syndrome)
	}
	c.rnrRetriesLeft = c.qp.Settings.Attr.RNRRetry
}

// Reach completes what lies before psn, as any answer at psn would. It reports
// false if an earlier request still needs an answer of its own.
func (q *QP) Reach(now Time, psn ib.PSN) bool {
	before := q.Progress.UnackedPSN
	reached := q.completer.acknowledge(psn)
	if acked := q.Profile.PSNSpace.Sub(q.Progress.UnackedPSN, before); acked > 0 {
		q.completer.progressed(now, acked)
	}
	return reached
}

// Settle acknowledges the next psns of the oldest request, a claimed one. For
// a READ they are one whole part. They stood for that many packets of data.
func (q *QP) Settle(now Time, psns, packets int) {
	space := q.Profile.PSNSpace
	r := q.sendQueue.oldest()
	done := space.Sub(q.Progress.UnackedPSN, r.psn)
	if r.Opcode == ib.WRRead {
		q.requester.readAnswered(done, true)
	}
	q.Progress.UnackedPSN = space.Add(q.Progress.UnackedPSN, psns)
	if done+psns == r.packets {
		q.completer.retire()
	}
	q.completer.window.grow(q.Profile, packets)
	q.share.heard(now, packets, q.Progress.UnackedPSN)
	q.Heard(now)
}

// Heard restarts the retry machinery, since the carrier has made progress. A
// pause runs on.
func (q *QP) Heard(now Time) { q.completer.heard(now) }

func (c *completer) heard(now Time) {
	paused, until := c.paused, c.deadline
	if c.progressed(now, 0); paused {
		c.paused, c.rewound, c.deadline, c.probeAt = true, true, until, 0
	}
}

// Missed says that an answer was lost. Unless a retry is under way, it spends
// one, and the requests are asked for again from the oldest.
func (q *QP) Missed(now Time) { q.completer.retryOnce(now) }

// AskAgain has the requests asked for again from the oldest, at no cost.
func (q *QP) AskAgain() { q.completer.takeBack() }

// InFlightLimit returns how many packets may be on their way.
func (q *QP) InFlightLimit() int { return q.completer.window.size }

// Congested shrinks the window after a loss that the carrier repairs itself.
func (q *QP) Congested(now Time) {
	q.completer.window.shrink(q.Profile, gap)
	q.share.lost(now, gap, now)
}

// Abandon fails the claimed request at psn, whose own list cannot be read. It
// fails once those before it have completed.
func (q *QP) Abandon(psn ib.PSN, cause error) {
	if r := q.sendQueue.requestAt(psn); r != nil {
		r.refuse(ib.WCLocalProtectionError, cause)
		q.AskAgain()
	}
}

// FailOldest ends the oldest request with an error, and the queue pair with it.
func (q *QP) FailOldest(status ib.WCStatus, cause error) { q.completer.failRequest(status, cause) }

// PayloadOf returns size bytes of list from offset on, as the payload of the burst
// that Next is making.
func (q *QP) PayloadOf(list []ib.SGE, offset, size uint32) ([]byte, error) {
	return q.memory.payload(list, offset, size, 0)
}
