// Package poller is what the engine sleeps in: doorbells, links' descriptors and the stack's socket.
package poller

import (
	"fmt"
	"math"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/verbena-rdma/verbena/plugins/eventloop"
)

// Forever is the timeout of a wait that has none.
const Forever = time.Duration(math.MaxInt64)

// Poller is an epoll set with a handler for each descriptor.
type Poller struct {
	fd       int
	handlers map[int32]func()
	events   [64]unix.EpollEvent
}

// New returns an empty one.
func New() (*Poller, error) {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("engine's epoll: %w", err)
	}
	return &Poller{fd: fd, handlers: map[int32]func(){}}, nil
}

// Add calls readable whenever fd is. With EPOLLET an eventfd need never be read.
func (p *Poller) Add(fd int, flags uint32, readable func()) error {
	event := unix.EpollEvent{Events: unix.EPOLLIN | flags, Fd: int32(fd)}
	if err := unix.EpollCtl(p.fd, unix.EPOLL_CTL_ADD, fd, &event); err != nil {
		return fmt.Errorf("watching descriptor %d: %w", fd, err)
	}
	p.handlers[int32(fd)] = readable
	return nil
}

// Remove undoes Add.
func (p *Poller) Remove(fd int) {
	_ = unix.EpollCtl(p.fd, unix.EPOLL_CTL_DEL, fd, nil) // It fails only if fd is not there.
	delete(p.handlers, int32(fd))
}

// Wait returns how many descriptors are ready. The timeout is rounded up to a
// millisecond, as Linux rounds transport timers up to its own ticks.
func (p *Poller) Wait(timeout time.Duration) int {
	if timeout == 0 {
		return eventloop.Poll(p.fd, p.events[:])
	}
	ms := -1
	if timeout != Forever {
		ms = int(min(timeout+time.Millisecond-1, time.Hour) / time.Millisecond)
	}
	n, _ := unix.EpollWait(p.fd, p.events[:], ms) // A signal only makes the wait short.
	return max(n, 0)
}

// AnyReady reports whether Wait would return at once, and takes no event.
func (p *Poller) AnyReady() bool {
	self, now := unix.PollFd{Fd: int32(p.fd), Events: unix.POLLIN}, unix.Timespec{}
	n, _, _ := unix.RawSyscall6(unix.SYS_PPOLL, uintptr(unsafe.Pointer(&self)), 1, uintptr(unsafe.Pointer(&now)), 0, 0, 0)
	return int(n) > 0
}

// Handle calls the handlers of those that Wait has found.
func (p *Poller) Handle(ready int) {
	for _, event := range p.events[:ready] {
		if readable := p.handlers[event.Fd]; readable != nil {
			readable()
		}
	}
}

// Close closes the set.
func (p *Poller) Close() error { return unix.Close(p.fd) }
