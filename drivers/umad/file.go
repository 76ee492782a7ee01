package umad

import (
	"io"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/umad"
	"github.com/verbena-rdma/verbena/plugins/fdpass"
)

// file is an open umad device. Each read or write is one record, and Close ends
// a read.
type file interface {
	io.ReadWriteCloser
	// register adds an agent. The first of a file has the ID 0.
	register(umad.Registration) error
}

type kernelFile struct{ *os.File }

func openFile(path string) (file, error) {
	// Removing the device wakes a poll, but not a read that has blocked.
	f, err := os.OpenFile(path, os.O_RDWR|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	return kernelFile{f}, nil
}

func (f kernelFile) register(r umad.Registration) error {
	argument := abi.Append(nil, r)
	return fdpass.With(f, func(fd int) error {
		if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), uintptr(umad.RegisterAgent2), uintptr(unsafe.Pointer(&argument[0]))); errno != 0 {
			return errno
		}
		return nil
	})
}
