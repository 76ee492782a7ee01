package qp

import (
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/packet"
)

// requester turns the send queue's requests into packets, as Soft-RoCE's rxe_req.c does.
//
//	head            cursor                tail
//	 | awaiting answers | to send (again)   | still in the ring
type requester struct {
	qp     *QP
	cursor uint32
	// sent is how many packets of the request at the cursor have left.
	sent int
	// reads counts the READ and atomic requests that await their answers, and
	// claimedReads those of them that are the Carrier's.
	reads, claimedReads int
	// unasked counts the packets since one asked for an acknowledgement.
	unasked int
}

// atOldest reports whether all before the cursor has completed.
func (s *requester) atOldest() bool { return s.cursor == s.qp.sendQueue.head }

// inFlight returns how many packets have left, or been asked for, since the last rewind and await an answer.
func (s *requester) inFlight() int {
	q := s.qp
	if !q.sending() || q.sendQueue.isEmpty() {
		return 0
	}
	cursor := q.sendQueue.tailPSN
	if s.cursor != q.sendQueue.tail {
		cursor = q.Profile.PSNSpace.Add(q.sendQueue.at(s.cursor).psn, s.sent)
	}
	ahead := max(0, q.Profile.PSNSpace.Sub(cursor, q.Progress.UnackedPSN))
	if r := q.sendQueue.oldest(); r.claimedWrite() {
		return min(ahead*r.note, q.completer.window.size)
	}
	return ahead
}

// awaitRoom joins those that wait for the peer's window. No answer is due for
// what could not be sent, so that wait spends no retry.
func (s *requester) awaitRoom() {
	q := s.qp
	if q.share.setWaits(true); s.inFlight() == 0 {
		q.completer.deadline, q.completer.probeAt = 0, 0
	}
}

// rewind takes the cursor back to the oldest unacknowledged packet.
func (s *requester) rewind() {
	q := s.qp
	*s = requester{qp: q, cursor: q.sendQueue.head}
	s.skipAcknowledged()
}

// skipAcknowledged is needed because answers to an earlier transmission can overtake a retry.
func (s *requester) skipAcknowledged() {
	if q := s.qp; s.atOldest() {
		s.sent = max(s.sent, q.Profile.PSNSpace.Sub(q.Progress.UnackedPSN, q.Progress.HeadPSN))
	}
}

// leaveOldest moves the cursor off a request that is completing.
func (s *requester) leaveOldest() {
	if s.atOldest() {
		s.cursor, s.sent = s.cursor+1, 0
	}
}

// readAnswered notes the end of an answer to the oldest request, which began at
// that packet of it. After a retry the cursor may not have asked for it again.
func (s *requester) readAnswered(packet int, claimed bool) {
	if !s.atOldest() || s.sent > packet {
		s.reads--
		if claimed {
			s.claimedReads--
		}
	}
}

