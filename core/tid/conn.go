package tid

import (
	"errors"
	"time"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/packet"
	"github.com/verbena-rdma/verbena/core/qp"
)

// Causes of failure. They are made once, so that a peer cannot cause garbage.
var (
	errPages      = errors.New("the TID request is empty, or not in whole pages")
	errTooLong    = errors.New("the TID READ is longer than max_len")
	errEntries    = errors.New("the TID entries are too many, or empty, or do not cover the segment")
	errWriteQueue = errors.New("the peer has too many TID WRITEs outstanding")
	errResyncs    = errors.New("the peer answered no RESYNC within retry_cnt retries")
	errReaped     = errors.New("the peer sent no data for a granted TID WRITE segment")
	errRewritten  = errors.New("a TID READ was overwritten while it was mapped")
)

// Host is a Conn's way to the adapter.
type Host interface {
	// Wake asks for the queue pair's Next to be called, later.
	Wake()
	// Count adds n to a counter.
	Count(counter Counter, n int)
}

// State is what a successor needs. It is plain data, and is saved with the
// queue pair's Progress. A source saves nothing: it asks the sink again.
type State struct {
	Negotiation
	Mapping
	Writes WriteQueue
}

// Conn adds OPFN and TID RDMA to one RC queue pair with 31-bit PSNs. It is that
// queue pair's Extension and Carrier.
type Conn struct {
	// A host changes State only to restore it, before it calls [qp.QP.Resume].
	State

	qp      *qp.QP
	context *Context
	host    Host

	mapper mapper
	// readBlocked is set when a READ has run short in this call of Next.
	readBlocked bool

	// replies are the READ segments that this end is to send.
	replies []target
	source  writeSource
	sink    writeSink
}

// NewConn returns the extension of a queue pair that receives in a context.
func NewConn(q *qp.QP, context *Context, host Host) *Conn {
	c := &Conn{qp: q, context: context, host: host}
	c.mapper.conn = c
	return c
}

// Close frees what the queue pair holds, and takes it out of any queue.
func (c *Conn) Close() {
	// A successor's queue pair can fail before its segments are back in the context.
	if c.context.flows[c.Flow.Index].owner != c {
		c.Mapping = Mapping{}
	}
	for c.Mapped > 0 {
		c.mapper.unmapOldest()
	}
	c.mapper.leaveQueue()
	c.mapper.freeFlow()
	*c = Conn{State: State{Negotiation: c.Negotiation}, qp: c.qp, context: c.context, host: c.host, mapper: mapper{conn: c}}
}

// Entered implements qp.Carrier.
func (c *Conn) Entered(state ib.QPState) {
	switch state {
	case ib.QPReset, ib.QPError:
		c.Close()
		c.Negotiation = Negotiation{}
	case ib.QPReadyToSend:
		if c.Begun {
			c.negotiate()
		}
	}
}

// Migrated implements qp.Carrier.
func (c *Conn) Migrated() {
	c.Negotiation.Migrated = true
	c.source.migrated()
	c.sink.announced, c.sink.nakked = 0, false
}

// Resumed implements qp.Carrier.
func (c *Conn) Resumed() {
	if !c.mapper.remap() {
		c.qp.Fail(errRewritten)
	}
}

// Receive implements qp.Extension.
func (c *Conn) Receive(now qp.Time, b *packet.Burst) bool {
	if b.Op != packet.OpVendor {
		if b.Flags&OPFNFlag != 0 && !c.Begun {
			c.negotiate()
		}
		return false
	}
	if !IsOpcode(b.VendorOpcode) || !c.Peer.usable() {
		return false
	}
	h := HeaderOf(b)
	if counter, drop := c.screen(b, &h); drop {
		c.host.Count(counter, b.Packets())
		return true
	}
	switch b.VendorOpcode {
	case packet.TIDWriteRequest:
		c.receiveWriteRequest(now, b)
	case packet.TIDWriteResponse:
		c.receiveGrant(now, b, &h)
	case packet.TIDWriteData, packet.TIDWriteDataLast:
		c.receiveWriteData(now, b, &h)
	case packet.TIDReadRequest:
		c.receiveReadRequest(b, &h)
	case packet.TIDReadResponse:
		c.receiveReadData(now, b, &h)
	case packet.TIDResync:
		c.receiveResync(b)
	case packet.TIDAck:
		c.receiveAck(now, b, &h)
	}
	return true
}

