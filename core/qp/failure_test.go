package qp_test

import (
	"slices"
	"testing"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/packet"
	"github.com/verbena-rdma/verbena/core/qp"
	"github.com/verbena-rdma/verbena/core/queue"
)

// refusalCase is a request that the responder must refuse.
type refusalCase struct {
	op     ib.WROpcode
	length int
	attr   func(*ib.QPAttr)
	// recv is the posted receive, if it is not a good one.
	recv []ib.SGE
	// tamper changes the request's packets on their way.
	tamper func(*pair, *frame)

	nak packet.Syndrome
	// Either the receive reports the failure, or it is flushed and event does.
	responder ib.WCStatus
	event     ib.AsyncEvent
}

func without(right ib.Access) func(*ib.QPAttr) { return func(a *ib.QPAttr) { a.Access &^= right } }

func naming(key ib.Key) func(*pair, *frame) { return func(_ *pair, f *frame) { f.RKey = key } }

func unmapping(p *pair, _ *frame) { p.b.unmapped = true }

func refusalCases() map[string]refusalCase {
	invalid := func(c refusalCase) refusalCase {
		c.nak, c.event = 0x61, ib.EventQPRequestError
		return c
	}
	denied := func(op ib.WROpcode, tamper func(*pair, *frame)) refusalCase {
		return refusalCase{op: op, length: 8, tamper: tamper, nak: 0x62, event: ib.EventQPAccessError}
	}
	badRecv := func(list ...ib.SGE) refusalCase {
		return refusalCase{op: ib.WRSend, length: 8, recv: list, nak: 0x63, responder: ib.WCLocalProtectionError}
	}
	lastBecomes := func(op packet.Op) func(*pair, *frame) {
		return func(_ *pair, f *frame) {
			if f.Last {
				f.Op = op
			}
		}
	}
	noDepth := func(a *ib.QPAttr) { a.MaxServedReads = 0 }
	pastEnd := func(p *pair, f *frame) { f.Addr = uint64(base + p.memory) }
	return map[string]refusalCase{
		"first inside a message": invalid(refusalCase{op: ib.WRWrite, length: 2 * mtu, tamper: func(_ *pair, f *frame) { f.First = true }}),
		"READ inside a WRITE":    invalid(refusalCase{op: ib.WRWrite, length: 2 * mtu, tamper: lastBecomes(packet.OpReadRequest)}),
		"WRITE ends a SEND": invalid(refusalCase{
			op: ib.WRSend, length: 2 * mtu, tamper: lastBecomes(packet.OpWrite), responder: ib.WCRemoteInvalidRequest,
		}),
		"QP without remote write":  invalid(refusalCase{op: ib.WRWrite, attr: without(ib.AccessRemoteWrite)}),
		"QP without remote read":   invalid(refusalCase{op: ib.WRRead, attr: without(ib.AccessRemoteRead)}),
		"QP without remote atomic": invalid(refusalCase{op: ib.WRCompareSwap, length: 8, attr: without(ib.AccessRemoteAtomic)}),
		"misaligned atomic":        invalid(refusalCase{op: ib.WRFetchAdd, length: 8, tamper: func(_ *pair, f *frame) { f.Addr++ }}),
		"READ at depth 0":          invalid(refusalCase{op: ib.WRRead, length: 8, attr: noDepth}),
		"atomic at depth 0":        invalid(refusalCase{op: ib.WRFetchAdd, length: 8, attr: noDepth}),
		"WRITE too short":          invalid(refusalCase{op: ib.WRWrite, length: 8, tamper: func(_ *pair, f *frame) { f.Length++ }}),
		"WRITE too long":           invalid(refusalCase{op: ib.WRWrite, length: 8, tamper: func(_ *pair, f *frame) { f.Length-- }}),
		"WRITE packet under the MTU": invalid(refusalCase{
			op: ib.WRWrite, length: 2 * mtu, tamper: func(_ *pair, f *frame) { f.Payload = f.Payload[4:] },
		}),
		"SEND longer than the receive": invalid(refusalCase{
			op: ib.WRSend, length: 2*mtu + 1, recv: []ib.SGE{span(0, mtu), span(mtu, mtu)}, responder: ib.WCLocalLengthError,
		}),
		"SEND invalidates a bad key": invalid(refusalCase{
			op: ib.WRSend, length: 8, tamper: func(_ *pair, f *frame) { f.HasInvalidate = true }, responder: ib.WCRemoteInvalidRequest,
		}),

		"READ with a bad key":           denied(ib.WRRead, naming(keyUnknown)),
		"READ without the right":        denied(ib.WRRead, naming(keyLocal)),
		"READ out of range":             denied(ib.WRRead, pastEnd),
		"READ of unmapped pages":        denied(ib.WRRead, unmapping),
		"WRITE with a bad key":          denied(ib.WRWrite, naming(keyUnknown)),
		"WRITE to unmapped pages":       denied(ib.WRWrite, unmapping),
		"atomic with a bad key":         denied(ib.WRFetchAdd, naming(keyUnknown)),
		"atomic without the right":      denied(ib.WRFetchAdd, naming(keyReadOnly)),
		"atomic out of range":           denied(ib.WRFetchAdd, pastEnd),
		"atomic on unmapped pages":      denied(ib.WRFetchAdd, unmapping),
		"bad WRITE with a receive":      {op: ib.WRWriteImm, length: 8, tamper: naming(keyLocal), nak: 0x62, responder: ib.WCLocalAccessError},
		"long bad WRITE with a receive": {op: ib.WRWriteImm, length: 3 * mtu, tamper: naming(keyLocal), nak: 0x62, event: ib.EventQPAccessError},
		"receive with a bad key":        badRecv(withKey(span(0, 8), keyUnknown)),
		"receive without the right":     badRecv(withKey(span(0, 8), keyReadOnly)),
		"receive out of range":          badRecv(span(-1, 8)),
		"receive with a long list":      {op: ib.WRSend, length: 8, recv: slices.Repeat([]ib.SGE{span(0, 2)}, 4), nak: 0x63, responder: ib.WCLocalQPError},
	}
}

