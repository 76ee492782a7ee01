package qp_test

import (
	"testing"
	"time"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/packet"
	"github.com/verbena-rdma/verbena/core/qp"
)

const ms = time.Millisecond

func probing(s *setup) { s.tuning.ProbeAfter = 5 * ms }

func TestProbeRepairsLossesThatNoNAKReveals(t *testing.T) {
	for name, c := range map[string]struct {
		op   ib.WROpcode
		lose func(*pair)
	}{
		"last packet":   {ib.WRWrite, func(p *pair) { p.loseNth(p.a, 3) }},
		"ACK":           {ib.WRWrite, func(p *pair) { p.loseNth(p.b, 1) }},
		"READ request":  {ib.WRRead, func(p *pair) { p.loseNth(p.a, 1) }},
		"last response": {ib.WRRead, func(p *pair) { p.loseNth(p.b, 3) }},
		"NAK": {ib.WRWrite, func(p *pair) {
			p.lose = func(f *frame) bool { return f.at == epoch && f.PSN == firstPSN }
		}},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPair(t, probing, func(s *setup) { s.attr.RetryCount = 0 })
			c.lose(p)
			p.a.post(work(1, c.op, p.a.fill(span(0, 3*mtu))))
			p.run(5*ms - 1)
			p.a.wantSends()
			p.run(1)
			p.a.wantSends(ib.WCSuccess)
			p.a.wantCount(qp.Probes, 1)
			p.a.wantCount(qp.Retries, 0)
			equal(t, "deadline", p.a.Deadline(), 0)
			p.wantCopied(span(0, 3*mtu))
		})
	}
}

func TestProbeRepairsALostRetransmission(t *testing.T) {
	p := newPair(t, probing)
	p.loseNth(p.a, 2, 4)
	p.a.post(work(1, ib.WRWrite, span(0, 3*mtu)))
	p.run(5 * ms)
	sequence(t, "PSNs", each(p.sentBy(p.a), psnOf), 100, 101, 102, 101, 102, 101, 102)
	p.a.wantSends(ib.WCSuccess)
}

func TestProbesBackOffAndLeaveTheTimeoutAlone(t *testing.T) {
	p := newPair(t, probing, func(s *setup) { s.attr.RetryCount = 2 })
	p.mute(p.a)
	p.a.post(work(1, ib.WRWrite, span(0, 8)))
	p.run(3*timeout - 1)
	sequence(t, "transmissions", each(p.log, timeOf), 0, 5*ms, 15*ms, 35*ms, timeout, timeout+40*ms, 2*timeout)
	p.a.wantSends()
	p.run(1)
	p.a.wantSends(ib.WCRetryExceeded)
	p.a.wantCount(qp.Probes, 4)
	p.a.wantCount(qp.Timeouts, 3)
}

func TestProgressRestartsTheProbeWait(t *testing.T) {
	p := newPair(t, probing)
	p.loseNth(p.a, 1, 2, 4)
	for id := range uint64(2) {
		p.a.post(work(id, ib.WRWrite, span(0, 8)))
		p.run(100 * ms)
	}
	sequence(t, "transmissions", each(p.sentBy(p.a), timeOf), 0, 5*ms, 15*ms, 100*ms, 105*ms)
}

func TestProbesComeSoonerOnALinkThatIsQuickAndLossy(t *testing.T) {
	for name, c := range map[string]struct {
		lossy         bool
		answers, want time.Duration
	}{
		"quick and lossy": {true, 0, ms},
		"slow and lossy":  {true, 2 * ms, 4 * ms},
		"quick and clean": {false, 0, 5 * ms},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPair(t, probing, func(s *setup) { s.tuning.MinWindow, s.tuning.MinProbeAfter = 8, ms })
			if c.lossy {
				p.loseNth(p.a, 1)
			}
			p.a.post(work(0, ib.WRWrite, span(0, 2*mtu)))
			p.settle()
			for range 30 {
				p.a.post(work(0, ib.WRWrite, span(0, 8)))
				p.deliver(p.emit(p.a)...)
				p.now = p.now.Add(c.answers)
				p.settle()
			}
			p.a.post(work(0, ib.WRWrite, span(0, 8)))
			p.emit(p.a)
			equal(t, "wait before the probe", time.Duration(p.a.Deadline()-p.now), c.want)
		})
	}
}

