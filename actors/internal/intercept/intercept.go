// Package intercept is how an actor puts what it is about to do before the
// fault rules. Only the root counts matches, so that "the third" means the
// third in the whole stack. An actor asks it only about what a rule matches.
package intercept

import (
	"cmp"
	"slices"
	"time"

	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/actors/internal/node"
	"github.com/verbena-rdma/verbena/core/fault"
	"github.com/verbena-rdma/verbena/core/fault/judge"
)

// Line keeps an actor's work in order while a piece of it waits for the root,
// or for a delay. The zero value is clear.
type Line struct {
	blocked bool
	waiting []func()
}

// Waiting returns how many pieces of work are held up.
func (l *Line) Waiting() int { return len(l.waiting) }

// Do runs work now or, if the line is blocked, in its turn.
func (l *Line) Do(work func()) {
	if l.blocked {
		l.waiting = append(l.waiting, work)
	} else {
		work()
	}
}

// Ask calls then, in its turn, with the fate of what describe describes. That
// is called only if there are rules of the class.
func (l *Line) Ask(self node.Ref, rules *msg.Rules, class fault.Class, describe func() *msg.Consult, then func(judge.Firing)) {
	l.Do(func() {
		if armed := rules.Of(class); len(armed) > 0 {
			question := describe()
			question.Subject.Class = class
			if slices.ContainsFunc(armed, func(r *judge.Rule) bool {
				return r.Matches(&question.Subject) || question.Received != nil && r.MayMatch(&question.Subject)
			}) {
				l.blocked = true
				question.Reply = node.Then(self, func(firing judge.Firing) { l.resume(func() { then(firing) }) })
				cmp.Or(question.Via, rules.Root).Send(question)
				return
			}
		}
		then(judge.Firing{})
	})
}

// Delayed calls then at once, unless the fate is a delay. The line then waits
// with it. Call it from the function given to Ask.
func (l *Line) Delayed(self node.Ref, firing judge.Firing, then func()) {
	if !firing.Does(fault.Delay) {
		then()
		return
	}
	l.blocked = true
	After(self, firing.Delay, func() { l.resume(then) })
}

func (l *Line) resume(first func()) {
	l.blocked = false
	for first(); !l.blocked && len(l.waiting) > 0; {
		work := l.waiting[0]
		l.waiting[0], l.waiting = nil, l.waiting[1:]
		work()
	}
}

// After has the actor call then after a while.
func After(self node.Ref, wait time.Duration, then func()) *time.Timer {
	due := node.Then(self, func(struct{}) { then() })
	return time.AfterFunc(wait, func() { due.Send(struct{}{}) })
}
