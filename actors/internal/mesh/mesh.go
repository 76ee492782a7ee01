// Package mesh is the control link between the stacks of several hosts. It
// carries users' queries and nothing else: no connection and no data depends on
// it, and a stack that has no nodes opens no socket for it.
package mesh

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"go.uber.org/zap"

	"github.com/verbena-rdma/verbena/actors/internal/node"
	"github.com/verbena-rdma/verbena/core/abi"
)

// leaveTimeout bounds how long Close waits for the last answers to arrive.
const leaveTimeout = time.Second

// Config says who the nodes are. The zero value means that there are none.
type Config struct {
	Self string
	// Addresses holds the HOST:PORT of every node, by name.
	Addresses map[string]string
	Trust     *Trust
}

func (c Config) peers() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(c.Addresses)), func(name string) bool { return name == c.Self })
}

// Equal reports whether a transport for c would do for other.
func (c Config) Equal(other Config) bool {
	return c.Self == other.Self && maps.Equal(c.Addresses, other.Addresses) && (c.Self == "" || c.Trust.Equal(other.Trust))
}

// Handler answers another node's query. It may block.
type Handler func(context.Context, abi.Query) (*abi.Answer, error)

// Mesh is a stack's end of the link. Only one goroutine may call Configure and
// Close, and any the rest.
type Mesh struct {
	actor     node.Ref
	transport *transport
}

// Start returns a mesh without nodes. It is no child of the root, so that it can
// still answer the query that has killed that. notify is told of what is for the
// timeline, and must not block.
func Start(system *actor.ActorSystem, log *zap.Logger, serve Handler, notify func(node, what, detail string)) *Mesh {
	return &Mesh{actor: node.SpawnTop(system, nil, log, func(self node.Ref) actor.Actor {
		return &links{self: self, log: log, serve: serve, notify: notify}
	})}
}

// Configure listens, and starts to connect. If it fails, there are no nodes.
func (m *Mesh) Configure(c Config) (err error) {
	m.hangUp()
	if c.Self != "" {
		m.transport, err = listen(c, m.actor)
	}
	m.actor.Send(&configure{m.transport})
	return err
}

func (m *Mesh) hangUp() {
	if m.transport != nil {
		ctx, cancel := context.WithTimeout(context.Background(), leaveTimeout)
		defer cancel()
		_, _ = node.Ask(ctx, m.actor, func(r node.Reply[struct{}]) node.Message { return &leave{r} }) // A peer may be out of reach.
		m.transport.close()
		m.transport = nil
	}
}

// Close ends the link.
func (m *Mesh) Close() {
	m.hangUp()
	m.actor.Stop()
	<-m.actor.Stopped()
}

// Nodes is what a node knows of all of them. It is empty if there are none.
type Nodes struct {
	Self string
	// Actors has a row for each node, by name, and Counters those of the link.
	Actors   []abi.Actor
	Counters map[string]map[string]uint64
}

// Has reports whether there is a node of that name.
func (n Nodes) Has(name string) bool {
	return slices.ContainsFunc(n.Actors, func(a abi.Actor) bool { return a.Path == name })
}

// Nodes says how the links are. It waits for no other node.
func (m *Mesh) Nodes(ctx context.Context) (Nodes, error) {
	return node.Ask(ctx, m.actor, func(r node.Reply[Nodes]) node.Message { return &list{r} })
}

// Ask has another node answer a query. If the link is down, or goes down, the
// error matches EHOSTUNREACH.
func (m *Mesh) Ask(ctx context.Context, name string, q abi.Query) (*abi.Answer, error) {
	result, err := node.Ask(ctx, m.actor, func(r node.Reply[outcome]) node.Message { return &ask{name, q, r} })
	if err != nil {
		return nil, err
	}
	return result.answer, result.err
}