// next fills b with the next run of request packets.
func (s *requester) next(now Time, b *packet.Burst) bool {
	q := s.qp
	space := q.Profile.PSNSpace
	for executed := 0; q.sending() && !q.completer.paused && (s.cursor != q.sendQueue.tail || q.sendQueue.fetch()); {
		r := q.sendQueue.at(s.cursor)
		psn := space.Add(r.psn, s.sent)
		room := r.packets
		if q.service().reliable {
			room = q.completer.window.size - space.Sub(psn, q.Progress.UnackedPSN)
		}
		switch {
		case q.Progress.State == ib.QPSendDrain && space.Sub(r.psn, q.Progress.UnsentPSN) >= 0:
			return false
		case r.cause != nil:
			if s.atOldest() {
				q.completer.failRequest(r.status, r.cause)
			}
			return false
		case r.unready:
			s.meetRNR(now, r)
			return false
		case r.isLocal():
			if executed++; !s.atOldest() || executed > maxLocalRun {
				return false
			}
			s.executeLocal(r)
			continue
		case room <= 0 && !r.claimed(), r.Flags&ib.SendFence != 0 && s.sent == 0 && s.fenced(r), q.Carrier != nil && s.interlocked(r):
			return false
		}

		if q.share.window != nil {
			shared := q.share.room(now, s.inFlight())
			if shared <= 0 {
				s.awaitRoom()
				return false
			}
			room = min(room, shared)
		}

		var packets int
		switch {
		case !q.service().connected && int(r.length) > q.Settings.mtu():
			// As on Linux, an oversized datagram succeeds and goes nowhere.
			if !s.atOldest() {
				return false // Those before it complete only when they have left.
			}
			q.Host.Count(DropTooLong, 1)
			s.advance(now, r, 1)
			q.completer.completeUnreliable()
			continue
		case r.claimed():
			var send bool
			if packets, send = s.ask(b, r); packets > 0 && !send {
				s.advance(now, r, packets)
				continue
			}
		case r.fetchesData():
			packets = s.buildFetch(b, r, psn, room)
		default:
			packets = s.buildData(b, r, psn, room)
		}
		if packets > 0 {
			s.advance(now, r, packets)
			return true
		}
		if r.cause == nil {
			return false
		}
	}
	return false
}

// advance moves the cursor over packets that are about to leave.
func (s *requester) advance(now Time, r *request, packets int) {
	q := s.qp
	space := q.Profile.PSNSpace
	s.sent += packets
	end := space.Add(r.psn, s.sent)
	areNew := space.Sub(end, q.Progress.UnsentPSN) > 0
	if areNew {
		q.Progress.UnsentPSN = end
	}
	if q.share.window != nil {
		q.share.sent(now, packets, end, areNew && !r.claimedWrite())
	}
	if s.sent == r.packets {
		s.cursor, s.sent = s.cursor+1, 0
	}
	if q.service().reliable && q.completer.deadline == 0 {
		q.completer.armRetry(now)
	}
}

// buildFetch makes the request packet of a READ or an atomic, and returns how
// many PSNs it takes, or 0 if it has to wait.
func (s *requester) buildFetch(b *packet.Burst, r *request, psn ib.PSN, room int) int {
	q := s.qp
	if !r.hidden {
		depth := int(q.Settings.Attr.MaxReads)
		if depth == 0 {
			r.refuse(ib.WCLocalQPError, errNoReadDepth)
		}
		if s.reads >= depth {
			return 0
		}
	}

	packets := 1
	q.Address(b, packet.OpReadRequest, psn)
	b.Addr, b.RKey, b.AckRequest = r.RemoteAddr, r.RKey, true
	switch r.Opcode {
	case ib.WRCompareSwap:
		b.Op, b.Compare, b.Swap = packet.OpCompareSwap, r.CompareAdd, r.Swap
	case ib.WRFetchAdd:
		b.Op, b.Swap = packet.OpFetchAdd, r.CompareAdd
	case ib.WRAtomicWrite:
		b.Op, b.Length, b.Payload = packet.OpAtomicWrite, atomicBytes, r.Inline
	case ib.WRFlush:
		b.Op, b.Length, b.Scope = packet.OpFlush, r.Flush.Length, r.Flush.Scope
	default:
		if isIdle := q.Progress.UnsentPSN == q.Progress.UnackedPSN; r.segment == 0 || isIdle && psn == q.Progress.UnsentPSN {
			r.segment = s.chooseSegment(room)
		}
		packets = r.segmentEnd(s.sent, r.segment) - s.sent
		if packets > room && psn != q.Progress.UnackedPSN {
			return 0
		}
		offset := uint32(s.sent * q.Settings.mtu())
		b.Addr += uint64(offset)
		b.Length = min(r.length-offset, uint32(packets*q.Settings.mtu()))
	}
	if !r.hidden {
		s.reads++
	}
	return packets
}

