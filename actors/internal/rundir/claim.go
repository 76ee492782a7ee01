package rundir

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/verbena-rdma/verbena/plugins/fdpass"
)

const (
	suffix = ".stack"
	// maxSocketLen leaves room, in the 107 bytes of a socket's address, for the
	// sockets in the directory.
	maxSocketLen = 107 - len(suffix) - len("/plugin4294967295")
	// orphanPatience is a little more than a driver has to flush its work and exit.
	orphanPatience = 3 * time.Second
)

// Claim takes the directory that goes with a socket of the user's choice, and
// clears away what a killed stack left of both. If a stack lives there, the
// error matches EADDRINUSE.
func Claim(socket string) (*Dir, error) {
	socket, err := filepath.Abs(socket)
	if err != nil {
		return nil, err
	}
	if len(socket) > maxSocketLen {
		return nil, fmt.Errorf("the socket's path %s has %d bytes; choose one of at most %d", socket, len(socket), maxSocketLen)
	}
	d := &Dir{Path: socket + suffix, Socket: socket}
	if err := os.MkdirAll(filepath.Dir(socket), 0o700); err != nil {
		return nil, fmt.Errorf("no place for the socket: %w", err)
	}
	if err := d.enter(); errors.Is(err, syscall.EWOULDBLOCK) {
		return nil, inUse(socket, "a stack is already running")
	} else if err != nil {
		return nil, fmt.Errorf("no place for the stack's files: %w; choose another socket", err)
	}
	d.awaitOrphans()
	if err := errors.Join(removeStale(socket), d.empty()); err != nil {
		return nil, errors.Join(err, d.Remove())
	}
	return d, nil
}

// enter makes the directory, or finds one that a stack has made, and locks it.
func (d *Dir) enter() (err error) {
	// A stack that is just ending can take either away between two steps.
	for range 10 {
		if err = os.Mkdir(d.Path, 0o700); errors.Is(err, fs.ErrExist) {
			err = d.checkMadeByStack()
		}
		if err == nil {
			d.lock, err = takeLock(filepath.Join(d.Path, lockName), os.O_CREATE)
		}
		if !errors.Is(err, fs.ErrNotExist) {
			break
		}
	}
	return err
}

// checkMadeByStack keeps a directory that merely has the name from being emptied.
func (d *Dir) checkMadeByStack() error {
	if err := checkOwn(d.Path, d.others); err != nil {
		return err
	}
	entries, err := os.ReadDir(d.Path)
	if _, noLock := os.Lstat(filepath.Join(d.Path, lockName)); len(entries) > 0 && noLock != nil {
		return fmt.Errorf("%s holds files that no stack has made", d.Path)
	}
	return err
}

func removeStale(socket string) error {
	info, err := os.Lstat(socket)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case info.Mode().Type() != fs.ModeSocket:
		return fmt.Errorf("%s exists and is not a socket; remove it, or choose another", socket)
	}
	conn, err := net.Dial("unixpacket", socket)
	switch {
	case errors.Is(err, syscall.ECONNREFUSED):
		return os.Remove(socket)
	case err != nil:
		return inUse(socket, "another program or user listens")
	}
	conn.Close()
	return inUse(socket, "a stack is already running")
}

type inUseError string

func (e inUseError) Error() string { return string(e) }
func (inUseError) Unwrap() error   { return syscall.EADDRINUSE }

func inUse(socket, who string) error {
	return inUseError(fmt.Sprintf("%s at %s; stop it, or choose another socket", who, socket))
}

// awaitOrphans waits for the drivers of a killed stack, which hold their network
// ports until they have flushed their work. Each is found by its socket.
func (d *Dir) awaitOrphans() {
	sockets, _ := fs.Glob(os.DirFS(d.Path), "plugin*")
	for _, name := range sockets {
		conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: filepath.Join(d.Path, name)})
		if err != nil {
			continue
		}
		if peer, err := fdpass.Peer(conn); err == nil {
			awaitExit(int(peer.Pid))
		}
		conn.Close()
	}
}

func awaitExit(pid int) {
	fd, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return
	}
	defer unix.Close(fd)
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		_, err = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, int(orphanPatience.Milliseconds()))
	}
}
