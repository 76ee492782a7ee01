package qp_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/packet"
	"github.com/verbena-rdma/verbena/core/qp"
	"github.com/verbena-rdma/verbena/core/queue"
)

func TestScenario03SendIsCutAtTheMTU(t *testing.T) {
	p := newPair(t)
	p.b.postRecv(9, span(0, 4096))
	p.a.post(work(1, ib.WRSend, p.a.fill(span(0, 2049))))
	p.settle()
	sent := p.sentBy(p.a)
	sequence(t, "opcodes", each(sent, opcodeOf), 0x00, 0x01, 0x02)
	sequence(t, "ack requests", each(sent, func(f frame) bool { return f.AckRequest }), false, false, true)
	last, err := packet.Append(nil, &sent[2].Burst)
	equal(t, "encoding", err, nil)
	equal(t, "pad", packet.BTH(last).Pad(), 3)
	sequence(t, "receive", p.b.completions[qp.RecvSide], queue.Completion{ID: 9, Opcode: ib.WCRecv, Bytes: 2049, QP: p.b.QPN, Port: 1})
	equal(t, "MSN", p.sentBy(p.b)[0].MSN, 1)
	p.a.wantSends(ib.WCSuccess)
	p.wantCopied(span(0, 2049))
}

func TestScenario04PSNWraps(t *testing.T) {
	p := newPair(t, func(s *setup) { s.attr.SendPSN, s.attr.RecvPSN = 0xFFFFFE, 0xFFFFFE })
	p.a.post(work(1, ib.WRWrite, p.a.fill(span(0, 4*mtu))))
	p.settle()
	sequence(t, "PSNs", each(p.sentBy(p.a), psnOf), 0xFFFFFE, 0xFFFFFF, 0, 1)
	p.a.wantSends(ib.WCSuccess)
	p.wantCopied(span(0, 4*mtu))
}

func TestScenario05LostWritePacket(t *testing.T) {
	p := newPair(t)
	p.loseNth(p.a, 2)
	p.a.post(work(1, ib.WRWrite, p.a.fill(span(0, 5*mtu))))
	p.settle()
	sequence(t, "answers", each(p.sentBy(p.b), syndromeOf), 0x60, 0x1F)
	sequence(t, "answered PSNs", each(p.sentBy(p.b), psnOf), 101, 104)
	sequence(t, "PSNs", each(p.sentBy(p.a), psnOf), 100, 101, 102, 103, 104, 101, 102, 103, 104)
	p.a.wantSends(ib.WCSuccess)
	p.wantCopied(span(0, 5*mtu))
}

func TestScenario06LostAck(t *testing.T) {
	p := newPair(t)
	p.loseNth(p.b, 1)
	p.b.postRecv(1, span(0, 8))
	p.b.postRecv(2, span(8, 8))
	p.a.post(work(1, ib.WRSend, span(0, 8)))
	p.run(time.Second)
	sequence(t, "acknowledged PSNs", each(p.sentBy(p.b), psnOf), 100, 100)
	p.a.wantSends(ib.WCSuccess)
	p.b.wantRecvs(ib.WCSuccess)
	p.b.wantCount(qp.Duplicates, 1)
}

func TestScenario07LostAtomicResponse(t *testing.T) {
	p := newPair(t)
	binary.NativeEndian.PutUint64(p.b.memory[base:], 41)
	p.loseNth(p.b, 1)
	p.a.post(work(1, ib.WRFetchAdd, span(0, 8)))
	p.run(time.Second)
	sequence(t, "answers", each(p.sentBy(p.b), func(f frame) uint64 { return f.Original }), 41, 41)
	equal(t, "result", p.a.word(base), 41)
	equal(t, "memory", p.b.word(base), 42)
	p.a.wantSends(ib.WCSuccess)
}

