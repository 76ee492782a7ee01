package qp

import (
	"time"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/packet"
	"github.com/verbena-rdma/verbena/core/queue"
)

// requester is the sending half of a queue pair.
//
//	head            cursor                tail
//	 | awaiting answers | to send (again)   | still in the ring
type requester struct {
	// requests is a ring of a power-of-two size, indexed by the counts below.
	requests           []request
	head, cursor, tail uint32
	// sent is how many packets of the request at the cursor have left.
	sent int
	// tailIndex and tailPSN are what the next request fetched will get.
	tailIndex   queue.Index
	tailPSN     ib.PSN
	holdsHidden bool
	// posted is where the ring's requests ended when that was last read.
	posted queue.Index

	// reads counts the READ and atomic requests that await their answers, and
	// claimedReads those of them that are the Carrier's.
	reads, claimedReads int
	// unasked counts the packets since one asked for an acknowledgement.
	unasked int
	window  window

	deadline                    Time
	retriesLeft, rnrRetriesLeft uint8
	// probeAt, if not zero, comes before deadline. probes counts those since
	// the peer last gave a sign of life.
	probeAt    Time
	probes     uint8
	probeAfter time.Duration
	// armedAt is when the present wait began.
	armedAt Time
	pace    pace
	// paused says that deadline ends the wait after an RNR NAK.
	paused bool
	// rewound is set from a retry until there is progress. It stops the
	// answers to the abandoned packets from starting further retries.
	rewound bool
}

func (s *requester) at(n uint32) *request { return &s.requests[n&uint32(len(s.requests)-1)] }

func (s *requester) oldest() *request { return s.at(s.head) }

// push makes room for one more request. The ring grows to the most that was
// ever in flight, so an idle queue pair costs nothing and a busy one stops
// allocating.
func (s *requester) push(maxSGEs uint32) *request {
	if int(s.tail-s.head) == len(s.requests) {
		grown := make([]request, max(4, 2*len(s.requests)))
		for n := s.head; n != s.tail; n++ {
			grown[n&uint32(len(grown)-1)] = *s.at(n)
		}
		s.requests = grown
	}
	r := s.at(s.tail)
	s.tail++
	if r.SGEs == nil {
		r.SGEs = make([]ib.SGE, 0, maxSGEs)
	}
	return r
}

// nextRequest fills b with the next run of request packets.
func (q *QP) nextRequest(now Time, b *packet.Burst) bool {
	s, space := &q.requester, q.Profile.PSNSpace
	for locals := 0; q.sending() && !s.paused && (s.cursor != s.tail || q.fetch()); {
		r := s.at(s.cursor)
		psn := space.Add(r.psn, s.sent)
		room := r.packets
		if q.Type == ib.RC {
			room = s.window.size - space.Sub(psn, q.Progress.UnackedPSN)
		}
		switch {
		case q.Progress.State == ib.QPSendDrain && space.Sub(r.psn, q.Progress.UnsentPSN) >= 0:
			return false
		case r.cause != nil:
			if s.cursor == s.head {
				q.failRequest(r.status, r.cause)
			}
			return false
		case r.unready:
			q.balk(now, r)
			return false
		case r.isLocal():
			if locals++; s.cursor != s.head || locals > maxLocalRun {
				return false
			}
			q.executeLocal(r)
			continue
		case room <= 0 && !r.claimed(), r.Flags&ib.SendFence != 0 && s.sent == 0 && s.fenced(r), q.Carrier != nil && q.interlocked(r):
			return false
		}

		var packets int
		switch {
		case q.Type == ib.UD && int(r.length) > q.mtu():
			// As on Linux, an oversized datagram succeeds and goes nowhere.
			if s.cursor != s.head {
				return false // Those before it complete only when they have left.
			}
			q.Host.Count(DropTooLong, 1)
			q.advance(now, r, 1)
			q.completeUnreliable()
			continue
		case r.claimed():
			var send bool
			if packets, send = q.ask(b, r); packets > 0 && !send {
				q.advance(now, r, packets)
				continue
			}
		case r.fetchesData():
			packets = q.buildFetch(b, r, psn, room)
		default:
			packets = q.buildData(b, r, psn, room)
		}
		if packets > 0 {
			q.advance(now, r, packets)
			return true
		}
		if r.cause == nil {
			return false
		}
	}
	return false
}