func TestRecoveringLastsFromALossToItsRepair(t *testing.T) {
	p := newPair(t, probing, func(s *setup) { s.tuning.MinWindow = 8 })
	want := func(when string, requester, responder bool) {
		t.Helper()
		sequence(t, when, []bool{p.a.Recovering(), p.b.Recovering()}, requester, responder)
	}
	p.loseNth(p.a, 1)
	p.a.post(work(1, ib.WRWrite, span(0, 3*mtu)))
	sent := p.emit(p.a)
	want("before the loss shows", false, false)
	p.deliver(sent...)
	want("at the gap", false, true)
	p.deliver(p.emit(p.b)...)
	sent = p.emit(p.a)
	want("after the NAK", true, true)
	p.deliver(sent...)
	want("with the gap filled", true, false)
	p.settle()
	want("after the ACK", false, false)
	p.a.wantSends(ib.WCSuccess)

	p.a.post(work(2, ib.WRSend, span(0, 8)))
	p.settle()
	p.b.wantCount(qp.RNRNAKsSent, 1)
	want("while a receive is lacking", false, false)
}

func TestNoProbeDuringAnRNRPause(t *testing.T) {
	p := newPair(t, probing, func(s *setup) { s.attr.MinRNRTimer = 24 })
	p.a.post(work(1, ib.WRSend, span(0, 8)))
	p.run(50 * ms)
	sequence(t, "transmissions", each(p.sentBy(p.a), timeOf), 0, 40960*time.Microsecond)
}

func TestTimeoutZeroWaitsForEver(t *testing.T) {
	p := newPair(t, probing, func(s *setup) { s.attr.Timeout = 0 })
	p.mute(p.a)
	p.a.post(work(1, ib.WRWrite, span(0, 8)))
	p.run(time.Hour)
	equal(t, "transmissions", len(p.log), 1)
	p.a.wantSends()
}

func TestTimeoutFloorAndLiteralRetryCount(t *testing.T) {
	p := newPair(t, func(s *setup) { s.attr.Timeout, s.tuning.MinTimeout = 1, ms })
	p.mute(p.a)
	p.a.post(work(1, ib.WRWrite, span(0, 8)))
	p.run(time.Second)
	sequence(t, "transmissions", each(p.log, timeOf), 0, ms, 2*ms, 3*ms, 4*ms, 5*ms, 6*ms, 7*ms)
	p.a.wantSends(ib.WCRetryExceeded)
}

func TestProgressRestoresRetries(t *testing.T) {
	p := newPair(t, func(s *setup) { s.attr.RetryCount, s.attr.RNRRetry = 1, 1 })
	p.loseNth(p.a, 1, 4, 7)
	for id := range uint64(3) {
		p.a.post(work(id, ib.WRSend, span(0, 8)))
		p.run(timeout)
		p.b.postRecv(id, span(0, 8))
		p.run(timeout)
	}
	p.a.wantSends(succeeded(3)...)
	p.a.wantCount(qp.Timeouts, 3)
	p.a.wantCount(qp.RNRNAKsReceived, 3)
}

func TestRepeatedNAKStartsOneRetry(t *testing.T) {
	p := newPair(t)
	p.a.post(work(1, ib.WRWrite, span(0, 3*mtu)))
	p.deliver(p.emit(p.a)[1:]...)
	nak := p.emit(p.b)
	for _, want := range []int{3, 0} {
		p.deliver(nak...)
		equal(t, "packets sent again", len(p.emit(p.a)), want)
	}
}

func TestBurstsThatOverlapWhatHasArrived(t *testing.T) {
	for _, op := range []ib.WROpcode{ib.WRSend, ib.WRRead} {
		p := newPair(t, wholeBursts)
		source := p.a
		if op == ib.WRRead {
			source = p.b
		}
		p.b.postRecv(1, span(0, 3*mtu))
		p.a.post(work(1, op, source.fill(span(0, 3*mtu))))
		if op == ib.WRRead {
			p.deliver(p.emit(p.a)...)
		}
		whole := p.emit(source)[0]
		p.deliver(frame{Burst: whole.Packet(ib.PSN24, 0), from: source}, whole)
		p.settle()
		p.a.wantSends(ib.WCSuccess)
		p.wantCopied(span(0, 3*mtu))
	}
}

func TestPromptRetry(t *testing.T) {
	for _, prompt := range []bool{true, false} {
		p := newPair(t, func(s *setup) { s.tuning.PromptRetry = prompt })
		p.a.post(work(1, ib.WRSend, span(0, 8)))
		p.settle()
		equal(t, "wants a doorbell for receives", p.b.AwaitsReceive(), prompt)
		p.b.postRecv(1, span(0, 8))
		p.settle()
		equal(t, "completed without waiting", len(p.a.completions[qp.SendSide]) == 1, prompt)
		equal(t, "still wants a doorbell", p.b.AwaitsReceive(), false)
		p.run(2 * ms)
		p.a.wantSends(ib.WCSuccess)
	}
}

