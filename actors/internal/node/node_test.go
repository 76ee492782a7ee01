package node

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"testing"

	"github.com/asynkron/protoactor-go/actor"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/verbena-rdma/verbena/core/must"
	"github.com/verbena-rdma/verbena/plugins/eventloop"
)

// task is a message that runs on the actor which gets it.
type task struct{ run func(actor.Context) }

// worker builds an actor that runs tasks, and shows its other messages to others.
func worker(others func(Message)) func(Ref) actor.Actor {
	return func(Ref) actor.Actor {
		return actor.ReceiveFunc(func(ctx actor.Context) {
			if m, ok := ctx.Message().(*task); ok {
				m.run(ctx)
			} else {
				others(ctx.Message())
			}
		})
	}
}

func top(t *testing.T, others func(Message)) Ref {
	ref := SpawnTop(NewSystem(zap.NewNop()), nil, zap.NewNop(), worker(others))
	t.Cleanup(func() { ref.Stop(); <-ref.Stopped() })
	return ref
}

func ignore(Message) {}

func TestGoneFollowsAPanickedChildsLastMessage(t *testing.T) {
	const messages = 1000
	core, logged := observer.New(zap.ErrorLevel)
	var (
		child    Ref
		received int
	)
	gone := make(chan int, 1)
	parent := top(t, func(m Message) {
		if m, ok := m.(*Gone); ok && m.Child == child.ID() {
			gone <- received
		}
	})
	parent.Send(&task{func(ctx actor.Context) {
		child = Spawn(ctx, zap.New(core), worker(func(m Message) {
			switch m.(type) {
			case *actor.Stopping, *actor.Stopped:
				panic("in clean-up")
			}
		}))
		child.Send(&task{func(actor.Context) {
			for range messages {
				parent.Send(&task{func(actor.Context) { received++ }})
			}
			panic("at work")
		}})
		child.Send(&task{func(actor.Context) { t.Error("the child carried on") }})
	}})
	if before := <-gone; before != messages {
		t.Errorf("Gone overtook %d messages", messages-before)
	}
	<-child.Stopped()
	if n := logged.FilterMessage("actor panicked").Len(); n != 3 {
		t.Errorf("%d panics were logged, want 3", n)
	}
}

func TestOfferRefusesWhileTheMailboxIsLong(t *testing.T) {
	ref := top(t, ignore)
	held, release := make(chan struct{}), make(chan struct{})
	ref.Send(&task{func(actor.Context) { close(held); <-release }})
	<-held
	admitted := 0
	for admitted <= admissionLimit && ref.Offer(&Gone{}) {
		admitted++
	}
	drained := make(chan struct{})
	ref.Send(&task{func(actor.Context) { close(drained) }})
	close(release)
	<-drained
	if admitted != admissionLimit || !ref.Offer(&Gone{}) {
		t.Errorf("admitted %d, or no more once drained", admitted)
	}
}

func TestAskEndsWithAnAnswerTheContextOrTheActor(t *testing.T) {
	ref := top(t, ignore)
	ask := func(ctx context.Context, handle func(Reply[int])) (int, error) {
		return Ask(ctx, ref, func(r Reply[int]) Message { return &task{func(actor.Context) { handle(r) }} })
	}
	if got, err := ask(t.Context(), func(r Reply[int]) { Then(ref, func(n int) { r.Send(n + 1) }).Send(1) }); got != 2 || err != nil {
		t.Errorf("through Then: %d, %v", got, err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	if _, err := ask(ctx, func(Reply[int]) { cancel() }); !errors.Is(err, context.Canceled) {
		t.Errorf("cancelled: %v", err)
	}
	if got, err := ask(t.Context(), func(r Reply[int]) { r.Send(3); panic("after answering") }); got != 3 || err != nil {
		t.Errorf("last words: %d, %v", got, err)
	}
	if _, err := ask(t.Context(), func(r Reply[int]) { r.Send(4) }); !errors.Is(err, ErrStopped) {
		t.Errorf("stopped: %v", err)
	}
}

func TestAStoppingActorTakesNoMoreWork(t *testing.T) {
	stopping, release := make(chan struct{}), make(chan struct{})
	parent := top(t, func(m Message) {
		if _, ok := m.(*actor.Stopping); ok {
			close(stopping)
		}
	})
	parent.Send(&task{func(ctx actor.Context) {
		Spawn(ctx, zap.NewNop(), worker(func(Message) { <-release }))
		parent.Stop()
	}})
	<-stopping
	parent.Send(&task{func(actor.Context) { t.Error("it could have spawned a child that nobody stops") }})
	for parent.mailbox.UserMessageCount() > 0 {
		runtime.Gosched()
	}
	close(release)
}

func TestARequestFailsOnceIfItsActorStopsWithoutAnswering(t *testing.T) {
	for name, parent := range map[string]func(asker, root actor.Context) actor.Context{
		"a child":   func(asker, _ actor.Context) actor.Context { return asker },
		"a sibling": func(_, root actor.Context) actor.Context { return root },
	} {
		t.Run(name, func(t *testing.T) {
			loop := must.Get(eventloop.New())
			defer loop.Close()
			root, heard := SpawnTop(NewSystem(zap.NewNop()), loop, zap.NewNop(), worker(ignore)), make(chan string, 10)
			defer func() { root.Stop(); <-root.Stopped() }()
			root.Send(&task{func(rootCtx actor.Context) {
				asker := Spawn(rootCtx, zap.NewNop(), worker(ignore))
				asker.Send(&task{func(ctx actor.Context) {
					other := Spawn(parent(ctx, rootCtx), zap.NewNop(), worker(ignore))
					ask := func(handle func(Reply[int]), then func()) {
						Request(asker, other, func(r Reply[int]) Message { return &task{func(actor.Context) { handle(r) }} }, func(n int, err error) {
							heard <- fmt.Sprint(n, " ", err)
							then()
						})
					}
					var kept Reply[int]
					ask(func(r Reply[int]) { kept = r }, func() { kept.Send(9) })
					ask(func(r Reply[int]) { r.Send(1); panic("after answering") }, func() {})
					ask(func(r Reply[int]) { r.Send(2) }, func() { ask(func(r Reply[int]) { r.Send(3) }, func() { close(heard) }) })
				}})
			}})
			var got []string
			for line := range heard {
				got = append(got, line)
			}
			failed := "0 " + ErrStopped.Error()
			must.Equal(t, "answers", got, []string{"1 <nil>", failed, failed, failed})
		})
	}
}
