package adapter

import (
	"encoding/binary"
	"errors"
	"fmt"
	"sync/atomic"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// maxSpans bounds a work request's list.
const maxSpans = 32

// The causes of a failed copy. Nothing is pinned, so a program can unmap
// registered memory, and it takes all its memory along when it ends.
var (
	errUnreachable = errors.New("the registered memory is no longer mapped in the program")
	errProcessGone = errors.New("the process that registered the memory has ended")
)

type direction uintptr

const (
	fromProgram direction = unix.SYS_PROCESS_VM_READV
	toProgram   direction = unix.SYS_PROCESS_VM_WRITEV
)

// piece pairs bytes of the engine's with as many of a program's.
type piece struct {
	data []byte
	// mapped is the program's memory itself, if it has shared it. If not, process
	// and addr say where it is.
	mapped  []byte
	process *process
	addr    uint64
}

// copier moves bytes to and from programs, without allocating.
type copier struct {
	// buffer is for its owner to keep payloads in.
	buffer []byte
	// pieces are for the next run, and have size bytes in all.
	pieces []piece
	size   int

	local   []unix.Iovec
	remote  []unix.RemoteIovec
	scratch [1]byte
}

// newCopier returns one that can copy so many work requests' lists in a run.
func newCopier(bufferBytes, lists int) copier {
	return copier{
		buffer: make([]byte, bufferBytes), pieces: make([]piece, 0, lists*maxSpans),
		local: make([]unix.Iovec, 0, 1+lists*maxSpans), remote: make([]unix.RemoteIovec, 0, 1+lists*maxSpans),
	}
}

func (c *copier) add(p piece) { c.pieces, c.size = append(c.pieces, p), c.size+len(p.data) }

// finds reports whether the process's guard can be read.
func (c *copier) finds(p *process) bool {
	return c.reach(p, fromProgram, []piece{{data: c.scratch[:], addr: p.guard}}) == len(c.scratch)
}

// probe finds a way into a new process.
func (c *copier) probe(p *process) error {
	if c.finds(p) {
		return nil
	}
	// In another PID namespace the PID names some other process, or none.
	if p.useFile.Store(true); c.finds(p) {
		return nil
	}
	return fmt.Errorf("the memory of process %d can be reached neither by process_vm_readv nor through its /proc/self/mem; mount /proc for it: %w",
		p.pid, syscall.EPERM)
}

// run copies the pieces in order, with one system call for each row of those
// that are not mapped. It returns how many bytes it copied.
func (c *copier) run(dir direction) (copied int, err error) {
	for rest := c.pieces; len(rest) > 0; {
		if first := &rest[0]; first.mapped != nil {
			if dir == fromProgram {
				copy(first.data, first.mapped)
			} else {
				place(first.mapped, first.data)
			}
			copied, rest = copied+len(first.data), rest[1:]
			continue
		}
		p, count, wanted := rest[0].process, 0, copied
		for ; count < len(rest) && rest[count].process == p; count++ {
			wanted += len(rest[count].data)
		}
		if copied += c.reach(p, dir, rest[:count]); copied < wanted {
			if err = errUnreachable; !c.finds(p) {
				err = errProcessGone
			}
			break
		}
		rest = rest[count:]
	}
	c.pieces, c.size = c.pieces[:0], 0
	return copied, err
}

// reach copies pieces that are not mapped, and returns how many bytes.
func (c *copier) reach(p *process, dir direction, pieces []piece) (copied int) {
	if !p.useFile.Load() {
		c.describe(p.guard, pieces)
		n, _, errno := unix.RawSyscall6(uintptr(dir), uintptr(p.pid),
			uintptr(unsafe.Pointer(&c.local[0])), uintptr(len(c.local)),
			uintptr(unsafe.Pointer(&c.remote[0])), uintptr(len(c.remote)), 0)
		// The PID stands for no memory once the main thread has ended, though others go on.
		if errno != unix.EPERM && errno != unix.ENOSYS && errno != unix.ESRCH {
			return max(0, int(n)-len(c.scratch))
		}
		p.useFile.Store(true)
	}
	if p.file == nil {
		return 0
	}
	call := unix.Pread
	if dir == toProgram {
		call = unix.Pwrite
	}
	for _, each := range pieces {
		// A dead process reads and writes nothing, without an error.
		n, _ := call(int(p.file.Fd()), each.data, int64(each.addr))
		if copied += max(0, n); n < len(each.data) {
			break
		}
	}
	return copied
}

// describe lists pieces for the kernel, after the guard.
func (c *copier) describe(guard uint64, pieces []piece) {
	c.local = append(c.local[:0], unix.Iovec{Base: &c.scratch[0]})
	c.local[0].SetLen(len(c.scratch))
	c.remote = append(c.remote[:0], unix.RemoteIovec{Base: uintptr(guard), Len: len(c.scratch)})
	for _, each := range pieces {
		local := unix.Iovec{Base: &each.data[0]}
		local.SetLen(len(each.data))
		c.local, c.remote = append(c.local, local), append(c.remote, unix.RemoteIovec{Base: uintptr(each.addr), Len: len(each.data)})
	}
}

// place fills mem from data, for a program that may be watching it.
func place(mem, data []byte) {
	if word := unsafe.Pointer(&mem[0]); len(mem) == 8 && uintptr(word)%8 == 0 {
		atomic.StoreUint64((*uint64)(word), binary.NativeEndian.Uint64(data))
		return
	}
	// Programs poll a message's last byte, which copy may store early.
	last := len(mem) - 1
	copy(mem[:last], data)
	mem[last] = data[last]
}
