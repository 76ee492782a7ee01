// Package eventloop runs tasks and the handlers of descriptors on one goroutine.
// A stack's actors and sockets share a loop, so that a command passes from its
// client to its driver without waking another thread.
//
// The package may change between releases.
package eventloop

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// maxRounds is how many times tasks may post further tasks before the
// descriptors have a turn.
const maxRounds = 64

// Interest is what a descriptor is watched for.
type Interest uint32

// Only a hang-up is reported of a descriptor that is Paused, and only once.
const (
	Readable Interest = unix.EPOLLIN
	Writable Interest = unix.EPOLLOUT
	Paused   Interest = unix.EPOLLONESHOT
)

// Loop is one such goroutine. Its methods may be called from any.
type Loop struct {
	// watched is an epoll set that Go's poller does not know, or each packet would
	// wake one of its threads. The loop sleeps on parked, which holds watched
	// only for that time. bell is an eventfd in watched.
	watched, bell int
	parked        *os.File
	done          chan struct{}

	mu             sync.Mutex
	tasks          []func()
	handlers       map[int32]func()
	asleep, closed bool
}

// New starts a loop.
func New() (*Loop, error) {
	watched, watchedErr := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	parked, parkedErr := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	bell, bellErr := unix.Eventfd(0, unix.EFD_CLOEXEC)
	err := errors.Join(watchedErr, parkedErr, bellErr)
	if err == nil {
		err = errors.Join(control(watched, unix.EPOLL_CTL_ADD, bell, Readable|unix.EPOLLET),
			control(parked, unix.EPOLL_CTL_ADD, watched, Paused), unix.SetNonblock(parked, true))
	}
	l := &Loop{watched: watched, bell: bell, parked: os.NewFile(uintptr(parked), "event loop"), handlers: map[int32]func(){}, done: make(chan struct{})}
	if err != nil {
		l.release()
		return nil, fmt.Errorf("starting an event loop: %w", err)
	}
	go l.run()
	return l, nil
}

func control(epoll, op, fd int, interest Interest) error {
	return unix.EpollCtl(epoll, op, fd, &unix.EpollEvent{Events: uint32(interest), Fd: int32(fd)})
}

// Post has the loop run a task, which must not block, after those posted before.
func (l *Loop) Post(task func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return
	}
	l.tasks = append(l.tasks, task)
	if l.asleep {
		l.asleep = false
		_, _ = unix.Write(l.bell, []byte{1, 0, 0, 0, 0, 0, 0, 0}) // The count cannot overflow.
	}
}

// Watch has the loop call ready, which must not block, while fd is readable. A
// call may find nothing to read, and one may still come after Forget.
func (l *Loop) Watch(fd int, ready func()) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := control(l.watched, unix.EPOLL_CTL_ADD, fd, Readable); err != nil {
		return fmt.Errorf("watching descriptor %d: %w", fd, err)
	}
	l.handlers[int32(fd)] = ready
	return nil
}

// SetInterest changes what a descriptor is watched for.
func (l *Loop) SetInterest(fd int, interest Interest) {
	_ = control(l.watched, unix.EPOLL_CTL_MOD, fd, interest) // It fails only if fd is not watched.
}

// Forget undoes Watch. It must come before the descriptor is closed.
func (l *Loop) Forget(fd int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	_ = control(l.watched, unix.EPOLL_CTL_DEL, fd, 0) // It fails only if fd is not watched.
	delete(l.handlers, int32(fd))
}

// Close ends the loop after the tasks that have been posted, and waits for that.
func (l *Loop) Close() {
	l.Post(func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.closed = true
	})
	<-l.done
}

func (l *Loop) release() {
	unix.Close(l.watched)
	unix.Close(l.bell)
	l.parked.Close()
	close(l.done)
}

func (l *Loop) run() {
	defer l.release()
	var (
		events [64]unix.EpollEvent
		spare  []func()
		pace   Pace
	)
	origin := time.Now()
	// With one thread, polling would keep every other goroutine waiting.
	mayPoll := runtime.GOMAXPROCS(0) > 1
	for !l.closed {
		for range maxRounds {
			if spare = l.runTasks(spare); len(spare) == 0 {
				break
			}
		}
		ready := events[:Poll(l.watched, events[:])]
		for _, event := range ready {
			if handler := l.handlerOf(event.Fd); handler != nil {
				handler()
				pace.Worked(time.Since(origin))
			}
		}
		switch now := time.Since(origin); {
		case len(ready) > 0 || len(spare) > 0:
		case mayPoll && pace.ShouldPoll(now):
			Yield()
			pace.Yielded(now, time.Since(origin))
		default:
			l.sleep()
		}
	}
}

// runTasks runs those that are waiting, and returns their slice for reuse.
func (l *Loop) runTasks(spare []func()) []func() {
	l.mu.Lock()
	tasks := l.tasks
	l.tasks = spare[:0]
	l.mu.Unlock()
	for _, task := range tasks {
		task()
	}
	clear(tasks)
	return tasks
}

func (l *Loop) handlerOf(fd int32) func() {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.handlers[fd]
}

// setAsleep reports whether there is reason to be.
func (l *Loop) setAsleep(asleep bool) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.asleep = asleep && len(l.tasks) == 0 && !l.closed
	return l.asleep
}

// sleep parks the goroutine, which leaves its thread to others.
func (l *Loop) sleep() {
	if !l.setAsleep(true) {
		return
	}
	defer l.setAsleep(false)
	// None of these can fail while the descriptors are open.
	parked, _ := l.parked.SyscallConn()
	_ = parked.Control(func(fd uintptr) { _ = control(int(fd), unix.EPOLL_CTL_MOD, l.watched, Readable|Paused) })
	_ = parked.Read(func(fd uintptr) bool { return Poll(int(fd), make([]unix.EpollEvent, 1)) > 0 })
}
