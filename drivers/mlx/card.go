package mlx

import (
	"slices"
	"time"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/mux"
	"github.com/verbena-rdma/verbena/plugins/adapter"
)

// backlogRetry is how soon queued MADs are offered again to a busy stack.
const backlogRetry = mux.Time(time.Millisecond)

// card is one adapter. It lasts as long as any of its functions is plugged in,
// and is its multiplexer's Host.
type card struct {
	fabric *fabric
	name   string
	index  uint8
	record *cardRecord
	attachment
	mux *mux.Mux
	// functions holds the latest life of each, which may have ended.
	functions [mux.MaxFunctions]*function
	// arrival is the port at which the MAD that is being routed came in.
	arrival *port
}

func (f *fabric) newCard(o *options) (*card, error) {
	if len(f.cards) == 0 {
		if err := f.alarm.open(f.engine, f.wake); err != nil {
			return nil, err
		}
	}
	index, entries, err := f.openCard(o.adapter)
	if err != nil {
		if len(f.cards) == 0 {
			f.alarm.close(f.engine)
		}
		return nil, err
	}
	c := &card{fabric: f, name: o.adapter, index: index, record: &f.cardRecords[index], attachment: o.attachment}
	c.mux = mux.New(mux.Config{Link: o.link, LastID: c.record.LastID, TimeScale: f.engine.TimeScale()}, c)
	c.mux.Restore(entries)
	f.cards[c.name] = c
	return c, nil
}

// anyPort returns a port that is plugged in, or nil.
func (c *card) anyPort() *adapter.Port {
	for _, fn := range c.functions {
		if fn != nil && fn.up && fn.ports[0].own != nil {
			return fn.ports[0].own
		}
	}
	return nil
}

// closeIfUnused shuts the physical function down once no device needs it.
func (c *card) closeIfUnused() {
	f := c.fabric
	if f.cards[c.name] != c || slices.ContainsFunc(c.functions[:], func(fn *function) bool { return fn != nil && fn.up }) {
		return
	}
	c.mux.Close()
	for _, fn := range c.functions {
		fn.releaseAddresses()
	}
	f.closeCard(c.index)
	if delete(f.cards, c.name); len(f.cards) == 0 {
		f.alarm.close(f.engine)
	}
}

// dropUnclaimed clears the inherited functions that have not been plugged in.
func (c *card) dropUnclaimed() {
	for num := range mux.MaxFunctions {
		if c.functions[num] == nil && c.record.Functions[num].Device != 0 {
			c.clear(num)
		}
	}
	c.settle(now())
}

// clear ends a function's life. The record goes last, so that a successor
// finishes the job.
func (c *card) clear(num mux.Function) {
	c.mux.Detach(num)
	save(&c.fabric.store, &c.record.Functions[num].Device, 0)
}

// settle hands the stack what is queued for it, and sets the alarm. It follows
// every call that gives the multiplexer a MAD or the time.
func (c *card) settle(now mux.Time) {
	if c.mux.Drain(c.deliver) {
		c.fabric.alarm.set(now + backlogRetry)
	}
	if deadline, ok := c.mux.Deadline(); ok {
		c.fabric.alarm.set(deadline)
	}
}

func (c *card) deliver(num mux.Function, p *mux.Packet) bool {
	b := burstOf(p)
	b.SourceQP = p.RemoteQP
	return c.port(num, p.Port).own.OfferMAD(b)
}

func (f *fabric) wake() {
	now := now()
	for _, c := range f.cards {
		c.mux.Expire(now)
		c.settle(now)
	}
}

// port returns a port of a function that is plugged in, or nil.
func (c *card) port(num mux.Function, n ib.PortNum) *port {
	if num >= mux.MaxFunctions {
		return nil
	}
	if fn := c.functions[num]; fn != nil && fn.up && int(n) <= len(fn.ports) && fn.ports[n-1].own != nil {
		return fn.ports[n-1]
	}
	return nil
}

// Add implements mux.Store.
func (c *card) Add(e *mux.Entry) mux.Slot {
	if p := c.port(e.Function, e.Port); p != nil {
		*p.gauge(e)++
	}
	return c.fabric.addEntry(c.index, e)
}

// Update implements mux.Store.
func (c *card) Update(slot mux.Slot, e *mux.Entry) {
	save(&c.fabric.store, &c.fabric.entries[slot].Entry, *e)
}

// Remove implements mux.Store.
func (c *card) Remove(slot mux.Slot, e *mux.Entry) {
	if p := c.port(e.Function, e.Port); p != nil {
		*p.gauge(e)--
	}
	c.fabric.removeEntry(slot)
}

// HasQP implements mux.Host. A successor cannot tell until it has resumed.
func (c *card) HasQP(num mux.Function, qpn ib.QPN) bool {
	p := c.port(num, 1)
	return !c.fabric.resumed || p != nil && p.own.HasQP(qpn)
}

// Count implements mux.Host. What concerns no function that is plugged in is
// counted at the port where it arrived, or else at the lowest function's.
func (c *card) Count(num mux.Function, n ib.PortNum, counter mux.Counter) {
	p := c.port(num, n)
	if p == nil && c.arrival != nil {
		p = c.port(c.arrival.function.num, n)
	}
	for other := mux.PF; p == nil && other < mux.MaxFunctions; other++ {
		p = c.port(other, n)
	}
	if p != nil {
		*p.counters[counter]++
	}
}