func TestWriteNeedsItsReceiveOnlyForTheLastPacket(t *testing.T) {
	p := newPair(t, wholeBursts)
	p.a.post(work(1, ib.WRWriteImm, p.a.fill(span(0, 3*mtu))))
	p.settle()
	p.b.postRecv(1)
	p.run(2 * ms)
	sequence(t, "bursts", each(p.sentBy(p.a), psnOf), 100, 102)
	p.b.wantRecvs(ib.WCSuccess)
	equal(t, "bytes", p.b.completions[qp.RecvSide][0].Bytes, 3*mtu)
	p.wantCopied(span(0, 3*mtu))
}

func TestLongReadIsAskedForInSegments(t *testing.T) {
	p := newPair(t, func(s *setup) { s.memory = 200 * mtu })
	p.loseNth(p.b, 70)
	p.a.post(work(1, ib.WRRead, p.b.fill(span(0, 200*mtu-1))))
	first := p.emit(p.a)
	sequence(t, "requests that fit the window", each(first, psnOf), 100, 164)
	p.deliver(first...)
	p.settle()
	// The repeated request ends where the original did.
	sequence(t, "PSNs", each(p.sentBy(p.a), psnOf), 100, 164, 169, 228, 292)
	sequence(t, "lengths", each(p.sentBy(p.a), func(f frame) uint32 { return f.Length }), 64*mtu, 64*mtu, 59*mtu, 64*mtu, 8*mtu-1)
	p.a.wantSends(ib.WCSuccess)
	p.wantCopied(span(0, 200*mtu))
}

func TestDuplicateReadMustLieInsideItsOriginal(t *testing.T) {
	p := newPair(t)
	p.a.post(work(1, ib.WRRead, span(0, 2*mtu)))
	p.settle()
	for _, edit := range []func(*frame){
		func(f *frame) { f.Length++ },
		func(f *frame) { f.Addr++ },
		func(f *frame) { f.PSN-- },
		func(f *frame) { f.RKey = keyReadOnly },
		func(f *frame) { f.Op = packet.OpFetchAdd },
	} {
		f := p.log[0]
		edit(&f)
		p.deliver(f)
	}
	equal(t, "answers", len(p.emit(p.b)), 0)
	p.b.wantCount(qp.DropForgottenRequest, 5)
	p.deliver(p.log[0])
	equal(t, "answers to a true duplicate", len(p.emit(p.b)), 2)
}

func TestWindowHalvesOnLossAndGrowsBack(t *testing.T) {
	for name, option := range map[string]option{"timeouts": func(*setup) {}, "probes": probing} {
		t.Run(name, func(t *testing.T) {
			p := newPair(t, option, func(s *setup) { s.memory, s.tuning.Window, s.tuning.MinWindow = 200*mtu, 10, 3 })
			p.a.post(work(1, ib.WRWrite, span(0, 200*mtu)))
			var flights []int
			for range 3 {
				flights = append(flights, len(p.emit(p.a)))
				p.now = p.a.Deadline()
				p.a.Expire(p.now)
			}
			for range 10 {
				sent := p.emit(p.a)
				flights = append(flights, len(sent))
				p.deliver(sent...)
				p.deliver(p.emit(p.b)...)
			}
			sequence(t, "packets in flight", flights, 10, 5, 3, 3, 4, 5, 6, 7, 8, 9, 10, 10, 10)
		})
	}
}

func TestOnlySilenceShrinksTheWindowBelowTheGapWindow(t *testing.T) {
	p := newPair(t, func(s *setup) { s.tuning.Window, s.tuning.GapWindow, s.tuning.MinWindow = 16, 12, 2 })
	p.a.post(work(1, ib.WRWrite, span(0, 64*mtu)))
	var flights []int
	for range 2 {
		sent := p.emit(p.a)
		flights = append(flights, len(sent))
		p.deliver(sent[0])
		p.deliver(sent[2:]...)
		p.deliver(p.emit(p.b)...)
	}
	for range 2 {
		flights = append(flights, len(p.emit(p.a)))
		p.now = p.a.Deadline()
		p.a.Expire(p.now)
	}
	sequence(t, "packets in flight", flights, 16, 12, 12, 6)
}

func TestLossNeverWidensTheWindow(t *testing.T) {
	for _, floor := range []int{0, 16} {
		p := newPair(t, func(s *setup) { s.tuning.Window, s.tuning.MinWindow = 4, floor })
		p.mute(p.a)
		p.a.post(work(1, ib.WRWrite, span(0, 32*mtu)))
		p.run(timeout)
		equal(t, "packets in two flights", len(p.log), 8)
	}
}
