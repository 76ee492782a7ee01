package qp_test

import (
	"testing"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/packet"
	"github.com/verbena-rdma/verbena/core/qp"
)

const (
	toyAddr                  = 1<<64 - 1
	toyBit                   = 0x01
	toyOpcode  packet.Opcode = 0xE0
	toyVersion               = 7
)

// toy negotiates through a hidden compare-and-swap, marks ordinary bursts,
// and sends a burst of its own when its timer fires.
type toy struct {
	qp               *qp.QP
	offers, answers  []uint64
	marked, greeted  int
	deadline         qp.Time
	owesVendorPacket bool
}

func extend(p *pair) (a, b *toy) {
	a, b = &toy{qp: &p.a.QP}, &toy{qp: &p.b.QP}
	p.a.Extension, p.b.Extension = a, b
	return a, b
}

func (x *toy) Receive(_ qp.Time, b *packet.Burst) bool {
	if b.Flags&toyBit != 0 {
		x.marked++
	}
	if b.Op != packet.OpVendor || b.VendorOpcode != toyOpcode {
		return false
	}
	x.greeted++
	return true
}

func (x *toy) Next(_ qp.Time, b *packet.Burst) bool {
	if !x.owesVendorPacket {
		return false
	}
	x.qp.Address(b, packet.OpVendor, 0)
	b.VendorOpcode, x.owesVendorPacket = toyOpcode, false
	return true
}

func (x *toy) Serve(b *packet.Burst) (uint64, bool) {
	if b.Op != packet.OpCompareSwap || b.Addr != toyAddr {
		return 0, false
	}
	x.offers = append(x.offers, b.Swap)
	return toyVersion, true
}

func (x *toy) Expire(now qp.Time) {
	if x.deadline != 0 && now >= x.deadline {
		x.deadline, x.owesVendorPacket = 0, true
	}
}

func (x *toy) Mark(b *packet.Burst)     { b.Flags |= toyBit }
func (x *toy) Answered(original uint64) { x.answers = append(x.answers, original) }
func (x *toy) Deadline() qp.Time        { return x.deadline }

func TestHiddenRequestTakesItsTurnAcrossA31BitWrap(t *testing.T) {
	p := newPair(t, func(s *setup) { s.tuning.PSNSpace, s.attr.MaxReads, s.attr.MaxServedReads = ib.PSN31, 0, 0 })
	p.startAt(1<<31 - 2)
	equal(t, "posted without an extension", p.a.PostHidden(toyAddr, 0, 5), false)
	a, b := extend(p)
	p.a.post(work(1, ib.WRWrite, span(0, 8)), work(2, ib.WRWrite, span(0, 8)))
	p.take(p.a, 1)
	sequence(t, "posted", []bool{p.a.PostHidden(toyAddr, 0, 5), p.a.PostHidden(toyAddr, 0, 6)}, true, false)
	p.a.commit()
	p.a.crash()
	sent := p.emit(p.a)
	sequence(t, "requests", each(sent, opOf), packet.OpWrite, packet.OpCompareSwap, packet.OpWrite)
	sequence(t, "PSNs", each(sent, psnOf), 1<<31-2, 1<<31-1, 0)

	p.deliver(sent...)
	p.a.crash()
	p.b.crash()
	p.settle()
	sequence(t, "offers", b.offers, 5)
	sequence(t, "answers", a.answers, toyVersion)
	p.a.wantSends(succeeded(2)...)
	equal(t, "marked requests", b.marked, len(p.sentBy(p.a)))
	equal(t, "marked responses", a.marked, len(p.sentBy(p.b)))
}

func TestHiddenRequestDoesNotPushAnAtomicOutOfTheHistory(t *testing.T) {
	for _, depth := range []uint8{1, qp.MaxReadDepth} {
		p := newPair(t, func(s *setup) { s.attr.MaxReads, s.attr.MaxServedReads = depth, depth })
		a, _ := extend(p)
		for id := range uint64(depth) {
			p.a.post(work(id, ib.WRFetchAdd, span(0, 8)))
		}
		p.loseNth(p.b, 1)
		sent := p.emit(p.a)
		p.a.PostHidden(toyAddr, 0, 5)
		p.deliver(sent...)
		p.run(10 * timeout)
		p.a.wantSends(succeeded(int(depth))...)
		equal(t, "sum", p.b.word(base), uint64(depth))
		sequence(t, "answers", a.answers, toyVersion)
	}
}

func TestRefusedHiddenRequestFailsTheQueuePair(t *testing.T) {
	p := newPair(t)
	a, _ := extend(p)
	p.b.Extension = nil
	p.a.PostHidden(toyAddr, 0, 5)
	p.a.post(work(1, ib.WRWrite, span(0, 8)))
	p.settle()
	p.a.wantEvents(ib.EventQPFatal)
	p.a.wantSends(ib.WCFlushed)
	sequence(t, "answers", a.answers)
	equal(t, "posted in ERR", p.a.PostHidden(toyAddr, 0, 5), false)
}

func TestExtensionTimerAndOpcode(t *testing.T) {
	p := newPair(t, wholeBursts)
	a, b := extend(p)
	p.loseNth(p.a, 1)
	p.a.post(work(1, ib.WRWrite, span(0, 8)))
	for _, after := range []qp.Time{qp.Time(ms), qp.Time(2 * timeout)} {
		a.deadline = epoch + after
		p.run(timeout / 2)
	}
	p.run(2 * timeout)
	sequence(t, "bursts", each(p.sentBy(p.a), opOf), packet.OpWrite, packet.OpVendor, packet.OpWrite, packet.OpVendor)
	sequence(t, "times", each(p.sentBy(p.a), timeOf), 0, ms, timeout, 2*timeout)
	equal(t, "consumed", b.greeted, 2)
	p.b.wantCount(qp.DropOpcode, 0)

	a.deadline, a.owesVendorPacket = p.now, true
	p.a.moveTo(ib.QPError)
	equal(t, "deadline in ERR", p.a.Deadline(), 0)
	equal(t, "frames in ERR", len(p.emit(p.a)), 0)
}

func TestUnansweredHiddenRequestIsGivenUpQuietly(t *testing.T) {
	p := newPair(t)
	a, _ := extend(p)
	p.mute(p.b)
	p.a.PostHidden(toyAddr, 0, 5)
	p.run(20 * timeout)
	equal(t, "transmissions", len(p.sentBy(p.a)), 8)
	sequence(t, "answers", a.answers, 0)
	p.lose = nil
	p.a.post(work(1, ib.WRWrite, span(0, 8)))
	p.settle()
	p.a.wantSends(ib.WCSuccess)
	p.a.wantEvents()
}
