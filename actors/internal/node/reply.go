package node

import (
	"context"
	"errors"
	"time"
)

// Reply is where the answer to a request goes. Its zero value goes nowhere.
type Reply[T any] struct {
	// to is the zero Ref if the sender is to call then.
	to   Ref
	then func(T)
}

// Then returns a Reply whose answer comes to self as a message, and is handled
// there by then. Other messages are handled meanwhile. It is for an answer that
// is sure to come; see Request for one from an actor that may stop.
func Then[T any](self Ref, then func(T)) Reply[T] { return Reply[T]{to: self, then: then} }

// Call returns a Reply that has whoever answers call then, which must not block.
func Call[T any](then func(T)) Reply[T] { return Reply[T]{then: then} }

// Send answers, at most once. It does not block.
func (r Reply[T]) Send(value T) {
	switch {
	case r.to.ref != nil:
		r.to.Send(&answerOf[T]{r.then, value})
	case r.then != nil:
		r.then(value)
	}
}

type answer interface{ deliver() }

type answerOf[T any] struct {
	then  func(T)
	value T
}

func (a *answerOf[T]) deliver() { a.then(a.value) }

// ErrStopped says that an actor stopped before it answered.
var ErrStopped = errors.New("the actor has stopped")

// Ask sends a request from outside the actors and waits for the answer, or
// until the actor stops or ctx ends.
func Ask[T any](ctx context.Context, to Ref, request func(Reply[T]) Message) (T, error) {
	return Pose(to, request).Wait(ctx)
}

// Question is a request from outside the actors that has been sent.
type Question[T any] struct {
	to     Ref
	answer chan T
}

// Pose is the first half of Ask, for sending several requests in order.
func Pose[T any](to Ref, request func(Reply[T]) Message) Question[T] {
	q := Question[T]{to: to, answer: make(chan T, 1)}
	to.Send(request(Call(func(value T) {
		select {
		case q.answer <- value:
		default:
		}
	})))
	return q
}

// Wait is the second half.
func (q Question[T]) Wait(ctx context.Context) (value T, err error) {
	select {
	case value = <-q.answer:
	case <-q.to.Stopped():
		if len(q.answer) == 0 {
			return value, ErrStopped
		}
		value = <-q.answer
	case <-ctx.Done():
		return value, ctx.Err()
	}
	return value, nil
}

// Timer sends its actor a message after a while. The message may come after
// Stop, or from an earlier Set, so the receiver must check that it is due.
// The zero value is stopped.
type Timer struct{ timer *time.Timer }

// Set replaces any earlier setting.
func (t *Timer) Set(self Ref, wait time.Duration, m Message) {
	t.Stop()
	t.timer = time.AfterFunc(wait, func() { self.Send(m) })
}

// Call is Set for a function, which the actor calls.
func (t *Timer) Call(self Ref, wait time.Duration, then func()) {
	t.Set(self, wait, &answerOf[struct{}]{then: func(struct{}) { then() }})
}

// Stop cancels the timer.
func (t *Timer) Stop() {
	if t.timer != nil {
		t.timer.Stop()
		t.timer = nil
	}
}
