//go:build compat

package compat

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/verbena-rdma/verbena/cmd/internal/e2etest"
	"github.com/verbena-rdma/verbena/cmd/internal/e2etest/host"
)

// oldGlibcEnv names the directory in which .ci/compat has put glibc 2.28.
const oldGlibcEnv = "COMPAT_GLIBC"

func TestCeph(t *testing.T) {
	_, stack := setting{wire: "local", asRoot: true}.start(t)
	dir, err := host.PublicDir("ceph-")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	script, _ := filepath.Abs("testdata/ceph.sh")
	output := stack.Pass("env", "-C", dir, "sh", script, serverAddress).Stdout
	e2etest.AssertContains(t, output, "ceph-mon runs as user ceph", "ceph-osd runs as user ceph")
	assertCarried(t, stack, 2*4<<20)
}

// under returns the trial with both ends started through a command.
func (tr trial) under(name, command string) trial {
	tr.name, tr.server, tr.client = tr.name+" under "+name, command+" "+tr.server, command+" "+tr.client
	return tr
}

func TestRpingUnderDebuggers(t *testing.T) {
	gdb := rping.under("gdb", "gdb -q -batch -return-child-result -ex run --args")
	gdb.want = "exited normally"
	runAll(t, plain, gdb, rping.under("valgrind", "valgrind -q --error-exitcode=9 --fair-sched=yes"))
}

// Debian's programs need a newer glibc, and conda-forge's do not.
func TestRpingOnGlibc228(t *testing.T) {
	dir := os.Getenv(oldGlibcEnv)
	loader := fmt.Sprintf("%s/ld-2.28.so --library-path %[1]s", dir)
	old := rping
	old.server, old.client = os.Getenv(newerEnv)+"/bin/"+old.server, os.Getenv(newerEnv)+"/bin/"+old.client

	_, stack := plain.start(t)
	loaded := stack.Pass(strings.Fields(loader + " --list " + os.Getenv(newerEnv) + "/bin/rping")...).Stdout
	e2etest.AssertContains(t, loaded, dir+"/libc.so.6", "libverbena-preload.so")
	runAll(t, plain, old.under("glibc 2.28", loader))

	// These are built against that glibc, and so call __xstat and the old versions of others.
	libraries, rdmaCore := filepath.Dir(dir)+"/usr/lib64", os.Getenv(newerEnv)
	for _, name := range []string{"paths", "launch", "loaded"} {
		stack.PassCases(t, e2etest.Compile(t, "cc", "../e2e/dropin/testdata/"+name+".c", "--sysroot", filepath.Dir(dir), "-B", libraries, "-L", libraries,
			"-isystem", rdmaCore+"/include", "-ldl", "-Wl,--as-needed,--disable-new-dtags,--dynamic-linker,"+dir+"/ld-2.28.so,-rpath,"+dir+":"+rdmaCore+"/lib"))
	}
}
