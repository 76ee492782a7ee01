package tid_test

import (
	"bytes"
	"slices"
	"testing"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/packet"
	"github.com/verbena-rdma/verbena/core/qp"
	"github.com/verbena-rdma/verbena/core/queue"
	"github.com/verbena-rdma/verbena/core/tid"
)

func TestScenario25FaultTable(t *testing.T) {
	type change = func(*packet.Burst)
	entries := func(count, pages int) change {
		return func(b *packet.Burst) {
			b.Payload = bytes.Repeat(tid.EntryOf(tid.TID{Control: tid.Both}, pages).Append(nil), count)
		}
	}
	length := func(n uint32) change { return func(b *packet.Burst) { b.Length = n } }
	emptyEntry := func(b *packet.Burst) { b.Payload = append(make([]byte, 4), b.Payload...) }
	const write, read, grant = packet.TIDWriteRequest, packet.TIDReadRequest, packet.TIDWriteResponse
	for name, c := range map[string]struct {
		in     []packet.Opcode
		change change
		want   ib.WCStatus
	}{
		"no access right":  {[]packet.Opcode{write, read}, nil, ib.WCRemoteInvalidRequest},
		"length 0":         {[]packet.Opcode{write, read}, length(0), ib.WCRemoteInvalidRequest},
		"part of a page":   {[]packet.Opcode{write, read}, length(page + 4), ib.WCRemoteInvalidRequest},
		"misaligned":       {[]packet.Opcode{write}, func(b *packet.Burst) { b.Addr += 64 }, ib.WCRemoteInvalidRequest},
		"beyond max_len":   {[]packet.Opcode{read}, func(b *packet.Burst) { entries(1, 65)(b); b.Length += page }, ib.WCRemoteInvalidRequest},
		"65 entries":       {[]packet.Opcode{read}, entries(65, 1), ib.WCRemoteInvalidRequest},
		"an empty entry":   {[]packet.Opcode{read}, emptyEntry, ib.WCRemoteInvalidRequest},
		"too few pages":    {[]packet.Opcode{read}, entries(1, 63), ib.WCRemoteInvalidRequest},
		"bad key":          {[]packet.Opcode{write, read}, func(b *packet.Burst) { b.RKey = keyUnknown }, ib.WCRemoteAccessError},
		"read-only key":    {[]packet.Opcode{write}, func(b *packet.Burst) { b.RKey = keyReadOnly }, ib.WCRemoteAccessError},
		"bad range":        {[]packet.Opcode{write, read}, func(b *packet.Burst) { b.Addr += 2*mib - page }, ib.WCRemoteAccessError},
		"65 granted":       {[]packet.Opcode{grant}, entries(65, 1), ib.WCLocalLengthError},
		"an empty grant":   {[]packet.Opcode{grant}, emptyEntry, ib.WCLocalLengthError},
		"too few granted":  {[]packet.Opcode{grant}, entries(1, 63), ib.WCLocalLengthError},
		"no grant at all ": {[]packet.Opcode{grant}, entries(0, 0), ib.WCLocalLengthError},
	} {
		for _, opcode := range c.in {
			t.Run(name+" in "+opcode.String(), func(t *testing.T) {
				op := map[bool]ib.WROpcode{false: ib.WRWrite, true: ib.WRRead}[opcode == read]
				w, a, b := newPair(t, oneFlow, func(s *setup) { s.whole = true })
				waiter, _ := w.negotiated()
				if c.change == nil {
					b.modify(ib.QPAttr{}, ib.AttrAccess)
				}
				w.arriving = func(f *frame) bool {
					if c.change != nil && f.opcode() == opcode && (f.from == a || f.from == b) {
						c.change(&f.Burst)
					}
					return true
				}
				a.transfer(op, span(0, 256*kib))
				a.post(work(ib.WRWrite, span(0, 0)))
				data := waiter.transfer(op, span(mib, 256*kib))
				w.run(60 * timeout)
				a.wantSends(c.want, ib.WCFlushed)
				equal(t, "states", [2]ib.QPState{a.Progress.State, b.Progress.State}, [2]ib.QPState{ib.QPError, ib.QPError})
				w.wantDone(waiter, data)
			})
		}
	}
}

func TestScenario25FullResponderQueue(t *testing.T) {
	for op, c := range map[ib.WROpcode]struct {
		room int
		want packet.Syndrome
	}{ib.WRRead: {qp.MaxReadDepth + 1, packet.NakRemoteOperation}, ib.WRWrite: {24, packet.NakInvalidRequest}} {
		w, a, b := newPair(t, func(s *setup) { s.whole = true })
		w.lose(all, func(*frame) bool { return true })
		a.transfer(op, span(0, 256*kib))
		w.emit(a)
		request := w.log[0]
		for range c.room + 1 {
			request.PSN = b.Progress.ExpectedPSN
			w.deliver(request)
		}
		// The NAK waits its turn, so B gets the data that it has been promised.
		var burst packet.Burst
		for burst.Op != packet.OpAck {
			equal(t, "B has more to say", b.Next(w.now, &burst), true)
			if h := tid.HeaderOf(&burst); burst.VendorOpcode == packet.TIDWriteResponse {
				data := edit(request, func(d *packet.Burst, dh *tid.Header) {
					d.VendorOpcode, d.PSN, d.MTU, d.Payload = packet.TIDWriteData, h.FlowPSN, page, w.a.memory[:256*kib]
					dh.DestQP, dh.TID = h.FlowQP, tid.TID{Pair: uint16(burst.Payload[2]>>6) | uint16(burst.Payload[3])<<2, Control: tid.Both}
				})
				w.deliver(data)
			}
		}
		b.Sent()
		equal(t, "NAK", [2]int{int(burst.Syndrome), int(burst.PSN)}, [2]int{int(c.want), int(request.PSN)})
		equal(t, "state", b.Progress.State, ib.QPError)
		equal(t, "what B holds", w.b.context.Usage(), tid.Usage{})
	}
}

