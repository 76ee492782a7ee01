package qp_test

import (
	"slices"
	"testing"
	"time"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/packet"
	"github.com/verbena-rdma/verbena/core/qp"
	"github.com/verbena-rdma/verbena/core/queue"
)

// share has the second node of each pair draw on one queue.
func share(t *testing.T, limit uint32, pairs ...*pair) *qp.SharedQueue {
	shape := queue.RecvShape(capacity)
	ring, err := queue.OpenRecv(make([]byte, shape.Size()), shape)
	equal(t, "opening the ring", err, nil)
	shared := &qp.SharedQueue{Ring: ring, Progress: qp.SharedProgress{Limit: limit}}
	for _, p := range pairs {
		p.b.Shared, p.b.Taken = shared, new(qp.Taken)
		p.b.commit()
	}
	return shared
}

func postShared(shared *qp.SharedQueue, id uint64, list ...ib.SGE) {
	at, _ := shared.Ring.Producer()
	shared.Ring.Write(at, &queue.RecvWR{ID: id, SGEs: list})
	shared.Ring.SetProducer(shared.Ring.Next(at))
}

func (n *node) wantRecvIDs(want ...uint64) {
	n.t.Helper()
	sequence(n.t, "completed receives", each(n.completions[qp.RecvSide], idOf), want...)
}

func TestScenario21SharedQueueLimit(t *testing.T) {
	p := newPair(t)
	shared := share(t, 3, p)
	for id := range uint64(5) {
		postShared(shared, id, span(0, 8))
	}
	for message, events := range []int{0, 0, 1, 1, 1, 1} {
		p.a.post(work(uint64(message), ib.WRSend, span(0, 8)))
		p.settle()
		p.b.wantEvents(slices.Repeat([]ib.AsyncEvent{ib.EventSRQLimit}, events)...)
	}
	equal(t, "limit", shared.Progress.Limit, 0)
	p.b.wantRecvIDs(0, 1, 2, 3, 4)
	equal(t, "sixth answer", p.sentBy(p.b)[5].Syndrome.Kind(), packet.SyndromeRNR)
}

func TestSharedReceivesFinishInAnyOrderAndSurviveACrash(t *testing.T) {
	slow, quick := newPair(t), newPair(t)
	shared := share(t, 0, slow, quick)
	postShared(shared, 1, span(0, mtu+1), span(mtu+1, 2*mtu-1))
	postShared(shared, 2, span(0, 8))
	slow.a.post(work(1, ib.WRSend, slow.a.fill(span(0, 3*mtu))))
	frames := slow.emit(slow.a)
	slow.deliver(frames[0])
	slow.b.crash()

	quick.a.post(work(1, ib.WRSend, quick.a.fill(span(0, 8))))
	quick.settle()
	quick.b.wantRecvIDs(2)
	// The program uses the first receive's slot again.
	for id := range uint64(shared.Ring.Capacity()) {
		postShared(shared, 100+id, span(8*mtu, 8))
	}
	slow.deliver(frames[1:]...)
	slow.b.wantRecvIDs(1)
	slow.wantCopied(span(0, 3*mtu))
}

func TestFailedQueuePairFlushesOnlyTheSharedReceiveThatItHolds(t *testing.T) {
	for _, holds := range []bool{false, true} {
		p := newPair(t)
		shared := share(t, 0, p)
		postShared(shared, 1, span(0, 2*mtu))
		postShared(shared, 2, span(0, 2*mtu))
		var flushed []ib.WCStatus
		if holds {
			p.a.post(work(1, ib.WRSend, span(0, 2*mtu)))
			p.deliver(p.emit(p.a)[0])
			flushed = []ib.WCStatus{ib.WCFlushed}
		}
		p.b.moveTo(ib.QPError)
		p.b.moveTo(ib.QPError)
		p.b.crash()
		p.settle()
		p.b.wantRecvs(flushed...)
		p.b.wantEvents(ib.EventLastWQE)
		equal(t, "receives taken", int(shared.Progress.Index), len(flushed))
	}
}

func TestBadSharedReceiveFailsOneQueuePair(t *testing.T) {
	bad, good := newPair(t), newPair(t)
	shared := share(t, 0, bad, good)
	postShared(shared, 1, withKey(span(0, 8), keyUnknown))
	postShared(shared, 2, span(0, 8))
	for _, p := range []*pair{bad, good} {
		p.a.post(work(1, ib.WRSend, span(0, 8)))
		p.settle()
	}
	bad.b.wantRecvs(ib.WCLocalProtectionError)
	bad.b.wantEvents(ib.EventLastWQE)
	good.b.wantRecvIDs(2)
}

func TestLosingTheRaceForASharedReceiveCostsNoRetry(t *testing.T) {
	eager := func(s *setup) { s.tuning.PromptRetry, s.attr.RNRRetry, s.attr.MinRNRTimer = true, 1, 0 }
	loser, winner := newPair(t, eager), newPair(t)
	shared := share(t, 0, loser, winner)
	loser.a.post(work(1, ib.WRSend, span(0, 8)))
	loser.settle()
	for id := range uint64(5) {
		postShared(shared, id, span(0, 8))
		loser.deliver(loser.emit(loser.b)...)
		winner.a.post(work(id, ib.WRSend, span(0, 8)))
		winner.settle()
		loser.run(time.Millisecond)
	}
	loser.b.wantCount(qp.RNRNAKsSent, 6)
	postShared(shared, 9, span(0, 8))
	loser.settle()
	loser.a.wantSends(ib.WCSuccess)
}

func TestDatagramsTakeSharedReceives(t *testing.T) {
	p := newPair(t, service(ib.UD))
	postShared(share(t, 0, p), 7, span(0, 200))
	p.a.post(work(1, ib.WRSend, span(0, 100)), work(2, ib.WRSend, span(0, 100)))
	p.settle()
	p.b.wantRecvIDs(7)
	p.b.wantCount(qp.DropNoReceive, 1)
	const ipv4 = 2
	equal(t, "network type in place of the service level", p.b.completions[qp.RecvSide][0].SL, ipv4)
}
