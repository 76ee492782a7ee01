package tid

import (
	"math/bits"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/verbena-rdma/verbena/core/ib"
)

const (
	// MaxArraySlots is the largest array that a TID can index.
	MaxArraySlots = 2048
	// MinArraySlots holds one segment, however scattered its pages.
	MinArraySlots = MaxSegmentPages
	// GroupSlots is what an array's size is a multiple of.
	GroupSlots = 8
	// MaxSetPages is the largest page set, of 2 MiB.
	MaxSetPages = 512
)

// Config describes a receive context. Its values must be within this package's
// bounds.
type Config struct {
	// Params is what its queue pairs offer, but for their own timeouts.
	Params Params
	// Refuse makes them take part in OPFN, and turn TID RDMA down.
	Refuse            bool
	ArraySlots, Flows int
	// RunPages stands in for physical memory: the pages of an aligned block of
	// this many, a power of two, count as contiguous. With zero, all pages do.
	RunPages int
	// LinkMbps is the rate from which waits are estimated.
	LinkMbps int
	// ProbeAfter is [qp.Tuning.ProbeAfter] for TID transfers.
	ProbeAfter time.Duration
	// Seed chooses the flows' first generations.
	Seed uint64
}

// DefaultConfig returns Linux's values, for contiguous memory.
func DefaultConfig() Config {
	return Config{
		Params:     Params{Prefix: Prefix, JKey: KernelJKey, SegmentPages: MaxSegmentPages, MaxRead: 6, MaxWrite: 4},
		ArraySlots: MaxArraySlots, Flows: MaxFlows, LinkMbps: 100_000,
	}
}

// pair is two slots of the expected-receive array, each with one page set.
type pair struct {
	owner *Conn
	sets  [2]ib.SGE
}

func (p *pair) pages() int { return int((p.sets[0].Length + p.sets[1].Length) / PageBytes) }

type flow struct {
	owner      *Conn
	generation Generation
}

// Context is a receive context: the array and flows that its queue pairs share,
// and the queues in which they wait for them. They all run on one goroutine.
type Context struct {
	config Config
	pairs  []pair
	// free has a bit for each pair without an owner.
	free                  [MaxArraySlots / 2 / 64]uint64
	flows                 []flow
	freePairs, freeFlows  int
	flowQueue, arrayQueue waitQueue

	// sets and list are scratch space.
	sets []ib.SGE
	list []byte
}

// NewContext returns a context with nothing in use.
func NewContext(config Config) *Context {
	x := &Context{
		config: config, pairs: make([]pair, config.ArraySlots/2), flows: make([]flow, config.Flows), freeFlows: config.Flows,
		sets: make([]ib.SGE, 0, MaxSegmentPages), list: make([]byte, 0, MaxEntries*entryLen),
	}
	for i := range x.pairs {
		x.freePair(uint16(i))
	}
	random := rand.New(rand.NewPCG(config.Seed, 0))
	for i := range x.flows {
		x.flows[i].generation = Generation(random.Uint32N(uint32(idleGeneration)))
	}
	return x
}

// Usage is what a context's queue pairs hold and wait for.
type Usage struct{ Flows, ArraySlots, Waiting int }

// Usage returns what is in use now.
func (x *Context) Usage() Usage {
	return Usage{Flows: len(x.flows) - x.freeFlows, ArraySlots: 2 * (len(x.pairs) - x.freePairs), Waiting: len(x.flowQueue) + len(x.arrayQueue)}
}

// pageSets cuts the pages of list from first on into sets: contiguous runs of a
// power of two, largest first. An empty one makes their number even. The result
// is valid until the next call.
func (x *Context) pageSets(list []ib.SGE, first, pages int) []ib.SGE {
	sets := x.sets[:0]
	for _, sge := range list {
		left := int(sge.Length / PageBytes)
		skipped := min(first, left)
		addr := sge.Addr + uint64(skipped)*PageBytes
		for first, left = first-skipped, min(left-skipped, pages); left > 0; {
			run := left
			if block := x.config.RunPages; block > 0 {
				run = min(left, block-int(addr/PageBytes%uint64(block)))
			}
			size := 1 << (bits.Len(uint(run)) - 1)
			sets = append(sets, ib.SGE{Addr: addr, Length: uint32(size * PageBytes), Key: sge.Key})
			addr, left, pages = addr+uint64(size*PageBytes), left-size, pages-size
		}
	}
	if len(sets)%2 != 0 {
		sets = append(sets, ib.SGE{})
	}
	return sets
}

