// Package copier moves bytes between the engine and programs' memory.
package copier

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"sync/atomic"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/verbena-rdma/verbena/plugins/fdpass"
)

// MaxSpans bounds a work request's list.
const MaxSpans = 32

// The causes of a failed copy. A program can unmap registered memory that it
// has not shared, and it takes that along when it ends.
var (
	errUnreachable = errors.New("the registered memory is no longer mapped in the program")
	errFileShrank  = errors.New("the file that the registered memory lies in has been truncated, or has no room")
	ErrProcessGone = errors.New("the process that registered the memory has ended")
)

// Direction is the way that a copy goes.
type Direction uintptr

// The two directions.
const (
	FromProgram Direction = unix.SYS_PROCESS_VM_READV
	ToProgram   Direction = unix.SYS_PROCESS_VM_WRITEV
)

// Process is a program whose memory the engine reaches from outside.
type Process struct {
	pid int
	// guard is touched first in every call. A PID outlives an exec and can be
	// reused; in any other address space the call then fails before it copies.
	guard uint64
	// file is the program's /proc/self/mem, which is tied to its address space
	// and is the slower way. useFile is set once the faster one is refused.
	file    *os.File
	useFile atomic.Bool
}

// NewProcess takes over file, which may be nil.
func NewProcess(pid int, guard uint64, file *os.File) *Process {
	return &Process{pid: pid, guard: guard, file: file}
}

// Close makes every later copy fail.
func (p *Process) Close() {
	fdpass.CloseAll(p.file)
	p.file = nil
	p.useFile.Store(true)
}

// Piece pairs bytes of the engine's with as many of a program's.
type Piece struct {
	Data []byte
	// Mapped is the program's memory itself, if it has shared it. If not, Process
	// and Addr say where it is.
	Mapped []byte
	// MayFault says that Mapped can lose its pages.
	MayFault bool
	Process  *Process
	Addr     uint64
}

// Copier moves bytes to and from programs, without allocating.
type Copier struct {
	// Buffer is for its owner to keep payloads in.
	Buffer []byte
	// pieces are for the next run, and have size bytes in all.
	pieces []Piece
	size   int

	local   []unix.Iovec
	remote  []unix.RemoteIovec
	scratch [1]byte
}

// New returns one that can copy so many work requests' lists in a run.
func New(bufferBytes, lists int) Copier {
	return Copier{
		Buffer: make([]byte, bufferBytes), pieces: make([]Piece, 0, lists*MaxSpans),
		local: make([]unix.Iovec, 0, 1+lists*MaxSpans), remote: make([]unix.RemoteIovec, 0, 1+lists*MaxSpans),
	}
}

// Size returns how many bytes the next run is to copy.
func (c *Copier) Size() int { return c.size }

// Add adds to the next run.
func (c *Copier) Add(p Piece) { c.pieces, c.size = append(c.pieces, p), c.size+len(p.Data) }

// finds reports whether the process's guard can be read.
func (c *Copier) finds(p *Process) bool {
	return c.reach(p, FromProgram, []Piece{{Data: c.scratch[:], Addr: p.guard}}) == len(c.scratch)
}

// Probe finds a way into a new process.
func (c *Copier) Probe(p *Process) error {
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

// Run copies the pieces in order, with one system call for each row of those
// that are not mapped. It returns how many bytes it copied.
func (c *Copier) Run(dir Direction) (copied int, err error) {
	for rest := c.pieces; len(rest) > 0; {
		if first := &rest[0]; first.Mapped != nil {
			if !first.MayFault {
				first.copyMapped(dir)
			} else if err = first.tryMapped(dir); err != nil {
				break
			}
			copied, rest = copied+len(first.Data), rest[1:]
			continue
		}
		p, count, wanted := rest[0].Process, 0, copied
		for ; count < len(rest) && rest[count].Process == p; count++ {
			wanted += len(rest[count].Data)
		}
		if copied += c.reach(p, dir, rest[:count]); copied < wanted {
			if err = errUnreachable; !c.finds(p) {
				err = ErrProcessGone
			}
			break
		}
		rest = rest[count:]
	}
	c.pieces, c.size = c.pieces[:0], 0
	return copied, err
}

func (p *Piece) copyMapped(dir Direction) {
	if dir == FromProgram {
		copy(p.Data, p.Mapped)
	} else {
		Place(p.Mapped, p.Data)
	}
}

func (p *Piece) tryMapped(dir Direction) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if recover() != nil {
			err = errFileShrank
		}
	}()
	p.copyMapped(dir)
	return nil
}

// reach copies pieces that are not mapped, and returns how many bytes.
func (c *Copier) reach(p *Process, dir Direction, pieces []Piece) (copied int) {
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
	if dir == ToProgram {
		call = unix.Pwrite
	}
	for _, each := range pieces {
		// A dead process reads and writes nothing, without an error.
		n, _ := call(int(p.file.Fd()), each.Data, int64(each.Addr))
		if copied += max(0, n); n < len(each.Data) {
			break
		}
	}
	return copied
}

// describe lists pieces for the kernel, after the guard.
func (c *Copier) describe(guard uint64, pieces []Piece) {
	c.local = append(c.local[:0], unix.Iovec{Base: &c.scratch[0]})
	c.local[0].SetLen(len(c.scratch))
	c.remote = append(c.remote[:0], unix.RemoteIovec{Base: uintptr(guard), Len: len(c.scratch)})
	for _, each := range pieces {
		local := unix.Iovec{Base: &each.Data[0]}
		local.SetLen(len(each.Data))
		c.local, c.remote = append(c.local, local), append(c.remote, unix.RemoteIovec{Base: uintptr(each.Addr), Len: len(each.Data)})
	}
}

// Place fills mem from data, for a program that may be watching it.
func Place(mem, data []byte) {
	if word := unsafe.Pointer(&mem[0]); len(mem) == 8 && uintptr(word)%8 == 0 {
		atomic.StoreUint64((*uint64)(word), binary.NativeEndian.Uint64(data))
		return
	}
	// Programs poll a message's last byte, which copy may store early.
	last := len(mem) - 1
	copy(mem[:last], data)
	mem[last] = data[last]
}
