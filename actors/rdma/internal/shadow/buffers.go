package shadow

import (
	"hash/maphash"
	"runtime/debug"
	"slices"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/queue"
	"github.com/verbena-rdma/verbena/core/sanitize"
)

// span is one buffer of a request. Its bytes are nil if it names no region.
type span struct {
	ib.SGE
	bytes  []byte
	digest uint64
}

func (s *span) overlaps(addr uint64, length uint32) bool {
	return s.bytes != nil && length > 0 && s.Addr < addr+uint64(length) && addr < s.Addr+uint64(s.Length)
}

var seed = maphash.MakeSeed()

// digestOf reports false if the bytes are not mapped.
func digestOf(bytes []byte) (digest uint64, isMapped bool) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() { _ = recover() }()
	return maphash.Bytes(seed, bytes), true
}

// spansOf leaves to the adapter a list entry that is not within its region.
func (d *Device) spansOf(list []ib.SGE) []span {
	spans := make([]span, len(list))
	for i, sge := range list {
		spans[i].SGE = sge
		if r := d.regions[sge.Key]; r != nil && sge.Length > 0 {
			if offset, size := sge.Addr-r.iova, uint64(len(r.bytes)); offset <= size && uint64(sge.Length) <= size-offset {
				spans[i].Addr, spans[i].bytes = r.addr+offset, r.bytes[offset:][:sge.Length]
			}
		}
	}
	return spans
}

// takeBuffers checks a request's pages, and takes their digests if the adapter is to read them.
func (qp *QP) takeBuffers(r *request) {
	d := qp.device
	r.landed = d.accesses.Landed()
	for i := range r.spans {
		s, isMapped := &r.spans[i], true
		if s.bytes == nil {
			continue
		}
		if hasPayload(r.opcode) {
			s.digest, isMapped = digestOf(s.bytes)
		}
		if region, unmappings := d.regions[s.Key], d.accesses.Unmappings(); region.wholeAt != unmappings || !isMapped {
			m := qp.about(sanitize.Use, r, *s)
			m.Call = r.posted
			if !isMapped {
				m.Flags, s.bytes = sanitize.Gone, nil
			}
			if d.tell(m)&sanitize.Whole != 0 {
				region.wholeAt = unmappings
			}
		}
	}
}

func (qp *QP) checkBuffers(r *request) {
	for _, s := range r.spans {
		if s.bytes == nil || !hasPayload(r.opcode) {
			continue
		}
		digest, isMapped := digestOf(s.bytes)
		if isMapped && (digest == s.digest || qp.device.wasPlaced(r, &s)) {
			continue
		}
		m := qp.about(sanitize.SendBufferChanged, r, s)
		m.Flags, m.Call, m.Earlier = qp.device.doubt(r), here(), r.posted
		if !isMapped {
			m.Flags |= sanitize.Gone
		}
		qp.device.report(m, r.posted)
	}
}

// hasAccess takes what the log has lost for a match.
func (d *Device) hasAccess(from uint64, matches func(queue.Access) bool) bool {
	accesses, _, whole := d.accesses.Since(from)
	return !whole || slices.ContainsFunc(accesses, matches)
}

// doubt says whether a peer has written since the post. The program may have polled that in memory.
func (d *Device) doubt(r *request) sanitize.Flags {
	if d.hasAccess(r.landed, func(a queue.Access) bool { return a.Kind == queue.PeersWrite }) {
		return sanitize.Doubtful
	}
	return 0
}

// wasPlaced also asks the other devices, which can have a region in the same memory.
func (d *Device) wasPlaced(r *request, s *span) bool {
	for other := range d.session.devices {
		from := r.landed
		if other != d {
			from = other.accesses.Logged()
			from -= min(from, queue.LoggedAccesses/2)
		}
		if other.hasAccess(from, func(a queue.Access) bool { return a.Kind != queue.Read && s.overlaps(a.Addr, a.Length) }) {
			return true
		}
	}
	return false
}
