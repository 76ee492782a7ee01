package adapter

import (
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/packet"
	"github.com/verbena-rdma/verbena/plugins/arena"
)

// Resident is a Fabric with state that its ports share, and that outlives each
// of them. Like [Extender], it and the rest of this file may change between releases.
type Resident interface {
	// Tables is that of Extender.
	Tables(state *arena.Arena)
	// Resume is called once in each process, after it has connected the ports
	// that it inherits and taken over their queue pairs.
	Resume()
}

// Engine offers a Resident what belongs to no port. Use it only on the engine.
type Engine struct{ engine *engine }

// Engine returns the port's engine, which stays valid after the port has gone.
func (p *Port) Engine() Engine { return Engine{p.engine} }

// TimeScale is that of plugins.Env.
func (e Engine) TimeScale() float64 { return e.engine.timeScale }

// Watch is like [Port.Watch], but lasts until Unwatch. A busy engine looks at
// fd less often, so it suits timers and other rare input.
func (e Engine) Watch(fd int, readable func()) error { return e.engine.poller.Add(fd, 0, readable) }

// Unwatch must come before a watched descriptor is closed.
func (e Engine) Unwatch(fd int) { e.engine.poller.Remove(fd) }

// HasQP reports whether the port's device has a queue pair with that number.
func (p *Port) HasQP(qpn ib.QPN) bool { return p.device.qps[qpn] != nil }

// OfferMAD is [Port.Deliver] for a link that has a queue of its own. If the
// stack is too far behind to take the MAD, it counts no drop and reports false.
func (p *Port) OfferMAD(b *packet.Burst) bool {
	before := *p.madsUnread
	p.Deliver(b)
	taken := *p.madsUnread == before
	*p.madsUnread = before
	return taken
}