// segmentEnd returns where the segment of that size which covers packet n of r ends.
// A responder sends all that it is asked for at once, so a READ longer than
// the window is asked for in segments. A repeated request must lie inside the
// original, so their size changes only while none is outstanding.
func (r *request) segmentEnd(n, size int) int { return min(r.packets, n-n%size+size) }

// longestSegment is a multiple of every other size.
func (p *Profile) longestSegment() int { return max(1, p.Window/2) }

// chooseSegment returns the longest size that the peer's window has room for.
func (s *requester) chooseSegment(room int) int {
	q := s.qp
	size := q.Profile.longestSegment()
	if w := q.share.window; w != nil {
		limit := w.size / 2
		if w.waiting > 0 || room == 0 {
			limit = min(limit, room)
		}
		for size > limit && size > leastPeerWindow && size%2 == 0 {
			size /= 2
		}
	}
	return size
}

// ackInterval asks for several answers in each window, so that the loss of its
// last packet is shown by those that the earlier answers let go.
func (s *requester) ackInterval() int {
	q := s.qp
	if w := q.share.window; w != nil {
		return min(q.Profile.AckInterval, max(w.size/4, 1))
	}
	return q.Profile.AckInterval
}

// buildData makes the next packets of a SEND or a WRITE, and returns how many,
// or 0 if the request has failed.
func (s *requester) buildData(b *packet.Burst, r *request, psn ib.PSN, room int) int {
	q := s.qp
	mtu := q.Settings.mtu()
	packets := min(r.packets-s.sent, room, q.Profile.BurstBytes/mtu)
	if q.service().reliable {
		packets = min(packets, max(s.ackInterval()-s.unasked, 1))
	}

	q.Address(b, packet.OpSend, psn)
	if !q.service().connected {
		var ok bool
		b.Route, ok = q.Host.Route(r.Address)
		if !ok {
			r.refuse(ib.WCLocalQPError, errAddressHandle)
			return 0
		}
		b.DestQP, b.QKey, b.SourceQP = r.DestQP&ib.MulticastQPN, r.QKey, q.QPN
		// A controlled Q_Key cannot be named by a program: it means "my own".
		if b.QKey&0x80000000 != 0 {
			b.QKey = q.Settings.Attr.QKey
		}
	}
	offset := uint32(s.sent * mtu)
	payload, err := s.gather(r, offset, min(r.length-offset, uint32(packets*mtu)))
	if err != nil {
		r.refuse(ib.WCLocalProtectionError, err)
		return 0
	}

	b.Payload, b.MTU = payload, mtu
	b.First, b.Last = s.sent == 0, s.sent+packets == r.packets
	if r.Opcode == ib.WRWrite || r.Opcode == ib.WRWriteImm {
		b.Op, b.Addr, b.RKey, b.Length = packet.OpWrite, r.RemoteAddr, r.RKey, r.length
	}
	if b.Last {
		b.HasImmediate, b.Immediate = r.Opcode == ib.WRSendImm || r.Opcode == ib.WRWriteImm, r.Immediate
		b.HasInvalidate, b.Invalidate = r.Opcode == ib.WRSendInvalidate, r.Invalidate
		b.Solicited = r.Flags&ib.SendSolicited != 0 && r.Opcode != ib.WRWrite
	}
	if q.service().reliable {
		s.unasked += packets
		// With the window full, only an acknowledgement lets sending go on.
		b.AckRequest = b.Last || packets == room || s.unasked >= s.ackInterval()
		if b.AckRequest {
			s.unasked = 0
		}
	}
	return packets
}

func (s *requester) gather(r *request, offset, size uint32) ([]byte, error) {
	if r.Flags&ib.SendInline != 0 {
		return r.Inline[offset:][:size], nil
	}
	// Check the whole list first, so that no part of a message that will fail leaves.
	if offset == 0 && size < r.length {
		if _, err := s.qp.memory.clip(r.SGEs, 0, r.length, 0); err != nil {
			return nil, err
		}
	}
	return s.qp.memory.payload(r.SGEs, offset, size, 0)
}
