package tid_test

import (
	"bytes"
	"slices"
	"testing"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/opa"
	"github.com/verbena-rdma/verbena/core/packet"
	"github.com/verbena-rdma/verbena/core/tid"
)

// interrupted returns a world in which one transfer has ended, another queue
// pair has a segment mapped, and a transfer waits for the data packet next.
func interrupted(t testing.TB, op ib.WROpcode) (w *world, a *end, data ib.SGE, old, next frame) {
	w, a, _ = newPair(t, func(s *setup) { s.config.RunPages = 16 })
	other, _ := w.negotiated()
	isData := func(f *frame) bool { return tid.IsData(f.opcode()) }
	first := a.transfer(op, span(mib, 512*kib))
	w.settle()
	w.wantDone(a, first)
	old = w.log[slices.IndexFunc(w.log, func(f frame) bool { return isData(&f) })]

	w.lose(all, isData)
	w.log, data = nil, a.transfer(op, span(0, 256*kib))
	w.settle()
	next = w.log[slices.IndexFunc(w.log, func(f frame) bool { return isData(&f) })]
	other.transfer(op, span(512*kib, 256*kib))
	w.settle()
	return w, a, data, old, next
}

func TestScenario20ForgedDataChangesNothing(t *testing.T) {
	for _, op := range []ib.WROpcode{ib.WRWrite, ib.WRRead} {
		w, a, data, old, next := interrupted(t, op)
		sink := next.from.peer.node
		before := bytes.Clone(sink.memory)
		forge := func(name string, counter tid.Counter, f frame) {
			t.Helper()
			drops := sink.counters[counter]
			f.Payload = bytes.Repeat([]byte{0xEE}, len(f.Payload))
			w.deliver(f)
			equal(t, name+": memory is unchanged", bytes.Equal(sink.memory, before), true)
			equal(t, name+": "+counter.String(), sink.counters[counter]-drops, 1)
		}
		equal(t, "the old packet names an entry that is in use again", old.header().TID, next.header().TID)
		forge("old generation", tid.DropGeneration, old)
		for name, c := range map[string]struct {
			counter tid.Counter
			change  func(*packet.Burst, *tid.Header)
		}{
			"next generation":       {tid.DropGeneration, func(b *packet.Burst, _ *tid.Header) { b.PSN += 2048 }},
			"another flow":          {tid.DropGeneration, func(_ *packet.Burst, h *tid.Header) { h.DestQP ^= 1 << 11 }},
			"later sequence":        {tid.DropSequence, func(b *packet.Burst, _ *tid.Header) { b.PSN++ }},
			"JKEY":                  {tid.DropJKey, func(_ *packet.Burst, h *tid.Header) { h.JKey++ }},
			"KVER":                  {tid.DropKDETH, func(_ *packet.Burst, h *tid.Header) { h.Version++ }},
			"context":               {tid.DropKDETH, func(_ *packet.Burst, h *tid.Header) { h.DestQP++ }},
			"prefix":                {tid.DropKDETH, func(_ *packet.Burst, h *tid.Header) { h.DestQP ^= 1 << 16 }},
			"freed TID":             {tid.DropTID, func(_ *packet.Burst, h *tid.Header) { h.TID.Pair = 9 }},
			"another's TID":         {tid.DropTID, func(_ *packet.Burst, h *tid.Header) { h.TID.Pair = 2 }},
			"its own next TID":      {tid.DropTID, func(_ *packet.Burst, h *tid.Header) { h.TID.Pair = 1 }},
			"TIDCTRL 0":             {tid.DropTID, func(_ *packet.Burst, h *tid.Header) { h.TID.Control = 0 }},
			"the odd half":          {tid.DropTID, func(_ *packet.Burst, h *tid.Header) { h.TID.Control = tid.Odd }},
			"offset past the entry": {tid.DropTID, func(b *packet.Burst, _ *tid.Header) { b.VendorOffset = 32 * page }},
			"offset in the entry":   {tid.DropTID, func(b *packet.Burst, _ *tid.Header) { b.VendorOffset = page }},
			"short payload":         {tid.DropTID, func(b *packet.Burst, _ *tid.Header) { b.Payload = b.Payload[:64] }},
		} {
			forge(name, c.counter, edit(next, c.change))
		}
		wrongKind := map[ib.WROpcode]packet.Opcode{ib.WRWrite: packet.TIDReadResponse, ib.WRRead: packet.TIDWriteData}[op]
		forge("the other kind of data", tid.DropUnexpected, edit(next, func(b *packet.Burst, _ *tid.Header) { b.VendorOpcode = wrongKind }))

		w.deliver(next)
		equal(t, "the true packet changes memory", bytes.Equal(sink.memory, before), false)
		w.carry = nil
		w.run(70 * timeout)
		w.wantDone(a, data)
	}
}

// Whatever header a data packet has, only the page that is due can change.
func FuzzReceive(f *testing.F) {
	for _, op := range []ib.WROpcode{ib.WRWrite, ib.WRRead} {
		w, _, _, _, _ := interrupted(f, op)
		for _, sent := range slices.CompactFunc(w.log, func(x, y frame) bool { return x.opcode() == y.opcode() }) {
			header := tid.AppendHeader(nil, &sent.Burst)
			f.Add(op == ib.WRRead, sent.from.node == w.a, uint8(sent.VendorOpcode), uint32(sent.PSN), uint32(sent.header().DestQP), header, sent.Payload[:min(len(sent.Payload), 64)])
		}
	}
	f.Fuzz(func(t *testing.T, read, fromA bool, opcode uint8, psn, kdethQP uint32, header, payload []byte) {
		w, a, data, _, _ := interrupted(t, map[bool]ib.WROpcode{false: ib.WRWrite, true: ib.WRRead}[read])
		forged := frame{from: map[bool]*end{true: a, false: a.peer}[fromA]}
		forged.from.Address(&forged.Burst, packet.OpVendor, ib.PSN(psn)&ib.PSN(ib.PSN31))
		forged.VendorOpcode, forged.DestQP = packet.TIDWriteRequest+packet.Opcode(opcode%8), ib.QPN(kdethQP)&ib.MulticastQPN
		tid.DecodeHeader((*[tid.HeaderLen]byte)(append(header, make([]byte, tid.HeaderLen)...)), &forged.Burst)
		if forged.Payload = payload[:min(len(payload), page)&^3]; tid.IsData(forged.VendorOpcode) {
			forged.Payload = bytes.Repeat([]byte{0xEE}, page)
		}
		if _, err := opa.Append(nil, &forged.Burst); err != nil {
			t.Fatal(err)
		}
		victim := forged.from.peer.node
		before := bytes.Clone(victim.memory)
		w.deliver(forged)
		w.settle()
		equal(t, "memory beyond the first page is unchanged", bytes.Equal(victim.memory[data.Addr-base+page:], before[data.Addr-base+page:]), true)

		w.carry = nil
		w.run(3 * timeout)
		for _, e := range w.ends() {
			e.moveTo(ib.QPReset)
		}
		w.wantIdle()
	})
}