func TestResponderRefusals(t *testing.T) {
	requester := map[packet.Syndrome]ib.WCStatus{
		0x61: ib.WCRemoteInvalidRequest, 0x62: ib.WCRemoteAccessError, 0x63: ib.WCRemoteOperationError,
	}
	for name, c := range refusalCases() {
		t.Run(name, func(t *testing.T) {
			p := newPair(t, func(s *setup) {
				if c.attr != nil {
					c.attr(&s.attr)
				}
			})
			if c.recv == nil {
				c.recv = []ib.SGE{span(0, 4*mtu)}
			}
			p.b.postRecv(1, c.recv...)
			p.a.post(work(1, c.op, span(0, c.length)), work(2, ib.WRWrite, span(0, 0)))
			for _, f := range p.emit(p.a) {
				if c.tamper != nil && f.PSN < firstPSN+ib.PSN(packet.Count(c.length, mtu)) {
					c.tamper(p, &f)
				}
				p.deliver(f)
			}
			p.settle()
			sequence(t, "answers", each(p.sentBy(p.b), syndromeOf), c.nak)
			p.a.wantSends(requester[c.nak], ib.WCFlushed)
			p.a.wantState(ib.QPError)
			p.a.wantEvents()
			p.b.wantState(ib.QPError)
			if c.responder == ib.WCSuccess {
				p.b.wantRecvs(ib.WCFlushed)
				p.b.wantEvents(c.event)
			} else {
				p.b.wantRecvs(c.responder)
				p.b.wantEvents()
			}
		})
	}
}

