package tid_test

import (
	"bytes"
	"flag"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"os"
	"testing"
	"time"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/packet"
	"github.com/verbena-rdma/verbena/core/qp"
	"github.com/verbena-rdma/verbena/core/queue"
	"github.com/verbena-rdma/verbena/core/tid"
)

var (
	firstSeed = flag.Uint64("seed", 0, "the simulation's first seed")
	seeds     = flag.Uint64("seeds", map[bool]uint64{false: 12, true: 2000}[os.Getenv("VERBENA_SOAK") != ""], "how many seeds it runs")
)

const (
	latency = 20 * time.Microsecond
	// A program has this many requests in flight, each with a slot of its own on
	// both nodes.
	slots, slotBytes = 3, 640 * kib
	maxPairs         = 4
)

// program drives one end. Its n'th request uses its n'th slot, round and round.
type program struct {
	*end
	// home is the offset of its first slot.
	home             int
	left             int
	posted           []request
	sendsSeen, recvs int
	// sums are those of each slot's bytes on the two nodes, since it was last used.
	sums [slots][2]uint32
}

type request struct {
	op     ib.WROpcode
	local  []ib.SGE
	remote ib.SGE
	want   []byte
}

// simulation runs programs on both nodes, over a wire that loses, repeats and
// reorders, while the adapters crash.
type simulation struct {
	*world
	random   *rand.Rand
	programs []*program
}

func newSimulation(t *testing.T, seed uint64) *simulation {
	r := rand.New(rand.NewPCG(seed, 0))
	pairs := 1 + r.IntN(maxPairs)
	s := &simulation{random: r, world: newWorld(t, memory(2*pairs*slots*slotBytes), func(c *setup) {
		c.whole, c.attr.Access, c.attr.Timeout = pick(r, false, true, true), ib.AccessRemote, 10
		c.attr.MaxReads = pick[uint8](r, 1, 2, 16, qp.MaxReadDepth)
		c.attr.MaxServedReads = c.attr.MaxReads
		c.tuning.Window, c.tuning.MinWindow, c.tuning.AckInterval = pick(r, 16, 256, 8192), pick(r, 0, 8), 66
		c.tuning.BurstBytes, c.tuning.ProbeAfter = pick(r, 12*kib, 64*kib, 256*kib), pick(r, 0, 20*latency)
		c.config.Seed, c.config.ProbeAfter = r.Uint64(), pick(r, 0, 3*latency, 20*latency)
	})}
	s.quiet = true
	for _, n := range []*node{s.a, s.b} {
		c := &n.config
		c.Flows, c.ArraySlots, c.RunPages = pick(r, 1, 2, 32), pick(r, 64, 96, 2048), pick(r, 0, 1, 8, 512)
		c.Params.SegmentPages, c.Params.MaxRead, c.Params.MaxWrite = pick[uint16](r, 5, 33, 64, 64), pick[uint8](r, 1, 6, 7), pick[uint8](r, 1, 4, 7)
		n.crash()
	}
	for range pairs {
		a, b := s.connect()
		if r.IntN(4) == 0 {
			s.startAt(a, ib.PSN31.Add(0, -r.IntN(300)))
		}
		for _, e := range []*end{a, b} {
			p := &program{end: e, home: len(s.programs) * slots * slotBytes, left: pick(r, 0, 8, 16)}
			for slot := range slots {
				p.sums[slot] = s.sum(p, slot)
			}
			s.programs = append(s.programs, p)
		}
	}
	s.programs[0].left += 8
	if r.IntN(4) == 0 {
		s.b.context.SetGenerations(0xFFFFE - tid.Generation(r.IntN(5)))
	}

	loss, duplication, delay, crashes := pick(r, 0, 0.002, 0.01, 0.05), pick(r, 0, 0.02), pick(r, 0, 0.005, 0.1), pick(r, 0, 0, 0.003)
	lateness := pick(r, 3*latency, 30*latency, 500*latency)
	s.carry = func(*frame) (delays []time.Duration) {
		for more := r.Float64() >= loss; more; more = r.Float64() < duplication {
			if delays = append(delays, latency); r.Float64() < delay || len(delays) > 1 {
				delays[len(delays)-1] += time.Duration(r.Int64N(int64(lateness)))
			}
		}
		return delays
	}
	// Each crash has everything sent again, so without a bound they would breed.
	crashesLeft := 30
	s.arriving = func(f *frame) bool {
		// This host does an atomic at once, so it may not forget that step.
		if r.Float64() >= crashes || f.Op == packet.OpFetchAdd {
			return true
		}
		crashesLeft--
		return crashesLeft < 0
	}
	return s
}

func (p *program) slot(n int) ib.SGE { return span(p.home+n%slots*slotBytes, slotBytes) }

func (s *simulation) sum(p *program, n int) [2]uint32 {
	return [2]uint32{crc32.ChecksumIEEE(s.a.bytes(p.slot(n))), crc32.ChecksumIEEE(s.b.bytes(p.slot(n)))}
}

