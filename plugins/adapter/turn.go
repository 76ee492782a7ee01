package adapter

import (
	"github.com/verbena-rdma/verbena/core/fault"
	"github.com/verbena-rdma/verbena/core/ib"
)

// A queue pair's turn ends after this many bursts or bytes, so that others,
// and the acknowledgements that it is waiting for, get theirs.
const (
	turnBursts = 32
	turnBytes  = 1 << 20
)

// schedule gives the queue pair a turn in the next pass.
func (p *queuePair) schedule() {
	if !p.scheduled {
		e := p.context.engine
		p.scheduled, e.runnable = true, append(e.runnable, p)
	}
}

// serve takes a turn at sending.
func (p *queuePair) serve() {
	if p.scheduled = false; p.gone {
		return
	}
	e, reader := p.context.engine, p.context.engine.reader
	for bursts, bytes := 0, 0; ; {
		if e.hold.pauses > 0 {
			p.park()
			break
		}
		o := reader.next()
		if o.err = nil; !p.Next(e.now, &o.burst) {
			break
		}
		p.commit()
		reader.tail++
		bursts, bytes = bursts+1, bytes+len(o.burst.Payload)
		// Only bursts whose payload is being read are worth holding back.
		if o.size == 0 {
			p.transmit(0)
		} else {
			p.transmit(readAhead - 1)
		}
		if bursts == turnBursts || bytes >= turnBytes {
			p.schedule()
			break
		}
	}
	p.transmit(0)
	p.commit()
	e.timers.arm(p)
}

// transmit sends the oldest bursts that have been made, until only keep wait.
func (p *queuePair) transmit(keep int) {
	reader := p.context.engine.reader
	for reader.pending() > keep {
		o := reader.take()
		switch o.size = 0; {
		case o.err == nil && p.port.filtered:
			crossing{port: p.port, direction: fault.TX, sender: p}.filter(&o.burst)
		case o.err == nil:
			p.port.transmit(&o.burst)
		default:
			p.Retract(&o.burst, o.err)
			// To the peer, those behind it are simply lost.
			for reader.pending() > 0 {
				reader.take().size = 0
			}
			p.schedule()
		}
		if reader.pending() == 0 {
			p.Sent()
		}
	}
}

// Gather implements qp.Host.
func (p *queuePair) Gather(spans []ib.SGE) ([]byte, error) {
	c, reader := p.context, p.context.engine.reader
	size, mapped := 0, false
	for _, span := range spans {
		size, mapped = size+int(span.Length), mapped || c.regions[span.Key].mapped != nil
	}
	// A rule must see each burst before the next is made.
	if reader.enabled && !p.port.filtered && p.Type == ib.RC && size >= minReadAhead && !mapped {
		return reader.request(c, spans, size), nil
	}
	return c.load(spans, reader.next().copier.buffer)
}
