package service

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/verbena-rdma/verbena/cmd/internal/e2etest"
	"github.com/verbena-rdma/verbena/core/must"
)

// buildExample builds the example driver of a checkout, against that checkout.
func buildExample(t *testing.T, checkout, output string) string {
	cmd := exec.CommandContext(t.Context(), "go", "build", "-buildvcs=false", "-o", output)
	cmd.Dir, cmd.Env, cmd.Stderr = filepath.Join(checkout, "docs", "drivers", "example"), append(os.Environ(), "CGO_ENABLED=0", "GOWORK=off"), os.Stderr
	must.Succeed(t, cmd.Run())
	return output
}

// The release's drivers know only the gRPC stream.
func TestADriverBuiltFromTheReleaseStillWorks(t *testing.T) {
	release := t.TempDir()
	output, err := exec.CommandContext(t.Context(), "sh", "../../../.ci/unpack-release", release).CombinedOutput()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.ExitCode() == 3 {
		t.Skipf("%s", output)
	}
	must.Succeed(t, err)
	user, port := e2etest.NewUser(t), e2etest.FreePort(t)
	old, current := buildExample(t, release, filepath.Join(user.Home, "old")), buildExample(t, "../../..", filepath.Join(user.Home, "current"))
	configure := func(driver string) string {
		text := fmt.Sprintf("[driver.tcp]\npath = %q\n", driver)
		for i := range 2 {
			text += fmt.Sprintf("[[device]]\nname = \"tcp%d\"\ndriver = \"tcp\"\noptions = { port = %v }\nport = [{ address = \"127.0.0.%d\" }]\n", i, port, i+1)
		}
		return user.WriteFile("verbena.toml", text, 0o644)
	}
	config := configure(old)

	t.Log("It passes the conformance suite.")
	e2etest.AssertMatches(t, user.Pass("verbena", "drivers", "test", "--patience", "1m", "-c", config, old).Stdout, `(?m)^\d\d passed, 0 failed, 0 not applicable$`)

	t.Log("It carries rping.")
	stack := user.Up("-c", config, "--socket", filepath.Join(user.Home, "socket"))
	rping := func(count int) (server, client *e2etest.Process) {
		common := strings.Fields(fmt.Sprintf("-a 127.0.0.2 -p 7174 -V -C %d -S 10000", count))
		server = stack.Start(append([]string{"rping", "-s"}, common...)...)
		stack.AwaitListener(server, 7174)
		return server, stack.Start(append([]string{"rping", "-c"}, common...)...)
	}
	server, client := rping(50)
	client.Pass()
	server.Pass()

	t.Log("A build of today's takes over its state, in the middle of another.")
	before := stack.Counters().Sum("rx_packets")
	server, client = rping(5000)
	client.Await("traffic", func() bool { return stack.Counters().Sum("rx_packets") > before })
	configure(current)
	stack.MustControl("reload")
	client.Pass()
	server.Pass()
	if driver := stack.Driver(); driver.Restarts != 1 || must.Get(os.Readlink(fmt.Sprintf("/proc/%d/exe", driver.PID))) != current {
		t.Errorf("the driver is %+v", driver)
	}
}