// screen makes the checks by which the silicon steers a packet to a context.
func (c *Conn) screen(b *packet.Burst, h *Header) (Counter, bool) {
	own := &c.context.config.Params
	switch {
	case h.Version != Version, h.DestQP&^flowMask != own.controlQP():
		return DropKDETH, true
	case !b.Dest.IsZero() && !c.Negotiation.Migrated:
		// Nothing converts on a global route, but a transfer may migrate to one.
		return DropKDETH, true
	case h.JKey != own.JKey:
		return DropJKey, true
	}
	return 0, false
}

// Ask implements qp.Carrier.
func (c *Conn) Ask(claim qp.Claim, from int, b *packet.Burst) (count int, send bool) {
	if claim.Opcode == ib.WRRead {
		count = c.askRead(claim, from, b)
		return count, count > 0
	}
	return c.askWrite(claim, from, b)
}

// Patience implements qp.Carrier.
func (c *Conn) Patience(claim qp.Claim) (timeouts int, probeAfter time.Duration) {
	probeAfter = c.context.config.ProbeAfter
	switch {
	case claim.Opcode == ib.WRRead && !c.writeFollows():
		return claim.Note, probeAfter
	case claim.Opcode == ib.WRRead, c.grantDue():
		// The sink of a WRITE behind a READ would not wait for long.
		return 1, probeAfter
	}
	return 0, 0
}

// Next implements qp.Extension. It comes after the requests have had their chance.
func (c *Conn) Next(now qp.Time, b *packet.Burst) bool {
	// A READ that can no longer be asked for must not hold up those behind it.
	if c.mapper.wants[Reading] && !c.readBlocked {
		c.mapper.wants[Reading] = false
		if c.mapper.releaseIdle(); c.mapper.wants[Writing] {
			c.host.Wake()
		}
	}
	c.readBlocked = false
	return c.nextWriteData(now, b)
}

// Retract implements qp.Carrier.
func (c *Conn) Retract(b *packet.Burst, cause error) {
	if h := HeaderOf(b); b.VendorOpcode == packet.TIDReadResponse {
		c.qp.AbandonReply(h.VerbsPSN, cause)
	} else {
		c.abandonWrite(h.VerbsPSN, cause)
	}
}

// Deadline implements qp.Extension.
func (c *Conn) Deadline() (first qp.Time) {
	for _, t := range [...]qp.Time{c.source.probeAt, c.source.deadline, c.sink.reapAt} {
		if t != 0 && (first == 0 || t < first) {
			first = t
		}
	}
	return first
}

// Expire implements qp.Extension.
func (c *Conn) Expire(now qp.Time) {
	if c.sink.reapAt != 0 && now >= c.sink.reapAt {
		c.host.Count(Reaped, 1)
		c.qp.Fail(errReaped)
		return
	}
	c.expireSource(now)
}

// begin makes b a TID packet with header h, which it completes.
func (c *Conn) begin(b *packet.Burst, opcode packet.Opcode, psn ib.PSN, h Header) {
	c.qp.Address(b, packet.OpVendor, psn)
	b.VendorOpcode, b.Syndrome, b.MSN = opcode, packet.AckUnlimited, c.qp.Progress.MSN
	h.Version, h.JKey = Version, c.Peer.JKey
	if !IsData(opcode) {
		h.DestQP = c.Peer.controlQP()
	}
	h.Put(b)
}

// beginData makes b the longest run of t's packets that starts at page, and
// returns its length. The payload is the caller's to add.
func (c *Conn) beginData(b *packet.Burst, opcode packet.Opcode, t *target, page int, verbs ib.PSN) int {
	entry, into := t.locate(page)
	pages := min(entry.Pages()-into, t.pages-page, c.qp.Profile.BurstBytes/PageBytes)
	c.begin(b, opcode, psns.Add(t.flowPSN, page), Header{DestQP: t.flowQP, TID: entry.TID(), Urgent: c.Peer.Urgent, VerbsPSN: verbs})
	b.First, b.Last = false, page+pages == t.pages
	b.VendorEarlier, b.VendorOffset, b.MTU = opcode, uint32(into*PageBytes), PageBytes
	return pages
}
