package adapter

import (
	"slices"
	"time"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/packet"
	"github.com/verbena-rdma/verbena/core/qp"
	"github.com/verbena-rdma/verbena/plugins"
	"github.com/verbena-rdma/verbena/plugins/adapter/internal/fair"
)

// peer is what the RC queue pairs between two ports share, on a link that can lose packets.
type peer struct {
	key    peerKey
	window *qp.PeerWindow
	users  int

	// waiting are those that have found no room, with a line for each context.
	waiting fair.Queue[*queuePair]
	lines   map[plugins.ContextID]*fair.Line[*queuePair]
	// notifiedAt is when the peer was last sent a CNP.
	notifiedAt qp.Time
}

type peerKey struct {
	port *Port
	gid  ib.GID
	lid  ib.LID
}

// peerTable shares out the peers' windows.
type peerTable struct {
	byKey map[peerKey]*peer
	// congested are those that have a queue pair waiting.
	congested []*peer
}

// follow has a queue pair share the window of the peer that its route now leads to.
func (t *peerTable) follow(p *queuePair) {
	var key peerKey
	if route := &p.Settings.Route; p.Type == ib.RC && p.Profile.MinWindow > 0 && !p.gone && *route != (packet.Route{}) {
		key = peerKey{p.port, route.Dest, route.DLID}
	}
	if old := p.peer; old != nil {
		if old.key == key {
			return
		}
		old.window.Leave(&p.QP)
		p.peer, p.awaitsWindow, old.users = nil, false, old.users-1
		if old.users == 0 {
			delete(t.byKey, old.key)
		}
	}
	if key.port == nil {
		return
	}
	if t.byKey[key] == nil {
		t.byKey[key] = &peer{key: key, window: qp.NewPeerWindow(&p.Profile.Tuning), lines: map[plugins.ContextID]*fair.Line[*queuePair]{}}
	}
	p.peer = t.byKey[key]
	p.peer.users++
	p.peer.window.Join(&p.QP)
}

// endTurn puts a queue pair in line if it has run out of room.
func (t *peerTable) endTurn(p *queuePair) {
	if p.peer == nil || !p.peer.window.EndTurn(&p.QP) || p.awaitsWindow {
		return
	}
	peer, id := p.peer, p.context.id
	if peer.waiting.Len() == 0 {
		t.congested = append(t.congested, peer)
		// A line holds its memory, and its context may be long gone.
		if len(peer.lines) > peer.users {
			clear(peer.lines)
		}
	}
	if peer.lines[id] == nil {
		peer.lines[id] = new(fair.Line[*queuePair])
	}
	p.awaitsWindow = true
	peer.waiting.Push(peer.lines[id], p)
}

// grant wakes those that there is now room for.
func (t *peerTable) grant(now qp.Time) {
	t.congested = slices.DeleteFunc(t.congested, func(peer *peer) bool {
		for peer.waiting.Len() > 0 && peer.window.CanGrant(now) {
			if p := peer.waiting.Pop(); p.peer == peer {
				p.awaitsWindow = false
				peer.window.Grant(now, &p.QP)
				p.schedule()
			}
		}
		return peer.waiting.Len() == 0
	})
}

// sleepAtMost shortens a sleep to when grant must next be called.
func (t *peerTable) sleepAtMost(timeout time.Duration, now qp.Time) time.Duration {
	for _, peer := range t.congested {
		timeout = min(timeout, max(0, time.Duration(peer.window.Deadline()-now)))
	}
	return timeout
}

// cnpInterval spaces the CNPs to one peer, as RoCEv2 cards space theirs.
const cnpInterval = 50 * time.Microsecond

// cnpPayload is reserved.
var cnpPayload [16]byte

// marked answers a packet that a switch has marked with a CNP.
func (p *queuePair) marked(b *packet.Burst) {
	e, port := p.context.engine, p.port
	*port.congestionMarks += Counter(b.Packets())
	if b.Op == packet.OpReadResponse {
		p.peer.window.Notified(e.now) // This end sets the pace of those.
	}
	if e.now < p.peer.notifiedAt.Add(cnpInterval) {
		return
	}
	p.peer.notifiedAt = e.now
	p.Address(&e.burst, packet.OpCongestion, 0)
	e.burst.Flags, e.burst.Payload = packet.BECN, cnpPayload[:]
	*port.txCNPs++
	port.send(&e.burst)
}

// takeCongestion acts on a burst's news of congestion, and reports whether that is all it has.
func (p *queuePair) takeCongestion(b *packet.Burst) bool {
	switch {
	case b.Source != p.Settings.Route.Dest || b.DLID != 0:
	case b.Op == packet.OpCongestion:
		*p.port.rxCNPs++
		p.peer.window.Notified(p.context.engine.now)
		return true
	case b.TrafficClass&packet.ECNMask == packet.CongestionExperienced:
		p.marked(b)
	}
	return false
}
