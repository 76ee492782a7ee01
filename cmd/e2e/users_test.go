package e2e

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/verbena-rdma/verbena/cmd/internal/e2etest"
	"github.com/verbena-rdma/verbena/cmd/internal/e2etest/host"
	"github.com/verbena-rdma/verbena/core/must"
)

func TestProgramsRunWithoutPrivileges(t *testing.T) {
	status := e2etest.NewUser(t).Pass("verbena", "run", "cat", "/proc/self/status").Stdout
	e2etest.AssertMatches(t, status, `(?m)^Uid:\s+[1-9]`, `(?m)^CapEff:\s+0+$`)
}

func TestOnlyTheStacksUserMayConnect(t *testing.T) {
	owner := e2etest.NewUser(t)
	stack := owner.StartStack()
	dir, err := os.Stat(filepath.Dir(stack.Socket))
	must.Succeed(t, err)
	if mode := dir.Mode().Perm(); mode != 0o700 {
		t.Errorf("the socket's directory has mode %v", mode)
	}
	if host.IsRoot() { // No one else can become a second user.
		assertOtherUserIsRefused(t, owner, stack)
	}
	stack.Pass("verbena", "ping", "-n", "1")
}

func assertOtherUserIsRefused(t *testing.T, owner *e2etest.User, stack *e2etest.Stack) {
	t.Helper()
	other := e2etest.NewUserWithID(t, host.Nobody-1)
	result := other.Run(stack.Argv("true")...)
	assertStatus(t, result, 125)
	e2etest.AssertContains(t, result.Stderr, "permission denied")

	// The stack must not depend on the modes of its files.
	must.Succeed(t, os.Chmod(stack.Socket, 0o777))
	for _, dir := range []string{filepath.Dir(stack.Socket), owner.Tmp, filepath.Dir(owner.Tmp)} {
		must.Succeed(t, os.Chmod(dir, 0o755))
	}
	result = other.Run(stack.Argv("true")...)
	assertStatus(t, result, 125)
	e2etest.AssertContains(t, result.Stderr, "the stack belongs to user")
}
