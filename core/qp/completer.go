package qp

import (
	"encoding/binary"
	"time"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/packet"
)

// receiveResponse handles an RC acknowledgement, READ response or atomic answer.
func (q *QP) receiveResponse(now Time, b *packet.Burst) {
	space, packets := q.Profile.PSNSpace, b.Packets()
	behind := space.Sub(q.Progress.UnackedPSN, b.PSN)
	isAck := b.Op == packet.OpAck && b.Syndrome.Kind() == packet.SyndromeAck
	switch {
	case isAck && behind == 1 && b.Syndrome == creditOne && q.Profile.PromptRetry:
		q.receiveCredit()
		return
	case behind >= packets || space.Sub(q.Progress.UnsentPSN, b.PSN) < packets:
		q.Host.Count(DropStaleResponse, packets)
		return
	case behind > 0:
		b.Narrow(space, behind, packets)
	}

	// Every response also acknowledges the packets before its own.
	before, through := q.Progress.UnackedPSN, b.PSN
	if isAck {
		through = space.Add(through, 1)
	}
	inOrder := q.acknowledge(through)
	if inOrder && b.Op != packet.OpAck {
		q.receiveResult(b)
	}
	if !q.sending() {
		return
	}
	if acked := space.Sub(q.Progress.UnackedPSN, before); acked > 0 {
		q.progressed(now, acked)
	}
	switch s := &q.requester; {
	case b.Op == packet.OpAck && s.head != s.tail && s.oldest().claimedWrite():
		q.answerClaimedWrite(now, b.Syndrome)
	case !inOrder:
		// The answer to a READ or an atomic was lost.
		q.retryOnce()
	case b.Op == packet.OpAck && !isAck:
		q.receiveNAK(now, b.Syndrome)
	}
}

// acknowledge completes the packets before through. It stops, and reports
// false, at a READ, an atomic or a claimed request, which need their own answers.
func (q *QP) acknowledge(through ib.PSN) bool {
	space := q.Profile.PSNSpace
	for through != q.Progress.UnackedPSN {
		r := q.requester.oldest()
		switch {
		case r.fetchesData(), r.claimed():
			return false
		case space.Sub(through, r.psn) < r.packets:
			q.Progress.UnackedPSN = through
		default:
			q.retire()
		}
	}
	return true
}

// receiveResult places the data that the oldest request asked for.
func (q *QP) receiveResult(b *packet.Burst) {
	s, space, mtu := &q.requester, q.Profile.PSNSpace, q.mtu()
	r := s.oldest()
	done, packets := space.Sub(b.PSN, r.psn), b.Packets()
	offset, data := uint32(done*mtu), b.Payload

	var fits bool
	switch {
	case b.Op == packet.OpAtomicAck:
		fits = r.Opcode == ib.WRCompareSwap || r.Opcode == ib.WRFetchAdd
		data = binary.NativeEndian.AppendUint64(q.Profile.datagram[:0], b.Original)
		q.Profile.datagram = data
	case r.Opcode == ib.WRAtomicWrite:
		fits = len(data) == 0
	default:
		// First and Last are not checked: peers differ on how they mark the
		// answer to a READ that was resumed part-way.
		fits = r.Opcode == ib.WRRead && done+packets <= q.segmentEnd(r, done) &&
			len(data) == min(packets*mtu, int(r.length-offset))
	}
	if !fits || r.claimed() {
		q.failRequest(ib.WCBadResponse, errBadResponse)
		return
	}

	if !r.hidden {
		if err := q.store(r.SGEs, offset, data, ib.AccessLocalWrite); err != nil {
			q.failRequest(ib.WCLocalProtectionError, err)
			return
		}
		// After a retry the cursor may not have asked for this segment again.
		asked := s.cursor != s.head || s.sent > done
		if asked && done+packets == q.segmentEnd(r, done) {
			s.reads--
		}
	}
	q.Progress.UnackedPSN = space.Add(b.PSN, packets)
	if done+packets == r.packets {
		q.retire()
		if r.hidden {
			q.Extension.Answered(b.Original)
		}
	}
}

// progressed restarts the retry machinery after packets were acknowledged.
func (q *QP) progressed(now Time, acked int) {
	s := &q.requester
	// After a probe that was not needed, this is what keeps the next from coming as early.
	if s.deadline != 0 && !s.paused {
		s.pace.learn(time.Duration(now-s.armedAt), &q.Profile.Tuning)
	}
	s.rewound, s.paused, s.deadline = false, false, 0
	s.probeAt, s.probes = 0, 0
	s.window.grow(q.Profile, acked)
	q.restoreRetries()
	if q.Progress.UnackedPSN != q.Progress.UnsentPSN {
		q.armRetry(now)
	}
	// Answers to an earlier transmission can overtake a retry.
	if s.cursor == s.head {
		s.sent = max(s.sent, q.Profile.PSNSpace.Sub(q.Progress.UnackedPSN, q.Progress.HeadPSN))
	}
}

func (q *QP) receiveNAK(now Time, syndrome packet.Syndrome) {
	switch {
	case syndrome.Kind() == packet.SyndromeRNR:
		q.Host.Count(RNRNAKsReceived, 1)
		q.pause(now, ib.RNRTimer(syndrome.Code()))
	case syndrome == packet.NakSequence:
		q.Host.Count(SequenceNAKsReceived, 1)
		q.retryOnce()
	case syndrome == packet.NakInvalidRequest:
		q.failRequest(ib.WCRemoteInvalidRequest, errNAK)
	case syndrome == packet.NakRemoteAccess:
		q.failRequest(ib.WCRemoteAccessError, errNAK)
	case syndrome == packet.NakRemoteOperation:
		q.failRequest(ib.WCRemoteOperationError, errNAK)
	default:
		q.failRequest(ib.WCBadResponse, errBadResponse)
	}
}
