package ibcm

import (
	"maps"
	"slices"
	"time"

	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/actors/internal/node"
	"github.com/verbena-rdma/verbena/core/mad"
)

// Programs such as perftest stop listening, signal their peer, and listen again
// on the same port. On Linux that takes microseconds, and they win the race with
// the peer's REQ. Here each call waits for the scheduler, so a REQ for a service
// that had a listener a moment ago is given a little time to find one again.
const (
	graceWindow = 5 * time.Second
	graceWait   = 250 * time.Millisecond
	// maxGraced bounds both the services that are remembered and the REQs held.
	maxGraced = 1024
)

type grace struct {
	// unlistened holds when each service lost its last listener.
	unlistened map[mad.ServiceID]time.Time
	// held is in order of arrival.
	held  []heldREQ
	timer node.Timer
}

type heldREQ struct {
	*msg.ReceivedMAD
	service mad.ServiceID
	until   time.Time
}

func (g *grace) noteUnlistened(service mad.ServiceID) {
	if g.unlistened == nil {
		g.unlistened = map[mad.ServiceID]time.Time{}
	}
	if len(g.unlistened) == maxGraced {
		maps.DeleteFunc(g.unlistened, func(_ mad.ServiceID, when time.Time) bool { return time.Since(when) > graceWindow })
	}
	if len(g.unlistened) < maxGraced {
		g.unlistened[service] = time.Now()
	}
}

// hold keeps m for later, if it is such a REQ.
func (d *Manager) hold(m *msg.ReceivedMAD) bool {
	g := &d.grace
	if len(g.unlistened) == 0 || len(g.held) == maxGraced || m.MAD.Attribute() != mad.AttrREQ {
		return false
	}
	var req mad.REQ
	if mad.DecodeInto(&req, &m.MAD) != nil {
		return false
	}
	if when, ok := g.unlistened[req.ServiceID]; !ok || time.Since(when) > graceWindow {
		return false
	}
	g.held = append(g.held, heldREQ{m, req.ServiceID, time.Now().Add(graceWait)})
	g.timer.Call(d.Self, time.Until(g.held[0].until), d.releaseHeld)
	return true
}

// releaseHeld lets the REQs go on that have a listener, or have waited enough.
func (d *Manager) releaseHeld() {
	g := &d.grace
	g.held = slices.DeleteFunc(g.held, func(h heldREQ) bool {
		due := len(d.listeners[h.service]) > 0 || !time.Now().Before(h.until)
		if due {
			d.dispatch(h.ReceivedMAD)
		}
		return due
	})
	if len(g.held) > 0 {
		g.timer.Call(d.Self, time.Until(g.held[0].until), d.releaseHeld)
	}
}