func TestScenario08LostReadResponse(t *testing.T) {
	p := newPair(t)
	p.loseNth(p.b, 3)
	p.a.post(work(1, ib.WRRead, p.b.fill(span(0, 4*mtu-10))))
	p.settle()
	sent := p.sentBy(p.a)
	sequence(t, "PSNs", each(sent, psnOf), 100, 102)
	equal(t, "second range", ib.SGE{Addr: sent[1].Addr, Length: sent[1].Length, Key: sent[1].RKey}, span(2*mtu, 2*mtu-10))
	p.a.wantSends(ib.WCSuccess)
	p.wantCopied(span(0, 4*mtu))
}

func TestScenario09WindowFills(t *testing.T) {
	p := newPair(t, func(s *setup) { s.memory = 1000 * mtu })
	p.mute(p.b)
	p.a.post(work(1, ib.WRWrite, p.a.fill(span(0, 1000*mtu))))
	p.settle()
	sent := p.sentBy(p.a)
	equal(t, "packets", len(sent), 129)
	equal(t, "first to ask", 1+slices.IndexFunc(sent, func(f frame) bool { return f.AckRequest }), 66)

	p.lose = nil
	p.deliver(p.sentBy(p.b)...)
	p.settle()
	equal(t, "packets in all", len(p.sentBy(p.a)), 1000)
	p.a.wantSends(ib.WCSuccess)
	p.wantCopied(span(0, 1000*mtu))
}

func TestScenario10SilentPeer(t *testing.T) {
	p := newPair(t, func(s *setup) { s.attr.RetryCount = 3 })
	p.mute(p.a)
	p.a.post(work(1, ib.WRWrite, span(0, 8)), work(2, ib.WRRead, span(0, 8)), work(3, ib.WRSend, span(0, 8)))
	p.run(4*timeout - 1)
	p.a.wantSends()
	p.run(time.Second)
	first := slices.DeleteFunc(p.sentBy(p.a), func(f frame) bool { return f.PSN != firstPSN })
	sequence(t, "transmissions", each(first, timeOf), 0, timeout, 2*timeout, 3*timeout)
	p.a.wantSends(ib.WCRetryExceeded, ib.WCFlushed, ib.WCFlushed)
	sequence(t, "order", each(p.a.completions[qp.SendSide], idOf), 1, 2, 3)
	p.a.wantState(ib.QPError)
	p.a.wantEvents()
}

func TestScenario11ReceiverNotReady(t *testing.T) {
	const wait = 1280 * time.Microsecond
	t.Run("rnr_retry 2", func(t *testing.T) {
		p := newPair(t, func(s *setup) { s.attr.RNRRetry = 2 })
		p.a.post(work(1, ib.WRSend, span(0, 8)))
		p.run(time.Second)
		sequence(t, "answers", each(p.sentBy(p.b), syndromeOf), 0x2E, 0x2E, 0x2E)
		sequence(t, "transmissions", each(p.sentBy(p.a), timeOf), 0, wait, 2*wait)
		p.a.wantSends(ib.WCRNRRetryExceeded)
		p.a.wantState(ib.QPError)
		p.b.wantState(ib.QPReadyToSend)
	})
	t.Run("rnr_retry 7", func(t *testing.T) {
		p := newPair(t)
		p.a.post(work(1, ib.WRSend, span(0, 8)))
		p.run(300 * wait)
		p.a.wantCount(qp.RNRNAKsReceived, 301)
		p.b.postRecv(1, span(0, 8))
		p.run(wait)
		p.a.wantSends(ib.WCSuccess)
		p.b.wantRecvs(ib.WCSuccess)
	})
}

