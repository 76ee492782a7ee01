package qp_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/packet"
	"github.com/verbena-rdma/verbena/core/qp"
)

var seeds = flag.Uint64("seeds", 40, "how many seeds each simulation runs")

const (
	latency = 20 * time.Microsecond
	// unluckyRounds bounds how long a node can be kept from making progress.
	// Beyond it the wire behaves, so running out of retries is always a bug.
	unluckyRounds = 3
)

// simulation runs two programs over a wire that loses, repeats and reorders.
type simulation struct {
	*pair
	random   *rand.Rand
	programs [2]*program
	// flying is ordered by time of arrival.
	flying []frame
	// The chances of each fault.
	loss, duplication, delay, crashes float64
	// stuck says for each node where it stands and how many retries it had made
	// when it got there.
	stuck [2]struct {
		psn     ib.PSN
		retries int
	}
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func newSimulation(t *testing.T, seed uint64, crashes float64) *simulation {
	r := rand.New(rand.NewPCG(seed, 0))
	s := &simulation{
		random: r, crashes: crashes,
		loss: pick(r, 0, 0.01, 0.1, 0.3), duplication: pick(r, 0, 0.02, 0.2), delay: pick(r, 0, 0.02, 0.3),
	}
	s.pair = newPair(t, func(c *setup) {
		c.memory, c.whole = simMemory, pick(r, false, true)
		c.attr.PathMTU, c.attr.Timeout, c.attr.MinRNRTimer = ib.MTU256, 10, pick[ib.RNRTimer](r, 1, 8, 14)
		c.attr.MaxReads = pick[uint8](r, 1, 2, 16, qp.MaxReadDepth)
		c.attr.MaxServedReads = c.attr.MaxReads
		c.tuning = qp.Tuning{
			PSNSpace: pick(r, ib.PSN24, ib.PSN31), Window: pick(r, 1, 5, 16, 129), MinWindow: pick(r, 0, 1, 4), GapWindow: pick(r, 0, 8),
			AckInterval: pick(r, 1, 3, 66), BurstBytes: pick(r, 256, 1000, 64<<10), PromptRetry: pick(r, false, true),
			ProbeAfter: pick(r, 0, latency, 10*latency), MinProbeAfter: pick(r, 0, latency/2),
		}
	})
	if r.IntN(2) == 0 {
		for _, n := range s.nodes() {
			n.joinWindow()
		}
	}
	s.startAt(s.tuning.PSNSpace.Add(0, -r.IntN(150)))
	for i, n := range s.nodes() {
		s.programs[i] = &program{node: n, random: r}
		n.giveWindow(ib.WindowType2)
	}
	if pick(r, false, true) {
		share(t, 0, s.pair)
	}
	ops := []ib.WROpcode{
		ib.WRWrite, ib.WRWriteImm, ib.WRSend, ib.WRSendImm, ib.WRRead, ib.WRRead, ib.WRCompareSwap, ib.WRFetchAdd,
		ib.WRBindWindow, ib.WRSendInvalidate, ib.WRAtomicWrite,
	}
	s.programs[0].plan(s.programs[1], ops)
	s.programs[1].plan(s.programs[0], ops)
	return s
}

// chance reports whether a fault of probability p strikes now.
func (s *simulation) chance(p float64) bool {
	for i, n := range s.nodes() {
		if at := &s.stuck[i]; at.psn != n.saved.UnackedPSN {
			at.psn, at.retries = n.saved.UnackedPSN, n.counters[qp.Retries]
		} else if n.counters[qp.Retries]-at.retries >= unluckyRounds {
			return false
		}
	}
	return s.random.Float64() < p
}

// survives ends a step of n. It is committed, unless the host dies first.
func (s *simulation) survives(n *node) bool {
	if s.chance(s.crashes) {
		n.crash()
		return false
	}
	n.commit()
	if s.chance(s.crashes) {
		n.crash()
		return false
	}
	return true
}

func (s *simulation) launch(f frame) {
	f.at = s.now.Add(latency)
	if s.chance(s.delay) {
		f.at += qp.Time(s.random.Int64N(int64(pick(s.random, 3*latency, 300*latency))))
	}
	place, _ := slices.BinarySearchFunc(s.flying, f.at+1, func(other frame, at qp.Time) int { return int(other.at - at) })
	s.flying = slices.Insert(s.flying, place, f)
}

// turn lets n send a few bursts, and reports whether it may have more.
func (s *simulation) turn(n *node) bool {
	var b packet.Burst
	if w := n.peerWindow; w != nil && w.CanGrant(s.now) {
		w.Grant(s.now, &n.QP)
	}
	for range 1 + s.random.IntN(8) {
		sending := n.Next(s.now, &b)
		if !s.survives(n) {
			return true
		}
		if !sending {
			return false
		}
		for _, f := range s.frames(n, &b) {
			if !s.chance(s.loss) {
				s.launch(f)
			}
			if s.chance(s.duplication) {
				s.launch(f)
			}
		}
		n.Sent()
		n.commit()
	}
	return true
}

// step moves the clock to the next event, and reports whether there was one.
func (s *simulation) step() bool {
	const never = qp.Time(1<<63 - 1)
	next := never
	for _, g := range s.programs {
		if len(g.unposted)+len(g.unreceived) > 0 {
			if next = min(next, s.now.Add(5*latency)); s.random.IntN(4) == 0 {
				g.act()
			}
		}
		if s.turn(g.node) {
			next = s.now + 1
		}
		if w := g.peerWindow; w != nil && w.EndTurn(&g.QP) {
			next = min(next, max(w.Deadline(), s.now+1))
		}
	}
	if len(s.flying) > 0 {
		next = min(next, s.flying[0].at)
	}
	if s.now = s.nextDeadline(next); s.now == never {
		return false
	}
	for len(s.flying) > 0 && s.flying[0].at <= s.now {
		f := s.flying[0]
		s.flying = s.flying[1:]
		f.from.peer.Receive(s.now, &f.Burst)
		s.survives(f.from.peer)
	}
	for _, g := range s.programs {
		g.Expire(s.now)
		s.survives(g.node)
		g.poll()
	}
	return true
}

func (s *simulation) finish() {
	for steps := 0; s.step(); steps++ {
		if steps > 1_000_000 {
			s.t.Fatal("the pair never falls silent")
		}
	}
	for _, g := range s.programs {
		if g.poll(); !g.done() {
			s.t.Fatalf("QP %d has stalled at %+v", g.QPN, g.Progress)
		}
		for _, j := range g.jobs {
			j.wantPlaced(g.node)
		}
		equal(s.t, "sum of fetch-adds", g.peer.word(sumAddr), g.sum)
		window, _ := g.Window(keyWindow)
		equal(s.t, "whether the window is bound", window.Parent != 0, g.bound)
		equal(s.t, "last swap", g.peer.word(chainAddr), g.chain)
	}
}

func simulate(t *testing.T, crashes float64) {
	for seed := range *seeds {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) { newSimulation(t, seed, crashes).finish() })
	}
}

