package dropin

import (
	"strings"
	"testing"

	"github.com/verbena-rdma/verbena/cmd/internal/e2etest"
)

func TestRunStartsWhatAShellWould(t *testing.T) {
	user := e2etest.NewUser(t)
	user.WriteFile("bare", `echo "bare $1"; ibv_devices | grep -c vb`, 0o755)
	user.WriteFile("-dashed", "echo dashed", 0o755)
	user.WriteFile("empty", "", 0o755)
	user.WriteFile("binary", "\x7fELF\x00\x00", 0o755)
	user.WriteFile("closed", "echo closed", 0o644)
	user.WriteFile("windows", "#!/bin/sh\r\n", 0o755)
	for _, test := range []struct {
		path, command  string
		status         int
		output, reason string
	}{
		{"/usr/bin", "./bare", 0, "bare two words\n2\n", ""},
		{"/usr/bin:" + user.Home, "bare", 0, "bare two words\n2\n", ""},
		{":/usr/bin", "-dashed", 0, "dashed\n", ""},
		{".", "empty", 0, "", ""},
		{"", "echo", 0, "two words\n", ""},
		{".", "binary", 126, "", "exec format error"},
		{".", "closed", 126, "", "permission denied"},
		{".", "windows", 127, "", "CR LF"},
		{".", "absent", 127, "", "not found"},
	} {
		setting := "PATH=" + test.path
		if test.path == "" {
			setting = "--unset=PATH"
		}
		result := user.Run("env", setting, e2etest.Verbena(), "run", "--", test.command, "two words")
		if result.Status != test.status || result.Stdout != test.output || !strings.Contains(result.Stderr, test.reason) {
			t.Errorf("%+v: got %+v", test, result)
		}
	}
}

func TestPrivateIgnoresTheOuterStack(t *testing.T) {
	user := e2etest.NewUser(t)
	const script = `verbena unplug vb1 >/dev/null; for flag in "" --private; do verbena run $flag ibv_devices | grep -c vb; done`
	if got := user.Pass("verbena", "run", "sh", "-c", script).Stdout; got != "1\n2\n" {
		t.Errorf("the inner runs saw %q devices", got)
	}
	e2etest.AssertContains(t, user.Run("verbena", "run", "--private", "--socket", "/absent", "true").Stderr, "[private socket]")
}

func TestLoopbackNeedsNoDeviceOfItsOwn(t *testing.T) {
	program := e2etest.Compile(t, "cc", "testdata/processes.c", rdmaCore...)
	for _, driver := range []string{"roce", "hfi1", "mlx"} {
		user := e2etest.NewUser(t)
		config := user.WriteFile("other.toml", "[[device]]\nname = 'vb0'\ndriver = '"+driver+"'\nport = [{ address = '127.0.0.9' }]", 0o644)
		assertQuiet(t, user.Run("verbena", "run", "-c", config, program, "loopback_is_reached_from_itself"))
	}
}
