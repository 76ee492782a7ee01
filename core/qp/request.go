package qp

import (
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/packet"
	"github.com/verbena-rdma/verbena/core/queue"
)

// request is the private, checked copy of a send work request.
type request struct {
	queue.SendWR
	length uint32
	// The request has the PSNs from psn on, one for each packet of data.
	psn     ib.PSN
	packets int
	hidden  bool
	// note is not zero if the Carrier has claimed the request.
	note int
	// cause is set if the request cannot be sent. It then fails with status,
	// once everything before it has completed.
	cause  error
	status ib.WCStatus
	// unready is set if the request is to meet an RNR NAK on purpose.
	unready bool
}

// fetchesData reports whether the request is a READ or an atomic, which only
// its own response can complete.
func (r *request) fetchesData() bool {
	return r.Opcode >= ib.WRRead && r.Opcode <= ib.WRFetchAdd || r.Opcode == ib.WRAtomicWrite
}

// isLocal reports whether the request sends nothing, and so has no PSN.
func (r *request) isLocal() bool { return r.packets == 0 }

func (r *request) refuse(status ib.WCStatus, cause error) { r.status, r.cause = status, cause }

// fetch copies the next posted request, if there is one, to the tail of the
// list and gives it its PSNs. Those follow from the ring alone, which is why
// the list need not be saved.
func (q *QP) fetch() bool {
	s, hidden := &q.requester, &q.Progress.Hidden
	isHidden := hidden.Posted && !s.holdsHidden && hidden.Before == s.tailIndex
	// The program writes the index with every post, so reading it is slow.
	if !isHidden && s.posted == s.tailIndex {
		producer, ok := q.SendRing.Producer()
		if !ok || q.SendRing.Between(q.Progress.SendIndex, producer) < q.SendRing.Between(q.Progress.SendIndex, s.tailIndex) {
			q.Fail(errRingIndex)
			return false
		}
		if s.posted = producer; producer == s.tailIndex {
			return false
		}
		q.SendRing.Prefetch(s.tailIndex, producer)
	}

	r := s.push(q.Cap.SendSGEs)
	*r = request{SendWR: queue.SendWR{SGEs: r.SGEs[:0]}, psn: s.tailPSN, packets: 1, hidden: isHidden}
	if isHidden {
		s.holdsHidden = true
		r.Opcode, r.RemoteAddr, r.CompareAdd, r.Swap = ib.WRCompareSwap, hidden.Addr, hidden.Compare, hidden.Swap
	} else {
		err := q.SendRing.Read(s.tailIndex, &r.SendWR)
		s.tailIndex = q.SendRing.Next(s.tailIndex)
		if q.inspect(r, err); q.Carrier != nil {
			q.offer(r)
		}
	}
	s.tailPSN = q.Profile.PSNSpace.Add(r.psn, r.packets)
	return true
}

// inspect sizes a request and applies the checks that need nothing but it.
func (q *QP) inspect(r *request, readErr error) {
	length := listBytes(r.SGEs) + uint64(len(r.Inline))
	switch {
	case readErr != nil:
		r.refuse(ib.WCLocalQPError, readErr)
	case !supports(q.Type, r.Opcode):
		r.refuse(ib.WCLocalQPError, errOpcode)
	case r.Opcode == ib.WRBindWindow || r.Opcode == ib.WRLocalInvalidate:
		r.packets = 0
	case r.Opcode == ib.WRAtomicWrite:
		if r.length = atomicBytes; len(r.Inline) != atomicBytes {
			r.refuse(ib.WCLocalLengthError, errAtomicValue)
		}
	case r.fetchesData() && r.Flags&ib.SendInline != 0:
		r.refuse(ib.WCLocalQPError, errInlineResult)
	case length > uint64(q.Profile.Device.Limits.MessageBytes):
		r.refuse(ib.WCLocalLengthError, errTooLong)
	case r.Opcode <= ib.WRRead || r.Opcode == ib.WRSendInvalidate:
		r.length = uint32(length)
		if q.Type != ib.UD {
			r.packets = packet.Count(int(length), q.mtu())
		}
	case length < atomicBytes:
		r.refuse(ib.WCLocalLengthError, errAtomicLength)
	default:
		r.length = atomicBytes
	}
}

func supports(service ib.QPType, op ib.WROpcode) bool {
	switch op {
	case ib.WRSend, ib.WRSendImm:
		return true
	case ib.WRWrite, ib.WRWriteImm, ib.WRBindWindow, ib.WRLocalInvalidate:
		return service != ib.UD
	case ib.WRRead, ib.WRCompareSwap, ib.WRFetchAdd, ib.WRAtomicWrite, ib.WRSendInvalidate:
		return service == ib.RC
	}
	return false
}

// refetch rebuilds the list up to the last packet that a predecessor sent,
// since an answer to any of those may come.
func (q *QP) refetch() {
	space, s := q.Profile.PSNSpace, &q.requester
	for space.Sub(q.Progress.UnsentPSN, s.tailPSN) > 0 {
		if !q.fetch() {
			q.Fail(errRingIndex)
			return
		}
	}
	if s.head != s.tail && space.Sub(q.Progress.UnackedPSN, q.Progress.HeadPSN) >= s.oldest().packets {
		q.Fail(errRewritten)
		return
	}
	if q.Type != ib.RC {
		// Sending twice would deliver twice; losing one is allowed.
		q.completeUnreliable()
	}
	q.rewind()
}
