package adapter

import (
	"errors"
	"fmt"
	"io"
	"os"
	"sync/atomic"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// maxSpans bounds the pieces of one copy, and so a work request's list.
const maxSpans = 32

// errUnreachable is the cause of a failed copy. Nothing is pinned, so a
// program can unmap registered memory.
var errUnreachable = errors.New("the registered memory is no longer mapped in the program")

type direction uintptr

const (
	fromProgram direction = unix.SYS_PROCESS_VM_READV
	toProgram   direction = unix.SYS_PROCESS_VM_WRITEV
)

// process is a program whose memory the engine reaches from outside.
type process struct {
	pid int
	// guard is touched first in every call. A PID outlives an exec and can be
	// reused; in any other address space the call then fails before it copies.
	guard uint64
	// file is the program's /proc/self/mem, which is tied to its address space
	// and is the slower way. useFile is set once the faster one is refused.
	file    *os.File
	useFile atomic.Bool
}

// copier moves bytes to and from programs, without allocating.
type copier struct {
	// buffer holds a burst's payload on its way out of a program.
	buffer []byte
	local  [2]unix.Iovec
	// remote starts with a place for the guard.
	remote  []unix.RemoteIovec
	scratch [1]byte
}

func newCopier() copier {
	return copier{buffer: make([]byte, maxBurstBytes), remote: make([]unix.RemoteIovec, 1, 1+maxSpans)}
}

// add appends a range of the program's memory to the next run.
func (c *copier) add(addr uint64, length uint32) {
	c.remote = append(c.remote, unix.RemoteIovec{Base: uintptr(addr), Len: int(length)})
}

// probe finds a way into a new process.
func (c *copier) probe(p *process) error {
	c.add(p.guard, 1)
	if c.run(p, fromProgram, c.buffer[:1]) == nil {
		return nil
	}
	// In another PID namespace the PID names some other process, or none.
	p.useFile.Store(true)
	c.add(p.guard, 1)
	if c.run(p, fromProgram, c.buffer[:1]) == nil {
		return nil
	}
	return fmt.Errorf("the memory of process %d can be reached neither by process_vm_readv nor through its /proc/self/mem: %w",
		p.pid, syscall.EPERM)
}

// run copies between data and the ranges added, which are as long in all.
func (c *copier) run(p *process, dir direction, data []byte) error {
	remote := c.remote
	c.remote = c.remote[:1]
	if len(data) == 0 {
		return nil
	}
	if !p.useFile.Load() {
		remote[0] = unix.RemoteIovec{Base: uintptr(p.guard), Len: len(c.scratch)}
		c.local[0].Base, c.local[1].Base = &c.scratch[0], &data[0]
		c.local[0].SetLen(len(c.scratch))
		c.local[1].SetLen(len(data))
		n, _, errno := unix.RawSyscall6(uintptr(dir), uintptr(p.pid),
			uintptr(unsafe.Pointer(&c.local[0])), uintptr(len(c.local)),
			uintptr(unsafe.Pointer(&remote[0])), uintptr(len(remote)), 0)
		switch {
		case errno == 0 && int(n) == len(c.scratch)+len(data):
			return nil
		case errno != unix.EPERM && errno != unix.ENOSYS:
			return errUnreachable
		}
		p.useFile.Store(true)
	}
	if p.file == nil {
		return errUnreachable
	}
	for _, span := range remote[1:] {
		if p.copyThroughFile(dir, data[:span.Len], int64(span.Base)) != nil {
			return errUnreachable
		}
		data = data[span.Len:]
	}
	return nil
}

func (p *process) copyThroughFile(dir direction, data []byte, addr int64) error {
	call := unix.Pread
	if dir == toProgram {
		call = unix.Pwrite
	}
	// A dead process reads and writes nothing, without an error.
	n, err := call(int(p.file.Fd()), data, addr)
	if err == nil && n < len(data) {
		return io.ErrUnexpectedEOF
	}
	return err
}