func (s *simulation) post(p *program) {
	r, n := s.random, len(p.posted)
	equal(s.t, "bytes that changed after their request had completed", s.sum(p, n), p.sums[n%slots])
	offset := p.home + n%slots*slotBytes + r.IntN(16)*page
	size := pick(r, 256*kib, (64+r.IntN(80))*page, (64+r.IntN(80))*page, 16+r.IntN(40*kib), 256*kib+16)
	q := request{op: pick(r, ib.WRWrite, ib.WRWrite, ib.WRWrite, ib.WRRead, ib.WRRead, ib.WRRead, ib.WRSend, ib.WRFetchAdd)}
	if q.op == ib.WRFetchAdd {
		size = 8
	}
	q.remote, q.local = span(offset, size), []ib.SGE{span(offset, size)}
	if cut := (1 + r.IntN(60)) * page; cut < size && size%page == 0 && r.IntN(3) == 0 {
		q.local = []ib.SGE{span(offset+cut, size-cut), span(offset, cut)}
	}
	p.node.stamp(span(offset, size), r.Uint32())
	p.peer.node.stamp(q.remote, r.Uint32())
	if q.want = bytes.Join(each(q.local, p.node.bytes), nil); q.op == ib.WRRead || q.op == ib.WRFetchAdd {
		q.want = bytes.Clone(p.peer.node.bytes(q.remote))
	}
	if q.op == ib.WRSend {
		p.peer.postRecv(uint64(n), q.remote)
	}
	wr := queue.SendWR{ID: uint64(n), Opcode: q.op, Flags: ib.SendSignaled, SGEs: q.local, RemoteAddr: q.remote.Addr, RKey: keyAll, CompareAdd: 1}
	if r.IntN(8) == 0 {
		wr.Flags |= ib.SendFence
	}
	p.post(wr)
	p.posted, p.left = append(p.posted, q), p.left-1
}

// step checks what has completed and posts more. It reports whether p is done.
func (s *simulation) step(p *program) bool {
	// A receive shows that the WRITEs before its SEND have landed.
	for ; p.recvs < len(p.peer.recvs); p.recvs++ {
		c := p.peer.recvs[p.recvs]
		equal(s.t, "receive status", c.Status, ib.WCSuccess)
		for _, q := range p.posted[min(p.sendsSeen, int(c.ID)) : c.ID+1] {
			equal(s.t, "a WRITE or SEND before a receive has landed", q.op > ib.WRSend || bytes.Equal(p.peer.node.bytes(q.remote), q.want), true)
		}
	}
	for ; p.sendsSeen < len(p.sends); p.sendsSeen++ {
		c, q := p.sends[p.sendsSeen], &p.posted[p.sendsSeen]
		if c.Status != ib.WCSuccess || c.ID != uint64(p.sendsSeen) {
			s.t.Fatalf("completion %d of a %v is %+v; the ends failed with %v and %v", p.sendsSeen, q.op, c, p.failure, p.peer.failure)
		}
		equal(s.t, fmt.Sprint("local bytes of a ", q.op), bytes.Equal(bytes.Join(each(q.local, p.node.bytes), nil), q.want), true)
		if q.op == ib.WRFetchAdd {
			equal(s.t, "an atomic adds once", p.peer.node.bytes(q.remote)[0], q.want[0]+1)
		} else {
			equal(s.t, fmt.Sprint("remote bytes of a ", q.op), bytes.Equal(p.peer.node.bytes(q.remote), q.want), true)
		}
		// The program may use its buffers again at once.
		p.node.stamp(p.slot(p.sendsSeen), s.random.Uint32())
		p.peer.node.stamp(p.slot(p.sendsSeen), s.random.Uint32())
		p.sums[p.sendsSeen%slots] = s.sum(p, p.sendsSeen)
	}
	for p.left > 0 && len(p.posted) < p.sendsSeen+slots {
		s.post(p)
	}
	return p.sendsSeen == len(p.posted)
}

func (s *simulation) run() {
	const patience = time.Minute
	for done := false; !done; {
		done = true
		for _, p := range s.programs {
			done = s.step(p) && done
		}
		if s.now >= epoch.Add(patience) {
			s.t.Fatalf("stuck, with %+v and %+v held", s.a.context.Usage(), s.b.context.Usage())
		}
		if !s.round() && !done {
			s.advance(epoch.Add(patience))
		}
	}
	s.world.run(10 * time.Second)
	for _, p := range s.programs {
		p.wantState(ib.QPReadyToSend)
		equal(s.t, "completions", len(p.sends), len(p.posted))
		equal(s.t, "a timer is left", p.Deadline(), 0)
		for slot := range slots {
			equal(s.t, "bytes that changed after their request had completed", s.sum(p, slot), p.sums[slot])
		}
	}
	s.wantIdle()
}

func TestSimulatedSoak(t *testing.T) {
	var total [tid.Counters]int
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			s := newSimulation(t, seed)
			s.run()
			for counter := range total {
				total[counter] += s.a.counters[counter] + s.b.counters[counter]
			}
		})
	}
	for _, counter := range []tid.Counter{tid.ReadSegments, tid.WriteSegments, tid.Waits, tid.Resyncs, tid.NAKsSent, tid.DropGeneration} {
		if t.Log(counter, total[counter]); total[counter] == 0 && *seeds > 1 {
			t.Errorf("no seed has raised %v", counter)
		}
	}
}
