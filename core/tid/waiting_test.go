package tid_test

import (
	"slices"
	"testing"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/packet"
	"github.com/verbena-rdma/verbena/core/tid"
)

func TestScenario21ThirtyThreeReaders(t *testing.T) {
	w := newWorld(t, memory(33*256*kib), func(s *setup) { s.whole = true })
	for range 33 {
		w.negotiated()
	}
	for i, e := range w.a.ends {
		e.transfer(ib.WRRead, span(i*256*kib, 256*kib))
	}
	w.round()
	equal(t, "usage", w.a.context.Usage(), tid.Usage{Flows: 32, ArraySlots: 64, Waiting: 1})
	w.settle()
	equal(t, "waits", w.a.counters[tid.Waits], 1)
	for i, e := range w.a.ends {
		w.wantDone(e, span(i*256*kib, 256*kib))
	}
}

// hog has a new connection hold one segment of B's, by losing its data.
func (w *world) hog() *end {
	hog, _ := w.negotiated()
	w.lose(all, func(f *frame) bool { return f.from == hog && isWriteData(f) })
	hog.transfer(ib.WRWrite, span(mib, 256*kib))
	w.settle()
	w.log = nil
	return hog
}

func smallArray(s *setup) { s.config.ArraySlots, s.config.RunPages = 64, 1 }
func oneFlow(s *setup)    { s.config.Flows = 1 }

func TestScenario22RNRWhileResourcesAreShort(t *testing.T) {
	for code, short := range map[packet.Syndrome]option{2: smallArray, 13: oneFlow} {
		w, a, b := newPair(t, short, func(s *setup) { s.attr.RNRRetry = 0 })
		hog, p := w.hog(), a.Progress.UnsentPSN
		first, second := a.transfer(ib.WRWrite, span(0, 512*kib)), a.transfer(ib.WRWrite, span(512*kib, 256*kib))
		w.settle()
		sequence(t, "NAKs", each(w.sent(packet.Ack), syndromeOf), packet.SyndromeRNR|code)
		equal(t, "NAK's PSN", w.sent(packet.Ack)[0].PSN, p)
		equal(t, "expected PSN, with the second WRITE forgotten", b.Progress.ExpectedPSN, p+2)
		w.run(20 * ib.RNRTimer(code).Duration())
		w.wantCount(21, packet.Ack)
		equal(t, "waits", w.b.counters[tid.Waits], 1)

		// The waiter gets the resources at once, and says so only when asked again.
		hog.peer.moveTo(ib.QPError)
		w.settle()
		equal(t, "mapped", b.conn.Mapped > 0, true)
		w.wantCount(0, packet.TIDWriteResponse)
		w.run(timeout / 2)
		w.wantDone(a, first, second)
	}
}

func TestANewcomerQueuesBehindThoseWhoWait(t *testing.T) {
	w := newWorld(t, func(s *setup) { s.config.ArraySlots, s.config.RunPages = 96, 1 })
	w.a.config.Params.SegmentPages = 8
	w.a.crash()
	writer, _ := w.negotiated()
	_, reader := w.negotiated()
	hog := w.hog()
	out := writer.transfer(ib.WRWrite, span(0, 256*kib))
	w.settle()
	in := reader.transfer(ib.WRRead, span(512*kib, 256*kib))
	w.settle()
	equal(t, "usage, though the READ's 8 pages would fit", w.b.context.Usage(), tid.Usage{Flows: 3, ArraySlots: 64, Waiting: 2})
	w.wantCount(0, packet.TIDReadRequest)
	hog.peer.moveTo(ib.QPError)
	w.run(timeout / 2)
	w.wantDone(writer, out)
	w.wantDone(reader, in)
}

func TestReadsAndWritesTakeTurnsWithTheFlow(t *testing.T) {
	w, a, b := newPair(t, memory(8*mib))
	in, pushed := a.transfer(ib.WRRead, span(0, 4*mib)), b.transfer(ib.WRWrite, span(4*mib, 4*mib))
	w.arriving = func(*frame) bool {
		equal(t, "one flow at most", w.a.context.Usage().Flows <= 1, true)
		return true
	}
	w.run(timeout / 2)
	w.wantDone(a, in)
	w.wantDone(b, pushed)
	turns := slices.Compact(each(w.sent(packet.TIDReadResponse, packet.TIDWriteData), func(f frame) packet.Opcode { return f.opcode() }))
	equal(t, "neither waits for all of the other", len(turns) > 3, true)
}
