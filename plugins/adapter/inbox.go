package adapter

import (
	"fmt"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/verbena-rdma/verbena/plugins/adapter/internal/poller"
)

// inbox is how work reaches the engine: as tasks from other goroutines, and as
// requests that the engine reads from the stack's socket itself.
type inbox struct {
	tasks chan func()
	// asleep is set while a task has to ring bell to be noticed.
	asleep atomic.Bool
	bell   int
	poller *poller.Poller
	// requests serves those that have been read, and is nil if there are none.
	requests func()
}

// work is what an inbox held at one moment.
type work struct {
	tasks    int
	requests func()
}

func (in *inbox) open(p *poller.Poller) (err error) {
	in.tasks, in.poller = make(chan func(), 256), p
	in.bell, err = unix.Eventfd(0, unix.EFD_CLOEXEC)
	if err != nil {
		return fmt.Errorf("engine's eventfd: %w", err)
	}
	return p.Add(in.bell, unix.EPOLLET, func() {})
}

func (in *inbox) waiting() work { return work{len(in.tasks), in.requests} }
func (in *inbox) isEmpty() bool { return len(in.tasks) == 0 && in.requests == nil }

// post has the engine run a task.
func (in *inbox) post(task func()) {
	in.tasks <- task
	if in.asleep.Swap(false) {
		one := [8]byte{1}
		_, _ = unix.Write(in.bell, one[:]) // The count cannot overflow.
	}
}

// call has the engine run a task, and waits for it.
func (in *inbox) call(task func()) {
	done := make(chan struct{})
	in.post(func() { task(); close(done) })
	<-done
}

// serveRequests has the engine read from the stack, until serve reports false.
func (in *inbox) serveRequests(fd int, read func(), serve func() bool) {
	done := make(chan struct{})
	requests := func() {
		in.requests = nil
		if !serve() {
			in.poller.Remove(fd)
			close(done)
		}
	}
	readable := func() {
		if in.requests == nil {
			read()
			in.requests = requests
		}
	}
	in.post(func() {
		if in.poller.Add(fd, 0, readable) != nil {
			read() // The caller serves them.
			close(done)
		}
	})
	<-done
}
