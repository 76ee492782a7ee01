package qp_test

import (
	"bytes"
	"testing"
	"time"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/packet"
	"github.com/verbena-rdma/verbena/core/qp"
)

const (
	mtu      = 1024
	firstPSN = 100
	// timeout is what code 14 stands for.
	timeout = 4096 * time.Nanosecond << 14
	epoch   = qp.Time(time.Second)
)

// setup describes a pair. Both ends get the same attributes.
type setup struct {
	service ib.QPType
	tuning  qp.Tuning
	attr    ib.QPAttr
	// state is as far as the second node is brought. The first reaches RTS.
	state  ib.QPState
	memory int
	// whole carries bursts as they are, not as encoded packets.
	whole bool
}

type option func(*setup)

func service(kind ib.QPType) option { return func(s *setup) { s.service = kind } }

func wholeBursts(s *setup) { s.whole = true }

// frame is a burst on the wire, with its own copy of the payload.
type frame struct {
	packet.Burst
	from *node
	at   qp.Time
}

// pair is two nodes, the wire between them and a clock that only it moves.
type pair struct {
	setup
	t    testing.TB
	a, b *node
	now  qp.Time
	// log has every frame that was sent, lost or not.
	log []frame
	// lose, if set, picks the frames that do not arrive.
	lose func(*frame) bool
}

func newPair(t testing.TB, options ...option) *pair {
	t.Helper()
	p := &pair{t: t, now: epoch, setup: setup{
		service: ib.RC, state: ib.QPReadyToSend, memory: 64 << 10,
		tuning: qp.Tuning{PSNSpace: ib.PSN24, Window: 129, AckInterval: 66, BurstBytes: 64 << 10},
		attr: ib.QPAttr{
			Access: ib.AccessRemote, QKey: qkey, Port: 1, PathMTU: ib.MTU1024, SendPSN: firstPSN, RecvPSN: firstPSN,
			Timeout: 14, RetryCount: 7, RNRRetry: ib.RetryForever, MinRNRTimer: 14, MaxReads: 16, MaxServedReads: 16,
		},
	}}
	for _, apply := range options {
		apply(&p.setup)
	}
	p.a, p.b = newNode(t, 1, &p.setup), newNode(t, 2, &p.setup)
	p.a.peer, p.b.peer = p.b, p.a
	p.bringUp(p.a, ib.QPReadyToSend)
	p.bringUp(p.b, p.state)
	return p
}

func (p *pair) nodes() [2]*node { return [2]*node{p.a, p.b} }

func (p *pair) attrFor(n *node, state ib.QPState) ib.QPAttr {
	attr := p.attr
	attr.State, attr.CurrentState, attr.DestQPN = state, n.Progress.State, n.peer.QPN
	attr.Address = ib.Address{DGID: n.peer.gid, Global: true, Port: 1}
	return attr
}

// bringUp takes a node from where it is to goal, through the states between.
func (p *pair) bringUp(n *node, goal ib.QPState) {
	p.t.Helper()
	for n.Progress.State < goal {
		next := n.Progress.State + 1
		if goal == ib.QPError && next > ib.QPInit {
			next = goal
		}
		masks, _ := transition(p.service, n.Progress.State, next)
		n.modify(p.attrFor(n, next), ib.AttrState|masks.required)
	}
}

// startAt moves every sequence number of an idle pair. Modify cannot, above 24 bits.
func (p *pair) startAt(psn ib.PSN) {
	for _, n := range p.nodes() {
		s := &n.saved
		s.HeadPSN, s.UnackedPSN, s.UnsentPSN, s.ExpectedPSN, s.AckPSN = psn, psn, psn, psn, p.tuning.PSNSpace.Add(psn, -1)
		n.crash()
	}
}

// frames returns what the wire makes of a burst.
func (p *pair) frames(from *node, b *packet.Burst) []frame {
	if p.whole {
		f := frame{Burst: *b, from: from, at: p.now}
		f.Payload = bytes.Clone(b.Payload)
		return []frame{f}
	}
	out := make([]frame, b.Packets())
	for i := range out {
		one := b.Packet(p.tuning.PSNSpace, i)
		out[i] = frame{Burst: packet.Burst{Route: b.Route}, from: from, at: p.now}
		encoded, err := packet.Append(nil, &one)
		if err == nil {
			err = packet.Decode(encoded, &out[i].Burst)
		}
		if err != nil {
			p.t.Fatalf("%+v does not pass the codec: %v", one, err)
		}
		// The RoCE header has no room for the top bits of a wide PSN.
		out[i].PSN |= one.PSN &^ ib.PSN(ib.PSN24)
	}
	return out
}

// emit returns all that n has to send, and delivers none of it.
func (p *pair) emit(n *node) (out []frame) {
	for b := new(packet.Burst); n.Next(p.now, b); n.Sent() {
		n.commit()
		out = append(out, p.frames(n, b)...)
	}
	n.commit()
	p.log = append(p.log, out...)
	return out
}

func (p *pair) deliver(frames ...frame) {
	for _, f := range frames {
		if p.lose == nil || !p.lose(&f) {
			f.from.peer.Receive(p.now, &f.Burst)
			f.from.peer.commit()
		}
	}
}

// settle exchanges frames, in no time, until neither node has any.
func (p *pair) settle() {
	for before := -1; before != len(p.log); {
		if before = len(p.log); before > 100_000 {
			p.t.Fatal("the pair never falls silent")
		}
		p.deliver(p.emit(p.a)...)
		p.deliver(p.emit(p.b)...)
	}
}

// run lets d pass, and serves each deadline on the way.
func (p *pair) run(d time.Duration) {
	for end := p.now.Add(d); ; {
		p.settle()
		if p.now == end {
			return
		}
		p.now = p.nextDeadline(end)
		for _, n := range p.nodes() {
			n.Expire(p.now)
			n.commit()
		}
	}
}

func (p *pair) nextDeadline(latest qp.Time) qp.Time {
	for _, n := range p.nodes() {
		if d := n.Deadline(); d != 0 {
			latest = min(latest, d)
		}
	}
	return latest
}

// loseNth loses the frames of n that have the given numbers, counted from 1.
func (p *pair) loseNth(n *node, numbers ...int) {
	seen := 0
	p.lose = func(f *frame) bool {
		if f.from != n {
			return false
		}
		seen++
		if len(numbers) == 0 || numbers[0] != seen {
			return false
		}
		numbers = numbers[1:]
		return true
	}
}

func (p *pair) mute(n *node) { p.lose = func(f *frame) bool { return f.from == n } }

func (p *pair) sentBy(n *node) (out []frame) {
	for _, f := range p.log {
		if f.from == n {
			out = append(out, f)
		}
	}
	return out
}

// forge returns a frame as if n had sent it.
func forge(n *node, op packet.Op, psn ib.PSN, edit func(*packet.Burst)) frame {
	f := frame{from: n}
	n.Address(&f.Burst, op, psn)
	edit(&f.Burst)
	return f
}

// take returns the next count bursts of n, as a host that reads ahead has them.
func (p *pair) take(n *node, count int) []frame {
	p.t.Helper()
	var out []frame
	for range count {
		var b packet.Burst
		equal(p.t, "another burst", n.Next(p.now, &b), true)
		n.commit()
		out = append(out, p.frames(n, &b)...)
	}
	return out
}
