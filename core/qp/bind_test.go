package qp_test

import (
	"bytes"
	"testing"
	"time"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/packet"
	"github.com/verbena-rdma/verbena/core/qp"
	"github.com/verbena-rdma/verbena/core/queue"
)

const (
	keyBindable ib.Key = 0x500
	// A window has the first key until it is bound, and then the second.
	keyWindow, keyBound ib.Key = 0x600, 0x642
	// keySpare is that of a type 2 window that is never bound.
	keySpare ib.Key = 0x700
)

func (n *node) Window(key ib.Key) (qp.MemoryWindow, bool) {
	w, ok := n.windows[key.Index()]
	return w, ok
}

func (n *node) Rebind(w qp.MemoryWindow) { n.windows[w.Key.Index()] = w }

// giveWindow also gives a region that allows a peer nothing else.
func (n *node) giveWindow(kind ib.WindowType) {
	size := min(8*mtu, n.regions[keyAll].Length)
	n.regions[keyBindable] = qp.Region{Start: base, Length: size, Access: ib.AccessLocalWrite | ib.AccessBindWindow}
	n.Windows, n.windows, n.savedWindows = n, map[uint32]qp.MemoryWindow{}, map[uint32]qp.MemoryWindow{}
	n.Rebind(qp.MemoryWindow{Type: kind, Key: keyWindow})
	n.Rebind(qp.MemoryWindow{Type: ib.WindowType2, Key: keySpare})
	n.commit()
}

func windowPair(t *testing.T, kind ib.WindowType, options ...option) *pair {
	p := newPair(t, options...)
	p.b.giveWindow(kind)
	return p
}

// binding opens the window on the second and third MTU of memory.
func binding(access ib.Access) queue.SendWR {
	return queue.SendWR{Opcode: ib.WRBindWindow, Flags: ib.SendSignaled, Bind: queue.Bind{
		Addr: base + mtu, Length: 2 * mtu, Region: keyBindable, Window: keyWindow, Key: 0xABCD42, Access: access,
	}}
}

func invalidation(op ib.WROpcode, key ib.Key) queue.SendWR {
	return queue.SendWR{Opcode: op, Flags: ib.SendSignaled, Invalidate: key}
}

func viaWindow(op ib.WROpcode, s ib.SGE) queue.SendWR {
	w := work(1, op, s)
	w.RKey = keyBound
	return w
}

func (p *pair) do(n *node, requests ...queue.SendWR) {
	n.post(requests...)
	p.settle()
}

func TestWindowLendsItsRights(t *testing.T) {
	for _, kind := range []ib.WindowType{ib.WindowType1, ib.WindowType2} {
		p := windowPair(t, kind)
		p.do(p.b, binding(ib.AccessRemote))
		equal(t, "completion", p.b.completions[qp.SendSide][0].Opcode, ib.WCBindWindow)
		equal(t, "packets for a bind", len(p.log), 0)
		p.b.crash()
		p.do(p.a, viaWindow(ib.WRWrite, p.a.fill(span(mtu, mtu))), viaWindow(ib.WRRead, p.b.fill(span(2*mtu, mtu))))
		p.wantCopied(span(mtu, 2*mtu))
		before := p.b.word(base + mtu)
		p.do(p.a, viaWindow(ib.WRFetchAdd, span(mtu, 8)))
		equal(t, "sum", p.b.word(base+mtu), before+1)
		p.a.wantSends(succeeded(3)...)
	}
}

func TestZeroBasedWindow(t *testing.T) {
	p := windowPair(t, ib.WindowType2)
	p.do(p.b, binding(ib.AccessRemoteWrite|ib.AccessZeroBased))
	write := viaWindow(ib.WRWrite, p.a.fill(span(mtu+16, 100)))
	write.RemoteAddr = 16
	p.do(p.a, write)
	p.a.wantSends(ib.WCSuccess)
	p.wantCopied(span(0, 4*mtu))
}

