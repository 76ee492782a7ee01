package qp_test

import (
	"testing"

	"github.com/verbena-rdma/verbena/core/ib"
)

func TestRetractedRequestFailsInItsTurn(t *testing.T) {
	p := newPair(t)
	p.a.post(work(1, ib.WRRead, span(0, 8)), work(2, ib.WRWrite, p.a.fill(span(8, 8))), work(3, ib.WRWrite, span(8, 8)))
	made := p.take(p.a, 3)
	p.deliver(made[0])
	p.a.Retract(&made[1].Burst, errUnmapped)
	p.a.Sent()
	p.settle()
	p.a.wantSends(ib.WCSuccess, ib.WCLocalProtectionError, ib.WCFlushed)
	equal(t, "cause", p.a.failure, errUnmapped)
	p.b.wantUntouched()
}

func TestRetractedResponseRefusesTheRead(t *testing.T) {
	p := newPair(t)
	p.a.post(work(1, ib.WRRead, span(0, 8)), work(2, ib.WRRead, span(0, 8)), work(3, ib.WRRead, span(0, 8)))
	p.deliver(p.emit(p.a)...)
	made := p.take(p.b, 3)
	p.deliver(made[0])
	p.b.Retract(&made[1].Burst, errUnmapped)
	p.b.Sent()
	p.settle()
	p.a.wantSends(ib.WCSuccess, ib.WCRemoteAccessError, ib.WCFlushed)
	p.b.wantEvents(ib.EventQPAccessError)
}

// The first transmission can still be acknowledged, before or after a second
// is retracted. The queue pair then lives, and so must its count of READs.
func TestRetractedRetransmissionThatWasNotNeeded(t *testing.T) {
	for _, ackFirst := range []bool{false, true} {
		p := newPair(t, func(s *setup) { s.attr.MaxReads = 1 })
		p.a.post(work(1, ib.WRWrite, span(0, 8)))
		p.deliver(p.emit(p.a)...)
		ack := p.emit(p.b)
		p.now = p.a.Deadline()
		p.a.Expire(p.now)
		p.a.post(work(2, ib.WRRead, span(0, 8)))
		made := p.take(p.a, 2)
		if ackFirst {
			p.deliver(ack...)
		}
		p.a.Retract(&made[0].Burst, errUnmapped)
		p.deliver(ack...)
		p.settle()
		p.a.wantSends(succeeded(2)...)
	}
}