func TestScenario25DestroyInMidTransfer(t *testing.T) {
	for _, op := range []ib.WROpcode{ib.WRWrite, ib.WRRead} {
		for _, short := range []option{smallArray, oneFlow} {
			w, holder, _ := newPair(t, short)
			doomed, _ := w.negotiated()
			waiter, _ := w.negotiated()
			w.lose(all, func(f *frame) bool { return tid.IsData(f.opcode()) && (f.from == holder || f.from == holder.peer) })
			for i, e := range []*end{holder, doomed, waiter} {
				e.transfer(op, span(i*512*kib, 512*kib))
				w.settle()
			}
			// One goes from the queue, and one with its segments mapped.
			for _, e := range []*end{doomed, holder} {
				waiter.wantSends()
				for _, gone := range []*end{e, e.peer} {
					gone.conn.Close()
					gone.node.ends = slices.DeleteFunc(gone.node.ends, func(other *end) bool { return other == gone })
				}
				w.run(timeout / 8)
			}
			w.wantDone(waiter, span(mib, 512*kib))
		}
	}
}

func TestMemoryThatGoesInMidTransfer(t *testing.T) {
	for _, c := range []struct {
		op    ib.WROpcode
		local bool
		want  ib.WCStatus
	}{
		{ib.WRWrite, true, ib.WCLocalProtectionError}, {ib.WRWrite, false, ib.WCRemoteAccessError},
		{ib.WRRead, true, ib.WCLocalProtectionError}, {ib.WRRead, false, ib.WCRemoteAccessError},
	} {
		w, a, b := newPair(t, memory(4*mib), func(s *setup) { s.config.Params.MaxWrite, s.attr.MaxReads = 1, 1 })
		a.transfer(c.op, span(0, 256*kib))
		a.transfer(c.op, span(mib, 2*mib))
		a.transfer(c.op, span(3*mib, mib))
		for len(a.sends) == 0 {
			w.round()
		}
		w.a.unmapped, w.b.unmapped = c.local, !c.local
		w.settle()
		a.wantSends(ib.WCSuccess, c.want, ib.WCFlushed)
		b.moveTo(ib.QPError)
		w.wantIdle()
	}
}

func TestADeregisteredSinkTakesNoMoreData(t *testing.T) {
	for _, op := range []ib.WROpcode{ib.WRWrite, ib.WRRead} {
		w, _, _, _, next := interrupted(t, op)
		sink := next.from.peer
		before := bytes.Clone(sink.node.memory)
		delete(sink.node.regions, keyAll)
		w.deliver(next)
		w.settle()
		equal(t, "memory is unchanged", bytes.Equal(sink.node.memory, before), true)
		equal(t, "state", sink.Progress.State, ib.QPError)
	}
}

func TestRetractedDataFailsItsOwnRequest(t *testing.T) {
	for op, want := range map[ib.WROpcode]ib.WCStatus{ib.WRWrite: ib.WCLocalProtectionError, ib.WRRead: ib.WCRemoteAccessError} {
		w, a, b := newPair(t)
		a.transfer(op, span(0, 256*kib))
		a.transfer(op, span(mib, 256*kib))
		source := b
		if w.round(); op == ib.WRWrite {
			source = a
			w.round()
		}
		var burst packet.Burst
		for range 5 {
			if burst.Op != 0 {
				w.transmit(source, &burst)
			}
			source.Next(w.now, &burst)
		}
		source.Retract(&burst, errUnmapped)
		w.settle()
		a.wantSends(ib.WCSuccess, want)
	}
}

func TestABadLocalKeyFailsInItsTurn(t *testing.T) {
	for _, op := range []ib.WROpcode{ib.WRWrite, ib.WRRead} {
		w, a, _ := newPair(t)
		a.transfer(op, span(0, mib))
		bad := work(op, span(mib, mib))
		bad.SGEs[0].Key = keyUnknown
		a.post(bad)
		w.settle()
		a.wantSends(ib.WCSuccess, ib.WCLocalProtectionError)
		w.wantIdle()
	}
}

func TestASuccessorThatFindsARequestRewritten(t *testing.T) {
	for name, scribble := range map[string]func(*end, queue.Index){
		"gone":    func(e *end, at queue.Index) { e.SendRing.SetProducer(at) },
		"longer":  func(e *end, at queue.Index) { e.SendRing.Write(at, new(work(ib.WRRead, span(0, mib)))) },
		"plain":   func(e *end, at queue.Index) { e.SendRing.Write(at, new(work(ib.WRRead, span(8, 300*kib)))) },
		"a WRITE": func(e *end, at queue.Index) { e.SendRing.Write(at, new(work(ib.WRWrite, span(0, 32*mib)))) },
	} {
		t.Run(name, func(t *testing.T) {
			w, honest, _ := newPair(t)
			vandal, _ := w.negotiated()
			w.lose(all, is(packet.TIDReadResponse))
			data := honest.transfer(ib.WRRead, span(mib, 256*kib))
			vandal.transfer(ib.WRRead, span(0, 300*kib))
			w.settle()
			scribble(vandal, vandal.Progress.SendIndex)
			w.a.crash()
			vandal.wantState(ib.QPError, ib.EventQPFatal)
			equal(t, "what is held", w.a.context.Usage(), tid.Usage{Flows: 1, ArraySlots: 2})
			w.carry = nil
			w.settle()
			w.wantDone(honest, data)
		})
	}
}
