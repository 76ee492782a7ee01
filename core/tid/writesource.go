package tid

import (
	"slices"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/packet"
	"github.com/verbena-rdma/verbena/core/qp"
)

// writeSource is the requester of WRITEs. Its oldest grant is for the queue
// pair's oldest unacknowledged PSN, and the others follow without a gap.
type writeSource struct {
	grants []target
	// The next packet to send is this page of that grant.
	grant, page int
	// writesEnd is the PSN after the last WRITE that was asked for, if asked.
	writesEnd ib.PSN
	asked     bool
	// The limit on WRITEs in flight last held back the request at heldBack, while
	// the oldest was at heldBy. Counting them for every packet would be slow.
	heldBack, heldBy ib.PSN

	resync
}

// generation returns that of the last packet of a grant.
func (t *target) generation() Generation { return GenerationOf(psns.Add(t.flowPSN, t.pages-1)) }

// firstPage returns how many of a grant's packets had arrived before a RESYNC.
func (t *target) firstPage() int { return max(0, psns.Sub(t.generation().First(), t.flowPSN)) }

// nextGrant returns the PSN of the first segment that has no grant.
func (c *Conn) nextGrant() ib.PSN { return psns.Add(c.qp.Progress.UnackedPSN, len(c.source.grants)) }

// grantDue reports whether the oldest request, a WRITE, or one after it awaits a grant.
func (c *Conn) grantDue() bool {
	return !c.source.resyncing && c.nextGrant() != c.qp.Progress.UnsentPSN
}

// writeFollows reports whether a WRITE has been asked for and not completed.
func (c *Conn) writeFollows() bool {
	s := &c.source
	s.asked = s.asked && psns.Sub(s.writesEnd, c.qp.Progress.UnackedPSN) > 0
	return s.asked
}

// askWrite makes the WRITE_REQ for the segments of a request that have no grant.
func (c *Conn) askWrite(claim qp.Claim, from int, b *packet.Burst) (count int, send bool) {
	s := &c.source
	if s.resyncing || c.mustWait(claim.PSN) {
		return 0, false
	}
	if end := psns.Add(claim.PSN, claim.PSNs); !c.writeFollows() || psns.Sub(end, s.writesEnd) > 0 {
		s.writesEnd, s.asked = end, true
	}
	first := max(from, psns.Sub(c.nextGrant(), claim.PSN))
	if first >= claim.PSNs {
		return claim.PSNs - from, false
	}
	offset := uint32(first * claim.Note * PageBytes)
	c.begin(b, packet.TIDWriteRequest, psns.Add(claim.PSN, first), Header{})
	b.Addr, b.RKey, b.Length, b.AckRequest = claim.RemoteAddr+uint64(offset), claim.RKey, claim.Length-offset, true
	return claim.PSNs - from, true
}

// mustWait reports whether maxWrites are in flight just before the request at psn.
func (c *Conn) mustWait(psn ib.PSN) bool {
	s, oldest := &c.source, c.qp.Progress.HeadPSN
	if psn == s.heldBack && oldest == s.heldBy && psn != oldest {
		return true
	}
	for at, count := psn, 0; count < maxWrites; count++ {
		claim, ok := c.qp.ClaimAt(psns.Add(at, -1))
		if at = claim.PSN; !ok || claim.Opcode != ib.WRWrite {
			return false
		}
	}
	s.heldBack, s.heldBy = psn, oldest
	return true
}

// segmentOf returns the pages before, and in, the segment of a WRITE at psn.
func segmentOf(claim *qp.Claim, psn ib.PSN) (first, pages int) {
	first = psns.Sub(psn, claim.PSN) * claim.Note
	return first, min(claim.Note, int(claim.Length/PageBytes)-first)
}

func (c *Conn) receiveGrant(now qp.Time, b *packet.Burst, h *Header) {
	s := &c.source
	claim, ok := c.qp.ClaimAt(b.PSN)
	if !ok || claim.Opcode != ib.WRWrite || s.resyncing || len(s.grants) > MaxWindow || psns.Sub(b.PSN, c.nextGrant()) < 0 {
		c.host.Count(DropUnexpected, 1)
		return
	}
	if len(s.grants) == 0 {
		c.qp.Reach(now, b.PSN)
	}
	if b.PSN != c.nextGrant() {
		c.qp.Missed(now)
		return
	}
	t := target{psn: b.PSN, flowPSN: h.FlowPSN, flowQP: h.FlowQP}
	_, t.pages = segmentOf(&claim, b.PSN)
	switch {
	case !t.setEntries(b.Payload):
		c.qp.FailOldest(ib.WCLocalLengthError, errEntries)
	case s.outdates(&t):
		c.host.Count(DropGeneration, 1)
	default:
		s.grants = append(s.grants, t)
		c.qp.Heard(now)
	}
}