func TestLocalErrorsWaitForEarlierWork(t *testing.T) {
	good, unknown, outside := span(0, 8), withKey(span(0, 8), keyUnknown), span(-1, 8)
	for name, c := range map[string]struct {
		request queue.SendWR
		want    ib.WCStatus
	}{
		"bad L_Key":              {work(2, ib.WRSend, unknown), ib.WCLocalProtectionError},
		"SGE leaves its region":  {work(2, ib.WRSend, outside), ib.WCLocalProtectionError},
		"bad end of a long list": {queue.SendWR{Opcode: ib.WRSend, SGEs: []ib.SGE{span(0, 64<<10), outside}}, ib.WCLocalProtectionError},
		"READ into a bad key":    {work(2, ib.WRRead, unknown), ib.WCLocalProtectionError},
		"READ into read-only":    {work(2, ib.WRRead, withKey(good, keyReadOnly)), ib.WCLocalProtectionError},
		"atomic into a bad key":  {work(2, ib.WRFetchAdd, unknown), ib.WCLocalProtectionError},
		"short atomic result":    {work(2, ib.WRFetchAdd, span(0, 7)), ib.WCLocalLengthError},
		"message over the limit": {work(2, ib.WRWrite, span(0, 8<<20+1)), ib.WCLocalLengthError},
		"local invalidate":       {work(2, ib.WRFetchAdd+1, good), ib.WCBindError},
		"inline READ":            {queue.SendWR{Opcode: ib.WRRead, Flags: ib.SendInline}, ib.WCLocalQPError},
		"list over the limit":    {queue.SendWR{Opcode: ib.WRSend, SGEs: []ib.SGE{good, good, good, good}}, ib.WCLocalQPError},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPair(t)
			c.request.Flags &^= ib.SendSignaled
			p.a.post(work(1, ib.WRWrite, good), c.request, work(3, ib.WRWrite, good))
			p.settle()
			p.a.wantSends(ib.WCSuccess, c.want, ib.WCFlushed)
			p.a.wantState(ib.QPError)
			p.a.wantCount(qp.ErrorCompletions, 1)
			p.b.wantState(ib.QPReadyToSend)
			p.b.wantCount(qp.RNRNAKsSent, 0) // No part of a doomed SEND has left.
		})
	}
}

func TestRequestsThatTheQueuePairCannotMake(t *testing.T) {
	noHandle := work(1, ib.WRSend, span(0, 8))
	noHandle.Address++
	for _, c := range []struct {
		option  option
		request queue.SendWR
	}{
		{service(ib.UC), work(1, ib.WRRead, span(0, 8))},
		{service(ib.UC), work(1, ib.WRFetchAdd, span(0, 8))},
		{service(ib.UD), work(1, ib.WRWrite, span(0, 8))},
		{service(ib.UD), noHandle},
		{func(s *setup) { s.attr.MaxReads = 0 }, work(1, ib.WRRead, span(0, 8))},
	} {
		p := newPair(t, c.option)
		p.a.post(c.request)
		equal(t, "frames", len(p.emit(p.a)), 0)
		p.a.wantSends(ib.WCLocalQPError)
		if p.service == ib.RC {
			p.a.wantState(ib.QPError)
		} else {
			p.a.wantState(ib.QPSendError)
		}
	}
}

func TestAnUnreliableQueuePairReceivesInSQEAndSendsAgainAfterIt(t *testing.T) {
	for _, kind := range []ib.QPType{ib.UC, ib.UD} {
		p := newPair(t, service(kind))
		good := work(1, ib.WRSend, span(0, 8))
		p.a.postRecv(1, span(100, 100))
		p.b.postRecv(1, span(100, 100))
		p.do(p.a, work(1, ib.WRSend, withKey(span(0, 8), keyUnknown)), good)
		p.a.crash()
		p.do(p.a, good)
		p.do(p.b, good)
		p.a.wantState(ib.QPSendError)
		p.a.wantRecvs(ib.WCSuccess)
		p.b.wantRecvs()

		p.a.modify(ib.QPAttr{State: ib.QPReadyToSend}, ib.AttrState)
		p.do(p.a, good)
		p.a.wantSends(ib.WCLocalProtectionError, ib.WCFlushed, ib.WCFlushed, ib.WCSuccess)
		p.b.wantRecvs(ib.WCSuccess)
	}
}

func TestResponsesThatDoNotFit(t *testing.T) {
	for name, c := range map[string]struct {
		op   ib.WROpcode
		edit func(*packet.Burst)
	}{
		"short READ response":     {ib.WRRead, func(b *packet.Burst) { b.Payload = b.Payload[:4] }},
		"long READ response":      {ib.WRRead, func(b *packet.Burst) { b.Payload = make([]byte, 12) }},
		"atomic answer to a READ": {ib.WRRead, func(b *packet.Burst) { b.Op = packet.OpAtomicAck }},
		"data for an atomic":      {ib.WRFetchAdd, func(*packet.Burst) {}},
		"data for a WRITE":        {ib.WRWrite, func(*packet.Burst) {}},
		"reserved NAK":            {ib.WRWrite, func(b *packet.Burst) { b.Op, b.Syndrome = packet.OpAck, 0x7F }},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPair(t)
			p.a.post(work(1, c.op, span(0, 8)))
			p.emit(p.a)
			p.deliver(forge(p.b, packet.OpReadResponse, firstPSN, func(b *packet.Burst) {
				b.Payload, b.Original = []byte("response"), 1
				c.edit(b)
			}))
			p.a.wantSends(ib.WCBadResponse)
			p.a.wantUntouched()
		})
	}
}

