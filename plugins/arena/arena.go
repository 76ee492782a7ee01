// Package arena keeps a driver's tables in its state file, so that a successor
// finds them whole after SIGKILL at any instruction.
//
// Tables hold plain data and are read in place. A change that must be all or
// nothing goes through a redo journal: [Stage] each part, then [Arena.Commit].
// Only the process can fail, not the memory, so nothing is ever synced.
//
// The package may change between releases.
package arena

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"hash"
	"hash/fnv"
	"os"
	"reflect"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/verbena-rdma/verbena/plugins/fdpass"
)

// ErrLayout says that the state was written by a driver with other tables.
var ErrLayout = errors.New("the saved state has another layout")

const (
	journalBytes = 60 << 10
	entryHeadLen = 8 + 4 // Offset and length.
	tableAlign   = 4096
)

type header struct {
	// layout is zero in a new file.
	layout atomic.Uint64
	// committed is how much of the journal is yet to be applied.
	committed atomic.Uint32
	journal   [journalBytes]byte
}

// Arena is a mapped state file. One goroutine uses it at a time.
type Arena struct {
	mem    []byte
	header *header
	used   uintptr
	layout hash.Hash64
	err    error
	staged int
}

// Open maps a state file. Declare every [Table], then call [Arena.Recover].
// Changes to the tables' types are noticed by themselves; raise version when
// their meaning changes and their shape does not. A field that has been renamed
// keeps its place with the tag `arena:"OldName"`.
func Open(state *os.File, version uint32) (*Arena, error) {
	info, err := state.Stat()
	if err != nil {
		return nil, fmt.Errorf("state file: %w", err)
	}
	mem, err := fdpass.Map(state, max(info.Size(), int64(unsafe.Sizeof(header{}))))
	if err != nil {
		return nil, fmt.Errorf("state file: %w", err)
	}
	a := &Arena{mem: mem, header: (*header)(unsafe.Pointer(&mem[0])), used: unsafe.Sizeof(header{}), layout: fnv.New64a()}
	fmt.Fprintln(a.layout, version)
	return a, nil
}

// Close unmaps the file. Its tables must not be used afterwards.
func (a *Arena) Close() error { return unix.Munmap(a.mem) }

// Table declares the next table, of n entries that start as zero. Entries cost
// memory only once they are touched. Any mistake is reported by Recover.
func Table[T any](a *Arena, n int) []T {
	kind := reflect.TypeFor[T]()
	start := (a.used + tableAlign - 1) &^ (tableAlign - 1)
	fmt.Fprintln(a.layout, n)
	switch err := a.describe(kind); {
	case err != nil:
		a.err = errors.Join(a.err, fmt.Errorf("table of %v: %w", kind, err))
	case start+uintptr(n)*kind.Size() >= uintptr(len(a.mem)):
		a.err = errors.Join(a.err, fmt.Errorf("table of %d %v: the state file has only %d bytes", n, kind, len(a.mem)))
	default:
		a.used = start + uintptr(n)*kind.Size()
		return unsafe.Slice((*T)(unsafe.Pointer(&a.mem[start])), n)
	}
	return nil
}

// Addition is [Table] for a table that earlier releases lack. It is no part of
// the layout, so it must come after all that are, never change its shape, and
// make sense when a predecessor has left it zero.
func Addition[T any](a *Arena, n int) []T {
	layout := a.layout
	defer func() { a.layout = layout }()
	a.layout = fnv.New64a()
	return Table[T](a, n)
}

// describe adds a type's shape to the layout, and refuses one that points.
func (a *Arena) describe(t reflect.Type) error {
	fmt.Fprintln(a.layout, t.Kind(), t.Size())
	switch kind := t.Kind(); {
	case kind == reflect.Array:
		return a.describe(t.Elem())
	case kind == reflect.Struct:
		for field := range t.Fields() {
			fmt.Fprintln(a.layout, cmp.Or(field.Tag.Get("arena"), field.Name), field.Offset)
			if err := a.describe(field.Type); err != nil {
				return fmt.Errorf("field %s: %w", field.Name, err)
			}
		}
	case kind < reflect.Bool || kind > reflect.Complex128:
		return fmt.Errorf("a %v means nothing to another process", kind)
	}
	return nil
}

// Recover checks the layout against a predecessor's, and finishes the commit
// that it died in, if any.
func (a *Arena) Recover() error {
	if a.err != nil {
		return a.err
	}
	ours := a.layout.Sum64() | 1
	if theirs := a.header.layout.Load(); theirs != 0 && theirs != ours {
		return fmt.Errorf("%w (%016x, where this driver has %016x): run the driver that wrote it, or restart the stack",
			ErrLayout, theirs, ours)
	}
	a.header.layout.Store(ours)
	a.apply(int(a.header.committed.Load()))
	return nil
}

// Stage arranges for *dst, which lies in a table, to become *value at the next
// Commit. One commit holds up to 60 KiB.
func Stage[T any](a *Arena, dst, value *T) {
	a.stage(unsafe.Pointer(dst), unsafe.Slice((*byte)(unsafe.Pointer(value)), unsafe.Sizeof(*value)))
}

func (a *Arena) stage(dst unsafe.Pointer, value []byte) {
	offset := uintptr(dst) - uintptr(unsafe.Pointer(a.header))
	if offset >= a.used {
		panic("arena: staged a variable that is in no table")
	}
	entry := a.header.journal[a.staged:][:entryHeadLen+len(value)]
	binary.NativeEndian.PutUint64(entry, uint64(offset))
	binary.NativeEndian.PutUint32(entry[8:], uint32(len(value)))
	copy(entry[entryHeadLen:], value)
	a.staged += len(entry)
}

// Commit makes the staged changes, all or none.
func (a *Arena) Commit() {
	if a.staged > 0 {
		a.header.committed.Store(uint32(a.staged))
		a.apply(a.staged)
		a.staged = 0
	}
}

func (a *Arena) apply(size int) {
	for journal := a.header.journal[:size]; len(journal) > 0; {
		offset, end := binary.NativeEndian.Uint64(journal), entryHeadLen+binary.NativeEndian.Uint32(journal[8:])
		copy(a.mem[offset:], journal[entryHeadLen:end])
		journal = journal[end:]
	}
	a.header.committed.Store(0)
}
