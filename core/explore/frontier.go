package explore

import (
	"cmp"
	"container/heap"
	"slices"

	"github.com/verbena-rdma/verbena/core/fault"
)

// maxCandidates bounds a frontier. Beyond it the costlier half is forgotten.
const maxCandidates = 1 << 16

// move is a fault at a site, whatever its number.
type move struct {
	at site
	do fault.Action
}

// candidate is a schedule that has yet to be tried. Its last fault is the new one.
type candidate struct {
	earlier Schedule
	rule    fault.Rule
	effort  effort
	// in is the new fault's situation, and follows the fault before it.
	in      situation
	follows move
	// spot is the moment of a clean run that it is aimed at, if it is the only fault.
	spot spot

	cost   float64
	serial uint64
}

// spot is a site's nth moment.
type spot struct {
	at  site
	nth uint64
}

func (c *candidate) schedule() Schedule { return c.earlier.with(c.rule) }
func (c *candidate) move() move         { return move{c.in.at, c.rule.Do} }

type situatedMove struct {
	in situation
	do fault.Action
}

// staged leaves out of a situation all but whether it is a repeat, and the progress.
func (c *candidate) staged() situatedMove {
	return situatedMove{situation{at: c.in.at, round: min(c.in.round, 2), progress: c.in.progress}, c.rule.Do}
}

type sequence struct {
	follows move
	then    situatedMove
	depth   int
}

func (c *candidate) situated() situatedMove { return situatedMove{c.in, c.rule.Do} }
func (c *candidate) sequence() sequence     { return sequence{c.follows, c.situated(), len(c.earlier)} }

// frontier holds the candidates, and hands out first those that are likeliest
// to show something new. A cost only ever rises, so it is worked out afresh
// when its candidate comes to the top.
type frontier struct {
	queue  candidates
	serial uint64
	// offered keeps a sequence from being queued again for each way of reaching it.
	offered map[sequence]bool
	// These count the trials that were like a candidate, from the closest likeness.
	tried, staged map[situatedMove]int
	paired        map[[2]move]int
	// found counts the findings that each move has led to.
	found map[move]int
}

func newFrontier() *frontier {
	return &frontier{
		offered: map[sequence]bool{}, tried: map[situatedMove]int{}, staged: map[situatedMove]int{}, paired: map[[2]move]int{}, found: map[move]int{},
	}
}

func (f *frontier) costOf(c *candidate) float64 {
	depth, novelty := float64(int(1)<<len(c.earlier)), (fade(f.tried[c.situated()])+fade(f.staged[c.staged()]))/2
	if len(c.earlier) == 0 {
		novelty = max(novelty, 1.0/2)
	} else {
		// Old code may still be in a new state, which an earlier fault has left.
		novelty += fade(f.paired[[2]move{c.follows, c.move()}]) / 16
	}
	return float64(c.effort) * depth * float64(1+f.found[c.move()]) / novelty
}

func fade(times int) float64 { return 1 / float64((1+times)*(1+times)) }

func (f *frontier) offer(c *candidate) {
	if len(c.earlier) > 0 {
		f.offered[c.sequence()] = true
	}
	f.serial++
	c.cost, c.serial = f.costOf(c), f.serial
	heap.Push(&f.queue, c)
	if len(f.queue) > maxCandidates {
		slices.SortFunc(f.queue, compareCandidates) // A sorted list is a heap.
		for _, dropped := range f.queue[maxCandidates/2:] {
			delete(f.offered, dropped.sequence())
		}
		f.queue = slices.Delete(f.queue, maxCandidates/2, len(f.queue))
	}
}

// take returns the cheapest candidate, or nil.
func (f *frontier) take() *candidate {
	for len(f.queue) > 0 {
		c := f.queue[0]
		if cost := f.costOf(c); cost > c.cost {
			c.cost = cost
			heap.Fix(&f.queue, 0)
			continue
		}
		heap.Pop(&f.queue)
		f.tried[c.situated()]++
		f.staged[c.staged()]++
		f.paired[[2]move{c.follows, c.move()}]++
		return c
	}
	return nil
}

func compareCandidates(a, b *candidate) int {
	return cmp.Or(cmp.Compare(a.cost, b.cost), cmp.Compare(a.serial, b.serial))
}

// candidates implements heap.Interface.
type candidates []*candidate

func (q candidates) Len() int           { return len(q) }
func (q candidates) Less(i, j int) bool { return compareCandidates(q[i], q[j]) < 0 }
func (q candidates) Swap(i, j int)      { q[i], q[j] = q[j], q[i] }
func (q *candidates) Push(c any)        { *q = append(*q, c.(*candidate)) }

func (q *candidates) Pop() any {
	last := (*q)[len(*q)-1]
	*q = slices.Delete(*q, len(*q)-1, len(*q))
	return last
}
