package tid_test

import (
	"bytes"
	"slices"
	"testing"
	"time"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/packet"
	"github.com/verbena-rdma/verbena/core/qp"
	"github.com/verbena-rdma/verbena/core/tid"
)

func since(f frame) time.Duration { return time.Duration(f.at - epoch) }

func TestScenario13LostReadData(t *testing.T) {
	w, a, _ := newPair(t)
	w.lose(1, func(f *frame) bool { return f.opcode() == packet.TIDReadResponse && f.sequence() == 10 })
	data := a.transfer(ib.WRRead, span(0, 512*kib))
	w.settle()
	w.wantDone(a, data)
	requests := w.sent(packet.TIDReadRequest)
	equal(t, "requests", len(requests), 4)
	for i, again := range requests[2:] {
		first := requests[i]
		equal(t, "the repeat is the same", again.PSN == first.PSN && again.Length == 256*kib && again.header() == first.header(), true)
		sequence(t, "entries", again.Payload, first.Payload...)
	}
}

func TestScenario14LostReadTail(t *testing.T) {
	w, a, _ := newPair(t)
	w.lose(1, func(f *frame) bool { return f.opcode() == packet.TIDReadResponse && f.Last })
	data := a.transfer(ib.WRRead, span(0, 256*kib))
	w.run(100 * timeout)
	w.wantDone(a, data)
	sequence(t, "times of the requests", each(w.sent(packet.TIDReadRequest), since), 0, 64*timeout)
}

func TestScenario15LostWriteData(t *testing.T) {
	w, a, _ := newPair(t)
	w.b.context.SetGenerations(6)
	w.lose(1, func(f *frame) bool { return isWriteData(f) && f.sequence() == 10 })
	data := a.transfer(ib.WRWrite, span(0, 256*kib))
	w.settle()
	w.wantDone(a, data)
	sequence(t, "syndromes", each(w.sent(packet.TIDAck), syndromeOf), packet.NakSequence, packet.AckUnlimited)
	sequence(t, "PSNs", each(w.sent(packet.TIDAck), psnOf), 0x300A, 0x303F)
	resent := w.sent(packet.TIDWriteData, packet.TIDWriteDataLast)[64:]
	equal(t, "resent", [2]int{int(resent[0].PSN), len(resent)}, [2]int{0x300A, 54})
}

func TestScenario16LostWriteTail(t *testing.T) {
	for _, c := range []struct {
		generation           tid.Generation
		resync, last, resent ib.PSN
	}{{6, 0x37FF, 0x303E, 0x3800}, {0xFFFFE, 0x7FFFFFFF, 0x7FFFF03E, 0}} {
		w, a, _ := newPair(t)
		w.b.context.SetGenerations(c.generation)
		w.lose(1, is(packet.TIDWriteDataLast))
		data := a.transfer(ib.WRWrite, span(0, 256*kib))
		w.run(3 * timeout)
		w.wantDone(a, data)
		sequence(t, "RESYNCs", each(w.sent(packet.TIDResync), psnOf), c.resync)
		sequence(t, "times", each(w.sent(packet.TIDResync), since), timeout)
		answer := w.sent(packet.TIDAck)[0]
		equal(t, "its ACK", [2]ib.PSN{answer.PSN, flowPSNOf(answer)}, [2]ib.PSN{c.resync, c.last})
		tails := w.sent(packet.TIDWriteDataLast)
		equal(t, "resent as", tails[1].PSN, c.resent)
		equal(t, "same place", tails[1].header() == tails[0].header() && tails[1].VendorOffset == tails[0].VendorOffset, true)
		w.wantCount(63, packet.TIDWriteData)
	}
}

func TestScenario17LostFinalAck(t *testing.T) {
	w, a, _ := newPair(t)
	w.b.context.SetGenerations(6)
	w.lose(1, is(packet.TIDAck))
	data := a.transfer(ib.WRWrite, span(0, 256*kib))
	w.run(10 * timeout)
	w.wantDone(a, data)
	w.wantCount(1, packet.TIDResync)
	w.wantCount(64, packet.TIDWriteData, packet.TIDWriteDataLast)

	w.b.context.SetGenerations(99)
	a.transfer(ib.WRWrite, data)
	w.settle()
	equal(t, "the next flow has the RESYNC's generation", flowPSNOf(w.sent(packet.TIDWriteResponse)[1]), 0x3800)
}

func TestScenario18LostResyncAcks(t *testing.T) {
	start := func(acks int) (*world, *end, ib.SGE) {
		w, a, _ := newPair(t)
		w.lose(1+acks, is(packet.TIDWriteDataLast, packet.TIDAck))
		data := a.transfer(ib.WRWrite, span(0, 256*kib))
		a.post(work(ib.WRWrite, span(0, 8)))
		w.run(20 * timeout)
		return w, a, data
	}
	w, a, data := start(1)
	w.wantDone(a, data, data)
	resyncs, answers := w.sent(packet.TIDResync), w.sent(packet.TIDAck)
	sequence(t, "RESYNCs", each(resyncs, psnOf), resyncs[0].PSN, resyncs[0].PSN)
	equal(t, "flow PSN", flowPSNOf(answers[1]), flowPSNOf(answers[0]))

	w, a, _ = start(all)
	a.wantSends(ib.WCRetryExceeded, ib.WCFlushed)
	w.wantCount(7, packet.TIDResync)
}