// nextWriteData is the second send engine.
func (c *Conn) nextWriteData(now qp.Time, b *packet.Burst) bool {
	s := &c.source
	if s.resyncing {
		return c.nextResync(now, b)
	}
	if s.grant == len(s.grants) {
		return false
	}
	t := &s.grants[s.grant]
	claim, _ := c.qp.ClaimAt(t.psn)
	// Only a segment's end is acknowledged, so the oldest goes whatever the window.
	if claim.Failed || s.grant > 0 && (s.grant+1)*claim.Note > c.qp.InFlightLimit() {
		return false
	}
	s.page = max(s.page, t.firstPage())
	first, _ := segmentOf(&claim, t.psn)
	pages := c.beginData(b, packet.TIDWriteData, t, s.page, t.psn)
	var err error
	b.Payload, err = c.qp.PayloadOf(claim.SGEs, uint32((first+s.page)*PageBytes), uint32(pages*PageBytes))
	if err != nil {
		c.abandonWrite(t.psn, err)
		return false
	}
	s.page += pages
	if b.Last {
		b.AckRequest = true
		if psns.Sub(t.psn, claim.PSN) == claim.PSNs-1 {
			b.VendorOpcode = packet.TIDWriteDataLast
		}
		s.grant, s.page = s.grant+1, 0
		if s.deadline == 0 {
			c.armResync(now)
		}
	}
	return true
}

// abandonWrite gives up the WRITE whose segment at psn could not be read.
func (c *Conn) abandonWrite(psn ib.PSN, cause error) {
	s := &c.source
	if i := psns.Sub(psn, c.qp.Progress.UnackedPSN); i >= 0 && i <= s.grant {
		s.grant, s.page = i, 0
	}
	c.qp.Abandon(psn, cause)
	c.host.Wake()
}

func (c *Conn) receiveAck(now qp.Time, b *packet.Burst, h *Header) {
	s := &c.source
	switch {
	case s.resyncing && b.PSN == s.wanted.resyncPSN():
		c.settleWrites(now, psns.Add(h.VerbsPSN, 1))
		c.finishResync(h.FlowPSN, b.Syndrome.Kind() == packet.SyndromeAck)
	case s.resyncing, b.PSN&generationPackets == generationPackets && b.Syndrome.Kind() != packet.SyndromeAck:
		c.host.Count(DropUnexpected, 1)
	case b.Syndrome.Kind() == packet.SyndromeAck:
		c.settleWrites(now, psns.Add(h.VerbsPSN, 1))
	case b.Syndrome == packet.NakSequence:
		c.host.Count(NAKsReceived, 1)
		if c.settleWrites(now, h.VerbsPSN); len(s.grants) == 0 || s.grants[0].psn != h.VerbsPSN {
			return
		}
		if page := psns.Sub(b.PSN, s.grants[0].flowPSN); page >= 0 && page < s.grants[0].pages {
			s.grant, s.page = 0, page
			s.stopTimer()
			c.qp.Congested(now)
			c.qp.Heard(now)
		}
	}
}

// settleWrites completes the segments before the PSN end.
func (c *Conn) settleWrites(now qp.Time, end ib.PSN) {
	s := &c.source
	last := psns.Add(end, -1)
	if claim, ok := c.qp.ClaimAt(last); !ok || claim.Opcode != ib.WRWrite {
		return
	}
	for c.qp.Reach(now, last); c.qp.Progress.UnackedPSN != end; {
		psn := c.qp.Progress.UnackedPSN
		claim, ok := c.qp.ClaimAt(psn)
		if !ok || claim.Opcode != ib.WRWrite {
			return
		}
		if len(s.grants) > 0 {
			s.grants = slices.Delete(s.grants, 0, 1)
		}
		s.grant--
		if s.grant < 0 {
			s.grant, s.page = 0, 0
		}
		_, pages := segmentOf(&claim, psn)
		c.host.Count(WriteSegments, 1)
		c.qp.Settle(now, 1, pages)
	}
	s.stopTimer()
	s.spent, s.probes = 0, 0
	if s.grant > 0 {
		c.armResync(now)
	}
}
