package dropin

import (
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/verbena-rdma/verbena/actors/preload"
	"github.com/verbena-rdma/verbena/actors/rdma"
	"github.com/verbena-rdma/verbena/cmd/internal/e2etest"
	"github.com/verbena-rdma/verbena/cmd/internal/e2etest/host"
)

func TestCPrograms(t *testing.T) {
	for name, flags := range map[string][]string{
		"paths": {"-O2", "-D_FORTIFY_SOURCE=2", "-D_FILE_OFFSET_BITS=64"}, "launch": nil, "loaded": nil,
		"hidden": rdmaCore, "processes": rdmaCore, "ptracer": rdmaCore,
	} {
		t.Run(name, func(t *testing.T) {
			stack := e2etest.NewUser(t).StartStack()
			stack.PassCases(t, e2etest.Compile(t, "cc", "testdata/"+name+".c", flags...))
			stack.AwaitNoClients()
		})
	}
}

func TestAProgramWithoutRDMABehavesAsWithoutTheLibrary(t *testing.T) {
	user := e2etest.NewUser(t)
	lib := filepath.Join(user.Home, "lib")
	early := e2etest.Compile(t, "cc", "testdata/early.c", "-shared", "-fPIC", "-Wl,--enable-new-dtags,-rpath,"+lib)
	user.Pass("install", "-D", early, filepath.Join(lib, "libneighbour.so"))
	program := e2etest.Compile(t, "cc", "testdata/invisible.c", "-rdynamic", early)
	for _, name := range user.Cases(program) {
		assertQuiet(t, user.Run(program, name))
		assertQuiet(t, user.Run("verbena", "run", program, name))
	}
}

// Whichever compiler and C library it was built with, the library serves programs of both.
func TestOneLibraryServesGlibcAndMusl(t *testing.T) {
	programs := []string{e2etest.Compile(t, "musl-gcc", "testdata/paths.c"), e2etest.Compile(t, "cc", "testdata/paths.c")}
	for _, compiler := range []string{"cc", "clang", "musl-gcc"} {
		t.Run(compiler, func(t *testing.T) {
			user := e2etest.NewUser(t)
			verbena := filepath.Join(user.Home, "verbena")
			user.Pass("cp", e2etest.Verbena(), verbena)
			t.Setenv("CC", compiler)
			if err := preload.Compile(filepath.Join(user.Home, preload.Name), "-Wall", "-Wextra", "-Werror"); err != nil {
				t.Fatal(err)
			}
			for _, program := range programs {
				script := program + " " + strings.Join(user.Cases(program), " && "+program+" ")
				assertQuiet(t, user.Run(verbena, "run", "sh", "-c", script+" && "+e2etest.Compile(t, "cc", "testdata/traffic.c", rdmaCore...)))
			}
		})
	}
}

func TestSanitizersFindOnlyTheProgramsMistakes(t *testing.T) {
	for _, compiler := range []string{"gcc", "clang"} {
		for flags, finding := range map[string]string{
			"-fsanitize=address":               "heap-buffer-overflow",
			"-fsanitize=address -DOWN_OPTIONS": "heap-buffer-overflow",
			"-fsanitize=thread":                "data race",
			"-fsanitize=undefined":             "signed integer overflow",
		} {
			t.Run(compiler+" "+flags, func(t *testing.T) {
				user := e2etest.NewUser(t)
				program := e2etest.Compile(t, compiler, "testdata/traffic.c", slices.Concat(strings.Fields(flags), rdmaCore)...)
				// Older runtimes cannot start where addresses are as random as newer kernels make them.
				run := []string{"verbena", "run", "setarch", "-R", "env", "ASAN_OPTIONS=halt_on_error=1", program}
				assertQuiet(t, user.Run(run...))
				e2etest.AssertContains(t, user.Run(append(run, "mistakes")...).Stderr, finding)
			})
		}
	}
}

func TestDebuggersFindOnlyTheProgramsMistakes(t *testing.T) {
	user := e2etest.NewUser(t)
	program := e2etest.Compile(t, "cc", "testdata/traffic.c", rdmaCore...)
	e2etest.AssertContains(t, user.Pass("verbena", "run", "gdb", "-q", "-batch", "-return-child-result", "-ex", "run", program).Stdout, "done")

	valgrind := []string{"verbena", "run", "valgrind", "-q", "--error-exitcode=9", "--fair-sched=yes", program}
	assertQuiet(t, user.Run(valgrind...))
	// librdmacm keeps its list of devices to the end, and the library must keep nothing.
	leaks := user.Run(slices.Insert(slices.Clone(valgrind), 3, "--leak-check=full", "--show-leak-kinds=all")...).Stderr
	if !strings.Contains(leaks, "librdmacm") || strings.Contains(leaks, preload.Name) {
		t.Errorf("valgrind finds these blocks:\n%s", leaks)
	}
	e2etest.AssertContains(t, user.Run(append(valgrind, "mistakes")...).Stderr, "write(buf) points to un")
}