func TestAResyncWithNoDataSinceTheLastRepeatsItsFlowPSN(t *testing.T) {
	w, a, _ := newPair(t)
	w.b.context.SetGenerations(6)
	w.lose(3, is(packet.TIDWriteDataLast))
	data := a.transfer(ib.WRWrite, span(0, 256*kib))
	w.run(5 * timeout)
	w.wantDone(a, data)
	sequence(t, "flow PSNs", each(w.sent(packet.TIDAck)[:3], flowPSNOf), 0x303E, 0x303E, 0x303E)
	sequence(t, "tails", each(w.sent(packet.TIDWriteDataLast), psnOf), 0x303F, 0x3800, 0x4000, 0x4800)
}

func TestScenario19LostGrant(t *testing.T) {
	for lost := range ib.PSN(4) {
		w, a, b := newPair(t)
		p := a.Progress.UnsentPSN
		w.lose(1, func(f *frame) bool { return f.opcode() == packet.TIDWriteResponse && f.PSN == p+lost })
		data := a.transfer(ib.WRWrite, span(0, mib))
		w.run(2 * timeout)
		w.wantDone(a, data)
		requests := w.sent(packet.TIDWriteRequest)
		sequence(t, "requests", each(requests, psnOf), p, p+lost)
		offset := uint32(lost) * 256 * kib
		equal(t, "range", ib.SGE{Addr: requests[1].Addr, Length: requests[1].Length, Key: keyAll}, span(int(offset), mib-int(offset)))
		grants := w.sent(packet.TIDWriteResponse)
		for _, again := range grants[4:] {
			first := grants[again.PSN-p]
			equal(t, "the same grant", again.header() == first.header() && bytes.Equal(again.Payload, first.Payload), true)
		}
		equal(t, "expected PSN", b.Progress.ExpectedPSN, p+4)
		w.wantCount(256, packet.TIDWriteData, packet.TIDWriteDataLast)
	}
}

func TestALostRequestDrawsOneSequenceNAK(t *testing.T) {
	for _, op := range []ib.WROpcode{ib.WRWrite, ib.WRRead} {
		w, a, _ := newPair(t)
		w.lose(1, is(packet.TIDWriteRequest, packet.TIDReadRequest))
		spans := []ib.SGE{a.transfer(op, span(0, 256*kib)), a.transfer(op, span(256*kib, 256*kib)), a.transfer(op, span(mib, 256*kib))}
		w.settle()
		w.wantDone(a, spans...)
		sequence(t, "NAKs", each(w.sent(packet.Ack), syndromeOf), packet.NakSequence)
	}
}

func TestScenario23TheReaper(t *testing.T) {
	w, a, b := newPair(t)
	a.transfer(ib.WRWrite, span(0, mib))
	w.round()
	w.lose(all, func(f *frame) bool { return f.from == a })
	w.run(3750 * time.Millisecond)
	equal(t, "held", w.b.context.Usage(), tid.Usage{Flows: 1, ArraySlots: 8})
	w.run(10 * time.Millisecond)
	b.wantState(ib.QPError, ib.EventQPFatal)
	w.wantIdle()
}

func TestProbesSpendNoRetries(t *testing.T) {
	const probe = 5 * time.Millisecond
	for _, op := range []ib.WROpcode{ib.WRWrite, ib.WRRead} {
		w, a, _ := newPair(t, func(s *setup) { s.config.ProbeAfter, s.attr.RetryCount = probe, 0 })
		w.lose(2, func(f *frame) bool { return tid.IsData(f.opcode()) && f.Last })
		data := a.transfer(op, span(0, 256*kib))
		w.run(3 * probe)
		w.wantDone(a, data)
		equal(t, "probes", w.a.transport[qp.Probes], 2)
	}
}

// Every step of a transfer is cut short by a crash of either end, or of both.
func TestACrashAtEveryStep(t *testing.T) {
	for _, op := range []ib.WROpcode{ib.WRWrite, ib.WRRead} {
		for step, crashed := 0, true; crashed; step++ {
			for victims := range 3 {
				w, a, _ := newPair(t, memory(768*kib), func(s *setup) { s.whole, s.config.Params.MaxWrite, s.config.Params.MaxRead = true, 2, 2 })
				data, arrived := a.transfer(op, span(0, 768*kib)), 0
				w.arriving = func(f *frame) bool {
					if arrived++; arrived-1 != step {
						return true
					}
					if victims > 0 {
						f.from.node.crash()
					}
					return victims == 1
				}
				w.run(200 * timeout)
				crashed = arrived > step
				w.wantDone(a, data)
				equal(t, "reaped", slices.Contains(a.peer.events, ib.EventQPFatal), false)
			}
		}
	}
}
