package e2e

import (
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/verbena-rdma/verbena/cmd/internal/e2etest"
	"github.com/verbena-rdma/verbena/core/must"
)

const exampleDir = "../../docs/drivers/example"

func readFile(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	must.Succeed(t, err)
	return string(content)
}

// buildExample builds the example driver in a user's home, as a stranger would.
// Each pair of edits replaces one piece of its source by another.
func buildExample(t *testing.T, user *e2etest.User, edits ...string) (path string) {
	t.Helper()
	checkout, err := filepath.Abs("../..")
	must.Succeed(t, err)
	for _, name := range []string{"go.mod", "go.sum", "main.go", "verbena.toml"} {
		user.WriteFile(name, strings.NewReplacer(edits...).Replace(readFile(t, filepath.Join(exampleDir, name))), 0o644)
	}
	for _, args := range [][]string{{"mod", "edit", "-replace", "github.com/verbena-rdma/verbena=" + checkout}, {"build"}} {
		cmd := exec.CommandContext(t.Context(), "go", args...)
		cmd.Dir, cmd.Env = user.Home, append(os.Environ(), "CGO_ENABLED=0", "GOWORK=off")
		if output, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%v: %v\n%s(run `go mod tidy` in docs/drivers/example after changing a dependency)", cmd, err, output)
		}
	}
	return filepath.Join(user.Home, "verbena-tcp")
}

func TestTheExampleDriver(t *testing.T) {
	t.Parallel()
	if lines := strings.Count(readFile(t, exampleDir+"/main.go"), "\n"); lines >= 200 {
		t.Errorf("the example has grown to %d lines", lines)
	}
	user, port := e2etest.NewUser(t), e2etest.FreePort(t)
	driver := buildExample(t, user, "port = 4791", "port = "+port.String())

	t.Log("It is listed.")
	e2etest.AssertMatches(t, user.Pass("verbena", "drivers", "-c", "verbena.toml").Stdout,
		`(?m)^roce +\S+ +mads,verbs,counters\S* +built in$`, `(?m)^tcp +\S+ +mads,verbs,counters\S* +`+driver+`$`)
	e2etest.AssertContains(t, user.Pass("verbena", "drivers", "--json").Stdout, `"name": "roce"`, `"version": "`, `"verbs"`)

	t.Log("It passes the suite.")
	e2etest.AssertMatches(t, user.Pass("verbena", "drivers", "test", "--patience", "1m", "-c", "verbena.toml", "./verbena-tcp").Stdout,
		`(?m)^ok +life/resume$`, `(?m)^\d\d passed, 0 failed, 0 not applicable$`)

	t.Log("It finds mistakes in its options.")
	config := func(name, address, options string) string {
		return user.WriteFile(name+".toml", fmt.Sprintf(
			"[driver.tcp]\npath = %q\nsha256 = \"%x\"\n[[device]]\nname = %q\ndriver = \"tcp\"\noptions = { %s }\n[[device.port]]\naddress = %q\n",
			driver, sha256.Sum256([]byte(readFile(t, driver))), name, options, address), 0o644)
	}
	result := user.Run("verbena", "check", "-c", config("tcp9", "127.0.0.9", "prot = 1"))
	assertStatus(t, result, 1)
	e2etest.AssertContains(t, result.Stderr, `device "tcp9": options.prot: unknown key`, "options are port")

	t.Log("It carries rping between two stacks.")
	near := user.StartStack("-c", config("tcp0", "127.0.0.1", "port = "+port.String()))
	far := user.StartStack("-c", config("tcp1", "127.0.0.2", "port = "+port.String()))
	const rounds, size = 50, 10_000
	common := strings.Fields(fmt.Sprintf("-a 127.0.0.2 -p 7174 -V -C %d -S %d", rounds, size))
	server := far.Start(append([]string{"rping", "-s"}, common...)...)
	far.AwaitListener(server, 7174)
	near.Pass(append([]string{"rping", "-c"}, common...)...)
	server.Pass()
	for _, stack := range []*e2etest.Stack{near, far} {
		if moved := stack.Counters().Sum("rx_payload_bytes"); moved < rounds*size {
			t.Errorf("a stack received only %d bytes", moved)
		}
	}
}

func TestTheSuiteSaysWhyADriverFails(t *testing.T) {
	t.Parallel()
	user := e2etest.NewUser(t)
	buildExample(t, user, "Source: ib.GIDOf(peer)", "Source: ib.GIDOf(peer.Next())")
	result := user.Run("verbena", "drivers", "test", "--options", "port = "+e2etest.FreePort(t).String(), "--run", "options|delivery", "verbena-tcp")
	assertStatus(t, result, 1)
	e2etest.AssertMatches(t, result.Stdout,
		`(?m)^ok +device/options$`, `(?m)^FAIL +mad/delivery: A MAD arrives whole`, `a MAD from 127\.\S+ to 127\.\S+ arrived with the route`, `1 passed, 1 failed`)

	for want, args := range map[string][]string{
		"./absent does not exist":   {"absent"},
		"must call plugins.Serve":   {"/bin/true"},
		"matches no check":          {"--run", "nothing", "roce"},
		"no device whose driver":    {"-c", "verbena.toml", "roce"},
		"put its arguments after -": {"roce", "extra"},
	} {
		result := user.Run(append([]string{"verbena", "drivers", "test"}, args...)...)
		assertStatus(t, result, 1)
		e2etest.AssertContains(t, result.Stderr, want)
	}
}