// lowestFreePair fills groups that are in use before it opens another.
func (x *Context) lowestFreePair() uint16 {
	word := slices.IndexFunc(x.free[:], func(w uint64) bool { return w != 0 })
	return uint16(64*word + bits.TrailingZeros64(x.free[word]))
}

func (x *Context) program(index uint16, owner *Conn, sets []ib.SGE) {
	x.pairs[index] = pair{owner: owner, sets: [2]ib.SGE(sets)}
	x.free[index/64] &^= 1 << (index % 64)
	x.freePairs--
}

func (x *Context) freePair(index uint16) {
	x.pairs[index] = pair{}
	x.free[index/64] |= 1 << (index % 64)
	x.freePairs++
}

// resolve returns the memory that size bytes at an offset behind t go to, or
// nil if t is not owner's or they do not fit. The result is valid until the next
// call of this or pageSets.
func (x *Context) resolve(owner *Conn, t TID, offset, size uint32) []ib.SGE {
	if int(t.Pair) >= len(x.pairs) || x.pairs[t.Pair].owner != owner {
		return nil
	}
	spans := x.sets[:0]
	for i, set := range x.pairs[t.Pair].sets {
		if t.Control&(Even<<i) == 0 {
			continue
		}
		skipped := min(offset, set.Length)
		if part := min(set.Length-skipped, size); part > 0 {
			spans, size = append(spans, ib.SGE{Addr: set.Addr + uint64(skipped), Length: part, Key: set.Key}), size-part
		}
		offset -= skipped
	}
	if size > 0 {
		return nil
	}
	return spans
}

// takeFlow gives owner a free flow, the preferred one if it can.
func (x *Context) takeFlow(owner *Conn, preferred uint8) uint8 {
	index := int(preferred)
	if x.flows[index].owner != nil {
		index = slices.IndexFunc(x.flows, func(f flow) bool { return f.owner == nil })
	}
	x.flows[index].owner = owner
	x.freeFlows--
	return uint8(index)
}

func (x *Context) freeFlow(index uint8) {
	x.flows[index] = flow{generation: x.flows[index].generation.Next()}
	x.freeFlows++
	x.flowQueue.wakeFirst()
}

// waitQueue holds queue pairs in the order in which they ran short.
type waitQueue []*Conn

func (q waitQueue) wakeFirst() {
	if len(q) > 0 {
		q[0].host.Wake()
	}
}

// admits reports whether c may help itself: nobody passes those who wait.
func (q waitQueue) admits(c *Conn) bool { return len(q) == 0 || q[0] == c }

// await puts c at the end of q, unless it is there already.
func (m *mapper) await(q *waitQueue) {
	if m.queue != q {
		m.leaveQueue()
		m.queue, *q = q, append(*q, m.conn)
		m.conn.host.Count(Waits, 1)
	}
}

// leaveQueue also gives the next in line its chance.
func (m *mapper) leaveQueue() {
	if q := m.queue; q != nil {
		i := slices.Index(*q, m.conn)
		m.queue, *q = nil, slices.Delete(*q, i, i+1)
		if i == 0 {
			q.wakeFirst()
		}
	}
}

// rnrTimer returns the shortest wait in which the link moves that many full
// segments, or the longest there is.
func (x *Context) rnrTimer(segments int) ib.RNRTimer {
	wait := time.Duration(int64(segments)*MaxSegmentPages*PageBytes*8/int64(x.config.LinkMbps)) * time.Microsecond
	for timer := ib.RNRTimer(1); timer <= ib.MaxRNRTimer; timer++ {
		if timer.Duration() >= wait {
			return timer
		}
	}
	return 0
}
