package qp_test

import (
	"testing"
	"time"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/packet"
	"github.com/verbena-rdma/verbena/core/qp"
)

// sharing returns pairs whose requesters draw on one window, and each have 200 packets to move.
func sharing(t *testing.T, count int, op ib.WROpcode) (window *qp.PeerWindow, pairs []*pair) {
	const packets = 200
	for range count {
		p := newPair(t, func(s *setup) {
			s.memory = packets * mtu
			s.tuning.Window, s.tuning.MinWindow, s.tuning.ProbeAfter = 128, 8, 10*time.Millisecond
		})
		if window == nil {
			window = qp.NewPeerWindow(&p.a.Profile.Tuning)
		}
		window.Join(&p.a.QP)
		p.a.post(work(0, op, span(0, packets*mtu)))
		pairs = append(pairs, p)
	}
	return window, pairs
}

// unanswered lets each requester send all that it may, and returns how many packets await an answer.
func unanswered(window *qp.PeerWindow, pairs []*pair) (packets int) {
	for _, p := range pairs {
		for b := new(packet.Burst); p.a.Next(p.now, b); {
			p.a.Sent()
		}
		window.EndTurn(&p.a.QP)
		packets += p.tuning.PSNSpace.Sub(p.a.Progress.UnsentPSN, p.a.Progress.UnackedPSN)
	}
	return packets
}

func TestQueuePairsToOnePeerShareAWindow(t *testing.T) {
	for _, op := range []ib.WROpcode{ib.WRWrite, ib.WRRead} {
		window, pairs := sharing(t, 10, op)
		equal(t, "packets on their way", unanswered(window, pairs), window.Size())
		last := pairs[len(pairs)-1]
		equal(t, "the timer of one that has sent nothing", last.a.Deadline(), 0)
		equal(t, "whether there is room", window.CanGrant(last.now), false)
		window.Leave(&pairs[0].a.QP)
		equal(t, "whether there is room once the first has gone", window.CanGrant(last.now), true)
		window.Grant(last.now, &last.a.QP)
		equal(t, "packets of the one with the grant", unanswered(window, pairs[1:]), 32)
	}
}

func TestANotificationHalvesTheWindow(t *testing.T) {
	window, pairs := sharing(t, 2, ib.WRWrite)
	window.Notified(pairs[0].now)
	equal(t, "packets on their way", unanswered(window, pairs), 32)
}

func TestASilentQueuePairDoesNotKeepItsRoom(t *testing.T) {
	window, pairs := sharing(t, 2, ib.WRWrite)
	unanswered(window, pairs)
	equal(t, "whether there is room after one epoch", window.CanGrant(window.Deadline()), false)
	equal(t, "whether there is room after two", window.CanGrant(window.Deadline()), true)
}