func TestScenario12WriteWithoutAccess(t *testing.T) {
	for name, spoil := range map[string]func(*pair, *queue.SendWR){
		"wrong key":        func(_ *pair, w *queue.SendWR) { w.RKey++ },
		"another PD's key": func(_ *pair, w *queue.SendWR) { w.RKey = keyUnknown },
		"no right":         func(_ *pair, w *queue.SendWR) { w.RKey = keyReadOnly },
		"one byte past":    func(p *pair, w *queue.SendWR) { w.RemoteAddr = uint64(base + p.memory - 3*mtu + 1) },
		"one byte before":  func(_ *pair, w *queue.SendWR) { w.RemoteAddr = base - 1 },
		"address wraps":    func(_ *pair, w *queue.SendWR) { w.RemoteAddr = 1<<64 - 1 },
	} {
		t.Run(name, func(t *testing.T) {
			p := newPair(t)
			w := work(1, ib.WRWrite, p.a.fill(span(0, 3*mtu)))
			spoil(p, &w)
			p.a.post(w)
			p.settle()
			sequence(t, "answers", each(p.sentBy(p.b), syndromeOf), 0x62)
			p.b.wantUntouched()
			p.a.wantSends(ib.WCRemoteAccessError)
			p.a.wantState(ib.QPError)
			p.b.wantState(ib.QPError)
		})
	}
}

func TestScenario13InvalidRequests(t *testing.T) {
	for name, edit := range map[string]func(*packet.Burst){
		"READ without remote read": func(b *packet.Burst) { b.Op, b.Length = packet.OpReadRequest, 8 },
		"misaligned atomic":        func(b *packet.Burst) { b.Op, b.Addr, b.Swap = packet.OpFetchAdd, base+4, 1 },
		"middle with no first":     func(b *packet.Burst) { b.First, b.Last, b.Payload = false, false, make([]byte, mtu) },
	} {
		t.Run(name, func(t *testing.T) {
			p := newPair(t, func(s *setup) { s.attr.Access &^= ib.AccessRemoteRead })
			p.deliver(forge(p.a, packet.OpSend, firstPSN, func(b *packet.Burst) {
				b.Addr, b.RKey = base, keyAll
				edit(b)
			}))
			sequence(t, "answers", each(p.emit(p.b), syndromeOf), 0x61)
			p.b.wantState(ib.QPError)
			p.b.wantUntouched()
		})
	}
}

func TestScenario14ZeroLength(t *testing.T) {
	p := newPair(t)
	p.b.postRecv(9)
	p.loseNth(p.b, 1) // The repeated READ has no key either.
	for _, op := range []ib.WROpcode{ib.WRRead, ib.WRWrite, ib.WRWriteImm} {
		p.a.post(queue.SendWR{Opcode: op, Flags: ib.SendSignaled, Immediate: ib.Immediate{1, 2, 3, 4}})
	}
	p.settle()
	sequence(t, "PSNs", each(p.sentBy(p.a), psnOf), 100, 101, 102, 100, 101, 102)
	p.a.wantSends(succeeded(3)...)
	sequence(t, "receive", p.b.completions[qp.RecvSide], queue.Completion{
		ID: 9, Opcode: ib.WCRecvWriteImm, Flags: ib.WCWithImm, Immediate: ib.Immediate{1, 2, 3, 4}, QP: p.b.QPN, Port: 1,
	})
}

func TestScenario15ReadDepthAndFence(t *testing.T) {
	p := newPair(t, func(s *setup) { s.attr.MaxReads = 2 })
	p.b.postRecv(1, span(0, 8))
	for id := range uint64(4) {
		p.a.post(work(id, ib.WRRead, span(0, 8)))
	}
	fenced := work(4, ib.WRSend, span(0, 8))
	fenced.Flags |= ib.SendFence
	p.a.post(fenced)

	const read = packet.OpReadRequest
	var answers []frame
	for _, want := range [][]packet.Op{{read, read}, {read}, {read}, {}, {packet.OpSend}} {
		sent := p.emit(p.a)
		sequence(t, "requests", each(sent, opOf), want...)
		p.deliver(sent...)
		answers = append(answers, p.emit(p.b)...)
		p.deliver(answers[0])
		answers = answers[1:]
	}
	p.a.wantSends(succeeded(5)...)
}

