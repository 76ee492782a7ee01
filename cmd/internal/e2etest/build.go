// Package e2etest runs the real verbena command and stock programs, as an
// ordinary user, for end-to-end tests.
//
// A test package calls [Main] from its TestMain. A test then takes a [User],
// and from it processes and stacks, all of which end with the test. Every wait
// has a time limit, and a program that is missing fails the test.
package e2etest

import (
	"cmp"
	"fmt"
	"hash/crc32"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/verbena-rdma/verbena/actors/preload"
	"github.com/verbena-rdma/verbena/cmd/internal/e2etest/host"
)

const mainPackage = "github.com/verbena-rdma/verbena/cmd/verbena"

// workDir holds what is built, and every user's directories.
var workDir string

func binDir() string { return filepath.Join(workDir, "bin") }

// Verbena returns the path of the command. The preload library is beside it.
func Verbena() string { return filepath.Join(binDir(), "verbena") }

// Main builds the command and the library, runs the tests, and cleans up.
func Main(m *testing.M) { os.Exit(run(m, build)) }

// Run is Main for tests that bring their own command. It returns the exit status.
func Run(m *testing.M) int { return run(m, func() error { return nil }) }

func run(m *testing.M, prepare func() error) int {
	syscall.Umask(0o022) // Another user runs what is built.
	// Under nohup, or behind a script's &, commands would inherit these ignored.
	// One that is caught here, and dropped, starts with its default in them.
	for _, s := range []os.Signal{syscall.SIGHUP, syscall.SIGINT} {
		if signal.Ignored(s) {
			signal.Notify(make(chan os.Signal, 1), s)
		}
	}
	var err error
	if workDir, err = host.PublicDir("e2e-"); err == nil {
		err = prepare()
	}
	status := 1
	if err == nil {
		status = m.Run()
	} else {
		fmt.Fprintln(os.Stderr, err)
	}
	if err := os.RemoveAll(workDir); err != nil {
		fmt.Fprintln(os.Stderr, err)
	}
	return status
}

func build() error {
	if err := runTool("go", "build", "-o", Verbena(), mainPackage); err != nil {
		return err
	}
	return preload.Compile(filepath.Join(binDir(), preload.Name), "-Wall", "-Wextra", "-Werror")
}

func runTool(name string, args ...string) error {
	cmd := exec.Command(name, args...)
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%v: %w\n%s", cmd, err, output)
	}
	return nil
}

// compilations holds, by program, a function that compiles it once.
var compilations sync.Map

// CompileC builds a C program against rdma-core's libraries, once for all
// tests, and returns its path.
func CompileC(t testing.TB, source string) string {
	t.Helper()
	return Compile(t, "cc", source, "-libverbs", "-lrdmacm", "-libumad")
}

// Compile is CompileC with a choice of compiler, flags and libraries.
func Compile(t testing.TB, compiler, source string, flags ...string) string {
	t.Helper()
	dir := filepath.Join(binDir(), fmt.Sprintf("%08x", crc32.ChecksumIEEE(fmt.Append(nil, compiler, source, flags))))
	path := filepath.Join(dir, strings.TrimSuffix(filepath.Base(source), ".c"))
	compile, _ := compilations.LoadOrStore(path, sync.OnceValue(func() error {
		always := []string{"-std=gnu11", "-D_GNU_SOURCE", "-O1", "-gdwarf-4", "-Wall", "-Wextra", "-Werror", "-pthread", "-o", path, source}
		return cmp.Or(os.Mkdir(dir, 0o755), runTool(compiler, append(always, flags...)...))
	}))
	if err := compile.(func() error)(); err != nil {
		t.Fatal(err)
	}
	return path
}
