package tid_test

import (
	"bytes"
	"testing"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/packet"
	"github.com/verbena-rdma/verbena/core/tid"
)

func TestScenario01ParameterWord(t *testing.T) {
	p := tid.DefaultConfig().Params
	p.Context, p.Timeout = 2, 14
	equal(t, "word", p.Word(), 0x028007EE00201841)
	equal(t, "parameters", tid.ParseParams(0x028007EE00201841), p)
	p.Urgent = true
	equal(t, "urgent word", p.Word(), 0x028007EE02201841)
}

func TestScenario02KDETHAndEntry(t *testing.T) {
	named := tid.TID{Pair: 5, Control: tid.Both}
	b := packet.Burst{Op: packet.OpVendor, VendorOpcode: packet.TIDWriteData, VendorOffset: 8192}
	(&tid.Header{Version: tid.Version, TID: named}).Put(&b)
	sequence(t, "KDETH", tid.AppendHeader(nil, &b)[:4], 0x80, 0x80, 0x05, 0x6C)
	entry := tid.EntryOf(named, 64)
	sequence(t, "entry", entry.Append(nil), 0x40, 0x00, 0x70, 0x01)
	equal(t, "TID", entry.TID(), named)
	equal(t, "pages", entry.Pages(), 64)
}

func TestScenario03OneSendNegotiates(t *testing.T) {
	w := newWorld(t)
	w.b.config.Params.MaxRead, w.b.config.Params.JKey = 3, 40
	w.b.crash()
	a, b := w.connect()
	w.run(100 * timeout)
	equal(t, "packets of an idle connection", len(w.log), 0)

	b.postRecv(1, span(0, 64))
	a.post(work(ib.WRSend, span(0, 64)))
	w.settle()
	for _, e := range []*end{a, b} {
		want := e.peer.node.config.Params
		want.Timeout = 14
		equal(t, "the peer's parameters", e.conn.Peer, want)
		e.wantState(ib.QPReadyToSend)
	}
	a.wantSends(ib.WCSuccess)
	equal(t, "other completions", len(a.recvs)+len(b.sends)+len(b.recvs), 1)
	for _, f := range w.log {
		equal(t, "OPFN bit of "+f.opcode().String(), f.Flags, tid.OPFNFlag)
	}
	request := w.sent(packet.CompareSwap)[0]
	equal(t, "request", [...]uint64{request.Addr, uint64(request.RKey), request.Swap, request.Compare},
		[...]uint64{1<<64 - 1, 0, 0, request.from.peer.conn.Peer.Word()})
}

func TestScenario04PlainRCWithoutOPFNOrMTU(t *testing.T) {
	for name, prepare := range map[string]func(*world){
		"no OPFN":  func(w *world) { w.b.plain = true },
		"MTU 2048": func(w *world) { w.attr.PathMTU = ib.MTU2048 },
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			prepare(w)
			a, _ := w.connect()
			w.greet(a)
			data := a.transfer(ib.WRWrite, span(0, mib))
			w.settle()
			w.wantDone(a, data)
			w.wantCount(0, packet.CompareSwap, packet.TIDWriteRequest)
			equal(t, "hidden requests", a.conn.Begun, false)
		})
	}
}

func TestScenario05Refusals(t *testing.T) {
	// Only A asks, since B stays in RTR.
	start := func(t *testing.T, prepare func(*world)) (*world, *end) {
		w := newWorld(t)
		prepare(w)
		a, b := w.link(w.a, w.b)
		w.bringUp(a, ib.QPReadyToSend)
		w.bringUp(b, ib.QPReadyToReceive)
		a.post(work(ib.WRWrite, span(0, 0)))
		w.run(20 * timeout)
		a.wantSends(ib.WCSuccess)
		a.wantState(ib.QPReadyToSend)
		a.sends = nil
		return w, a
	}
	staysPlain := func(w *world, a *end) {
		w.t.Helper()
		data := a.transfer(ib.WRWrite, span(0, mib))
		w.settle()
		w.wantDone(a, data)
		equal(w.t, "TID RDMA", w.usedTID(), false)
		w.wantCount(1, packet.CompareSwap)
	}
	t.Run("the peer turns it down", func(t *testing.T) {
		w, a := start(t, func(w *world) { w.b.config.Refuse = true; w.b.crash() })
		equal(t, "reply", w.sent(packet.AtomicAck)[0].Original, 0x1)
		staysPlain(w, a)
	})
	tooLong := tid.DefaultConfig().Params
	tooLong.SegmentPages++
	for name, reply := range map[string]uint64{
		"zeroed parameters": 0x0000FFE000000001, "max_len too large": tooLong.Word(), "another code": tid.DefaultConfig().Params.Word() + 1,
	} {
		t.Run(name, func(t *testing.T) {
			staysPlain(start(t, func(w *world) { w.arriving = func(f *frame) bool { f.Original = reply; return true } }))
		})
	}
	t.Run("every request is lost", func(t *testing.T) {
		w, a := start(t, func(w *world) { w.lose(all, is(packet.CompareSwap)) })
		w.wantCount(8, packet.CompareSwap)
		equal(t, "agreed", a.conn.Agreed, false)
		equal(t, "refusals", w.a.counters[tid.Refusals], 1)
	})
}

