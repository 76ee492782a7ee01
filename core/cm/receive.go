package cm

import (
	"time"

	"github.com/verbena-rdma/verbena/core/mad"
)

// Inbound is a received message. It comes in a [Deliver].
type Inbound struct {
	From    Addr
	Message mad.Message

	// alternate is a LAP's path. The Table checks it, as a Conn cannot see the ports.
	alternate boundPath
}

// duplicate returns the effect that counts in as a repeat.
func (in *Inbound) duplicate() Count {
	return count(in.From.Port, RxDuplicates, in.Message.Attribute())
}

// Receive appends to out the effects of a message. It trusts nothing about
// how the message was routed, and drops one that is not for this id or this state.
func (c *Conn) Receive(now time.Time, in Inbound, out []Effect) []Effect {
	if c.detached {
		return out
	}
	switch msg := in.Message.(type) {
	case *mad.REQ:
		return c.receiveRepeatedREQ(&in, msg, out)
	case *mad.MRA:
		return c.receiveMRA(now, &in, msg, out)
	case *mad.REJ:
		return c.receiveREJ(now, msg, out)
	case *mad.REP:
		return c.receiveREP(&in, msg, out)
	case *mad.RTU:
		return c.receiveRTU(&in, msg, out)
	case *mad.DREQ:
		return c.receiveDREQ(&in, msg, out)
	case *mad.DREP:
		return c.receiveDREP(now, msg, out)
	case *mad.SIDRREP:
		return c.receiveSIDRREP(msg, out)
	case *mad.LAP:
		return c.receiveLAP(&in, msg, out)
	case *mad.APR:
		return c.receiveAPR(msg, out)
	}
	return out
}

// is reports whether c has exactly this pair of ids.
func (c *Conn) is(local, remote mad.CommID) bool { return c.id == local && c.remoteID == remote }
