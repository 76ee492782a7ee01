package pin

import (
	"testing"

	"github.com/verbena-rdma/verbena/cmd/internal/e2etest"
	"github.com/verbena-rdma/verbena/core/must"
)

func TestMain(m *testing.M) { e2etest.Main(m) }

// onEachKernel runs test with a stack whose programs have this kernel, and with one whose programs seem to have an older.
func onEachKernel(t *testing.T, flags []string, test func(*testing.T, *e2etest.Stack)) {
	for name, launcher := range map[string][]string{"this kernel": nil, "an older one": {e2etest.CompileC(t, "testdata/older.c")}} {
		t.Run(name, func(t *testing.T) {
			user := e2etest.NewUser(t)
			user.Launcher = launcher
			test(t, user.StartStack(flags...))
		})
	}
}

func TestPinnedPages(t *testing.T) {
	onEachKernel(t, []string{"--pin"}, func(t *testing.T, stack *e2etest.Stack) {
		for _, source := range []string{"as_linux.c", "moving.c", "shared.c"} {
			stack.PassCases(t, e2etest.CompileC(t, "testdata/"+source))
		}
	})
}

func TestPinnedPagesUnderASan(t *testing.T) {
	user := e2etest.NewUser(t)
	user.Env = append(user.Env, "ASAN_OPTIONS=detect_leaks=0")
	stack := user.StartStack("--pin")
	for _, source := range []string{"as_linux.c", "moving.c"} {
		stack.PassCases(t, e2etest.Compile(t, "cc", "testdata/"+source, "-fsanitize=address", "-libverbs"))
	}
}

func TestSharedMemoryNeedsNoFlagAndCannotHarmTheDriver(t *testing.T) {
	onEachKernel(t, nil, func(t *testing.T, stack *e2etest.Stack) {
		driver := stack.Driver().PID
		stack.PassCases(t, e2etest.CompileC(t, "testdata/shared.c"))
		must.Equal(t, "the driver's process", stack.Driver().PID, driver)
	})
}

func TestCountersShowWhatWasMoved(t *testing.T) {
	const buffers, page = 2 << 16, 4096
	user := e2etest.NewUser(t)
	stack := user.StartStack("-c", user.WriteFile("stack.toml", "pin = true", 0o644))
	stack.Pass(e2etest.CompileC(t, "testdata/moving.c"), "only_whole_pages_move_and_they_come_back")
	must.Equal(t, "registered", stack.Counters().Sum("registered_bytes"), buffers+8*page-20)
	must.Equal(t, "mapped", stack.Counters().Sum("mapped_bytes"), buffers+6*page)
}

func TestCheckersSeeNoPageMove(t *testing.T) {
	for name, c := range map[string]struct{ flags, tool []string }{
		"valgrind":      {[]string{"--pin"}, []string{"valgrind", "-q", "--error-exitcode=9"}},
		"the sanitizer": {[]string{"--pin", "--sanitize"}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			stack := e2etest.NewUser(t).StartStack(c.flags...)
			stack.Pass(append(c.tool, e2etest.CompileC(t, "testdata/as_linux.c"), "a_child_has_its_own_copy")...)
			must.Equal(t, "mapped", stack.Counters().Sum("mapped_bytes"), 0)
		})
	}
}
