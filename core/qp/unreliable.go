package qp

import (
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/packet"
)

// receiveUnreliable handles a UC request. Nothing is ever sent back: a message
// with a gap or a fault is abandoned, and its receive serves the next one.
func (s *responder) receiveUnreliable(b *packet.Burst) {
	q := s.qp
	packets := b.Packets()
	switch {
	case b.Op != packet.OpSend && b.Op != packet.OpWrite:
		q.Host.Count(DropOpcode, packets)
		return
	case b.First:
		q.Progress.Inbound = Inbound{}
	case b.PSN != q.Progress.ExpectedPSN || q.Progress.Inbound.Op == 0:
		q.Progress.Inbound = Inbound{}
		q.Host.Count(DropOutOfSequence, packets)
		return
	}
	switch ready, problem := s.execute(b); {
	case problem.syndrome == packet.NakRemoteOperation:
		s.fail(problem.status, problem.event, problem.cause)
	case problem.cause != nil:
		q.Progress.Inbound = Inbound{}
		q.Host.Count(DropRefused, packets)
	case !ready:
		q.Progress.Inbound = Inbound{}
		q.Host.Count(DropNoReceive, packets)
	}
}

// appendRouting appends the header that starts a datagram's receive. Its room
// is there even if the packet had none.
func appendRouting(dst []byte, b *packet.Burst) []byte {
	if b.DLID == 0 {
		return packet.AppendGRH(dst, b)
	}
	size := packet.BTHLen + packet.DETHLen + (len(b.Payload)+3)&^3 + packet.ICRCLen
	if b.HasImmediate {
		size += packet.ImmDtLen
	}
	return packet.AppendSubnetGRH(dst, &b.Route, size)
}

// receiveDatagram handles a UD packet.
func (s *responder) receiveDatagram(b *packet.Burst) {
	q := s.qp
	if b.Op != packet.OpSend || b.Packets() != 1 {
		q.Host.Count(DropOpcode, b.Packets())
		return
	}
	ready, problem := s.takeRecv()
	if problem.cause == nil {
		switch {
		case !ready:
			q.Host.Count(DropNoReceive, 1)
			return
		case !s.fitsRecv(uint64(packet.GRHLen + len(b.Payload))):
			// Anyone may send here, so this must not fail the queue pair.
			q.Host.Count(DropTooLong, 1)
			return
		}
		// Joining the two costs less than reaching the program's memory twice.
		q.Profile.datagram = append(appendRouting(q.Profile.datagram[:0], b), b.Payload...)
		problem = s.placeSend(0, q.Profile.datagram)
	}
	if problem.cause != nil {
		s.fail(problem.status, problem.event, problem.cause)
		return
	}
	c := s.arrival(b, uint32(len(q.Profile.datagram)))
	if !b.Dest.IsZero() {
		c.Flags |= ib.WCWithGRH
	}
	c.SourceQP, c.PKeyIndex = b.SourceQP, q.Settings.Attr.PKeyIndex
	if b.SLID == 0 {
		c.SL = networkOf(b.Dest)
	}
	s.deliver(c, b.Solicited)
}

// networkOf returns what RoCE adapters report in place of a service level,
// which Ethernet lacks. UCX reads the routing header by it.
func networkOf(gid ib.GID) uint8 {
	const ipv6, ipv4 = 1, 2
	if gid.Addr().Is4() {
		return ipv4
	}
	return ipv6
}
