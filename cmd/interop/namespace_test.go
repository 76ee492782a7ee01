//go:build interop

package interop

import (
	"fmt"
	"os"
	"runtime"
	"testing"

	"golang.org/x/sys/unix"
)

// namespace is a network namespace. It has no name, so nothing outlives a test.
type namespace struct {
	t    *testing.T
	file *os.File
}

// tapNamespace returns the one that linux-peer/run made, in which the tests run.
func tapNamespace(t *testing.T) *namespace {
	t.Helper()
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	n := &namespace{t: t, file: openThreadNamespace(t)}
	t.Cleanup(func() { n.file.Close() })
	return n
}

func newNamespace(t *testing.T) *namespace {
	t.Helper()
	n := &namespace{t: t}
	visit(t, func() error { return unix.Unshare(unix.CLONE_NEWNET) }, func() { n.file = openThreadNamespace(t) })
	t.Cleanup(func() { n.file.Close() })
	n.shell("ip link set lo up")
	return n
}

// do calls f in the namespace. Sockets and processes that it makes stay there.
func (n *namespace) do(f func()) {
	n.t.Helper()
	visit(n.t, func() error { return enter(n.file) }, f)
}

func (n *namespace) shell(line string) (output string) {
	n.t.Helper()
	n.do(func() { output = runAsRoot(n.t, "sh", "-ec", line) })
	return output
}

// path names the namespace to another process.
func (n *namespace) path() string { return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), n.file.Fd()) }

// visit moves this thread, calls f, and brings the thread back. It cannot just
// be discarded: the processes that it has started would be told to end.
func visit(t *testing.T, move func() error, f func()) {
	t.Helper()
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	home := openThreadNamespace(t)
	defer home.Close()
	if err := move(); err != nil {
		t.Fatalf("changing network namespace: %v", err)
	}
	defer func() {
		if err := enter(home); err != nil {
			panic(err) // Every later test would run in the wrong network.
		}
	}()
	f()
}

func enter(file *os.File) error { return unix.Setns(int(file.Fd()), unix.CLONE_NEWNET) }

func openThreadNamespace(t *testing.T) *os.File {
	t.Helper()
	file, err := os.Open("/proc/thread-self/ns/net")
	if err != nil {
		t.Fatal(err)
	}
	return file
}
