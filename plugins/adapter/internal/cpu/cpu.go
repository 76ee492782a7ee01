// Package cpu finds and changes the processor that a thread runs on.
package cpu

import (
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/verbena-rdma/verbena/core/queue"
)

// Current returns this thread's processor.
func Current() queue.CPU {
	var number uint32
	_, _, _ = unix.RawSyscall(unix.SYS_GETCPU, uintptr(unsafe.Pointer(&number)), 0, 0)
	return queue.CPU(number + 1)
}

// MoveOff moves this thread off a processor, if it may run on another. The
// scheduler counts a polling program as a full load, and so is content with two
// threads that have real work on one processor and that program on the other.
func MoveOff(cpu queue.CPU) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var allowed unix.CPUSet
	if unix.SchedGetaffinity(0, &allowed) != nil {
		return
	}
	others := allowed
	if others.Clear(int(cpu) - 1); others.Count() > 0 && unix.SchedSetaffinity(0, &others) == nil {
		_ = unix.SchedSetaffinity(0, &allowed) // It was the thread's own a moment ago.
	}
}
