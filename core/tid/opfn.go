package tid

import (
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/packet"
	"github.com/verbena-rdma/verbena/core/queue"
)

// Negotiation is how far OPFN has got.
type Negotiation struct {
	// Peer is zero until the peer has made a usable offer. It is kept after a
	// later refusal, since transfers may be under way.
	Peer Params
	// Begun is set once either end has started an exchange, and Agreed while
	// the last one to finish was a success.
	Begun, Agreed bool
	// Migrated is set once the queue pair has left the path that it began on.
	Migrated bool

	// Requests from the PSN Since on are cut into segments of Pages, and those
	// before into PagesBefore. Zero means that they go as plain RC.
	Pages, PagesBefore uint16
	Since              ib.PSN
}

// own returns this end's parameters.
func (c *Conn) own() Params {
	p := c.context.config.Params
	p.Timeout = c.qp.Settings.Attr.Timeout
	return p
}

// Mark implements qp.Extension.
func (c *Conn) Mark(b *packet.Burst) { b.Flags |= OPFNFlag }

// suited reports whether this end can do TID RDMA. In RTR it can only respond.
func (c *Conn) suited() bool {
	return !c.context.config.Refuse && c.qp.Settings.Attr.PathMTU == ib.MTU4096
}

// negotiate starts an exchange, if the queue pair is in RTS.
func (c *Conn) negotiate() {
	if c.suited() && c.qp.PostHidden(opfnAddr, c.own().Word(), 0) {
		c.Begun = true
	}
}

// Serve implements qp.Extension.
func (c *Conn) Serve(b *packet.Burst) (uint64, bool) {
	if b.Op != packet.OpCompareSwap || b.Addr != opfnAddr {
		return 0, false
	}
	code := b.Compare & codeMask
	if code != capability || !c.suited() {
		return code, true
	}
	c.Begun = true
	if !c.learn(b.Compare) {
		return code, true
	}
	return c.own().Word(), true
}

// Answered implements qp.Extension.
func (c *Conn) Answered(word uint64) {
	if word == 0 || word&codeMask == capability {
		c.learn(word)
	}
}

func (c *Conn) learn(word uint64) bool {
	peer := ParseParams(word)
	c.Agreed = peer.usable()
	if c.Agreed {
		c.Peer = peer
		c.host.Count(Negotiations, 1)
	} else {
		c.host.Count(Refusals, 1)
	}
	return c.Agreed
}

// segmentPages returns the segment size for the request at psn, or 0 if none
// converts. A successor must find the same size for each request that had begun,
// so a change is recorded with its PSN, and waits until the last has had its day.
func (c *Conn) segmentPages(psn ib.PSN) int {
	progress, route := &c.qp.Progress, &c.qp.Settings.Route
	if c.Pages != c.PagesBefore && psns.Sub(progress.HeadPSN, c.Since) >= 0 {
		c.PagesBefore = c.Pages
	}
	var wanted uint16
	if c.Agreed && route.DLID != route.SLID && route.Dest.IsZero() {
		wanted = c.Peer.SegmentPages
	}
	switch {
	case c.Pages != c.PagesBefore && psns.Sub(psn, c.Since) < 0:
		return int(c.PagesBefore)
	case c.Pages == c.PagesBefore && wanted != c.Pages && psns.Sub(psn, progress.UnsentPSN) >= 0:
		c.Pages, c.Since = wanted, psn
	}
	return int(c.Pages)
}

// Claim implements qp.Carrier. Its note is the size of a segment, in pages.
func (c *Conn) Claim(w *queue.SendWR, length uint32, psn ib.PSN) (count, note int) {
	segment, pages := c.segmentPages(psn), int(length/PageBytes)
	if segment == 0 || length < MinBytes || length%PageBytes != 0 {
		return 0, 0
	}
	if w.Opcode == ib.WRWrite {
		if w.RemoteAddr%PageBytes != 0 {
			return 0, 0
		}
		return packet.Count(pages, segment), segment
	}
	for _, sge := range w.SGEs {
		if sge.Addr%PageBytes != 0 || sge.Length%PageBytes != 0 {
			return 0, 0
		}
	}
	return pages, segment
}