func TestScenario16DatagramHeader(t *testing.T) {
	p := newPair(t, service(ib.UD))
	p.b.postRecv(9, p.b.fill(span(0, 140)))
	p.a.post(work(1, ib.WRSend, p.a.fill(span(40, 100))))
	p.settle()
	sequence(t, "receive", p.b.completions[qp.RecvSide], queue.Completion{
		ID: 9, Opcode: ib.WCRecv, Bytes: 140, QP: p.b.QPN, SourceQP: p.a.QPN, Flags: ib.WCWithGRH, SL: 2, Port: 1,
	})
	sequence(t, "header", p.b.bytes(span(0, 21)), append(make([]byte, 20), 0x45)...)
	p.wantCopied(span(40, 100))
	p.a.wantSends(ib.WCSuccess)
	equal(t, "frames", len(p.log), 1)
}

func TestScenario17DatagramsThatGoNowhere(t *testing.T) {
	p := newPair(t, service(ib.UD))
	p.b.postRecv(1, span(0, 4096))
	stranger := work(1, ib.WRSend, span(0, 8))
	stranger.QKey++
	p.a.post(stranger, work(2, ib.WRSend, span(0, mtu+1)))
	p.settle()
	equal(t, "frames", len(p.log), 1)
	p.a.wantSends(succeeded(2)...)
	p.b.wantCount(qp.DropQKey, 1)

	p.b.modify(ib.QPAttr{QKey: ib.GSIQKey}, ib.AttrQKey)
	p.a.post(work(3, ib.WRSend, span(0, 8)))
	p.settle()
	p.b.wantRecvs()

	// A Q_Key with its top bit set stands for the sender's own.
	p.a.modify(ib.QPAttr{QKey: ib.GSIQKey}, ib.AttrQKey)
	stranger.QKey = 0x80000000
	p.a.post(stranger)
	p.settle()
	p.b.wantRecvs(ib.WCSuccess)
}

func TestScenario18LostUnreliablePacket(t *testing.T) {
	for lost := 1; lost <= 3; lost++ {
		p := newPair(t, service(ib.UC))
		p.loseNth(p.a, lost)
		p.b.postRecv(9, span(4*mtu, 4*mtu))
		p.a.post(work(1, ib.WRSend, p.a.fill(span(0, 3*mtu))), work(2, ib.WRSend, p.a.fill(span(4*mtu, mtu+1))))
		p.run(time.Second)
		p.a.wantSends(succeeded(2)...)
		equal(t, "answers", len(p.sentBy(p.b)), 0)
		sequence(t, "receive", p.b.completions[qp.RecvSide], queue.Completion{ID: 9, Opcode: ib.WCRecv, Bytes: mtu + 1, QP: p.b.QPN, Port: 1})
		p.wantCopied(span(4*mtu, mtu+1))
	}
}

func TestScenario19RefusedTransitions(t *testing.T) {
	toRTR, _ := transition(ib.RC, ib.QPInit, ib.QPReadyToReceive)
	for _, c := range []struct {
		from, to ib.QPState
		mask     ib.QPAttrMask
	}{
		{ib.QPReset, ib.QPReadyToReceive, toRTR.required},
		{ib.QPReset, ib.QPError, 0},
		{ib.QPInit, ib.QPReadyToReceive, toRTR.required &^ ib.AttrMinRNRTimer},
	} {
		p := newPair(t, func(s *setup) { s.state = c.from })
		attr := p.attrFor(p.b, c.to)
		if err := p.b.Modify(&attr, ib.AttrState|c.mask); !errors.Is(err, syscall.EINVAL) {
			t.Errorf("%v to %v: got %v, want EINVAL", c.from, c.to, err)
		}
		p.b.wantState(c.from)
	}
}

