package node

import (
	"maps"
	"slices"

	"github.com/asynkron/protoactor-go/actor"
)

// Request is Ask for one actor of another. The answer comes to self as a message,
// and is handled there by then. If the other stops without answering, then gets
// ErrStopped: after that actor's last message and, for a child, after Gone.
func Request[T any](self, to Ref, request func(Reply[T]) Message, then func(T, error)) {
	pending := &self.requests
	serial := pending.add(self, to, func() { then(*new(T), ErrStopped) })
	to.Send(request(Then(self, func(answer T) {
		if pending.remove(to.ID(), serial) {
			then(answer, nil)
		}
	})))
	select {
	case <-to.stopped: // The news may have come and gone.
		self.Send(&stopped{to.ID()})
	default:
	}
}

// stopped is the news of an actor's end, in its turn among the messages.
type stopped struct{ id ID }

type serial uint64

// requests are those of one actor that are unanswered. Only that actor uses them.
type requests struct {
	ctx  actor.Context
	last serial
	// failures are by the actor that was asked.
	failures map[ID]map[serial]func()
	// watched are the actors other than children that have ever been asked.
	watched map[ID]Ref
}

func (r *requests) add(self, to Ref, fail func()) serial {
	id := to.ID()
	if r.failures == nil {
		r.failures, r.watched = map[ID]map[serial]func(){}, map[ID]Ref{}
	}
	if _, known := r.watched[id]; !known && to.parent != self.pid {
		r.watched[id] = to
		r.ctx.Watch(to.pid)
	}
	if r.failures[id] == nil {
		r.failures[id] = map[serial]func(){}
	}
	r.last++
	r.failures[id][r.last] = fail
	return r.last
}

// remove reports false for a request that has been failed already.
func (r *requests) remove(id ID, s serial) bool {
	_, pending := r.failures[id][s]
	if delete(r.failures[id], s); len(r.failures[id]) == 0 {
		delete(r.failures, id)
	}
	return pending
}

// failAll fails the requests to one actor, oldest first.
func (r *requests) failAll(id ID) {
	failures := r.failures[id]
	delete(r.failures, id)
	delete(r.watched, id)
	for _, s := range slices.Sorted(maps.Keys(failures)) {
		failures[s]()
	}
}

// unwatchAll keeps long-lived actors from remembering this one.
func (r *requests) unwatchAll() {
	for _, other := range r.watched {
		r.ctx.Unwatch(other.pid)
	}
}
