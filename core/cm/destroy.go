package cm

import (
	"encoding/binary"
	"time"

	"github.com/verbena-rdma/verbena/core/mad"
)

// Destroy ends the id in any state. It sends the peer at most one message,
// once, and raises no event.
//
// It leaves the id in IDLE, or in TIMEWAIT if data may be in flight. The caller
// may [Table.Remove] it at once, as Linux does, or run it until TimewaitExit. Compare Linux's cm_destroy_id.
func (c *Conn) Destroy(now time.Time, out []Effect) []Effect {
	if msg := c.lastMessage(); msg != nil && !c.detached {
		out = c.send(msg, out)
	}
	c.Discard(now)
	return out
}

// Discard is [Conn.Destroy] without telling the peer. A discarded request,
// such as one that found the backlog full, comes back as a new one.
func (c *Conn) Discard(now time.Time) {
	switch {
	case c.state == Timewait:
	case c.state.awaitsRTU(), c.state == Established, c.state == DREQSent, c.state == DREQRcvd:
		c.enterTimewait(now)
	default:
		c.enter(Idle)
	}
}

// lastMessage returns what the peer must be told when the id goes, or nil.
func (c *Conn) lastMessage() mad.Message {
	switch {
	case c.state.awaitsREP():
		rej := c.rej(mad.RejectTimeout)
		rej.ARI = mad.InfoOf(binary.BigEndian.AppendUint64(nil, uint64(c.device.guid)))
		return rej
	case c.state.opening():
		return c.rej(mad.RejectConsumer)
	case c.state == Established && !c.qp.xrcTarget: // An XRC target QP outlives its id.
		return c.dreq()
	case c.state == DREQRcvd:
		return c.drep()
	case c.state == SIDRREQRcvd:
		return c.sidrREP(mad.SIDRReject)
	}
	return nil
}