func TestSimulation(t *testing.T) { simulate(t, 0) }

func TestSimulationWithResume(t *testing.T) { simulate(t, 0.005) }

// UC and UD promise less: a crash may lose a message, but not repeat one.
func TestUnreliableResumeNeverRepeats(t *testing.T) {
	for _, kind := range []ib.QPType{ib.UC, ib.UD} {
		for crashAfter := 1; crashAfter <= 3; crashAfter++ {
			p := newPair(t, service(kind), func(s *setup) { s.tuning.BurstBytes = mtu })
			length := map[ib.QPType]int{ib.UC: 2 * mtu, ib.UD: mtu}[kind]
			for id := range uint64(6) {
				p.b.postRecv(id, span(0, 4*mtu))
			}
			for i := range 3 {
				p.a.post(work(0, ib.WRSend, span(0, length-i)))
			}
			p.deliver(p.take(p.a, crashAfter)...)
			p.a.crash()
			p.b.crash()
			p.settle()
			p.a.wantSends(succeeded(3)...)
			p.b.wantRecvs(succeeded(3)...)
			for i, got := range p.b.completions[qp.RecvSide] {
				equal(t, "shortfall that names the message", int(p.b.completions[qp.RecvSide][0].Bytes-got.Bytes), i)
			}
		}
	}
}
