// Package fdpass sends messages with open files over Unix packet sockets.
//
// The package may change between releases.
package fdpass

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// controlRoom has room for the four files that one message can bring.
const controlRoom = unix.SizeofCmsghdr + 4*4

// ErrTruncated says that a message, or its files, did not fit. Files are also
// cut off when the process may open no more.
var ErrTruncated = errors.New("message or its descriptors truncated")

// Pair returns the two ends of a new packet socket, in blocking mode.
func Pair(name string) (a, b *os.File, err error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, fmt.Errorf("socket pair for %s: %w", name, err)
	}
	return os.NewFile(uintptr(fds[0]), name), os.NewFile(uintptr(fds[1]), name), nil
}

// Conn turns a Unix socket into a connection, and closes the file.
func Conn(f *os.File) (*net.UnixConn, error) {
	defer f.Close()
	conn, err := net.FileConn(f)
	if err != nil {
		return nil, err
	}
	unixConn, ok := conn.(*net.UnixConn)
	if !ok {
		conn.Close()
		return nil, fmt.Errorf("%s: %w", f.Name(), unix.EPROTOTYPE)
	}
	return unixConn, nil
}

// Peer returns the process and the user at the other end of conn.
func Peer(conn *net.UnixConn) (peer *unix.Ucred, err error) {
	err = With(conn, func(fd int) error {
		peer, err = unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
		return err
	})
	return peer, err
}

// With calls use with the descriptor of f, which stays open meanwhile.
func With(f syscall.Conn, use func(fd int) error) error {
	raw, err := f.SyscallConn()
	if err != nil {
		return err
	}
	var useErr error
	if err := raw.Control(func(fd uintptr) { useErr = use(int(fd)) }); err != nil {
		return os.ErrClosed
	}
	return useErr
}

// Send writes one message. The files stay the caller's, and it is safe for
// their owner to close them meanwhile: the error is then os.ErrClosed.
func Send(conn *net.UnixConn, message []byte, files ...*os.File) error {
	return withRights(files, nil, func(rights []byte) error {
		_, _, err := conn.WriteMsgUnix(message, rights, nil)
		return err
	})
}

// withRights calls send with the control message for files, which stay open meanwhile.
func withRights(files []*os.File, fds []int, send func(rights []byte) error) error {
	switch {
	case len(files) > 0:
		return With(files[0], func(fd int) error { return withRights(files[1:], append(fds, fd), send) })
	case len(fds) > 0:
		return send(unix.UnixRights(fds...))
	}
	return send(nil)
}

// Receive reads one message into buf. The caller owns the files. When the
// other end has closed, the error is io.EOF. If only the files were cut off, the
// message comes along with ErrTruncated.
func Receive(conn *net.UnixConn, buf []byte) (message []byte, files []*os.File, err error) {
	control := make([]byte, controlRoom)
	n, controlLen, flags, _, err := conn.ReadMsgUnix(buf, control)
	if err != nil {
		return nil, nil, err
	}
	return received(buf[:n], control[:controlLen], flags)
}

func received(message, control []byte, flags int) (_ []byte, files []*os.File, err error) {
	parts, _ := unix.ParseSocketControlMessage(control) // The kernel wrote them.
	for i := range parts {
		fds, _ := unix.ParseUnixRights(&parts[i])
		for _, fd := range fds {
			files = append(files, os.NewFile(uintptr(fd), "received"))
		}
	}
	switch {
	case flags&unix.MSG_TRUNC != 0:
		message, err = nil, ErrTruncated
	case len(message) == 0:
		message, err = nil, io.EOF
	case flags&unix.MSG_CTRUNC != 0:
		err = ErrTruncated
	default:
		return message, files, nil
	}
	CloseAll(files...)
	return message, nil, err
}

// CloseAll closes the files that are not nil.
func CloseAll(files ...*os.File) {
	for _, f := range files {
		if f != nil {
			f.Close()
		}
	}
}
