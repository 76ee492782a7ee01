package fdpass_test

import (
	"errors"
	"io"
	"net"
	"os"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/verbena-rdma/verbena/core/must"
	"github.com/verbena-rdma/verbena/plugins/fdpass"
)

func connected(t *testing.T) (a, b *net.UnixConn) {
	one, two, err := fdpass.Pair("test")
	a, b = must.Get(fdpass.Conn(must.Get(one, err))), must.Get(fdpass.Conn(two))
	t.Cleanup(func() { a.Close(); b.Close() })
	return a, b
}

func memory(t *testing.T, size int64) *os.File {
	f := must.Get(fdpass.NewMemory("test", size))
	t.Cleanup(func() { f.Close() })
	return f
}

func TestFilesArriveInOrderAndCloseOnExec(t *testing.T) {
	a, b := connected(t)
	sent := fdpass.Send(a, []byte("two"), memory(t, 1), memory(t, 2))
	message, files, err := fdpass.Receive(b, make([]byte, 3))
	if sent != nil || err != nil || string(message) != "two" || len(files) != 2 {
		t.Fatalf("got %q with %d files: %v, %v", message, len(files), sent, err)
	}
	defer fdpass.CloseAll(append(files, nil)...)
	for i, f := range files {
		if size, flags := must.Get(f.Stat()).Size(), must.Get(unix.FcntlInt(f.Fd(), unix.F_GETFD, 0)); size != int64(i+1) || flags != unix.FD_CLOEXEC {
			t.Errorf("file %d has size %d and flags %d", i, size, flags)
		}
	}
	if peer := must.Get(fdpass.Peer(b)); int(peer.Pid) != os.Getpid() {
		t.Errorf("the peer is %+v", peer)
	}
}

func TestFailuresLeaveNoFilesOpen(t *testing.T) {
	a, b := connected(t)
	f, closed := memory(t, 1), memory(t, 1)
	closed.Close()
	before := len(must.Get(os.ReadDir("/proc/self/fd")))
	if err := fdpass.Send(a, []byte{1}, f, closed); !errors.Is(err, os.ErrClosed) {
		t.Errorf("sending a closed file: %v", err)
	}
	for _, c := range []struct {
		bytes, files int
		want         error
	}{{2, 1, fdpass.ErrTruncated}, {1, 5, fdpass.ErrTruncated}} {
		sent := fdpass.Send(a, make([]byte, c.bytes), slices.Repeat([]*os.File{f}, c.files)...)
		if _, _, err := fdpass.Receive(b, make([]byte, 1)); sent != nil || !errors.Is(err, c.want) {
			t.Errorf("%+v: %v, %v", c, sent, err)
		}
	}
	if after := len(must.Get(os.ReadDir("/proc/self/fd"))); after != before {
		t.Errorf("%d descriptors became %d", before, after)
	}
	a.Close()
	if _, _, err := fdpass.Receive(b, make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Errorf("after a hang-up: %v", err)
	}
}

func TestOnlyMemoryThatCannotFaultIsMapped(t *testing.T) {
	sealed := memory(t, 8)
	mem := must.Get(fdpass.Map(sealed, 8))
	copy(mem, "contents")
	if err := unix.Munmap(mem); err != nil || string(must.Get(io.ReadAll(sealed))) != "contents" {
		t.Errorf("the mapping is not the file's: %v", err)
	}
	if err := sealed.Truncate(0); !errors.Is(err, unix.EPERM) {
		t.Errorf("shrinking: %v", err)
	}
	unsealed := os.NewFile(uintptr(must.Get(unix.MemfdCreate("test", unix.MFD_CLOEXEC))), "unsealed")
	defer unsealed.Close()
	must.Get(unsealed.WriteString("contents"))
	for _, c := range []struct {
		file *os.File
		size int64
	}{{unsealed, 8}, {sealed, 9}, {sealed, 0}} {
		if _, err := fdpass.Map(c.file, c.size); !errors.Is(err, unix.EINVAL) {
			t.Errorf("%d bytes of %s: %v", c.size, c.file.Name(), err)
		}
	}
}
