package eventloop

import (
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/verbena-rdma/verbena/core/must"
)

func start(t *testing.T) *Loop {
	l := must.Get(New())
	t.Cleanup(l.Close)
	return l
}

func pair(t *testing.T) [2]int {
	ends := must.Get(unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_NONBLOCK, 0))
	t.Cleanup(func() { unix.Close(ends[0]); unix.Close(ends[1]) })
	return ends
}

// Each poster waits for its task, so the loop is for ever about to fall asleep.
func TestNoTaskIsLostAsTheLoopFallsAsleep(t *testing.T) {
	l, ran := start(t), 0
	var posters sync.WaitGroup
	for range 3 {
		posters.Go(func() {
			for range 5000 {
				done := make(chan struct{})
				l.Post(func() { ran++; close(done) })
				<-done
			}
		})
	}
	posters.Wait()
	must.Equal(t, "tasks", ran, 15000)
}

func TestTasksThatPostForEverLeaveDescriptorsATurn(t *testing.T) {
	l, ends, read := start(t), pair(t), make(chan struct{})
	var again func()
	again = func() { l.Post(again) }
	again()
	must.Do(l.Watch(ends[0], func() { l.Forget(ends[0]); close(read) }))
	must.Get(unix.Write(ends[1], []byte{1}))
	<-read
}

func TestAPausedDescriptorReportsOnlyAHangUpAndOnlyOnce(t *testing.T) {
	l, ends, calls := start(t), pair(t), 0
	// The loop looks at its descriptors between any two tasks that do not overlap by much.
	callsSoFar := func() int {
		answer := make(chan int)
		var countDown func(int)
		countDown = func(left int) {
			if left == 0 {
				answer <- calls
			} else {
				l.Post(func() { countDown(left - 1) })
			}
		}
		countDown(3 * maxRounds)
		return <-answer
	}
	must.Do(l.Watch(ends[0], func() { calls++ }))
	l.SetInterest(ends[0], Paused)
	must.Get(unix.Write(ends[1], []byte{1}))
	must.Equal(t, "calls for a packet", callsSoFar(), 0)
	must.Do(unix.Shutdown(ends[1], unix.SHUT_RDWR))
	must.Equal(t, "calls for a hang-up", callsSoFar(), 1)
	l.Forget(ends[0])
}

func TestPace(t *testing.T) {
	var p Pace
	must.Equal(t, "before any command", p.ShouldPoll(time.Second), false)
	p.Worked(time.Second)
	must.Equal(t, "after one", [2]bool{p.ShouldPoll(time.Second + linger - 1), p.ShouldPoll(time.Second + linger)}, [2]bool{true, false})
	p.Yielded(time.Second, 2*time.Second)
	for _, c := range []struct {
		after time.Duration
		want  bool
	}{{backoff - 1, false}, {backoff, true}} {
		p.Worked(2*time.Second + c.after)
		must.Equal(t, "after a slow yield", p.ShouldPoll(2*time.Second+c.after), c.want)
	}
}