// advance moves the cursor over packets that are about to leave.
func (q *QP) advance(now Time, r *request, packets int) {
	s, space := &q.requester, q.Profile.PSNSpace
	s.sent += packets
	if end := space.Add(r.psn, s.sent); space.Sub(end, q.Progress.UnsentPSN) > 0 {
		q.Progress.UnsentPSN = end
	}
	if s.sent == r.packets {
		s.cursor, s.sent = s.cursor+1, 0
	}
	if q.Type == ib.RC && s.deadline == 0 {
		q.armRetry(now)
	}
}

// buildFetch makes the request packet of a READ or an atomic, and returns how
// many PSNs it takes, or 0 if it has to wait.
func (q *QP) buildFetch(b *packet.Burst, r *request, psn ib.PSN, room int) int {
	s := &q.requester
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
	default:
		packets = q.segmentEnd(r, s.sent) - s.sent
		if packets > room && psn != q.Progress.UnackedPSN {
			return 0
		}
		offset := uint32(s.sent * q.mtu())
		b.Addr += uint64(offset)
		b.Length = min(r.length-offset, uint32(packets*q.mtu()))
	}
	if !r.hidden {
		s.reads++
	}
	return packets
}

// segmentEnd returns where the READ request that covers packet n of r ends.
// A responder sends all that it is asked for at once, so a READ longer than
// the window is asked for in segments. Their bounds are fixed, because a
// repeated request must lie inside the original.
func (q *QP) segmentEnd(r *request, n int) int {
	segment := max(1, q.Profile.Window/2)
	return min(r.packets, n-n%segment+segment)
}

// buildData makes the next packets of a SEND or a WRITE, and returns how many,
// or 0 if the request has failed.
func (q *QP) buildData(b *packet.Burst, r *request, psn ib.PSN, room int) int {
	s, mtu := &q.requester, q.mtu()
	packets := min(r.packets-s.sent, room, q.Profile.BurstBytes/mtu)
	if q.Type == ib.RC {
		packets = min(packets, q.Profile.AckInterval-s.unasked)
	}

	q.Address(b, packet.OpSend, psn)
	if q.Type == ib.UD {
		var ok bool
		if b.Route, ok = q.Host.Route(r.Address); !ok {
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
	payload, err := q.gather(r, offset, min(r.length-offset, uint32(packets*mtu)))
	if err != nil {
		r.refuse(localStatus(r, err), err)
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
	if q.Type == ib.RC {
		s.unasked += packets
		// With the window full, only an acknowledgement lets sending go on.
		if b.AckRequest = b.Last || packets == room || s.unasked >= q.Profile.AckInterval; b.AckRequest {
			s.unasked = 0
		}
	}
	return packets
}

func (q *QP) gather(r *request, offset, size uint32) ([]byte, error) {
	if r.Flags&ib.SendInline != 0 {
		return r.Inline[offset:][:size], nil
	}
	// Check the whole list first, so that no part of a doomed message leaves.
	if offset == 0 && size < r.length {
		if _, err := q.clip(r.SGEs, 0, r.length, 0); err != nil {
			return nil, err
		}
	}
	return q.payload(r.SGEs, offset, size, 0)
}

// retire completes the oldest request with success.
func (q *QP) retire() {
	s := &q.requester
	r := s.oldest()
	if r.hidden {
		q.Progress.Hidden, s.holdsHidden = Hidden{}, false
	} else {
		q.completeSend(&r.SendWR, ib.WCSuccess, r.length)
	}
	q.Progress.HeadPSN = q.Profile.PSNSpace.Add(r.psn, r.packets)
	q.Progress.UnackedPSN = q.Progress.HeadPSN
	if s.cursor == s.head {
		s.cursor, s.sent = s.cursor+1, 0
	}
	s.head++
	q.checkDrained()
}

// completeUnreliable completes the UC and UD requests that have left whole.
func (q *QP) completeUnreliable() {
	for s := &q.requester; s.head != s.tail; q.retire() {
		if r := s.oldest(); r.isLocal() || q.Profile.PSNSpace.Sub(q.Progress.UnsentPSN, r.psn) < r.packets {
			return
		}
	}
}

func (q *QP) checkDrained() {
	if q.Progress.Draining && q.Progress.HeadPSN == q.Progress.UnsentPSN {
		q.Progress.Draining = false
		if q.Settings.Attr.NotifyDrained {
			q.Host.Raise(ib.EventSQDrained)
		}
	}
}