func TestRequestsWithOtherCodesChangeNothing(t *testing.T) {
	w, a, b := newPair(t)
	before := b.conn.Peer
	for _, code := range []uint64{0, 2, 15} {
		a.PostHidden(1<<64-1, 0xABCD0|code, 0)
		a.awake, w.log = true, nil
		w.settle()
		equal(t, "reply", w.sent(packet.AtomicAck)[0].Original, code)
		equal(t, "B's view", b.conn.Agreed && b.conn.Peer == before, true)
	}
}

func TestAResponderInRTRServesBothKinds(t *testing.T) {
	w := newWorld(t)
	a, b := w.link(w.a, w.b)
	w.bringUp(a, ib.QPReadyToSend)
	w.bringUp(b, ib.QPReadyToReceive)
	w.greet(a)
	out, in := a.transfer(ib.WRWrite, span(0, mib)), a.transfer(ib.WRRead, span(mib, mib))
	w.settle()
	w.wantDone(a, out, in)
	equal(t, "segments", [2]int{w.b.counters[tid.WriteSegments], w.a.counters[tid.ReadSegments]}, [2]int{4, 4})

	w.bringUp(b, ib.QPReadyToSend)
	w.settle()
	equal(t, "B's timeout, which RTS has made known", a.conn.Peer.Timeout, 14)
}

func TestModifyToRTSNegotiatesAgain(t *testing.T) {
	w, a, b := newPair(t)
	data := a.transfer(ib.WRWrite, span(0, mib))
	w.round()
	a.moveTo(ib.QPSendDrain)
	w.settle()
	w.wantDone(a, data)
	a.modify(ib.QPAttr{Timeout: 10}, ib.AttrTimeout)
	a.moveTo(ib.QPReadyToSend)
	w.settle()
	w.wantCount(1, packet.CompareSwap)
	equal(t, "A's timeout", b.conn.Peer.Timeout, 10)
}

func TestScenario06ResetForgetsThePeer(t *testing.T) {
	w, a, b := newPair(t)
	for _, e := range []*end{a, b} {
		e.moveTo(ib.QPReset)
		equal(t, "state", e.conn.State, tid.State{})
		w.bringUp(e, ib.QPReadyToSend)
	}
	for _, converted := range []bool{false, true} {
		data := a.transfer(ib.WRWrite, span(0, mib))
		w.settle()
		w.wantDone(a, data)
		equal(t, "TID RDMA", w.usedTID(), converted)
	}
}

// A request that left as plain RC must stay so for a successor, which finds the
// peer's parameters known.
func TestConversionIsTheSameAfterACrash(t *testing.T) {
	w := newWorld(t)
	a, _ := w.connect()
	first := a.transfer(ib.WRWrite, span(0, mib))
	w.lose(all, is(packet.Ack))
	w.settle()
	equal(t, "agreed", a.conn.Agreed, true)
	second := a.transfer(ib.WRWrite, span(mib, mib))
	w.lose(all, func(*frame) bool { return true })
	w.settle()
	w.carry = nil
	w.a.crash()
	w.settle()
	w.wantDone(a, first, second)
	equal(t, "segments", w.b.counters[tid.WriteSegments], 4)
}

func TestScenario07WhichRequestsConvert(t *testing.T) {
	const size = 256 * kib
	for name, c := range map[string]struct {
		op            ib.WROpcode
		local         []ib.SGE
		remote        int
		want          bool
		route, toSelf bool
	}{
		"WRITE":                    {op: ib.WRWrite, local: []ib.SGE{span(0, size)}, want: true},
		"READ":                     {op: ib.WRRead, local: []ib.SGE{span(0, size)}, want: true},
		"252 KiB":                  {op: ib.WRWrite, local: []ib.SGE{span(0, size-page)}},
		"one byte more":            {op: ib.WRWrite, local: []ib.SGE{span(0, size+1)}},
		"immediate":                {op: ib.WRWriteImm, local: []ib.SGE{span(0, size)}},
		"local destination":        {op: ib.WRWrite, local: []ib.SGE{span(0, size)}, remote: mib, toSelf: true},
		"global route":             {op: ib.WRWrite, local: []ib.SGE{span(0, size)}, route: true},
		"WRITE, misaligned sink":   {op: ib.WRWrite, local: []ib.SGE{span(0, size)}, remote: 64},
		"READ, misaligned sink":    {op: ib.WRRead, local: []ib.SGE{span(64, size)}},
		"READ, part of a page":     {op: ib.WRRead, local: []ib.SGE{span(0, size-8), span(mib, 8)}},
		"WRITE, misaligned source": {op: ib.WRWrite, local: []ib.SGE{span(3, 1000), span(mib+1, size-1000)}, want: true},
		"READ, misaligned source":  {op: ib.WRRead, local: []ib.SGE{span(mib, 3*page), span(0, size)}, remote: 5, want: true},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, func(s *setup) { s.attr.Address.Global = c.route })
			if c.toSelf {
				w.b = w.a
			}
			a, b := w.negotiated()
			b.postRecv(1, span(0, 0))
			request, length := work(c.op, ib.SGE{}), 0
			request.SGEs, request.RemoteAddr = c.local, base+uint64(c.remote)
			for i, s := range c.local {
				length += int(w.a.stamp(s, uint32(i+1)).Length)
			}
			remote := w.b.stamp(span(c.remote, length), 9)
			a.post(request)
			w.settle()
			a.wantSends(ib.WCSuccess)
			equal(t, "TID RDMA", w.usedTID(), c.want)
			equal(t, "same bytes", bytes.Equal(bytes.Join(each(c.local, w.a.bytes), nil), w.b.bytes(remote)), true)
		})
	}
}
