package tid

import (
	"slices"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/packet"
)

// This file is what the two sinks share: the requester of a READ and the
// responder of a WRITE.

// maxMapped is how many segments a queue pair can have mapped: as many as
// Linux's driver allows reads.
const maxMapped = 16

// Role is the kind of sink that a queue pair is. A flow's packets must arrive
// in order, so the two take turns with the queue pair's one flow.
type Role uint8

// Roles.
const (
	Reading Role = iota
	Writing
	roles
)

func (r Role) other() Role { return r ^ 1 }

// Segment is a piece of a transfer that is mapped in the array.
type Segment struct {
	// PSN is the verbs PSN, and FlowPSN the KDETH PSN, of its first packet. After
	// a RESYNC, FlowPSN lies as far before the generation as packets had arrived.
	PSN, FlowPSN ib.PSN
	Pages        uint16
	// The segment has the first PairCount of Pairs.
	PairCount uint16
	Pairs     [MaxSegmentPages / 2]uint16
}

func (s *Segment) pairs() []uint16 { return s.Pairs[:s.PairCount] }

// Mapping is a queue pair's flow, and the segments that have yet to arrive on it.
type Mapping struct {
	FlowState
	Segments [maxMapped]Segment
}

// FlowState is the part of a Mapping that is always in use.
type FlowState struct {
	Flow Flow
	// Promised is set if a RESYNC has chosen the generation of the next flow.
	Promised bool
	Role     Role
	// Mapped of the Segments are in use, oldest first, and Received packets of
	// the oldest have been placed.
	Mapped, Received uint8
	// LastPSN is the KDETH PSN of the last packet that was placed. FinishedPSN is
	// what it was at the end of the last WRITE segment, and ResyncPSN at the last RESYNC.
	LastPSN, FinishedPSN, ResyncPSN ib.PSN
}

// segments returns those that are mapped for a role.
func (m *Mapping) segments(role Role) []Segment {
	if m.Role != role {
		return nil
	}
	return m.Segments[:m.Mapped]
}

func (m *Mapping) expectedPSN() ib.PSN { return psns.Add(m.Segments[0].FlowPSN, int(m.Received)) }

// mapper gets a queue pair's segments a flow and entries in its context, and checks the data that comes for them.
type mapper struct {
	conn *Conn
	// queue is the one that the queue pair waits in, or nil.
	queue *waitQueue
	// wants says which roles have a segment that they could not map, and turn
	// is the one that goes first if both have.
	wants [roles]bool
	turn  Role
}

func (m *mapper) flowQP() ib.QPN {
	return m.conn.context.config.Params.controlQP() | ib.QPN(m.conn.Flow.Index)<<flowShift
}

// shortage is why a segment could not be mapped.
type shortage uint8

const (
	none shortage = iota
	// syncPoint waits for the mapped segments, as the generation is used up.
	syncPoint
	// otherRole waits for the queue pair's own flow.
	otherRole
	// queued waits for the context, in the queue pair's queue.
	queued
)

// mapSegment maps pages of list from first on, as the segment at psn.
func (m *mapper) mapSegment(role Role, psn ib.PSN, list []ib.SGE, first, pages int) shortage {
	c := m.conn
	m.wants[role] = true
	if short := m.holdFlow(role, pages); short != none {
		return short
	}
	x := c.context
	sets := x.pageSets(list, first, pages)
	if !x.arrayQueue.admits(c) || x.freePairs < len(sets)/2 {
		m.await(&x.arrayQueue)
		return queued
	}
	s := &c.Segments[c.Mapped]
	*s = Segment{PSN: psn, FlowPSN: c.Flow.Generation.First() + ib.PSN(c.Flow.Packets), Pages: uint16(pages), PairCount: uint16(len(sets) / 2)}
	for i := range s.pairs() {
		s.Pairs[i] = x.lowestFreePair()
		x.program(s.Pairs[i], c, sets[2*i:])
	}
	c.Mapped, c.Flow.Packets, m.wants[role] = c.Mapped+1, c.Flow.Packets+s.Pages, false
	m.leaveQueue()
	return none
}

// holdFlow gets a role a flow that has room for a segment.
func (m *mapper) holdFlow(role Role, pages int) shortage {
	c := m.conn
	spent := int(c.Flow.Packets)+pages > generationPackets
	switch {
	case c.Mapped > 0 && c.Role != role:
		// The other role now maps no more, and so needs nothing that it waits for.
		m.turn = role
		m.leaveQueue()
		return otherRole
	case m.wants[role.other()] && m.turn != role:
		return otherRole
	case c.Mapped > 0 && spent:
		return syncPoint
	case c.Role != role || spent:
		m.freeFlow()
	}
	c.Role = role
	if c.Flow.Held {
		return none
	}
	x := c.context
	if !x.flowQueue.admits(c) || x.freeFlows == 0 {
		m.await(&x.flowQueue)
		return queued
	}
	m.leaveQueue()
	index := x.takeFlow(c, c.Flow.Index)
	generation := x.flows[index].generation
	if c.Promised {
		generation, c.Promised = c.Flow.Generation, false
	}
	c.Flow = Flow{Index: index, Generation: generation, Held: true}
	return none
}

