package fdpass

import (
	"errors"
	"net"
	"os"

	"golang.org/x/sys/unix"
)

// Socket is a packet socket for an event loop. It is in blocking mode, which
// keeps Go's poller from waking a thread for each packet.
type Socket struct{ *os.File }

// Detach returns a connection's socket, and closes the connection if it could.
func Detach(conn *net.UnixConn) (s Socket, err error) {
	err = With(conn, func(fd int) error {
		if fd, err = unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0); err == nil {
			_ = unix.SetNonblock(fd, false) // The descriptor is good.
			s.File = os.NewFile(uintptr(fd), "socket")
		}
		return err
	})
	if err == nil {
		conn.Close()
	}
	return s, err
}

// Send is like the function [Send].
func (s Socket) Send(message []byte, files ...*os.File) error { return s.send(0, message, files) }

// TrySend is Send, but fails with EAGAIN if the socket is full.
func (s Socket) TrySend(message []byte, files ...*os.File) error {
	return s.send(unix.MSG_DONTWAIT, message, files)
}

func (s Socket) send(flags int, message []byte, files []*os.File) error {
	return withRights(files, nil, func(rights []byte) error {
		return With(s, func(fd int) (err error) {
			for err = unix.EINTR; errors.Is(err, unix.EINTR); {
				err = unix.Sendmsg(fd, message, rights, nil, flags|unix.MSG_NOSIGNAL)
			}
			return err
		})
	})
}

// TryReceive is like [Receive], but fails with EAGAIN if the socket is empty.
func (s Socket) TryReceive(buf []byte) (message []byte, files []*os.File, err error) {
	err = With(s, func(fd int) error {
		control := make([]byte, controlRoom)
		n, controlLen, flags, _, err := unix.Recvmsg(fd, buf, control, unix.MSG_DONTWAIT|unix.MSG_CMSG_CLOEXEC)
		if err == nil {
			message, files, err = received(buf[:n], control[:controlLen], flags)
		}
		return err
	})
	return message, files, err
}

// AwaitReadable waits for a message, or for the other end to hang up.
func (s Socket) AwaitReadable() { s.poll(unix.POLLIN, -1) }

// AwaitHangUp waits for the other end to hang up, whatever is left to read.
func (s Socket) AwaitHangUp() { s.poll(unix.POLLRDHUP, -1) }

// IsHungUp reports whether it has.
func (s Socket) IsHungUp() bool { return s.poll(unix.POLLRDHUP, 0) }

func (s Socket) poll(events int16, timeout int) bool {
	var n int
	_ = With(s, func(fd int) (err error) {
		for err = unix.EINTR; errors.Is(err, unix.EINTR); {
			n, err = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: events}}, timeout)
		}
		return err
	})
	return n > 0
}

// HangUp ends sending, which fails a Send that waits. What has come can still be read.
func (s Socket) HangUp() {
	_ = With(s, func(fd int) error { return unix.Shutdown(fd, unix.SHUT_RDWR) }) // It may be closed already.
}
