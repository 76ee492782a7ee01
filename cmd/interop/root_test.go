//go:build interop

package interop

import (
	"context"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/verbena-rdma/verbena/cmd/internal/e2etest"
)

// startAsRoot starts a tool that ends with the test.
func startAsRoot(t *testing.T, argv ...string) *e2etest.Process {
	t.Helper()
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGTERM}
	return e2etest.Start(t, cmd)
}

// runAsRoot runs a tool that must exit with 0, and returns its output. Unlike
// that of startAsRoot, the output stays out of a failed test's log.
func runAsRoot(t *testing.T, argv ...string) string {
	t.Helper()
	// Cleanups run tools too, after the test's own context has ended.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(t.Context()), e2etest.Limit)
	defer cancel()
	var complaints strings.Builder
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Stderr, cmd.WaitDelay = &complaints, e2etest.Limit
	output, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v: %v\n%s%s", cmd, err, output, &complaints)
	}
	return string(output)
}
