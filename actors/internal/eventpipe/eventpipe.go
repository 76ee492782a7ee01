// Package eventpipe is a descriptor from which a program reads event records.
//
// Linux lets a program's library know how many of an object's events were
// read, and discards the rest when the object goes. To do the same the stack
// keeps the program's end of the socket open too, and takes records back out.
package eventpipe

import (
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/verbena-rdma/verbena/actors/internal/descriptors"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/plugins/fdpass"
)

const (
	maxRecord = 16
	// maxBacklog bounds what is kept for a program that does not read.
	maxBacklog = 1 << 16
)

// Pipe is one such descriptor. It never blocks.
type Pipe struct {
	// Writer and Reader stay the pipe's; pass copies to other processes.
	Writer, Reader *os.File
	// SubjectOf says what a record is about. Only Withdraw needs it.
	SubjectOf func(record []byte) Subject
	backlog   backlog
	// allowance, unless zero, is how many records the socket may be given. Taking a
	// long queue out and putting it back for each object that goes would be quadratic.
	allowance int
	// given counts those that it has been given under the allowance.
	given int
}

// Subject is an object that events are about.
type Subject struct {
	UserHandle uint64
	Kind       uint8
}

// firstAllowance grows fourfold each time that the program has read them all.
const firstAllowance = 8

// manyUnread is too many to put back. A program that reads its events has fewer.
const manyUnread = 64

// New returns an empty pipe. Like Linux's event files, it never polls writable.
func New(name string) (*Pipe, error) { return open(name, false) }

// NewWritable returns one that always does, as a umad file.
func NewWritable(name string) (*Pipe, error) { return open(name, true) }

func open(name string, writable bool) (*Pipe, error) {
	writer, reader, err := fdpass.Pair(name)
	if err != nil {
		return nil, err
	}
	if err := descriptors.Check(writer, reader); err != nil {
		fdpass.CloseAll(writer, reader)
		return nil, err
	}
	// A socket is writable until a quarter of its buffer is in use, so the
	// program's end gets the least buffer there is, and one message that is never read.
	if !writable {
		_ = fdpass.With(reader, func(fd int) error {
			_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUF, 0)
			return unix.Send(fd, filler[:], unix.MSG_DONTWAIT)
		})
	}
	_ = fdpass.With(writer, func(fd int) error {
		// Whatever the program writes is refused, so it can pin no memory here.
		_ = unix.Shutdown(fd, unix.SHUT_RD)
		return unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUF, 4<<20) // The system caps it.
	})
	return &Pipe{Writer: writer, Reader: reader}, nil
}

var filler [1280]byte

// Inode identifies the program's end. It is zero if that cannot be told.
func (p *Pipe) Inode() abi.Inode {
	var info unix.Stat_t
	_ = fdpass.With(p.Reader, func(fd int) error { return unix.Fstat(fd, &info) })
	return abi.Inode(info.Ino)
}

// Post adds a record, and reports false if it had to be dropped.
func (p *Pipe) Post(record []byte) bool {
	if p.backlog.order.Len() >= maxBacklog {
		return false
	}
	p.backlog.add(record, p.SubjectOf)
	p.Flush()
	return true
}

// Flush moves the backlog into the socket, and reports whether all of it fitted.
func (p *Pipe) Flush() bool {
	if p.allowance > 0 && p.given == p.allowance && p.isRead() {
		p.allowance, p.given = 4*p.allowance, 0
	}
	for ; p.backlog.order.Len() > 0; p.given++ {
		if p.allowance > 0 && p.given == p.allowance || fdpass.With(p.Writer, func(fd int) error {
			return unix.Send(fd, p.backlog.first(), unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL)
		}) != nil {
			return false
		}
		p.backlog.removeFirst()
	}
	p.allowance = 0
	return true
}

// Backlog returns how many records wait for the socket.
func (p *Pipe) Backlog() int { return p.backlog.order.Len() }

func (p *Pipe) isRead() bool {
	return fdpass.With(p.Reader, func(fd int) error {
		_, _, err := unix.Recvfrom(fd, nil, unix.MSG_DONTWAIT|unix.MSG_PEEK)
		return err
	}) != nil
}

// Take removes and returns the oldest record in the socket, or nil.
func (p *Pipe) Take() (record []byte) {
	_ = fdpass.With(p.Reader, func(fd int) error {
		buf := make([]byte, maxRecord)
		n, _, err := unix.Recvfrom(fd, buf, unix.MSG_DONTWAIT)
		if err == nil && n > 0 {
			record = buf[:n]
		}
		return err
	})
	return record
}

// Withdraw removes the unread records about a subject, and returns how many.
func (p *Pipe) Withdraw(about Subject) int {
	var unread [][]byte
	// A driver may be adding records meanwhile, hence the bound.
	for len(unread) < maxBacklog {
		record := p.Take()
		if record == nil {
			break
		}
		unread = append(unread, record)
	}
	for _, record := range slices.Backward(unread) {
		p.backlog.addFirst(record, p.SubjectOf)
	}
	withdrawn := p.backlog.remove(about)
	p.allowance, p.given = 0, 0
	if p.Backlog() > manyUnread {
		p.allowance = firstAllowance
	}
	p.Flush()
	return withdrawn
}

// Close makes the program's reads end, once it has read what is there.
func (p *Pipe) Close() {
	// Left unread, the filler would give the program ECONNRESET before its last records.
	_ = fdpass.With(p.Writer, func(fd int) error {
		_, _, err := unix.Recvfrom(fd, nil, unix.MSG_DONTWAIT)
		return err
	})
	fdpass.CloseAll(p.Writer, p.Reader)
}
