package qp

import (
	"encoding/binary"
	"time"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/packet"
)

// completer takes the peer's answers, completes requests, and has the requester
// go back when none come, as Soft-RoCE's rxe_comp.c does.
type completer struct {
	qp     *QP
	window window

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

// receiveResponse handles an RC acknowledgement, READ response or atomic answer.
func (c *completer) receiveResponse(now Time, b *packet.Burst) {
	q := c.qp
	space, packets := q.Profile.PSNSpace, b.Packets()
	behind := space.Sub(q.Progress.UnackedPSN, b.PSN)
	isAck := b.Op == packet.OpAck && b.Syndrome.Kind() == packet.SyndromeAck
	switch {
	case isAck && behind == 1 && b.Syndrome == creditOne && q.Profile.PromptRetry:
		c.receiveCredit()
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
	inOrder := c.acknowledge(through)
	if inOrder && b.Op != packet.OpAck {
		c.receiveResult(b)
	}
	if !q.sending() {
		return
	}
	if acked := space.Sub(q.Progress.UnackedPSN, before); acked > 0 {
		c.progressed(now, acked)
	}
	switch {
	case b.Op == packet.OpAck && !q.sendQueue.isEmpty() && q.sendQueue.oldest().claimedWrite():
		c.answerClaimedWrite(now, b.Syndrome)
	case !inOrder:
		// The answer to a READ or an atomic was lost.
		c.retryOnce(now)
	case b.Op == packet.OpAck && !isAck:
		c.receiveNAK(now, b.Syndrome)
	}
}

// acknowledge completes the packets before through. It stops, and reports
// false, at a READ, an atomic or a claimed request, which need their own answers.
func (c *completer) acknowledge(through ib.PSN) bool {
	q := c.qp
	space := q.Profile.PSNSpace
	for through != q.Progress.UnackedPSN {
		r := q.sendQueue.oldest()
		switch {
		case r.fetchesData(), r.claimed():
			return false
		case space.Sub(through, r.psn) < r.packets:
			q.Progress.UnackedPSN = through
		default:
			c.retire()
		}
	}
	return true
}

// receiveResult places the data that the oldest request asked for.
func (c *completer) receiveResult(b *packet.Burst) {
	q := c.qp
	space, mtu := q.Profile.PSNSpace, q.Settings.mtu()
	r := q.sendQueue.oldest()
	done, packets := space.Sub(b.PSN, r.psn), b.Packets()
	offset, data := uint32(done*mtu), b.Payload

	var fits bool
	switch {
	case b.Op == packet.OpAtomicAck:
		fits = r.Opcode == ib.WRCompareSwap || r.Opcode == ib.WRFetchAdd
		data = binary.NativeEndian.AppendUint64(q.Profile.datagram[:0], b.Original)
		q.Profile.datagram = data
	case r.getsEmptyResponse():
		fits = len(data) == 0
	default:
		// First and Last are not checked: peers differ on how they mark the
		// answer to a READ that was resumed part-way.
		fits = r.Opcode == ib.WRRead && done+packets <= r.segmentEnd(done, q.Profile.longestSegment()) &&
			len(data) == min(packets*mtu, int(r.length-offset))
	}
	if !fits || r.claimed() {
		c.failRequest(ib.WCBadResponse, errBadResponse)
		return
	}

	if !r.hidden {
		if err := q.memory.store(r.SGEs, offset, data, ib.AccessLocalWrite); err != nil {
			c.failRequest(ib.WCLocalProtectionError, err)
			return
		}
		// An answer to a predecessor can cover several segments.
		for at, size := done, max(r.segment, 1); at < done+packets && r.segmentEnd(at, size) <= done+packets; at = r.segmentEnd(at, size) {
			q.requester.readAnswered(at, false)
		}
	}
	q.Progress.UnackedPSN = space.Add(b.PSN, packets)
	if done+packets == r.packets {
		c.retire()
		if r.hidden {
			q.Extension.Answered(b.Original)
		}
	}
}

// progressed restarts the retry machinery after packets were acknowledged.
func (c *completer) progressed(now Time, acked int) {
	q := c.qp
	// After a probe that was not needed, this is what keeps the next from coming as early.
	if c.deadline != 0 && !c.paused {
		c.pace.learn(time.Duration(now-c.armedAt), &q.Profile.Tuning)
	}
	q.share.heard(now, acked, q.Progress.UnackedPSN)
	c.rewound, c.paused, c.deadline = false, false, 0
	c.probeAt, c.probes = 0, 0
	c.window.grow(q.Profile, acked)
	c.restoreRetries()
	if q.Progress.UnackedPSN != q.Progress.UnsentPSN {
		c.armRetry(now)
	}
	q.requester.skipAcknowledged()
}

// receiveNAK follows Soft-RoCE's check_ack.
func (c *completer) receiveNAK(now Time, syndrome packet.Syndrome) {
	c.qp.share.heard(now, 0, c.qp.Progress.UnackedPSN)
	switch {
	case syndrome.Kind() == packet.SyndromeRNR:
		c.qp.Host.Count(RNRNAKsReceived, 1)
		c.pause(now, ib.RNRTimer(syndrome.Code()))
	case syndrome == packet.NakSequence:
		c.qp.Host.Count(SequenceNAKsReceived, 1)
		c.retryOnce(now)
	case syndrome == packet.NakInvalidRequest:
		c.failRequest(ib.WCRemoteInvalidRequest, errNAK)
	case syndrome == packet.NakRemoteAccess:
		c.failRequest(ib.WCRemoteAccessError, errNAK)
	case syndrome == packet.NakRemoteOperation:
		c.failRequest(ib.WCRemoteOperationError, errNAK)
	default:
		c.failRequest(ib.WCBadResponse, errBadResponse)
	}
}

// retire completes the oldest request with success.
func (c *completer) retire() {
	q := c.qp
	r := q.sendQueue.oldest()
	if r.hidden {
		q.Progress.Hidden = Hidden{}
	} else {
		c.completeSend(&r.SendWR, ib.WCSuccess, r.length)
	}
	q.Progress.HeadPSN = q.Profile.PSNSpace.Add(r.psn, r.packets)
	q.Progress.UnackedPSN = q.Progress.HeadPSN
	q.requester.leaveOldest()
	q.sendQueue.pop()
	c.checkDrained()
}

// completeUnreliable completes the UC and UD requests that have left whole.
func (c *completer) completeUnreliable() {
	q := c.qp
	for ; !q.sendQueue.isEmpty(); c.retire() {
		if r := q.sendQueue.oldest(); r.isLocal() || q.Profile.PSNSpace.Sub(q.Progress.UnsentPSN, r.psn) < r.packets {
			return
		}
	}
}

func (c *completer) checkDrained() {
	q := c.qp
	if q.Progress.Draining && q.Progress.HeadPSN == q.Progress.UnsentPSN {
		q.Progress.Draining = false
		if q.Settings.Attr.NotifyDrained {
			q.Host.Raise(ib.EventSQDrained)
		}
	}
}
