package qp_test

import (
	"bytes"
	"encoding/binary"
	"testing"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/packet"
	"github.com/verbena-rdma/verbena/core/qp"
)

// action is the byte before each packet of a fuzzer's script.
type action byte

const (
	thenSend action = 1 << iota
	thenExpire
	thenCrash
	thenScribble
)

const fuzzMemory = 2048

// busyPair returns a pair with work of every kind posted at both ends.
func busyPair(t testing.TB, choice uint8) *pair {
	kind := ib.RC + ib.QPType(choice%3)
	p := newPair(t, service(kind), probing, func(s *setup) {
		s.memory, s.attr.PathMTU, s.tuning.PromptRetry, s.tuning.AckInterval = fuzzMemory, ib.MTU256, true, 1
	})
	ops := map[ib.QPType][]ib.WROpcode{
		ib.RC: {ib.WRWrite, ib.WRRead, ib.WRSend, ib.WRFetchAdd, ib.WRWriteImm, ib.WRCompareSwap},
		ib.UC: {ib.WRWrite, ib.WRSend, ib.WRWriteImm},
		ib.UD: {ib.WRSend, ib.WRSendImm},
	}[kind]
	for _, n := range p.nodes() {
		n.giveWindow(ib.WindowType2)
		if kind == ib.RC {
			bind := binding(ib.AccessRemote)
			bind.Bind.Length = fuzzMemory - mtu
			n.post(bind, atomicWrite(8, "12345678"), viaWindow(ib.WRRead, span(mtu, 300)), invalidation(ib.WRSendInvalidate, keySpare))
			n.postRecv(9, span(0, 8))
		}
		for i, op := range ops {
			n.post(work(uint64(i), op, span(0, 520>>(2*(kind/ib.UD)))))
			n.postRecv(uint64(i), span(0, 300), span(fuzzMemory-300, 300))
		}
	}
	return p
}

// FuzzReceive relies on the host as well, which ends the test at any access
// that a region does not allow.
func FuzzReceive(f *testing.F) {
	for choice := range uint8(3) {
		p := busyPair(f, choice)
		p.settle()
		for _, then := range []action{0, thenSend, thenSend | thenExpire, thenCrash, thenScribble | thenCrash | thenSend} {
			var script []byte
			for _, sent := range p.sentBy(p.b) {
				encoded, _ := packet.Append(nil, &sent.Burst)
				script = append(binary.BigEndian.AppendUint16(append(script, byte(then)), uint16(len(encoded))), encoded...)
			}
			f.Add(choice, script)
		}
	}
	f.Fuzz(func(t *testing.T, choice uint8, script []byte) {
		p := busyPair(t, choice)
		p.emit(p.a)
		for len(script) >= 3 {
			then, size := action(script[0]), min(int(binary.BigEndian.Uint16(script[1:])), len(script)-3)
			data := script[3:][:size]
			script = script[3+size:]

			arrival := frame{from: p.b, Burst: packet.Burst{Route: packet.Route{Source: p.b.gid, Dest: p.a.gid}}}
			if packet.Decode(data, &arrival.Burst) == nil {
				p.deliver(arrival)
			}
			then.apply(p, data)
		}
		thenSend.apply(p, nil)
		guards := append(bytes.Clone(p.a.memory[:base]), p.a.memory[base+fuzzMemory:]...)
		equal(t, "untouched guard bytes", bytes.Count(guards, []byte{0}), 2*guardBytes)
	})
}

func (then action) apply(p *pair, data []byte) {
	if then&thenScribble != 0 && len(data) > 2 {
		copy(p.a.rings[binary.BigEndian.Uint16(data)%4096:], data[2:])
	}
	if then&thenCrash != 0 {
		p.a.crash()
	}
	if then&thenExpire != 0 {
		p.now = max(p.now, p.a.Deadline())
		p.a.Expire(p.now)
		p.a.commit()
	}
	if then&thenSend == 0 {
		return
	}
	// However much has arrived, only a bounded backlog may have been kept:
	// the replies, one acknowledgement, and the packets of a full send ring.
	limit := qp.MaxReadDepth + 2 + int(capacity.SendWRs)*3*fuzzMemory/256
	if p.service == ib.RC {
		limit = qp.MaxReadDepth + 2 + p.tuning.Window
	}
	for b := new(packet.Burst); p.a.Next(p.now, b); p.a.Sent() {
		if limit--; limit < 0 {
			p.t.Fatal("the backlog has no bound")
		}
	}
	p.a.commit()
}

func TestFloodOfReadsIsRefusedNotQueued(t *testing.T) {
	p := newPair(t)
	for i := range ib.PSN(1000) {
		p.deliver(forge(p.a, packet.OpReadRequest, firstPSN+i, func(*packet.Burst) {}))
	}
	answers := p.emit(p.b)
	equal(t, "answers", len(answers), qp.MaxReadDepth+2)
	equal(t, "last answer", answers[len(answers)-1].Syndrome, packet.NakInvalidRequest)
}
