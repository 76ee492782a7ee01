package shadow

import (
	"slices"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/queue"
	"github.com/verbena-rdma/verbena/core/sanitize"
)

// comparedReceives is how many receives before it a new one is compared with.
const comparedReceives = 64

type request struct {
	id      uint64
	opcode  ib.WROpcode
	flags   ib.SendFlags
	address queue.AddressHandle
	spans   []span
	posted  sanitize.Trace
	// landed counts the adapter's finished accesses at the post, and arrived the entries of the receive CQ.
	landed, arrived uint64
}

func fills(op ib.WROpcode) bool {
	return op == ib.WRRead || op == ib.WRCompareSwap || op == ib.WRFetchAdd
}

func hasPayload(op ib.WROpcode) bool { return op != sanitize.Receive && !fills(op) }

// common returns the first of r's buffers that is also another request's.
func (r *request) common(other *request) (span, bool) {
	for _, s := range r.spans {
		if slices.ContainsFunc(other.spans, func(o span) bool { return o.bytes != nil && s.overlaps(o.Addr, o.Length) }) {
			return s, true
		}
	}
	return span{}, false
}

// QP is the shadow of a queue pair.
type QP struct {
	device  *Device
	number  ib.QPN
	granted ib.QPCap
	recvCQ  *CQ
	// isLive asks the stack, which alone knows of a failure that has not been polled.
	isLive func() bool

	failed          bool
	sends, receives []*request
	// released counts the first of sends, which no longer own their buffers.
	released int
	// forgotten counts the signalled requests that an overflow has pushed out.
	forgotten int
}

// NewQP returns the shadow of a new queue pair.
func (d *Device) NewQP(number ib.QPN, granted ib.QPCap, recvCQ *CQ, isLive func() bool) *QP {
	defer d.lock()()
	d.qps[number] = &QP{device: d, number: number, granted: granted, recvCQ: recvCQ, isLive: isLive}
	return d.qps[number]
}

// Moved follows a move to ERR or to RESET.
func (qp *QP) Moved(to ib.QPState) {
	defer qp.device.lock()()
	qp.forget()
	qp.failed = to == ib.QPError
}

// Close follows the queue pair's destruction.
func (qp *QP) Close() {
	defer qp.device.lock()()
	qp.forget()
	delete(qp.device.qps, qp.number)
}

func (qp *QP) forget() {
	qp.sends, qp.receives, qp.released, qp.forgotten = nil, nil, 0, 0
	delete(qp.device.owners, qp)
}

func (qp *QP) about(topic sanitize.Topic, r *request, s span) *sanitize.Message {
	return &sanitize.Message{Topic: topic, QP: qp.number, Opcode: r.opcode, ID: r.id, Key: s.Key, Addr: s.Addr, Length: uint64(s.Length)}
}

func (qp *QP) reportPair(topic sanitize.Topic, r *request, s span, other *request, limit uint32) {
	m := qp.about(topic, r, s)
	m.OtherOpcode, m.OtherID, m.Limit, m.Call, m.Earlier = other.opcode, other.id, limit, r.posted, other.posted
	qp.device.report(m, r.posted)
}

// Posting comes before the adapter can see a request.
func (qp *QP) Posting(w *queue.SendWR) {
	d := qp.device
	defer d.lock()()
	if qp.failed {
		return
	}
	r := &request{id: w.ID, opcode: w.Opcode, flags: w.Flags, address: w.Address, spans: d.spansOf(w.SGEs), posted: here(), arrived: qp.recvCQ.arrived()}
	if len(qp.sends) > 0 && len(qp.sends) >= int(qp.granted.SendWRs) {
		qp.reportPair(sanitize.SendQueueOverflow, r, span{}, qp.sends[0], qp.granted.SendWRs)
	}
	if len(qp.sends) > int(qp.granted.SendWRs) {
		if qp.sends[0].flags&ib.SendSignaled != 0 {
			qp.forgotten++
		}
		qp.sends, qp.released = qp.sends[1:], max(0, qp.released-1)
	}
	qp.takeBuffers(r)
	if hasPayload(r.opcode) && r.flags&ib.SendFence == 0 {
		qp.checkFence(r)
	}
	qp.sends, d.owners[qp] = append(qp.sends, r), struct{}{}
}

func (qp *QP) checkFence(r *request) {
	for _, earlier := range slices.Backward(qp.sends) {
		if fills(earlier.opcode) {
			if s, found := r.common(earlier); found {
				qp.reportPair(sanitize.MissingFence, r, s, earlier, 0)
			}
		}
		if earlier.flags&ib.SendFence != 0 {
			return
		}
	}
}

// PostingReceive comes before the adapter can see a receive, and reports whether a card would have room for it.
func (qp *QP) PostingReceive(id uint64, list []ib.SGE) bool {
	defer qp.device.lock()()
	if qp.failed {
		return true
	}
	r := &request{id: id, opcode: sanitize.Receive, spans: qp.device.spansOf(list), posted: here()}
	if len(qp.receives) > 0 && len(qp.receives) >= int(qp.granted.RecvWRs) {
		qp.reportPair(sanitize.ReceiveQueueOverflow, r, span{}, qp.receives[0], qp.granted.RecvWRs)
		return false
	}
	qp.takeBuffers(r)
	for _, earlier := range qp.receives[max(0, len(qp.receives)-comparedReceives):] {
		if s, found := r.common(earlier); found {
			qp.reportPair(sanitize.ReceivePostedTwice, r, s, earlier, 0)
			break
		}
	}
	qp.receives = append(qp.receives, r)
	return true
}

// release ends the ownership of the first count requests.
func (qp *QP) release(count int) {
	for ; qp.released < count; qp.released++ {
		qp.checkBuffers(qp.sends[qp.released])
	}
	if qp.released == len(qp.sends) {
		delete(qp.device.owners, qp)
	}
}

// sent takes a success for the oldest signalled request's, unless it is left over from before a reset.
func (qp *QP) sent(id uint64) {
	if qp.forgotten > 0 {
		qp.forgotten--
		return
	}
	count := 1 + slices.IndexFunc(qp.sends, func(r *request) bool { return r.id == id && r.flags&ib.SendSignaled != 0 })
	qp.release(count)
	qp.sends, qp.released = qp.sends[count:], qp.released-count
}

// checkInUse reports the first unfinished request that names something.
func (qp *QP) checkInUse(topic sanitize.Topic, names func(*request) (span, bool)) {
	var m *sanitize.Message
	for _, r := range qp.sends[qp.released:] {
		if s, found := names(r); found && m == nil {
			m = qp.about(topic, r, s)
			m.Call, m.Earlier = here(), r.posted
			if topic == sanitize.RegionInUse {
				m.Flags = qp.device.doubt(r)
			}
		}
	}
	if m != nil && qp.isLive() {
		qp.device.report(m, m.Earlier)
	}
}
