package tid_test

import (
	"bytes"
	"slices"
	"testing"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/packet"
	"github.com/verbena-rdma/verbena/core/qp"
	"github.com/verbena-rdma/verbena/core/tid"
)

// mostMapped settles the world, and returns the most segments that e has held.
func (w *world) mostMapped(e *end) (most uint8) {
	w.arriving = func(*frame) bool { most = max(most, e.conn.Mapped); return true }
	w.settle()
	w.arriving = nil
	return most
}

func TestScenario08ReadOfOneMiB(t *testing.T) {
	w, a, b := newPair(t)
	p, msn := a.Progress.UnsentPSN, b.Progress.MSN
	data := a.transfer(ib.WRRead, span(0, mib))
	w.settle()
	w.wantDone(a, data)
	sequence(t, "requests", each(w.sent(packet.TIDReadRequest), psnOf), p, p+64, p+128, p+192)
	responses, shown := w.sent(packet.TIDReadResponse), 0
	equal(t, "responses", len(responses), 256)
	for i, f := range responses {
		equal(t, "verbs PSN", f.header().VerbsPSN, p+ib.PSN(i))
		equal(t, "sequence", f.sequence(), i)
		if tid.KDETH(&f.Burst)>>29&1 == 0 {
			shown++
		}
	}
	equal(t, "responses with SH 0", shown, 4)
	equal(t, "messages", b.Progress.MSN-msn, 4)
	equal(t, "all packets", len(w.log), 260)
}

func TestScenario09ReadWindow(t *testing.T) {
	for depth, want := range map[uint8]uint8{16: 6, 2: 2} {
		w, a, _ := newPair(t, memory(4*mib), func(s *setup) { s.attr.MaxReads, s.attr.MaxServedReads = depth, depth })
		data := a.transfer(ib.WRRead, span(0, 4*mib))
		equal(t, "segments outstanding", w.mostMapped(a), want)
		w.wantDone(a, data)
	}
}

func TestScenario10WriteOfOneMiBAndAPage(t *testing.T) {
	w, a, b := newPair(t)
	p := a.Progress.UnsentPSN
	data, next := a.transfer(ib.WRWrite, span(0, mib+page)), a.transfer(ib.WRWrite, span(mib+page, 64))
	equal(t, "segments mapped", w.mostMapped(b), 4)
	w.wantDone(a, data, next)
	sequence(t, "grants", each(w.sent(packet.TIDWriteResponse), psnOf), p, p+1, p+2, p+3, p+4)
	w.wantCount(1, packet.TIDWriteRequest)
	w.wantCount(256, packet.TIDWriteData)
	w.wantCount(1, packet.TIDWriteDataLast)
	for i, f := range w.sent(packet.TIDWriteData, packet.TIDWriteDataLast) {
		equal(t, "asks for an ACK", f.AckRequest, i%64 == 63 || i == 256)
	}
	acks := w.sent(packet.TIDAck)
	equal(t, "last ACK's verbs PSN", acks[len(acks)-1].header().VerbsPSN, p+4)
	equal(t, "last ACK's PSN", acks[len(acks)-1].PSN, w.sent(packet.TIDWriteDataLast)[0].PSN)
	sequence(t, "next request", each(w.sent(packet.WriteOnly), psnOf), p+5)
}

func TestScenario11SyncPoints(t *testing.T) {
	w, a, _ := newPair(t, memory(16*mib))
	data := a.transfer(ib.WRWrite, span(0, 16*mib))
	w.settle()
	w.wantDone(a, data)
	var fresh []int
	grants := w.sent(packet.TIDWriteResponse)
	for i, f := range grants {
		if psn := f.header().FlowPSN; psn&0x7FF == 0 {
			equal(t, "generation", tid.GenerationOf(psn), tid.GenerationOf(grants[0].header().FlowPSN)+tid.Generation(len(fresh)))
			fresh = append(fresh, i+1)
		}
	}
	sequence(t, "segments that start a generation", fresh, 1, 32, 63)
	w.wantCount(0, packet.TIDResync)
	equal(t, "sequence 0x7FF", slices.ContainsFunc(w.log, func(f frame) bool { return isWriteData(&f) && f.sequence() == 0x7FF }), false)
}

