package observe

import (
	"encoding/binary"
	"fmt"
	"io"
	"os"
	"regexp"
	"strconv"

	"golang.org/x/sys/unix"
)

// blocking is a way of waiting in the kernel.
type blocking uint8

const (
	inOther blocking = iota
	inNothing
	inRead
	inAccept
	inPoll
	inSelect
	inEpoll
	inFutex
	inSleep
	inWait
	inPause
)

// shape says how a system call waits, and which of its arguments is its time limit.
type shape struct {
	blocking
	// limit is a pointer, and millis a number that is negative for none. Each counts from 1.
	limit, millis int
}

var shapes = map[int64]shape{
	unix.SYS_READ: {blocking: inRead}, unix.SYS_READV: {blocking: inRead}, unix.SYS_RECVFROM: {blocking: inRead}, unix.SYS_RECVMSG: {blocking: inRead},
	unix.SYS_ACCEPT: {blocking: inAccept}, unix.SYS_ACCEPT4: {blocking: inAccept},
	unix.SYS_PPOLL: {blocking: inPoll, limit: 3}, unix.SYS_PSELECT6: {blocking: inSelect, limit: 5},
	unix.SYS_EPOLL_PWAIT: {blocking: inEpoll, millis: 4}, unix.SYS_EPOLL_PWAIT2: {blocking: inEpoll, limit: 4},
	unix.SYS_FUTEX:     {blocking: inFutex, limit: 4},
	unix.SYS_NANOSLEEP: {blocking: inSleep}, unix.SYS_CLOCK_NANOSLEEP: {blocking: inSleep}, unix.SYS_RESTART_SYSCALL: {blocking: inSleep},
	unix.SYS_WAIT4: {blocking: inWait}, unix.SYS_WAITID: {blocking: inWait},
	unix.SYS_RT_SIGSUSPEND: {blocking: inPause}, unix.SYS_RT_SIGTIMEDWAIT: {blocking: inPause, limit: 3},
}

// call is the system call that a thread is in.
type call struct {
	shape
	pid    int
	number int64
	args   [6]uint64
}

func callOf(pid, thread int) call {
	c := call{pid: pid}
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/task/%d/syscall", pid, thread)) // It is empty for a thread that has ended.
	a := &c.args
	if _, err := fmt.Sscan(string(text), &c.number, &a[0], &a[1], &a[2], &a[3], &a[4], &a[5]); err != nil {
		c.blocking = inNothing
		return c
	}
	c.shape = shapes[c.number]
	return c
}

// isTimed reports whether the call returns by itself.
func (c *call) isTimed() bool {
	return c.blocking == inSleep || c.limit != 0 && c.args[c.limit-1] != 0 || c.millis != 0 && int32(c.args[c.millis-1]) >= 0
}

// maxDescriptors bounds those of one call that are looked at.
const maxDescriptors = 1024

var epollTarget = regexp.MustCompile(`(?m)^tfd: +(\d+)`)

// descriptors returns those that the call waits to read.
func (c *call) descriptors() (fds []int) {
	switch c.blocking {
	case inRead, inAccept:
		return []int{int(int32(c.args[0]))}
	case inPoll:
		polled := make([]unix.PollFd, min(c.args[1], maxDescriptors))
		c.readMemory(c.args[0], polled)
		for _, each := range polled {
			if each.Events != 0 && each.Fd >= 0 {
				fds = append(fds, int(each.Fd))
			}
		}
	case inSelect:
		var set unix.FdSet
		count := min(int(uint32(c.args[0])), maxDescriptors)
		c.readMemory(c.args[1], set.Bits[:(count+63)/64])
		for fd := range count {
			if set.IsSet(fd) {
				fds = append(fds, fd)
			}
		}
	case inEpoll:
		info, _ := os.ReadFile(fmt.Sprintf("/proc/%d/fdinfo/%d", c.pid, int32(c.args[0]))) // Without it, nothing is named.
		for _, m := range epollTarget.FindAllSubmatch(info, maxDescriptors) {
			fd, _ := strconv.Atoi(string(m[1]))
			fds = append(fds, fd)
		}
	}
	return fds
}

// readMemory leaves into as it is if the process's memory cannot be read.
func (c *call) readMemory(address uint64, into any) {
	if memory, err := os.Open(fmt.Sprintf("/proc/%d/mem", c.pid)); err == nil {
		defer memory.Close()
		_ = binary.Read(io.NewSectionReader(memory, int64(address), int64(binary.Size(into))), binary.NativeEndian, into)
	}
}