func TestScenario22WindowRefusals(t *testing.T) {
	inside := span(mtu, 8)
	for name, c := range map[string]struct {
		kind   ib.WindowType
		then   func(*pair)
		target ib.SGE
	}{
		"before its start": {ib.WindowType2, func(*pair) {}, span(mtu-1, 8)},
		"past its end":     {ib.WindowType2, func(*pair) {}, span(3*mtu-7, 8)},
		"another queue pair": {ib.WindowType2, func(p *pair) {
			w, _ := p.b.Window(keyBound)
			w.QPN++
			p.b.Rebind(w)
		}, inside},
		"after SEND with invalidate": {ib.WindowType2, func(p *pair) {
			p.b.postRecv(1, span(0, 8))
			p.do(p.a, invalidation(ib.WRSendInvalidate, keyBound))
			c := p.b.completions[qp.RecvSide][0]
			equal(t, "flags", c.Flags, ib.WCWithInvalidate)
			equal(t, "invalidated key", c.Invalidated, keyBound)
			p.a.clear()
		}, inside},
		"after a local invalidate": {ib.WindowType2, func(p *pair) { p.do(p.b, invalidation(ib.WRLocalInvalidate, keyBound)) }, inside},
		"after a bind to nothing": {ib.WindowType1, func(p *pair) {
			unbind := binding(ib.AccessRemote)
			unbind.Bind.Length = 0
			p.do(p.b, unbind)
		}, inside},
		"under its former key": {ib.WindowType1, func(p *pair) {
			again := binding(ib.AccessRemote)
			again.Bind.Key++
			p.do(p.b, again)
		}, inside},
		"without the right": {ib.WindowType1, func(p *pair) { p.do(p.b, binding(ib.AccessRemoteRead)) }, inside},
	} {
		t.Run(name, func(t *testing.T) {
			p := windowPair(t, c.kind)
			p.do(p.b, binding(ib.AccessRemote))
			c.then(p)
			p.b.wantState(ib.QPReadyToSend)
			p.do(p.a, viaWindow(ib.WRWrite, p.a.fill(c.target)))
			answers := p.sentBy(p.b)
			equal(t, "answer", answers[len(answers)-1].Syndrome, packet.NakRemoteAccess)
			p.a.wantSends(ib.WCRemoteAccessError)
			p.b.wantUntouched()
		})
	}
}

func TestWindowKeyIsNoLocalKey(t *testing.T) {
	p := windowPair(t, ib.WindowType1)
	p.do(p.b, binding(ib.AccessRemote), work(2, ib.WRWrite, withKey(span(mtu, 8), keyBound)))
	p.b.wantSends(ib.WCSuccess, ib.WCLocalProtectionError)
}

func TestBadBinds(t *testing.T) {
	for name, c := range map[string]struct {
		kind ib.WindowType
		edit func(*pair, *queue.Bind)
	}{
		"no such window":     {ib.WindowType1, func(_ *pair, b *queue.Bind) { b.Window = keyUnknown }},
		"no such region":     {ib.WindowType1, func(_ *pair, b *queue.Bind) { b.Region = keyUnknown }},
		"no right to bind":   {ib.WindowType1, func(_ *pair, b *queue.Bind) { b.Region = keyAll }},
		"outside the region": {ib.WindowType1, func(_ *pair, b *queue.Bind) { b.Length = 7*mtu + 1 }},
		"wrapping round":     {ib.WindowType1, func(_ *pair, b *queue.Bind) { b.Length = ^uint64(0) }},
		"zero-based type 1":  {ib.WindowType1, func(_ *pair, b *queue.Bind) { b.Access |= ib.AccessZeroBased }},
		"empty type 2":       {ib.WindowType2, func(_ *pair, b *queue.Bind) { b.Length = 0 }},
		"bound type 2":       {ib.WindowType2, func(p *pair, _ *queue.Bind) { p.do(p.b, binding(0)); p.b.clear() }},
		"a region that cannot be written": {ib.WindowType1, func(p *pair, _ *queue.Bind) {
			p.b.regions[keyBindable] = qp.Region{Start: base, Length: 8 * mtu, Access: ib.AccessBindWindow}
		}},
	} {
		t.Run(name, func(t *testing.T) {
			p, bind := windowPair(t, c.kind), binding(ib.AccessRemoteWrite)
			c.edit(p, &bind.Bind)
			before, _ := p.b.Window(keyWindow)
			p.do(p.b, bind)
			p.b.wantSends(ib.WCBindError)
			p.b.wantState(ib.QPError)
			after, _ := p.b.Window(keyWindow)
			equal(t, "window", after, before)
		})
	}
}