func TestScenario12Wrapping(t *testing.T) {
	for _, op := range []ib.WROpcode{ib.WRWrite, ib.WRRead} {
		w, a, _ := newPair(t)
		w.startAt(a, 1<<31-3)
		w.a.context.SetGenerations(0xFFFFE)
		w.b.context.SetGenerations(0xFFFFE)
		for _, want := range []tid.Generation{0xFFFFE, 0} {
			w.log = nil
			data := a.transfer(op, span(0, mib))
			w.settle()
			w.wantDone(a, data)
			equal(t, "first flow PSN", flowPSNOf(w.sent(packet.TIDWriteResponse, packet.TIDReadRequest)[0]), want.First())
		}
		equal(t, "the PSN has wrapped", a.Progress.UnsentPSN < 1000, true)
	}
}

func TestPageSets(t *testing.T) {
	for name, c := range map[string]struct {
		runPages, offset int
		want             []int
	}{
		"contiguous":        {0, 2*mib - 23*page, []int{64}},
		"one huge page":     {512, 0, []int{64}},
		"across two":        {512, 2*mib - 23*page, []int{16 + 4, 2 + 1, 32 + 8, 1}},
		"runs of 16":        {16, 0, []int{32, 32}},
		"no adjacent pages": {1, 0, slices.Repeat([]int{2}, 32)},
	} {
		w, a, _ := newPair(t, memory(3*mib), func(s *setup) { s.config.RunPages = c.runPages })
		data := a.transfer(ib.WRWrite, span(c.offset, 256*kib))
		w.settle()
		w.wantDone(a, data)
		var pages []int
		for entry := range slices.Chunk(w.sent(packet.TIDWriteResponse)[0].Payload, 4) {
			pages = append(pages, int(entry[0]))
		}
		sequence(t, name, pages, c.want...)
	}
}

func TestUrgentSetsINTROnSuppressedPackets(t *testing.T) {
	w, a, _ := newPair(t, func(s *setup) { s.config.Params.Urgent = true })
	data := a.transfer(ib.WRWrite, span(0, 256*kib))
	w.settle()
	w.wantDone(a, data)
	for i, f := range w.sent(packet.TIDWriteData, packet.TIDWriteDataLast) {
		equal(t, "INTR", tid.KDETH(&f.Burst)>>28&1 == 1, i < 63)
	}
}

func TestScenario24WriteThenSendThenRead(t *testing.T) {
	w, a, b := newPair(t, memory(3*mib))
	data := a.transfer(ib.WRWrite, span(0, mib))
	b.postRecv(1, span(2*mib, 64))
	read := work(ib.WRRead, span(mib, mib))
	read.RemoteAddr = data.Addr
	a.post(work(ib.WRSend, span(2*mib, 64)), read)
	w.settle()
	order := each(w.sent(packet.TIDAck, packet.SendOnly), func(f frame) packet.Opcode { return f.opcode() })
	sequence(t, "order", slices.Compact(order), packet.TIDAck, packet.SendOnly)
	a.wantSends(ib.WCSuccess, ib.WCSuccess, ib.WCSuccess)
	equal(t, "the READ has the new data", bytes.Equal(w.a.bytes(data), w.a.bytes(span(mib, mib))), true)
}

