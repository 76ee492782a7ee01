package adapter

import (
	"bytes"
	"cmp"
	"time"

	"github.com/verbena-rdma/verbena/core/fault"
	"github.com/verbena-rdma/verbena/core/fault/judge"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/packet"
	"github.com/verbena-rdma/verbena/core/qp"
)

// This file is the way through a port that has a rule, or whose link has been
// changed. Other ports never come here.

// reorderWait is how long a packet waits for another to overtake it.
const reorderWait = 10 * time.Millisecond

// portFilter is a port, and the way that packets go through it.
type portFilter struct {
	port      *Port
	direction fault.Direction
	// sender is nil for packets that arrive.
	sender *queuePair
}

// queuePair returns the one at this end, or nil.
func (c portFilter) queuePair(b *packet.Burst) *queuePair {
	own := c.sender
	if own == nil {
		own = c.port.device.qps[b.DestQP]
	}
	if own == nil || own.gone {
		return nil
	}
	return own
}

// pass takes a burst to the link, or to its queue pair.
func (c portFilter) pass(b *packet.Burst) {
	switch {
	case c.port.device.attr.Port(c.port.num).State == ib.PortDown:
		*c.port.linkDown += Counter(b.Packets())
	case c.direction == fault.TX:
		c.port.transmit(b)
	default:
		c.port.deliver(b)
	}
}

// filter applies the rules to each packet of a burst. The packets between those
// that rules touch go on together.
func (c portFilter) filter(b *packet.Burst) {
	if c.lostItsGID(b) {
		return
	}
	e, space, packets, next := c.port.engine, c.port.device.profile.PSNSpace, b.Packets(), 0
	passUntil := func(end int) {
		if from := next; from < end {
			part := *b
			part.Narrow(space, from, end)
			c.pass(&part)
		}
		next = end + 1
	}
	for i := range packets {
		one := b.Packet(space, i)
		if e.hold.pauses > 0 {
			passUntil(i)
			e.await(c, &one, nil)
			continue
		}
		firing := c.judge(&one)
		if e.hold.pauses > 0 {
			passUntil(i)
			e.await(c, &one, new(firing))
		} else if firing.Rule != nil || e.rules.inStep || c.port.overtaken[c.direction] != nil {
			if passUntil(i); !c.treat(one, firing) {
				return
			}
		}
	}
	passUntil(packets)
}

// lostItsGID loses a burst whose sender's GID has left its index, and fails the
// request. Soft-RoCE cannot build such a packet either.
func (c portFilter) lostItsGID(b *packet.Burst) bool {
	if c.sender == nil || c.sender.Type == ib.UD {
		return false
	}
	gids, index := c.port.device.attr.Port(c.port.num).GIDs, int(c.sender.Settings.Attr.Address.SGIDIndex)
	if index >= len(gids) || !gids[index].IsZero() {
		return false
	}
	if !c.sender.gone && c.sender.Owns(b) {
		c.sender.FailAt(b, ib.WCLocalQPError, errGIDGone)
		c.sender.settle()
	}
	return true
}

// treat gives a packet its fate. It reports false if the sender has taken the
// packet back, and with it the rest of its burst.
func (c portFilter) treat(one packet.Burst, firing judge.Firing) bool {
	e := c.port.engine
	switch {
	case firing.Does(fault.Drop):
		*c.port.lostToRules++
		return true
	case firing.Does(fault.Delay):
		e.delay(c, &one, firing.Delay)
		return true
	case firing.Does(fault.Reorder) && c.port.overtaken[c.direction] == nil:
		if held := e.delay(c, &one, cmp.Or(firing.Delay, reorderWait)); held != nil {
			c.port.overtaken[c.direction], c.port.filtered = held, true
		}
		return true
	case firing.Does(fault.RNR), firing.Does(fault.Fail):
		c.refuse(&one, firing)
		return c.sender == nil
	case firing.Does(fault.Corrupt) && !firing.Silent:
		c.spoil(&one)
		return true
	case firing.Does(fault.Corrupt) && len(one.Payload) > 0:
		one.Payload = bytes.Clone(one.Payload) // It may be the program's own memory.
		firing.Damage(one.Payload)
	case firing.Does(fault.Duplicate):
		c.pass(new(one))
	case firing.Does(fault.Overrun):
		c.overrun(&one)
	}
	c.pass(&one)
	c.port.overtaken[c.direction].release()
	return true
}

// refuse checks again, since the packet may have waited for an aimed rule.
func (c portFilter) refuse(one *packet.Burst, firing judge.Firing) {
	own := c.queuePair(one)
	switch {
	case own == nil, c.sender != nil && !own.Owns(one), c.sender == nil && !own.Expects(one):
		return
	case c.sender != nil && firing.Do == fault.RNR:
		own.UnreadyAt(one)
	case c.sender != nil:
		own.FailAt(one, firing.Status, causeOf(firing))
	case firing.Do == fault.RNR:
		own.NotReady()
	default:
		own.Deny(one, firing.Status, causeOf(firing))
	}
	own.settle()
}

// spoil loses a packet to its checksum: the receiver's if the link can send a bad one.
func (c portFilter) spoil(one *packet.Burst) {
	if link, can := c.port.link.(Spoiler); can && c.direction == fault.TX && c.port.device.attr.Port(c.port.num).State != ib.PortDown {
		c.port.needFlush()
		link.SendSpoiled(one)
	} else {
		*c.port.badCRC++
	}
}

func (c portFilter) overrun(one *packet.Burst) {
	own, side := c.queuePair(one), qp.SendSide
	// A queue pair completes sends for the answers that it gets.
	if c.sender == nil && (one.Op == packet.OpSend || one.Op == packet.OpWrite) {
		side = qp.RecvSide
	}
	if own != nil {
		own.cqs[side].jam()
		own.settle()
	}
}

// settle saves and follows up what has been done to a queue pair from outside.
func (p *queuePair) settle() {
	p.commit()
	p.schedule()
}
