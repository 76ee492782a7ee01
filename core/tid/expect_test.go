package tid_test

import (
	"bytes"
	"slices"
	"testing"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/packet"
	"github.com/verbena-rdma/verbena/core/queue"
	"github.com/verbena-rdma/verbena/core/tid"
)

func span(offset, length int) ib.SGE {
	return ib.SGE{Addr: base + uint64(offset), Length: uint32(length), Key: keyAll}
}

// work returns a signalled request whose remote range has the local one's address.
func work(op ib.WROpcode, local ib.SGE) queue.SendWR {
	return queue.SendWR{Opcode: op, Flags: ib.SendSignaled, SGEs: []ib.SGE{local}, RemoteAddr: local.Addr, RKey: keyAll}
}

// transfer posts a READ or WRITE of s, whose source it fills first.
func (e *end) transfer(op ib.WROpcode, s ib.SGE) ib.SGE {
	source := e.node
	if op == ib.WRRead {
		source = e.peer.node
	}
	e.post(work(op, source.stamp(s, uint32(s.Addr/page)+uint32(e.Progress.UnsentPSN)<<16)))
	return s
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %+v, want %+v", what, got, want)
	}
}

func sequence[T comparable](t testing.TB, what string, got []T, want ...T) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Fatalf("%s: got %+v, want %+v", what, got, want)
	}
}

func each[From, To any](list []From, pick func(From) To) (out []To) {
	for _, item := range list {
		out = append(out, pick(item))
	}
	return out
}

func psnOf(f frame) ib.PSN               { return f.PSN }
func flowPSNOf(f frame) ib.PSN           { return f.header().FlowPSN }
func syndromeOf(f frame) packet.Syndrome { return f.Syndrome }

func (e *end) wantSends(want ...ib.WCStatus) {
	e.node.t.Helper()
	if got := each(e.sends, func(c queue.Completion) ib.WCStatus { return c.Status }); !slices.Equal(got, want) {
		e.node.t.Fatalf("send completions: got %v, want %v; the ends failed with %v and %v", got, want, e.failure, e.peer.failure)
	}
}

func (e *end) wantState(state ib.QPState, events ...ib.AsyncEvent) {
	e.node.t.Helper()
	equal(e.node.t, "state", e.Progress.State, state)
	sequence(e.node.t, "events", e.events, events...)
}

// wantDone checks that e has completed one request for each span, that both
// nodes have the same bytes there, and that neither holds anything.
func (w *world) wantDone(e *end, spans ...ib.SGE) {
	w.t.Helper()
	e.wantSends(slices.Repeat([]ib.WCStatus{ib.WCSuccess}, len(spans))...)
	for _, s := range spans {
		if !bytes.Equal(w.a.bytes(s), w.b.bytes(s)) {
			w.t.Fatalf("the two nodes differ in %+v", s)
		}
	}
	e.sends = nil
	w.wantIdle()
}

func (w *world) wantIdle() {
	w.t.Helper()
	equal(w.t, "what A holds", w.a.context.Usage(), tid.Usage{})
	equal(w.t, "what B holds", w.b.context.Usage(), tid.Usage{})
}

func (w *world) wantCount(want int, opcodes ...packet.Opcode) {
	w.t.Helper()
	equal(w.t, "packets with opcode "+opcodes[0].String(), len(w.sent(opcodes...)), want)
}

// usedTID reports whether any TID request has been sent.
func (w *world) usedTID() bool { return len(w.sent(packet.TIDWriteRequest, packet.TIDReadRequest)) > 0 }

// edit returns a copy of f with another TID header.
func edit(f frame, change func(*packet.Burst, *tid.Header)) frame {
	h := f.header()
	f.Payload = bytes.Clone(f.Payload)
	change(&f.Burst, &h)
	h.Put(&f.Burst)
	return f
}