func TestInterlocks(t *testing.T) {
	const large, small = 256 * kib, 64
	type request struct {
		op     ib.WROpcode
		size   int
		fenced bool
	}
	tidWrite, tidRead, plainRead := request{op: ib.WRWrite, size: large}, request{op: ib.WRRead, size: large}, request{op: ib.WRRead, size: small}
	fencedRead := request{ib.WRRead, large, true}
	for name, c := range map[string]struct {
		posted []request
		leave  int
	}{
		"TID WRITE, plain WRITE":          {[]request{tidWrite, {op: ib.WRWrite, size: small}}, 1},
		"TID WRITE, plain READ":           {[]request{tidWrite, plainRead}, 1},
		"TID WRITE, TID READ":             {[]request{tidWrite, tidRead}, 1},
		"TID WRITE, atomic":               {[]request{tidWrite, {op: ib.WRFetchAdd, size: 8}}, 1},
		"ten TID WRITEs":                  {slices.Repeat([]request{tidWrite}, 10), 8},
		"plain READ, TID READ":            {[]request{plainRead, tidRead}, 1},
		"TID READ, plain READ, TID WRITE": {[]request{tidRead, plainRead, tidWrite}, 3},
		"TID READ, fenced TID READ":       {[]request{tidRead, fencedRead}, 2},
		"atomic, fenced TID READ":         {[]request{{op: ib.WRFetchAdd, size: 8}, fencedRead}, 1},
		"TID READ, fenced TID WRITE":      {[]request{tidRead, {ib.WRWrite, large, true}}, 1},
	} {
		w, a, _ := newPair(t, func(s *setup) { s.attr.Access, s.whole = ib.AccessRemote, true })
		for _, r := range c.posted {
			wr := work(r.op, span(0, r.size))
			if r.fenced {
				wr.Flags |= ib.SendFence
			}
			a.post(wr)
		}
		w.emit(a)
		equal(t, name+": requests that leave at once", len(w.log), c.leave)
		w.settle()
		a.wantSends(slices.Repeat([]ib.WCStatus{ib.WCSuccess}, len(c.posted))...)
	}
}

func TestTheResponderHoldsBackAReadBehindAWrite(t *testing.T) {
	w, a, b := newPair(t)
	w.lose(1, is(packet.TIDWriteDataLast))
	a.transfer(ib.WRWrite, span(0, 256*kib))
	w.settle()
	early := frame{from: a}
	a.Address(&early.Burst, packet.OpReadRequest, b.Progress.ExpectedPSN)
	early.Addr, early.RKey, early.Length = base, keyAll, 8
	w.deliver(early)
	w.settle()
	w.wantCount(0, packet.ReadResponseOnly)
	w.run(2 * timeout)
	last := w.log[len(w.log)-2:]
	sequence(t, "last packets", each(last, func(f frame) packet.Opcode { return f.opcode() }), packet.TIDAck, packet.ReadResponseOnly)
}

func TestMigrationInMidTransfer(t *testing.T) {
	for _, op := range []ib.WROpcode{ib.WRWrite, ib.WRRead} {
		for _, passed := range []int{0, 3, 100, 260} {
			w, a, b := newPair(t)
			w.arm(a)
			data := a.transfer(op, span(0, 2*mib))
			w.lose(all, func(f *frame) bool { return len(w.log) > passed && f.SLID == f.from.node.lid(1) })
			w.run(9 * 64 * timeout)
			w.wantDone(a, data)
			a.wantState(ib.QPReadyToSend, ib.EventPathMigrated)
			b.wantState(ib.QPReadyToSend, ib.EventPathMigrated)
		}
	}
}

func TestTransfersDoNotAllocate(t *testing.T) {
	w, a, b := newPair(t)
	write, read := work(ib.WRWrite, span(0, mib)), work(ib.WRRead, span(mib, mib))
	var burst packet.Burst
	pass := func(e *end) {
		for e.Next(w.now, &burst) {
			e.peer.Receive(w.now, &burst)
		}
		e.commit()
	}
	allocations := testing.AllocsPerRun(5, func() {
		a.post(write, read)
		for a.sends = a.sends[:0]; len(a.sends) < 2; pass(b) {
			pass(a)
		}
	})
	equal(t, "allocations", allocations, 0)
	equal(t, "retries", w.a.transport[qp.Retries], 0)
}
