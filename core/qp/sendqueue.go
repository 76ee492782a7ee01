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
	// segment is how many packets of a READ are asked for at once, or 0 until that is chosen.
	segment int
	hidden  bool
	// note is not zero if the Carrier has claimed the request.
	note int
	// cause is set if the request cannot be sent. It then fails with status,
	// once everything before it has completed.
	cause  error
	status ib.WCStatus
	// unready is set if the request is to meet an RNR NAK on purpose.
	unready bool
	// failsQP is set if it fails on purpose, which ends a queue pair of any type.
	failsQP bool
}

// fetchesData reports whether the request is a READ, an atomic or a FLUSH, which
// only its own response can complete.
func (r *request) fetchesData() bool {
	return r.Opcode >= ib.WRRead && r.Opcode <= ib.WRFetchAdd || r.getsEmptyResponse()
}

func (r *request) getsEmptyResponse() bool {
	return r.Opcode == ib.WRAtomicWrite || r.Opcode == ib.WRFlush
}

// isLocal reports whether the request sends nothing, and so has no PSN.
func (r *request) isLocal() bool { return r.packets == 0 }

func (r *request) refuse(status ib.WCStatus, cause error) { r.status, r.cause = status, cause }

// sendQueue holds the requests that have been fetched and have yet to complete.
type sendQueue struct {
	qp *QP
	// requests is a ring of a power-of-two size, indexed by the counts below.
	requests   []request
	head, tail uint32
	// tailIndex and tailPSN are what the next request fetched will get.
	tailIndex   queue.Index
	tailPSN     ib.PSN
	holdsHidden bool
	// posted is where the ring's requests ended when that was last read.
	posted queue.Index
}

func (sq *sendQueue) isEmpty() bool { return sq.head == sq.tail }

// pop forgets the oldest request.
func (sq *sendQueue) pop() {
	sq.holdsHidden = sq.holdsHidden && !sq.oldest().hidden
	sq.head++
}

func (sq *sendQueue) at(n uint32) *request { return &sq.requests[n&uint32(len(sq.requests)-1)] }

func (sq *sendQueue) oldest() *request { return sq.at(sq.head) }

// push makes room for one more request. The ring grows to the most that was
// ever in flight, so an idle queue pair costs nothing and a busy one stops
// allocating.
func (sq *sendQueue) push(maxSGEs uint32) *request {
	if int(sq.tail-sq.head) == len(sq.requests) {
		grown := make([]request, max(4, 2*len(sq.requests)))
		for n := sq.head; n != sq.tail; n++ {
			grown[n&uint32(len(grown)-1)] = *sq.at(n)
		}
		sq.requests = grown
	}
	r := sq.at(sq.tail)
	sq.tail++
	if r.SGEs == nil {
		r.SGEs = make([]ib.SGE, 0, maxSGEs)
	}
	return r
}

// fetch copies the next posted request, if there is one, to the tail of the
// list and gives it its PSNs. Those follow from the ring alone, which is why
// the list need not be saved.
func (sq *sendQueue) fetch() bool {
	q := sq.qp
	hidden := &q.Progress.Hidden
	isHidden := hidden.Posted && !sq.holdsHidden && hidden.Before == sq.tailIndex
	// The program writes the index with every post, so reading it is slow.
	if !isHidden && sq.posted == sq.tailIndex {
		producer, ok := q.SendRing.Producer()
		if !ok || q.SendRing.Between(q.Progress.SendIndex, producer) < q.SendRing.Between(q.Progress.SendIndex, sq.tailIndex) {
			q.Fail(errRingIndex)
			return false
		}
		sq.posted = producer
		if producer == sq.tailIndex {
			return false
		}
		q.SendRing.Prefetch(sq.tailIndex, producer)
	}

	r := sq.push(q.Cap.SendSGEs)
	list := r.SGEs[:0]
	*r = request{}
	r.SGEs, r.psn, r.packets, r.hidden = list, sq.tailPSN, 1, isHidden
	if isHidden {
		sq.holdsHidden = true
		r.Opcode, r.RemoteAddr, r.CompareAdd, r.Swap = ib.WRCompareSwap, hidden.Addr, hidden.Compare, hidden.Swap
	} else {
		err := q.SendRing.Read(sq.tailIndex, &r.SendWR)
		sq.tailIndex = q.SendRing.Next(sq.tailIndex)
		if sq.inspect(r, err); q.Carrier != nil {
			sq.offer(r)
		}
	}
	sq.tailPSN = q.Profile.PSNSpace.Add(r.psn, r.packets)
	return true
}

// inspect sizes a request and applies the checks that need nothing but it.
func (sq *sendQueue) inspect(r *request, readErr error) {
	q := sq.qp
	length := listBytes(r.SGEs) + uint64(len(r.Inline))
	switch {
	case readErr != nil:
		r.refuse(ib.WCLocalQPError, readErr)
	case !q.service().supports(r.Opcode):
		r.refuse(ib.WCLocalQPError, errOpcode)
	case r.Opcode == ib.WRBindWindow || r.Opcode == ib.WRLocalInvalidate:
		r.packets = 0
	case r.Opcode == ib.WRFlush:
	case r.Opcode == ib.WRAtomicWrite:
		r.length = atomicBytes
		if len(r.Inline) != atomicBytes {
			r.refuse(ib.WCLocalLengthError, errAtomicValue)
		}
	case r.fetchesData() && r.Flags&ib.SendInline != 0:
		r.refuse(ib.WCLocalQPError, errInlineResult)
	case length > uint64(q.Profile.Device.Limits.MessageBytes):
		r.refuse(ib.WCLocalLengthError, errTooLong)
	case r.Opcode <= ib.WRRead || r.Opcode == ib.WRSendInvalidate:
		r.length = uint32(length)
		if q.service().connected {
			r.packets = packet.Count(int(length), q.Settings.mtu())
		}
	case length < atomicBytes:
		r.refuse(ib.WCLocalLengthError, errAtomicLength)
	default:
		r.length = atomicBytes
	}
}

// refetch rebuilds the list up to the last packet that a predecessor sent,
// since an answer to any of those may come.
func (sq *sendQueue) refetch() {
	q := sq.qp
	space := q.Profile.PSNSpace
	for space.Sub(q.Progress.UnsentPSN, sq.tailPSN) > 0 {
		if !sq.fetch() {
			q.Fail(errRingIndex)
			return
		}
		// The least size lies inside whichever the predecessor chose.
		sq.at(sq.tail - 1).segment = q.requester.chooseSegment(0)
	}
	if !sq.isEmpty() && space.Sub(q.Progress.UnackedPSN, q.Progress.HeadPSN) >= sq.oldest().packets {
		q.Fail(errRewritten)
		return
	}
	if !q.service().reliable {
		// Sending twice would deliver twice; losing one is allowed.
		q.completer.completeUnreliable()
	}
	q.completer.rewind()
}
