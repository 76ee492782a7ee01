package fdpass

import (
	"bytes"
	"errors"
	"os"
	"sync"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Socket is a packet socket for an event loop. Go's poller does not know it, and
// so wakes no thread for its packets, and the calls that cannot block allocate
// nothing unless files are passed.
type Socket struct {
	// open is held while fd is in use, and fd is -1 once it is closed.
	open sync.RWMutex
	fd   int
}

// NewSocket takes over a descriptor.
func NewSocket(fd int) (*Socket, error) {
	unix.CloseOnExec(fd)
	return &Socket{fd: fd}, unix.SetNonblock(fd, false)
}

// CopySocket returns the socket of a file or a connection, which the caller should then close.
func CopySocket(from syscall.Conn) (s *Socket, err error) {
	err = With(from, func(fd int) error {
		if fd, err = unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0); err == nil {
			s, err = NewSocket(fd)
		}
		return err
	})
	return s, err
}

// FD returns the descriptor, which is good until Close.
func (s *Socket) FD() int { return s.fd }

// Close waits for the calls that are under way.
func (s *Socket) Close() {
	s.open.Lock()
	defer s.open.Unlock()
	_ = unix.Close(s.fd) // It is gone whatever the outcome.
	s.fd = -1
}

// Send is like the function [Send].
func (s *Socket) Send(message []byte, files ...*os.File) error { return s.send(0, message, files) }

// TrySend is Send, but fails with EAGAIN if the socket is full.
func (s *Socket) TrySend(message []byte, files ...*os.File) error {
	if len(files) > 0 {
		return s.send(unix.MSG_DONTWAIT, message, files)
	}
	s.open.RLock()
	defer s.open.RUnlock()
	if _, _, errno := unix.RawSyscall6(unix.SYS_SENDTO, uintptr(s.fd), uintptr(unsafe.Pointer(&message[0])), uintptr(len(message)),
		unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL, 0, 0); errno != 0 {
		return errno
	}
	return nil
}

func (s *Socket) send(flags int, message []byte, files []*os.File) error {
	s.open.RLock()
	defer s.open.RUnlock()
	return withRights(files, nil, func(rights []byte) (err error) {
		for err = unix.EINTR; errors.Is(err, unix.EINTR); {
			err = unix.Sendmsg(s.fd, message, rights, nil, flags|unix.MSG_NOSIGNAL)
		}
		return err
	})
}

// TryReceive is like [Receive], but fails with EAGAIN if the socket is empty.
func (s *Socket) TryReceive(buf []byte) (message []byte, files []*os.File, err error) {
	s.open.RLock()
	defer s.open.RUnlock()
	var control [controlRoom]byte
	data := unix.Iovec{Base: &buf[0]}
	data.SetLen(len(buf))
	header := unix.Msghdr{Iov: &data, Iovlen: 1, Control: &control[0], Controllen: controlRoom}
	n, _, errno := unix.RawSyscall(unix.SYS_RECVMSG, uintptr(s.fd), uintptr(unsafe.Pointer(&header)), unix.MSG_DONTWAIT|unix.MSG_CMSG_CLOEXEC)
	if errno != 0 {
		return nil, nil, errno
	}
	return received(buf[:n], bytes.Clone(control[:header.Controllen]), int(header.Flags))
}

// AwaitReadable waits for a message, or for the other end to hang up.
func (s *Socket) AwaitReadable() { s.poll(unix.POLLIN, -1) }

// AwaitHangUp waits for the other end to hang up, whatever is left to read.
func (s *Socket) AwaitHangUp() { s.poll(unix.POLLRDHUP, -1) }

// IsHungUp reports whether it has.
func (s *Socket) IsHungUp() bool { return s.poll(unix.POLLRDHUP, 0) }

func (s *Socket) poll(events int16, timeout int) bool {
	s.open.RLock()
	defer s.open.RUnlock()
	for {
		if n, err := unix.Poll([]unix.PollFd{{Fd: int32(s.fd), Events: events}}, timeout); !errors.Is(err, unix.EINTR) {
			return n > 0
		}
	}
}

// HangUp ends sending both ways, which fails a Send that waits. What has come can still be read.
func (s *Socket) HangUp() {
	s.open.RLock()
	defer s.open.RUnlock()
	_ = unix.Shutdown(s.fd, unix.SHUT_RDWR) // It may be closed already.
}