func TestEarlierReadsAreAnsweredBeforeARefusal(t *testing.T) {
	p := newPair(t)
	bad := work(2, ib.WRWrite, span(0, 8))
	bad.RKey = keyUnknown
	p.a.post(work(1, ib.WRRead, p.b.fill(span(0, 3*mtu))), bad)
	p.settle()
	p.a.wantSends(ib.WCSuccess, ib.WCRemoteAccessError)
	p.wantCopied(span(0, 3*mtu))
}

func TestRefusalIsSentOnceToAHostThatBatches(t *testing.T) {
	p := newPair(t)
	p.deliver(forge(p.a, packet.OpSend, firstPSN, func(b *packet.Burst) { b.First = false }))
	var b packet.Burst
	sequence(t, "bursts", []bool{p.b.Next(p.now, &b), p.b.Next(p.now, &b)}, true, false)
	p.b.wantState(ib.QPReadyToSend)
	p.b.Sent()
	p.b.wantState(ib.QPError)
}

func TestDatagramCompletesOnlyOnceItHasLeft(t *testing.T) {
	p := newPair(t, service(ib.UD))
	p.a.post(work(1, ib.WRSend, span(0, 8)), work(2, ib.WRSend, span(0, mtu+1)))
	var b packet.Burst
	sequence(t, "bursts", []bool{p.a.Next(p.now, &b), p.a.Next(p.now, &b)}, true, false)
	p.a.commit()
	p.a.wantSends()
	p.a.Sent()
	p.settle()
	p.a.wantSends(succeeded(2)...)
}

func TestRegionGoesInTheMiddleOfARead(t *testing.T) {
	p := newPair(t, func(s *setup) { s.tuning.BurstBytes = mtu })
	p.a.post(work(1, ib.WRRead, span(0, 3*mtu)))
	p.deliver(p.emit(p.a)...)
	var b packet.Burst
	equal(t, "a response", p.b.Next(p.now, &b), true)
	p.deliver(p.frames(p.b, &b)...)
	delete(p.b.regions, keyAll)
	p.settle()
	p.a.wantSends(ib.WCRemoteAccessError)
	p.b.wantEvents(ib.EventQPAccessError)
}

func TestUnreliableReceivers(t *testing.T) {
	for _, kind := range []ib.QPType{ib.UC, ib.UD} {
		p := newPair(t, service(kind))
		send := func(length int) {
			p.a.post(work(1, ib.WRSend, span(0, length)))
			p.settle()
		}
		p.deliver(forge(p.a, packet.OpReadRequest, firstPSN, func(b *packet.Burst) {
			b.Source, b.Dest, b.QKey = p.a.gid, p.b.gid, qkey
		}))
		p.b.wantCount(qp.DropOpcode, 1)
		send(8)
		p.b.wantCount(qp.DropNoReceive, 1)
		p.b.postRecv(1, span(0, 64))
		send(65)
		p.b.wantRecvs()
		send(24)
		p.b.wantRecvs(ib.WCSuccess)
		// Only the program's own mistake may fail the queue pair.
		p.b.postRecv(2, withKey(span(0, 64), keyUnknown))
		send(8)
		p.b.wantRecvs(ib.WCSuccess, ib.WCLocalProtectionError)
		p.b.wantState(ib.QPError)
		equal(t, "answers", len(p.sentBy(p.b)), 0)
	}
}

func TestFailIsReportedOnce(t *testing.T) {
	p := newPair(t, func(s *setup) { s.state = ib.QPReset })
	p.a.postRecv(1)
	for _, n := range []*node{p.a, p.a, p.b} {
		n.Fail(errUnmapped)
		n.commit()
	}
	equal(t, "cause", p.a.failure, errUnmapped)
	p.a.wantEvents(ib.EventQPFatal)
	p.a.wantRecvs(ib.WCFlushed)
	p.b.wantState(ib.QPReset)
	p.b.wantEvents()
}
