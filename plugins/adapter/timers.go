package adapter

import (
	"container/heap"
	"time"
)

// timers is a heap of the queue pairs that have a deadline. A deadline moves
// later with every acknowledgement, so the heap is left alone then, and the
// queue pair is simply woken early.
type timers []*queuePair

func (t timers) Len() int           { return len(t) }
func (t timers) Less(i, j int) bool { return t[i].wakeAt < t[j].wakeAt }

func (t timers) Swap(i, j int) {
	t[i], t[j] = t[j], t[i]
	t[i].timerIndex, t[j].timerIndex = i, j
}

func (t *timers) Push(x any) {
	p := x.(*queuePair)
	p.timerIndex = len(*t)
	*t = append(*t, p)
}

func (t *timers) Pop() any {
	last := len(*t) - 1
	p := (*t)[last]
	(*t)[last], *t = nil, (*t)[:last]
	p.wakeAt = 0
	return p
}

// arm makes sure that p is woken no later than its deadline.
func (t *timers) arm(p *queuePair) {
	switch deadline := p.Deadline(); {
	case deadline == 0:
	case p.wakeAt == 0:
		p.wakeAt = deadline
		heap.Push(t, p)
	case deadline < p.wakeAt:
		p.wakeAt = deadline
		heap.Fix(t, p.timerIndex)
	}
}

func (t *timers) cancel(p *queuePair) {
	if p.wakeAt != 0 {
		heap.Remove(t, p.timerIndex)
	}
}

// turnPatience spaces the looks at a timer that waits for a turn. The turn itself arms it again.
const turnPatience = 50 * time.Millisecond

func (e *engine) fireTimers() {
	for len(e.timers) > 0 && e.timers[0].wakeAt <= e.now {
		p := e.timers[0]
		if p.awaitsTurn() {
			p.wakeAt = e.now.Add(turnPatience)
			heap.Fix(&e.timers, 0)
			continue
		}
		heap.Pop(&e.timers)
		p.Expire(e.now)
		p.commit()
		p.schedule()
	}
}
