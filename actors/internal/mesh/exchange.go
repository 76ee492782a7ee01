package mesh

import (
	"context"
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/actors/internal/node"
	"github.com/verbena-rdma/verbena/core/abi"
)

// This file has the messages that nodes send, and matches answers to queries.

const (
	// maxServing bounds the queries of other nodes that are being answered.
	maxServing   = 256
	serveTimeout = 30 * time.Second
	// staleAfter is the age from which a stamp shows that a query was held up,
	// in a socket or a suspended process. Its user has been told that the link
	// is down by then, and would not expect a kill to strike later.
	staleAfter = (patience + 2) * heartbeat
)

type letterKind string

const (
	ping   letterKind = "ping"
	pong   letterKind = "pong"
	query  letterKind = "query"
	answer letterKind = "answer"
)

type exchangeID uint64

// message is all that passes between nodes. One of an unknown kind is ignored.
type message struct {
	Kind letterKind `json:"kind"`
	// ID pairs an answer with its query, and a pong with its ping.
	ID exchangeID `json:"id,omitempty"`
	// Stamp is the time on the clock of a pong's sender. Queries repeat it.
	Stamp   int64        `json:"stamp,omitempty"`
	Query   abi.Query    `json:"query,omitzero"`
	Answer  *abi.Answer  `json:"answer,omitempty"`
	Failure *abi.Failure `json:"failure,omitempty"`
}

type (
	arrival struct {
		from string
		message
	}
	ask struct {
		peer  string
		query abi.Query
		reply node.Reply[outcome]
	}
	outcome struct {
		answer *abi.Answer
		err    error
	}
	// leave is answered once the peers have all the answers that are owed them.
	leave struct{ reply node.Reply[struct{}] }
)

type exchanges struct {
	lastID  exchangeID
	serving int
	leaving bool
	// whenServed, if set, is called once serving is zero.
	whenServed func()
}

func (l *links) ask(m *ask) {
	switch p := l.peers[m.peer]; {
	case p == nil:
		m.reply.Send(outcome{err: msg.Errorf(syscall.ENOENT, "there is no node %q", m.peer)})
	case !p.up:
		m.reply.Send(unreachable("the control link to node %s is down: %s", p.name, p.why))
	default:
		l.begin(p, message{Kind: query, Stamp: p.stamp, Query: m.query}, m.reply.Send)
	}
}

func unreachable(format string, args ...any) outcome {
	return outcome{err: &abi.Failure{Errno: syscall.EHOSTUNREACH, Text: fmt.Sprintf(format, args...)}}
}

func (l *links) begin(p *peer, out message, then func(outcome)) {
	l.lastID++
	out.ID, p.waiting[l.lastID] = l.lastID, then
	l.send(p, out)
	// A peer that restarts, or drops a message, may leave it unanswered.
	expired := node.Then(l.self, func(id exchangeID) { p.end(id, unreachable("node %s has not answered", p.name)) })
	time.AfterFunc(serveTimeout+staleAfter, func() { expired.Send(out.ID) })
}

func (p *peer) end(id exchangeID, result outcome) {
	if then := p.waiting[id]; then != nil {
		delete(p.waiting, id)
		then(result)
	}
}

func (p *peer) failWaiting(why string) {
	for id := range p.waiting {
		p.end(id, unreachable("the control link to node %s went down before it answered, so it may or may not have acted: %s", p.name, why))
	}
}

func (l *links) arrive(m *arrival) {
	switch p := l.peers[m.from]; {
	case p == nil:
	case m.Kind == ping:
		l.send(p, message{Kind: pong, ID: m.ID, Stamp: time.Now().UnixNano()})
	case m.Kind == pong:
		l.heard(p, m.Stamp)
		p.end(m.ID, outcome{})
	case m.Kind == query:
		l.serveQuery(m)
	case m.Kind == answer && m.Failure != nil:
		p.end(m.ID, outcome{err: &abi.Failure{Errno: m.Failure.Errno, Text: fmt.Sprintf("node %s: %s", p.name, m.Failure.Text)}})
	case m.Kind == answer && m.Answer != nil:
		p.end(m.ID, outcome{answer: m.Answer})
	}
}

func (l *links) serveQuery(m *arrival) {
	switch {
	case time.Since(time.Unix(0, m.Stamp)) > staleAfter:
		l.answer(m, outcome{err: msg.Errorf(syscall.ETIMEDOUT, "the query was held up, and has been ignored")})
	case l.serving == maxServing:
		l.answer(m, outcome{err: msg.Errorf(syscall.EBUSY, "it has its limit of %d queries", maxServing)})
	default:
		l.serving++
		serve, served := l.serve, node.Then(l.self, func(result outcome) {
			l.answer(m, result)
			l.serving--
			l.checkServed()
		})
		go func() {
			ctx, cancel := context.WithTimeout(context.Background(), serveTimeout)
			defer cancel()
			answer, err := serve(ctx, m.Query)
			served.Send(outcome{answer, err})
		}()
	}
}

func (l *links) answer(to *arrival, result outcome) {
	out := message{Kind: answer, ID: to.ID, Answer: result.answer}
	if result.err != nil {
		out.Failure = &abi.Failure{Errno: syscall.EIO, Text: result.err.Error()}
		errors.As(result.err, &out.Failure.Errno)
	}
	if p := l.peers[to.from]; p != nil {
		l.send(p, out)
	}
}

// leave pings each peer. A stream keeps its order, so the pong shows that all
// before has arrived.
func (l *links) leave(m *leave) {
	l.leaving = true
	l.whenServed = func() {
		heard := node.NewGroup(func() { m.reply.Send(struct{}{}) })
		for _, p := range l.peers {
			if p.up && p.open {
				done := heard.Add()
				l.begin(p, message{Kind: ping}, func(outcome) { done() })
			}
		}
		heard.Close()
	}
	l.checkServed()
}

func (l *links) checkServed() {
	if then := l.whenServed; then != nil && l.serving == 0 {
		l.whenServed = nil
		then()
	}
}