func TestScenario20FlushAndReset(t *testing.T) {
	loaded := func() *pair {
		p := newPair(t)
		for id := range uint64(3) {
			p.a.post(queue.SendWR{ID: id, Opcode: ib.WRSend})
		}
		p.a.postRecv(3)
		p.a.postRecv(4)
		p.emit(p.a)
		return p
	}
	p := loaded()
	p.a.moveTo(ib.QPError)
	p.a.wantSends(ib.WCFlushed, ib.WCFlushed, ib.WCFlushed)
	p.a.wantRecvs(ib.WCFlushed, ib.WCFlushed)
	equal(t, "wants a doorbell for receives", p.a.AwaitsReceive(), true)
	p.a.post(queue.SendWR{ID: 5})
	p.a.postRecv(6)
	equal(t, "frames in ERR", len(p.emit(p.a)), 0)
	sequence(t, "order", each(slices.Concat(p.a.completions[:]...), idOf), 0, 1, 2, 5, 3, 4, 6)

	p = loaded()
	p.a.moveTo(ib.QPReset)
	equal(t, "deadline", p.a.Deadline(), 0)
	p.bringUp(p.a, ib.QPReadyToSend)
	p.a.post(work(7, ib.WRWrite, span(0, 8)))
	p.settle()
	p.a.moveTo(ib.QPError)
	sequence(t, "completions", each(slices.Concat(p.a.completions[:]...), idOf), 7)
	p.a.wantSends(ib.WCSuccess)
}

// Raising CQ_ERR falls to the host, which owns the completion queue.
func TestScenario23ReceiveCQOverrun(t *testing.T) {
	for _, kind := range []ib.QPType{ib.RC, ib.UC, ib.UD} {
		p := newPair(t, service(kind))
		p.b.recvRoom = 1
		for id := range uint64(2) {
			p.b.postRecv(id, span(0, 64))
			p.a.post(work(id, ib.WRSend, span(0, 8)))
			p.run(time.Second)
		}
		p.b.wantRecvs(ib.WCSuccess)
		p.b.wantState(ib.QPError)
		p.b.wantEvents(ib.EventQPFatal)
		if kind == ib.RC {
			p.a.wantSends(ib.WCSuccess, ib.WCRetryExceeded)
		}
	}
}

func TestScenario24SilentDrops(t *testing.T) {
	for name, c := range map[string]struct {
		state   ib.QPState
		counter qp.Counter
		edit    func(*packet.Burst)
	}{
		"another source":      {ib.QPReadyToSend, qp.DropStranger, func(b *packet.Burst) { b.Source[15]++ }},
		"another destination": {ib.QPReadyToSend, qp.DropStranger, func(b *packet.Burst) { b.Dest[15]++ }},
		"another service":     {ib.QPReadyToSend, qp.DropOpcode, func(b *packet.Burst) { b.Service = ib.UC }},
		"vendor opcode":       {ib.QPReadyToSend, qp.DropOpcode, func(b *packet.Burst) { b.Op = packet.OpVendor }},
		"another partition":   {ib.QPReadyToSend, qp.DropPKey, func(b *packet.Burst) { b.PKey = 0x8001 }},
		"unasked answer":      {ib.QPReadyToSend, qp.DropStaleResponse, func(b *packet.Burst) { b.Op = packet.OpAck }},
		"request before RTR":  {ib.QPInit, qp.DropState, func(*packet.Burst) {}},
		"request in ERR":      {ib.QPError, qp.DropState, func(*packet.Burst) {}},
		"response before RTS": {ib.QPReadyToReceive, qp.DropState, func(b *packet.Burst) { b.Op = packet.OpAck }},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPair(t, func(s *setup) { s.state = c.state })
			before := p.b.Progress
			p.deliver(forge(p.a, packet.OpWrite, firstPSN, func(b *packet.Burst) {
				b.Addr, b.RKey, b.Length, b.Payload, b.AckRequest = base, keyAll, 4, bytes.Repeat([]byte{1}, 4), true
				c.edit(b)
			}))
			equal(t, "answers", len(p.emit(p.b)), 0)
			equal(t, "progress", p.b.Progress, before)
			p.b.wantCount(c.counter, 1)
			p.b.wantUntouched()
			p.b.wantEvents()
		})
	}
}
