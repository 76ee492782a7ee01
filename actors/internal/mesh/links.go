package mesh

import (
	"maps"
	"math/rand/v2"
	"net"
	"slices"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"go.uber.org/zap"

	"github.com/verbena-rdma/verbena/actors/internal/node"
	"github.com/verbena-rdma/verbena/core/abi"
)

// This file is the mesh's actor, which knows which links are up.

const (
	heartbeat = time.Second
	// patience is how many heartbeats may go unanswered. Counting them, and not
	// the time, keeps a stack that was itself suspended from blaming its peers.
	patience = 4
	// refusalPause is the least time between two warnings of strangers.
	refusalPause = time.Minute
)

type (
	configure struct{ transport *transport }
	list      struct{ reply node.Reply[Nodes] }
	tick      struct{ transport *transport }

	// connection says that the stream to a peer has opened or closed.
	connection struct {
		transport *transport
		peer      string
		open      bool
	}
	// trouble is why it does not open.
	trouble struct {
		transport *transport
		peer      string
		cause     error
	}
	refusal struct {
		from  net.Addr
		cause error
	}
)

type links struct {
	self   node.Ref
	log    *zap.Logger
	serve  Handler
	notify func(node, what, detail string)

	// transport is nil while there are no nodes.
	transport *transport
	peers     map[string]*peer
	timer     node.Timer
	exchanges

	refused     uint64
	lastRefusal time.Time
}

// peer is the link to another node. It is up while pings get their pongs, which
// takes a working stream each way.
type peer struct {
	name string
	// dialling is set from the first message until the stream opens.
	dialling, open bool
	up             bool
	// reported is set once users have been told that it is down, and why is the
	// latest cause.
	reported bool
	why      string
	silent   int
	losses   uint64
	// stamp is from the latest pong.
	stamp   int64
	waiting map[exchangeID]func(outcome)
}

func (l *links) Receive(ctx actor.Context) {
	switch m := ctx.Message().(type) {
	case *actor.Started:
		// An answer that was meant for an earlier stack must match nothing.
		l.lastID = exchangeID(rand.Uint64())
	case *configure:
		l.configure(m.transport)
	case *tick:
		if m.transport == l.transport {
			l.tick()
		}
	case *connection:
		if m.transport == l.transport {
			l.connection(l.peers[m.peer], m.open)
		}
	case *trouble:
		if m.transport == l.transport {
			l.peers[m.peer].why = m.cause.Error()
		}
	case *refusal:
		l.refuse(m)
	case *list:
		m.reply.Send(l.list())
	case *ask:
		l.ask(m)
	case *arrival:
		l.arrive(m)
	case *leave:
		l.leave(m)
	case *actor.Stopped:
		l.timer.Stop()
	}
}

func (l *links) configure(t *transport) {
	old := l.peers
	for _, p := range old {
		p.failWaiting("the nodes are being reloaded")
	}
	l.transport, l.peers, l.leaving = t, map[string]*peer{}, false
	if l.timer.Stop(); t == nil {
		return
	}
	for _, name := range t.peers() {
		p := &peer{name: name, why: "it has not answered yet", waiting: map[exchangeID]func(outcome){}}
		if was := old[name]; was != nil {
			p.losses, p.reported = was.losses, was.reported
		}
		l.peers[name] = p
	}
	l.tick()
}

func (l *links) tick() {
	for _, p := range l.peers {
		p.silent++
		if p.silent > patience {
			if p.up {
				p.why = "it has stopped answering"
			}
			l.lose(p)
		}
		l.send(p, message{Kind: ping})
	}
	l.timer.Set(l.self, heartbeat, &tick{l.transport})
}

// send drops a message while the peer is being dialled. The library would keep
// every one, for as long as that takes.
func (l *links) send(p *peer, out message) {
	if !p.dialling {
		p.dialling = !p.open
		l.transport.send(p.name, out)
	}
}

func (l *links) connection(p *peer, open bool) {
	p.dialling, p.open = false, open
	switch {
	case open:
		l.send(p, message{Kind: ping})
	case p.up && !l.leaving:
		p.why = "the connection has ended"
		l.lose(p)
		l.send(p, message{Kind: ping})
	}
}

func (l *links) lose(p *peer) {
	if p.up {
		p.up, p.losses = false, p.losses+1
	}
	p.failWaiting(p.why)
	if !p.reported {
		p.reported = true
		l.log.Warn("the control link is down; data is not affected", zap.String("node", p.name), zap.String("cause", p.why))
		l.notify(p.name, "LINK_DOWN", p.why)
	}
}

func (l *links) heard(p *peer, stamp int64) {
	p.up, p.silent, p.stamp = true, 0, stamp
	if p.reported {
		p.reported = false
		l.log.Warn("the control link is up", zap.String("node", p.name))
		l.notify(p.name, "LINK_UP", "")
	}
}

func (l *links) refuse(m *refusal) {
	l.refused++
	if time.Since(l.lastRefusal) > refusalPause {
		l.lastRefusal = time.Now()
		l.log.Warn("refused a client of the control link", zap.Stringer("from", m.from), zap.Error(m.cause), zap.Uint64("so_far", l.refused))
	}
}

func (l *links) list() Nodes {
	t := l.transport
	if t == nil {
		return Nodes{}
	}
	n := Nodes{Self: t.Self, Counters: map[string]map[string]uint64{}}
	for _, name := range slices.Sorted(maps.Keys(t.Addresses)) {
		row := abi.Actor{Path: name, Kind: abi.KindNode, State: abi.NodeUp, Detail: t.Addresses[name]}
		p := l.peers[name]
		if p == nil {
			row.Detail, n.Counters[name] = row.Detail+", this node", map[string]uint64{"refused_clients": l.refused}
		} else {
			n.Counters[name] = map[string]uint64{"link_losses": p.losses}
		}
		if p != nil && !p.up {
			row.State, row.Detail = abi.NodeDown, row.Detail+": "+p.why
		}
		n.Actors = append(n.Actors, row)
	}
	return n
}
