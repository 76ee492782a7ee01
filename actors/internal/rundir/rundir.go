// Package rundir keeps the directory that holds a stack's files. A running stack
// has a lock in it, so one that was killed can be told from one that lives, and
// what it left can be cleared away.
package rundir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/verbena-rdma/verbena/plugins/host"
)

const lockName = "stack.lock"

// Dir is a directory that is this stack's alone.
type Dir struct {
	Path string
	// Socket is where the stack is to listen. Nothing is there.
	Socket string
	lock   *os.File
	// others is what other users may do with it, and shared is from Share.
	others fs.FileMode
	shared *Dir
}

// Private makes a directory with a new name, and removes those beside it whose
// stacks were killed.
func Private() (*Dir, error) { return adopt(host.MakeSocketDir()) }

// Scratch is Private under TMPDIR, however long that path is.
func Scratch() (*Dir, error) { return adopt(os.MkdirTemp("", "verbena-")) }

func adopt(path string, err error) (*Dir, error) {
	if err != nil {
		return nil, err
	}
	// The lock is held before it has the name that other stacks look for.
	d, fresh := &Dir{Path: path, Socket: filepath.Join(path, "socket")}, filepath.Join(path, "fresh.lock")
	d.lock, err = takeLock(fresh, os.O_CREATE)
	if err == nil {
		err = os.Rename(fresh, filepath.Join(path, lockName))
	}
	if err != nil {
		return nil, errors.Join(err, d.Remove())
	}
	sweep(filepath.Dir(path))
	return d, nil
}

func sweep(base string) {
	names, _ := fs.Glob(os.DirFS(base), "verbena-[0-9]*")
	for _, name := range names {
		left := Dir{Path: filepath.Join(base, name)}
		err := checkOwn(left.Path, passable)
		if err == nil {
			left.lock, err = takeLock(filepath.Join(left.Path, lockName), 0)
		}
		if err == nil {
			_ = left.Remove() // It is no worse left than it was.
		}
	}
}

// Remove removes the directory, and then lets another stack have its name.
func (d *Dir) Remove() error {
	defer d.lock.Close()
	err := d.empty()
	if d.shared != nil {
		err = errors.Join(err, d.shared.Remove())
	}
	// Once the lock's file has gone, a new stack may move in, or clear up too.
	for _, path := range []string{filepath.Join(d.Path, lockName), d.Path} {
		if failure := os.Remove(path); !errors.Is(failure, fs.ErrNotExist) && !errors.Is(failure, syscall.ENOTEMPTY) {
			err = errors.Join(err, failure)
		}
	}
	return err
}

// empty removes all but the lock.
func (d *Dir) empty() (err error) {
	entries, _ := os.ReadDir(d.Path) // A cleaner of /tmp may have been first.
	for _, entry := range entries {
		if entry.Name() != lockName {
			err = errors.Join(err, os.RemoveAll(filepath.Join(d.Path, entry.Name())))
		}
	}
	return err
}

// takeLock fails with EWOULDBLOCK if the file is locked, and with ErrNotExist if
// its last holder has removed it meanwhile.
func takeLock(path string, flags int) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_RDWR|unix.O_NOFOLLOW|flags, 0o600)
	if err != nil {
		return nil, err
	}
	if err = unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB); err == nil {
		held, _ := file.Stat()
		if named, _ := os.Lstat(path); os.SameFile(held, named) {
			return file, nil
		}
		err = fs.ErrNotExist
	}
	file.Close()
	return nil, &fs.PathError{Op: "lock", Path: path, Err: err}
}

// CheckPrivate fails unless path is a directory that only this user can enter.
func CheckPrivate(path string) error { return checkOwn(path, 0) }

func checkOwn(path string, others fs.FileMode) error {
	info, err := os.Lstat(path)
	if err != nil {
		return err
	}
	if !info.IsDir() || info.Mode().Perm()&0o077&^others != 0 || int(info.Sys().(*syscall.Stat_t).Uid) != os.Geteuid() {
		return fmt.Errorf("%s is not a directory that only user %d can enter", path, os.Geteuid())
	}
	return nil
}
