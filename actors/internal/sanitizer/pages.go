package sanitizer

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/verbena-rdma/verbena/plugins/fdpass"
)

// These are from linux/userfaultfd.h, which package unix lacks.
const (
	ioctlAPI, ioctlRegister, ioctlUnregister = 0xC018AA3F, 0xC020AA00, 0x8010AA01

	apiVersion                  = 0xAA
	featureRemove, featureUnmap = 1 << 3, 1 << 6
	// featureAnyMemory, from Linux 6.7, lets files' mappings be watched too.
	featureAnyMemory        = 1 << 15
	modeWriteProtect        = 1 << 1
	eventRemove, eventUnmap = 0x15, 0x16
	eventLen                = 32
)

// pageWatch is another process's userfaultfd. The kernel tells it of every call
// that unmaps or discards watched pages, and holds that call until the event is
// read. No page is ever protected, so there are no faults. Its methods accept nil.
type pageWatch struct{ file *os.File }

// watchPages takes over the file, and returns nil if that is of no use.
func watchPages(userfault *os.File) *pageWatch {
	if userfault == nil {
		return nil
	}
	defer userfault.Close()
	var w *pageWatch
	_ = fdpass.With(userfault, func(fd int) error {
		if target, _ := os.Readlink(fmt.Sprint("/proc/self/fd/", fd)); target != "anon_inode:[userfaultfd]" {
			return nil
		}
		for _, features := range []uint64{featureRemove | featureUnmap | featureAnyMemory, featureRemove | featureUnmap} {
			// Until the API is agreed, polling gives an error, so Go's poller gets a copy only now.
			if ioctl(fd, ioctlAPI, [4]uint64{apiVersion, features}) == nil && unix.SetNonblock(fd, true) == nil {
				own, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
				if err == nil {
					w = &pageWatch{os.NewFile(uintptr(own), "userfaultfd")}
				}
				return err
			}
		}
		return nil
	})
	return w
}

func ioctl(fd int, request uintptr, argument [4]uint64) error {
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), request, uintptr(unsafe.Pointer(&argument))); errno != 0 {
		return errno
	}
	return nil
}

// control ignores a refusal. A device's memory cannot be watched, nor what the program watches itself.
func (w *pageWatch) control(request uintptr, e extent) {
	if w != nil {
		_ = fdpass.With(w.file, func(fd int) error { return ioctl(fd, request, [4]uint64{e.start, e.end - e.start, modeWriteProtect}) })
	}
}

func (w *pageWatch) watch(e extent)   { w.control(ioctlRegister, e) }
func (w *pageWatch) unwatch(e extent) { w.control(ioctlUnregister, e) }

func (w *pageWatch) close() {
	if w != nil {
		w.file.Close()
	}
}

// interrupt makes await return.
func (w *pageWatch) interrupt() {
	if w != nil {
		_ = w.file.SetReadDeadline(time.Now()) // It fails only once the watch is closed.
	}
}

// await waits for an event, without reading it. A limit of zero is none.
func (w *pageWatch) await(limit time.Duration) (hasEvent bool, err error) {
	var deadline time.Time
	if limit != 0 {
		deadline = time.Now().Add(limit)
	}
	raw, err := w.file.SyscallConn()
	if err = errors.Join(err, w.file.SetReadDeadline(deadline)); err != nil {
		return false, err
	}
	err = raw.Read(func(fd uintptr) bool {
		ready, failure := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
		return ready > 0 || failure != nil
	})
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return false, nil
	}
	return err == nil, err
}

// next reads an event. The extent is empty if there was none.
func (w *pageWatch) next() (gone extent, isStillMapped bool) {
	var event [eventLen]byte
	_ = fdpass.With(w.file, func(fd int) error {
		_, err := unix.Read(fd, event[:])
		return err
	})
	if event[0] != eventRemove && event[0] != eventUnmap {
		return extent{}, false
	}
	return extent{binary.NativeEndian.Uint64(event[8:]), binary.NativeEndian.Uint64(event[16:])}, event[0] == eventRemove
}