func TestOptingOutOfExec(t *testing.T) {
	user := e2etest.NewUser(t)
	for line, want := range map[string]string{
		"env -i VERBENA_FOLLOW_EXEC=0 /usr/bin/env":     "VERBENA_FOLLOW_EXEC=0\n",
		"VERBENA_FOLLOW_EXEC=0 env -i A=1 /usr/bin/env": "A=1\n",
		// This has always been the way to a second stack.
		`env -u VERBENA_SOCKET sh -c 'echo "[$VERBENA_SOCKET]"; ibv_devices | grep -c vb'`: "[]\n2\n",
		`LD_PRELOAD=libm.so.6 sh -c 'sh -c "echo \$LD_PRELOAD"'`:                           "libm.so.6:" + builtLibrary() + "\n",
	} {
		if got := user.Pass("verbena", "run", "sh", "-c", line).Stdout; got != want {
			t.Errorf("%s: got %q, want %q", line, got, want)
		}
	}
}

func TestWhatIsOutOfReachIsSaid(t *testing.T) {
	user := e2etest.NewUser(t)
	static := func(name, text string) string {
		return e2etest.Compile(t, "cc", user.WriteFile(name+".c", "const char *text = \""+text+"\";\nint main(void) { return 0; }", 0o644), "-static")
	}
	rdma, other := static("rdma", "class/infiniband_verbs"), static("other", "no RDMA")
	apart := e2etest.Compile(t, "cc", user.WriteFile("apart.c",
		"#include <dlfcn.h>\nint main(void) { return !dlmopen(LM_ID_NEWLM, \"libibverbs.so.1\", RTLD_NOW); }", 0o644))
	for line, want := range map[string]string{
		rdma: rdma + " is statically linked, so it will not see Verbena's devices; use",
		"PATH=/absent:" + filepath.Dir(rdma) + " /usr/bin/env " + filepath.Base(rdma): "is statically linked",
		other:                       "",
		"verbena version":           "",
		apart:                       "load it with dlopen",
		"VERBENA_ROOT= ibv_devices": "VERBENA_ROOT is not set",
		"VERBENA_ROOT=/absent VERBENA_SOCKET=/absent ibv_devices": "keep the stack running",
	} {
		if got := user.Run("verbena", "run", "sh", "-c", line).Stderr; want == "" && got != "" || !strings.Contains(got, want) {
			t.Errorf("%s: got %q, want %q", line, got, want)
		}
	}
}

func TestPollingFailsOnceStackAndDriverAreDead(t *testing.T) {
	user := e2etest.NewUserWithID(t, host.UID(os.Geteuid())) // This process joins the stack too.
	stack := user.StartStack()
	program := e2etest.Compile(t, "cc", "testdata/abandoned.c", rdmaCore...)
	var pollers []*e2etest.Process
	for _, name := range user.Cases(program) {
		pollers = append(pollers, stack.Start(program, name))
		pollers[len(pollers)-1].AwaitOutput("waiting")
	}
	goPoll := pollFromGo(t, stack)
	driver, err := os.FindProcess(stack.Driver().PID)
	if err != nil {
		t.Fatal(err)
	}
	// Stopped, the stack can start no successor.
	stack.Process.Signal(syscall.SIGSTOP)
	if err := driver.Kill(); err != nil {
		t.Fatal(err)
	}
	stack.Process.Signal(syscall.SIGKILL)
	stack.Process.Wait()
	for _, p := range pollers {
		e2etest.AssertContains(t, p.Pass().Stderr, "have both died")
	}
	e2etest.Await(t, "the Go API's poll to fail", func() bool { return errors.Is(goPoll(), rdma.ErrLost) })
}

// pollFromGo returns a function that polls the queue of a connection that is ready for receives.
func pollFromGo(t *testing.T, stack *e2etest.Stack) func() error {
	session, err := rdma.Join(t.Context(), stack.Socket)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { session.Close() })
	end, err := session.Resolve(t.Context(), netip.Addr{}, netip.MustParseAddrPort("127.0.0.2:1"))
	if err != nil {
		t.Fatal(err)
	}
	cq, err := end.Device().NewCQ(1)
	if err == nil {
		_, err = end.NewQP(rdma.QPConfig{SendCQ: cq, RecvCQ: cq})
	}
	if err != nil {
		t.Fatal(err)
	}
	return func() error {
		_, err := cq.Poll(make([]rdma.Completion, 1))
		return err
	}
}
