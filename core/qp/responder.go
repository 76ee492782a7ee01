package qp

import (
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/packet"
	"github.com/verbena-rdma/verbena/core/queue"
)

// responder executes the peer's requests and answers them, as Soft-RoCE's rxe_resp.c does.
type responder struct {
	qp *QP
	// recv is the private copy of the oldest receive, if holdsRecv.
	recv      queue.RecvWR
	holdsRecv bool

	// replies are the READs and atomics still to answer, in PSN order. They
	// leave before any acknowledgement, which would otherwise pass them.
	replies []reply
	owesAck bool
	// nak, if not zero, is owed for the expected PSN.
	nak packet.Syndrome
	// stalledBy is that NAK, sent or not, until the expected PSN arrives.
	stalledBy packet.Syndrome
	// owesCredit is set from an RNR NAK until a credit has followed it.
	owesCredit bool
	refusal    refusal
	// yields is set when a Carrier's requests go before the next reply.
	yields bool
}

// refusal is a request that cannot be executed. The queue pair fails only
// once the NAK has left, so that earlier READs are still answered and a
// successor that finds no trace of it meets the same request again.
type refusal struct {
	cause    error
	syndrome packet.Syndrome
	psn      ib.PSN
	// status and event are the two ways to tell the program.
	status ib.WCStatus
	event  ib.AsyncEvent
	sent   bool
}

func invalidRequest(cause error) refusal {
	return refusal{cause: cause, syndrome: packet.NakInvalidRequest, status: ib.WCRemoteInvalidRequest, event: ib.EventQPRequestError}
}

// accessError has the status for the receive of a WRITE with immediate data.
func accessError(cause error) refusal {
	return refusal{cause: cause, syndrome: packet.NakRemoteAccess, status: ib.WCLocalAccessError, event: ib.EventQPAccessError}
}

// bufferError is for a receive whose list names memory that it may not use.
func bufferError(cause error) refusal {
	problem := receiveError(cause)
	problem.status = ib.WCLocalProtectionError
	return problem
}

// receiveError is for a receive that cannot be read from its queue.
func receiveError(cause error) refusal {
	return refusal{cause: cause, syndrome: packet.NakRemoteOperation, status: ib.WCLocalQPError, event: ib.EventQPFatal}
}

// receiveRequest handles an RC request. Compare Soft-RoCE's check_psn.
func (s *responder) receiveRequest(b *packet.Burst) {
	q := s.qp
	space, packets := q.Profile.PSNSpace, b.Packets()
	isData := b.Op == packet.OpSend || b.Op == packet.OpWrite
	switch behind := space.Sub(q.Progress.ExpectedPSN, b.PSN); {
	case s.refusal.cause != nil:
		q.Host.Count(DropRefused, packets)
		return
	case behind < 0:
		s.outOfSequence(packets)
		return
	case behind > 0 && !isData:
		q.Host.Count(Duplicates, 1)
		s.repeatReply(b, false)
		return
	case behind > 0:
		q.Host.Count(Duplicates, min(behind, packets))
		s.owesAck = true
		if behind >= packets {
			return
		}
		b.Narrow(space, behind, packets)
	}

	s.nak, s.stalledBy, s.owesCredit = 0, 0, false
	var problem refusal
	if isData {
		var ready bool
		if ready, problem = s.execute(b); !ready {
			q.NotReady()
			s.owesCredit = q.Profile.PromptRetry
		}
		s.owesAck = s.owesAck || b.AckRequest
	} else {
		problem = s.serve(b)
	}
	if problem.cause != nil {
		problem.psn = q.Progress.ExpectedPSN
		s.refusal = problem
	}
}

// outOfSequence drops packets that come after a gap, which draws one NAK.
func (s *responder) outOfSequence(packets int) {
	s.qp.Host.Count(DropOutOfSequence, packets)
	if s.stalledBy == 0 {
		s.nak, s.stalledBy = packet.NakSequence, packet.NakSequence
	}
}

// next fills b with the next answer that the peer is owed.
func (s *responder) next(b *packet.Burst) bool {
	q := s.qp
	for len(s.replies) > 0 {
		if s.heldBack(s.replies[0].PSN) {
			return false
		}
		if s.nextReply(b) {
			return true
		}
	}
	psn, syndrome := q.Progress.AckPSN, packet.AckUnlimited
	switch {
	case s.refusal.sent, s.refusal.cause != nil && s.heldBack(s.refusal.psn):
		return false
	case s.refusal.cause != nil:
		psn, syndrome, s.refusal.sent = s.refusal.psn, s.refusal.syndrome, true
	case s.nak == packet.NakSequence:
		psn, syndrome = q.Progress.ExpectedPSN, s.nak
		q.Host.Count(SequenceNAKsSent, 1)
	case s.nak != 0:
		psn, syndrome = q.Progress.ExpectedPSN, s.nak
		q.Host.Count(RNRNAKsSent, 1)
	case s.owesAck:
	case s.owesCredit && s.recvPosted():
		psn, syndrome, s.owesCredit = q.Profile.PSNSpace.Add(q.Progress.ExpectedPSN, -1), creditOne, false
	default:
		return false
	}
	s.owesAck, s.nak = false, 0
	q.Address(b, packet.OpAck, psn)
	b.Syndrome, b.MSN = syndrome, q.Progress.MSN
	return true
}

// finishMessage counts a message as executed.
func (s *responder) finishMessage() {
	q := s.qp
	q.Progress.MSN = (q.Progress.MSN + 1) & uint32(ib.PSN24)
	q.Progress.Inbound = Inbound{}
}
