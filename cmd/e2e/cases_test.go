package e2e

import (
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/verbena-rdma/verbena/cmd/internal/e2etest"
	"github.com/verbena-rdma/verbena/core/abi"
)

// The cases of a program share one stack, which must come through unharmed.
func TestCPrograms(t *testing.T) {
	for _, name := range []string{"access", "states", "events", "cm", "descriptors", "malformed", "umad", "shared", "windows", "multicast", "extended", "neighbours", "ondemand"} {
		t.Run(name, func(t *testing.T) {
			user := e2etest.NewUser(t)
			stack := user.StartStack()
			stack.PassCases(t, e2etest.CompileC(t, "testdata/"+name+".c"))
			assertUnharmed(t, stack)
		})
	}
}

func assertUnharmed(t *testing.T, stack *e2etest.Stack) {
	t.Helper()
	stack.AwaitNoClients()
	stack.Pass("verbena", "ping", "-n", "3")
	for _, actor := range e2etest.DecodeJSON[[]abi.Actor](t, stack.Pass("verbena", "ps", "--json").Stdout) {
		if actor.Restarts > 0 {
			t.Errorf("%s was restarted", actor.Path)
		}
	}
	if log := stack.Stop().Stderr; strings.Contains(log, "panic") {
		t.Errorf("the stack's log: %s", log)
	}
}

func TestVandalHarmsNoNeighbour(t *testing.T) {
	program := e2etest.CompileC(t, "testdata/vandal.c")
	for _, name := range e2etest.NewUser(t).Cases(program) {
		t.Run(name, func(t *testing.T) {
			stack := e2etest.NewUser(t).StartStack()
			vandal := stack.Start(program, name)
			vandal.AwaitOutput("warmed up")
			rping(300).pass(t, stack)
			vandal.Signal(unix.SIGTERM)
			vandal.Pass()
			assertUnharmed(t, stack)
		})
	}
}
