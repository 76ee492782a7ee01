package qp_test

import (
	"bytes"
	"slices"
	"testing"
	"time"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/packet"
	"github.com/verbena-rdma/verbena/core/qp"
	"github.com/verbena-rdma/verbena/core/queue"
)

// span returns registered memory with every right.
func span(offset, length int) ib.SGE {
	return ib.SGE{Addr: base + uint64(offset), Length: uint32(length), Key: keyAll}
}

func withKey(s ib.SGE, key ib.Key) ib.SGE {
	s.Key = key
	return s
}

// work returns a signalled request. Its remote range has the same address as
// its local one, and an atomic adds or compares with 1.
func work(id uint64, op ib.WROpcode, local ib.SGE) queue.SendWR {
	return queue.SendWR{
		ID: id, Opcode: op, Flags: ib.SendSignaled, SGEs: []ib.SGE{local},
		RemoteAddr: local.Addr, RKey: keyAll, CompareAdd: 1, Address: peerHandle, QKey: qkey, DestQP: ib.FirstQPN + 2,
	}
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
func opOf(f frame) packet.Op             { return f.Op }
func syndromeOf(f frame) packet.Syndrome { return f.Syndrome }
func timeOf(f frame) time.Duration       { return time.Duration(f.at - epoch) }
func idOf(c queue.Completion) uint64     { return c.ID }

func opcodeOf(f frame) packet.Opcode {
	opcode, _ := f.Opcode()
	return opcode
}

func statusOf(c queue.Completion) ib.WCStatus { return c.Status }

func (n *node) wantSends(want ...ib.WCStatus) {
	n.t.Helper()
	sequence(n.t, "send completions", each(n.completions[qp.SendSide], statusOf), want...)
}

func (n *node) wantRecvs(want ...ib.WCStatus) {
	n.t.Helper()
	sequence(n.t, "receive completions", each(n.completions[qp.RecvSide], statusOf), want...)
}

func (n *node) wantEvents(want ...ib.AsyncEvent) {
	n.t.Helper()
	sequence(n.t, "events", n.events, want...)
}

func (n *node) wantState(want ib.QPState) {
	n.t.Helper()
	equal(n.t, "state", n.Query().State, want)
}

func (n *node) wantCount(counter qp.Counter, want int) {
	n.t.Helper()
	equal(n.t, counter.String(), n.counters[counter], want)
}

func (n *node) wantUntouched() {
	n.t.Helper()
	equal(n.t, "bytes that are still zero", bytes.Count(n.memory, []byte{0}), len(n.memory))
}

func (p *pair) wantCopied(s ib.SGE) {
	p.t.Helper()
	if !bytes.Equal(p.a.bytes(s), p.b.bytes(s)) {
		p.t.Fatalf("the two ends differ in %+v", s)
	}
}

func succeeded(count int) []ib.WCStatus { return slices.Repeat([]ib.WCStatus{ib.WCSuccess}, count) }