func (m *mapper) freeFlow() {
	c := m.conn
	if c.Flow.Held {
		c.Flow.Held, c.Flow.Packets = false, 0
		c.context.freeFlow(c.Flow.Index)
	}
}

func (m *mapper) unmapOldest() {
	c := m.conn
	for _, index := range c.Segments[0].pairs() {
		c.context.freePair(index)
	}
	_ = slices.Delete(c.Segments[:c.Mapped], 0, 1)
	c.Mapped, c.Received = c.Mapped-1, 0
	c.context.arrayQueue.wakeFirst()
}

// releaseIdle gives up a place in a queue that nothing needs, and a flow that is idle.
func (m *mapper) releaseIdle() {
	c := m.conn
	if !m.wants[c.Role] {
		m.leaveQueue()
	}
	if c.Mapped == 0 && m.queue != &c.context.arrayQueue {
		m.freeFlow()
	}
}

// remap puts a predecessor's segments back in the context.
func (m *mapper) remap() bool {
	c := m.conn
	x, mapped := c.context, c.Mapped
	c.Flow.Held = mapped > 0
	if !c.Flow.Held {
		c.Flow.Packets = 0
		return true
	}
	x.flows[x.takeFlow(c, c.Flow.Index)].generation = c.Flow.Generation
	for c.Mapped = 0; c.Mapped < mapped; c.Mapped++ {
		s := &c.Segments[c.Mapped]
		var sets []ib.SGE
		if c.Role == Writing {
			w := c.Writes.holding(s.PSN)
			sets = x.pageSets([]ib.SGE{w.Range}, psns.Sub(s.PSN, w.PSN)*c.writePages(), int(s.Pages))
		} else if claim, ok := c.qp.ClaimAt(s.PSN); ok && claim.Opcode == ib.WRRead {
			// The request has been read from the ring again, which the program can write.
			if first := psns.Sub(s.PSN, claim.PSN); int(s.Pages) == min(claim.Note, claim.PSNs-first) {
				sets = x.pageSets(claim.SGEs, first, int(s.Pages))
			}
		}
		if len(sets) != 2*len(s.pairs()) {
			return false
		}
		for i, index := range s.pairs() {
			x.program(index, c, sets[2*i:])
		}
	}
	return true
}

// entryList returns the entries of s, until the next call.
func (m *mapper) entryList(s *Segment) []byte {
	list := m.conn.context.list[:0]
	for _, index := range s.pairs() {
		list = EntryOf(TID{Pair: index, Control: Both}, m.conn.context.pairs[index].pages()).Append(list)
	}
	return list
}

// verdict is what the flow makes of a run of data packets.
type verdict uint8

const (
	inOrder verdict = iota
	// unwanted packets are old or forged, and say nothing about the transfer.
	unwanted
	wrongGeneration
	afterGap
)

// judge compares b with what the flow expects, and cuts off packets that have
// arrived before.
func (m *mapper) judge(role Role, b *packet.Burst, h *Header) verdict {
	c := m.conn
	packets := b.Packets()
	if len(c.segments(role)) == 0 {
		c.host.Count(DropUnexpected, packets)
		return unwanted
	}
	switch behind := psns.Sub(c.expectedPSN(), b.PSN); {
	case h.DestQP != m.flowQP() || GenerationOf(b.PSN) != c.Flow.Generation:
		c.host.Count(DropGeneration, packets)
		return wrongGeneration
	case behind < 0:
		c.host.Count(DropSequence, packets)
		return afterGap
	case behind >= packets:
		c.host.Count(DropSequence, packets)
		return unwanted
	case behind > 0:
		b.Narrow(psns, behind, packets)
	}
	return inOrder
}

// destination returns where the payload of b, which is in order, goes, or nil.
//
// The silicon checks only that the TID is mapped and the payload within it. Here
// it must also be the very place that the PSN stands for, so that a segment
// that is counted as whole has had every page written.
func (m *mapper) destination(b *packet.Burst, h *Header) []ib.SGE {
	c := m.conn
	s, x, page := &c.Segments[0], c.context, int(c.Received)
	i := 0
	for ; page >= x.pairs[s.Pairs[i]].pages(); i++ {
		page -= x.pairs[s.Pairs[i]].pages()
	}
	var spans []ib.SGE
	if h.TID == (TID{Pair: s.Pairs[i], Control: Both}) && int(b.VendorOffset) == page*PageBytes && len(b.Payload) == b.Packets()*PageBytes {
		spans = x.resolve(c, h.TID, b.VendorOffset, uint32(len(b.Payload)))
	}
	if spans == nil {
		c.host.Count(DropTID, b.Packets())
	}
	return spans
}

// placed notes that b is in memory, and reports whether its segment is whole.
func (m *mapper) placed(b *packet.Burst) bool {
	c := m.conn
	c.Received += uint8(b.Packets())
	c.LastPSN = psns.Add(c.expectedPSN(), -1)
	return uint16(c.Received) == c.Segments[0].Pages
}