func TestOnlyType2WindowsAreInvalidated(t *testing.T) {
	for _, key := range []ib.Key{keyBound, keyAll, keyUnknown} {
		p := windowPair(t, ib.WindowType1)
		p.do(p.b, binding(0), invalidation(ib.WRLocalInvalidate, key))
		p.b.wantSends(ib.WCSuccess, ib.WCBindError)

		p = windowPair(t, ib.WindowType1)
		p.do(p.b, binding(0))
		p.b.postRecv(1, span(0, 8))
		p.do(p.a, invalidation(ib.WRSendInvalidate, key))
		p.a.wantSends(ib.WCRemoteInvalidRequest)
		p.b.wantRecvs(ib.WCRemoteInvalidRequest)
	}
}

// A second bind of a type 2 window would fail, so success shows that each ran once.
func TestLocalRequestsKeepTheirPlaceThroughLossAndCrashes(t *testing.T) {
	for _, kind := range []ib.QPType{ib.RC, ib.UC} {
		p := windowPair(t, ib.WindowType2, service(kind))
		p.loseNth(p.a, 1, 3)
		write := work(1, ib.WRWrite, span(0, 8))
		p.b.post(write, binding(0), write, invalidation(ib.WRLocalInvalidate, keyBound), binding(0), write)
		for range 6 {
			p.run(50 * time.Millisecond)
			p.b.crash()
			p.run(100 * time.Millisecond)
		}
		p.b.wantSends(succeeded(6)...)
		sequence(t, "order", each(p.b.completions[qp.SendSide], func(c queue.Completion) ib.WCOpcode { return c.Opcode }),
			ib.WCWrite, ib.WCBindWindow, ib.WCWrite, ib.WCLocalInvalidate, ib.WCBindWindow, ib.WCWrite)
	}
}

func atomicWrite(offset int, value string) queue.SendWR {
	w := work(1, ib.WRAtomicWrite, span(offset, 8))
	w.SGEs, w.Inline, w.Flags = nil, []byte(value), w.Flags|ib.SendInline
	return w
}

func TestAtomicWriteHappensOnce(t *testing.T) {
	p := newPair(t)
	p.loseNth(p.b, 1)
	p.do(p.a, atomicWrite(8, "verbena!"))
	equal(t, "memory", string(p.b.bytes(span(8, 8))), "verbena!")
	clear(p.b.memory)
	p.b.crash()
	p.run(time.Second)
	p.b.wantUntouched()
	sequence(t, "requests", each(p.sentBy(p.a), opcodeOf), 0x1D, 0x1D)
	sequence(t, "answers", each(p.sentBy(p.b), opcodeOf), packet.ReadResponseOnly, packet.ReadResponseOnly)
	sequence(t, "completion", p.a.completions[qp.SendSide], queue.Completion{ID: 1, Opcode: ib.WCAtomicWrite, Bytes: 8, QP: p.a.QPN, Port: 1})
	equal(t, "the requester's memory is untouched", bytes.Count(p.a.memory, []byte{0}), len(p.a.memory))
}

func TestBadAtomicWrites(t *testing.T) {
	readOnly := atomicWrite(8, "12345678")
	readOnly.RKey = keyReadOnly
	for want, request := range map[ib.WCStatus]queue.SendWR{
		ib.WCRemoteInvalidRequest: atomicWrite(4, "12345678"),
		ib.WCLocalLengthError:     atomicWrite(8, "1234"),
		ib.WCRemoteAccessError:    readOnly,
	} {
		p := newPair(t)
		p.do(p.a, request)
		p.a.wantSends(want)
		p.b.wantUntouched()
	}
}

func TestAFlushIsAnsweredAgainAfterALoss(t *testing.T) {
	p := newPair(t, func(s *setup) { s.attr.Access |= ib.AccessFlush })
	p.b.regions[keyAll] = qp.Region{Length: 4096, Access: ib.AccessFlush}
	p.loseNth(p.b, 1)
	p.do(p.a, queue.SendWR{ID: 1, Opcode: ib.WRFlush, Flags: ib.SendSignaled, RKey: keyAll, Flush: queue.Flush{Length: 4096, Scope: ib.FlushGlobal}})
	p.b.crash()
	p.run(time.Second)
	sequence(t, "requests", each(p.sentBy(p.a), opcodeOf), 0x1C, 0x1C)
	sequence(t, "answers", each(p.sentBy(p.b), opcodeOf), packet.ReadResponseOnly, packet.ReadResponseOnly)
	sequence(t, "completion", p.a.completions[qp.SendSide], queue.Completion{ID: 1, Opcode: ib.WCFlush, QP: p.a.QPN, Port: 1})
}
