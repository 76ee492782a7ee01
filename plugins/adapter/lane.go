package adapter

import (
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/packet"
	"github.com/verbena-rdma/verbena/plugins/adapter/internal/copier"
)

const (
	// With the longest lists, this many stay under the kernel's 1,024 ranges.
	laneBursts = 31
	// laneBytes is what one lane takes before the other does. More would not fit
	// a processor's own cache beside its source and target.
	laneBytes = 256 << 10
)

// lane holds bursts that have been made and not yet transmitted. One system
// call fetches all their payloads.
type lane struct {
	bursts []outgoing
	// The first size bytes of the copier's buffer are payloads.
	copier copier.Copier
	size   int
	// fetched is how much of what the copier was given has been read, and err
	// says why no more.
	fetched int
	err     error
	// gathered is set once the burst that is being made has asked for its payload.
	gathered bool
}

type outgoing struct {
	packet.Burst
	// needs is how much must have been fetched for it.
	needs int
	// own holds a payload that was not gathered, and so may be scratch space.
	own []byte
}

func (l *lane) init() {
	l.bursts, l.copier = make([]outgoing, 0, laneBursts), copier.New(int(laneBytes)+maxBurstBytes, laneBursts)
}

func (l *lane) loaded() bool { return len(l.bursts) > 0 }

func (l *lane) full() bool { return len(l.bursts) == laneBursts }

// heavy reports whether there is enough to fetch for it to be worth another thread.
func (l *lane) heavy() bool { return l.size >= 32<<10 }

// next returns the place for a burst that is being made. keep adds it.
func (l *lane) next() *packet.Burst {
	l.gathered = false
	return &l.bursts[:len(l.bursts)+1][len(l.bursts)].Burst
}

func (l *lane) keep() {
	l.bursts = l.bursts[:len(l.bursts)+1]
	o := &l.bursts[len(l.bursts)-1]
	o.needs = l.copier.Size()
	if !l.gathered {
		o.own = append(o.own[:0], o.Payload...)
		o.Payload = o.own
	}
}

// gather returns where the bytes of spans are, or will be after fetch.
func (l *lane) gather(c *context, spans []ib.SGE) []byte {
	l.gathered = true
	if data := c.inPlace(spans); data != nil {
		return data
	}
	data := l.copier.Buffer[l.size:][:spanBytes(spans)]
	l.size += len(data)
	c.addCopy(&l.copier, spans, data)
	return data
}

// fetch reads what has been gathered. It touches nothing that is the engine's.
func (l *lane) fetch() {
	if l.copier.Size() > 0 {
		l.fetched, l.err = l.copier.Run(copier.FromProgram)
	}
}

func (l *lane) clear() { l.bursts, l.size, l.fetched = l.bursts[:0], 0, 0 }
