package tid

import (
	"slices"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/packet"
	"github.com/verbena-rdma/verbena/core/qp"
)

// askRead makes the READ_REQ for the segment at page from, and returns its
// pages, or 0 if it has to wait. A retry finds the segment still mapped.
func (c *Conn) askRead(claim qp.Claim, from int, b *packet.Burst) int {
	psn, pages := psns.Add(claim.PSN, from), min(claim.Note, claim.PSNs-from)
	ahead := psns.Sub(psn, c.qp.Progress.UnackedPSN)
	if ahead > 0 && ahead+pages > c.qp.InFlightLimit() {
		return 0
	}
	i := slices.IndexFunc(c.segments(Reading), func(s Segment) bool { return s.PSN == psn })
	if i < 0 {
		if i = len(c.segments(Reading)); i == maxMapped || min(ahead, from)/claim.Note >= int(min(c.Peer.MaxRead, MaxWindow)) {
			return 0
		}
		if c.mapper.mapSegment(Reading, psn, claim.SGEs, from, pages) != none {
			c.readBlocked = true
			return 0
		}
	}
	s := &c.Segments[i]
	c.begin(b, packet.TIDReadRequest, psn, Header{FlowPSN: s.FlowPSN, FlowQP: c.mapper.flowQP()})
	b.Addr, b.RKey, b.Length = claim.RemoteAddr+uint64(from)*PageBytes, claim.RKey, uint32(pages*PageBytes)
	b.AckRequest, b.Payload = true, c.mapper.entryList(s)
	return pages
}

func (c *Conn) receiveReadData(now qp.Time, b *packet.Burst, h *Header) {
	switch verdict := c.mapper.judge(Reading, b, h); {
	case verdict == afterGap, verdict == inOrder && !c.qp.Reach(now, c.Segments[0].PSN):
		c.qp.Missed(now)
		return
	case verdict != inOrder:
		return
	}
	spans := c.mapper.destination(b, h)
	if spans == nil {
		return
	}
	if err := c.qp.Place(spans, b.Payload, ib.AccessLocalWrite); err != nil {
		c.qp.FailOldest(ib.WCLocalProtectionError, err)
		return
	}
	if !c.mapper.placed(b) {
		c.qp.Heard(now)
		return
	}
	pages := int(c.Segments[0].Pages)
	c.mapper.unmapOldest()
	c.mapper.releaseIdle()
	c.host.Count(ReadSegments, 1)
	c.qp.Settle(now, pages, pages)
}

func (c *Conn) receiveReadRequest(b *packet.Burst, h *Header) {
	order := c.qp.OrderOf(b)
	if order == qp.Dropped {
		return
	}
	t := target{psn: b.PSN, flowPSN: h.FlowPSN, flowQP: h.FlowQP, pages: int(b.Length / PageBytes)}
	var fault error
	switch {
	case b.Length == 0 || b.Length%PageBytes != 0:
		fault = errPages
	case t.pages > int(c.context.config.Params.SegmentPages):
		fault = errTooLong
	case !t.setEntries(b.Payload):
		fault = errEntries
	}
	if fault != nil && order == qp.Expected {
		c.qp.Refuse(b.PSN, packet.NakInvalidRequest, fault)
	}
	if fault != nil || !c.qp.ServeClaimed(b) {
		return
	}
	if order == qp.Expected {
		c.host.Count(ReadSegments, 1)
	}
	// As in the transport, a duplicate ends the replies from there on.
	c.replies = slices.DeleteFunc(c.replies, func(old target) bool { return psns.Sub(old.psn, t.psn) >= 0 })
	if len(c.replies) > qp.MaxReadDepth {
		c.replies = slices.Delete(c.replies, 0, 1)
	}
	c.replies = append(c.replies, t)
}

// Reply implements qp.Carrier.
func (c *Conn) Reply(b *packet.Burst, psn ib.PSN, left uint32) uint32 {
	pagesLeft := int(left / PageBytes)
	i := slices.IndexFunc(c.replies, func(t target) bool { return psns.Add(t.psn, t.pages-pagesLeft) == psn && t.pages >= pagesLeft })
	if i < 0 {
		return 0
	}
	t := &c.replies[i]
	pages := c.beginData(b, packet.TIDReadResponse, t, t.pages-pagesLeft, psn)
	if b.Last {
		c.replies = slices.Delete(c.replies, i, i+1)
	}
	return uint32(pages * PageBytes)
}
