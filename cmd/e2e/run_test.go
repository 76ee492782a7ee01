package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/verbena-rdma/verbena/cmd/internal/e2etest"
)

func TestRunExitStatus(t *testing.T) {
	for name, test := range map[string]struct {
		args      []string
		status    int
		complaint string
	}{
		"success":           {[]string{"--", "true"}, 0, ""},
		"without dashes":    {[]string{"sh", "-c", "exit 3"}, 3, ""},
		"the program's own": {[]string{"--", "sh", "-c", "exit 42"}, 42, ""},
		"terminated":        {[]string{"--", "sh", "-c", "kill -TERM $$"}, 128 + 15, ""},
		"killed":            {[]string{"--", "sh", "-c", "kill -KILL $$"}, 128 + 9, ""},
		"no command":        {nil, 125, "nothing to run"},
		"unknown flag":      {[]string{"--frobnicate", "--", "true"}, 125, "--frobnicate"},
		"no such file":      {[]string{"-c", "absent.toml", "--", "true"}, 125, "absent.toml"},
		"no such stack":     {[]string{"--socket", "/nowhere", "--", "true"}, 125, "/nowhere"},
		"not executable":    {[]string{"--", "/etc/passwd"}, 126, "permission denied"},
		"a directory":       {[]string{"--", "/etc"}, 126, "/etc"},
		"not found in PATH": {[]string{"--", "no-such-program"}, 127, "no-such-program"},
		"not found by path": {[]string{"--", "./no-such-program"}, 127, "no-such-program"},
		"an empty name":     {[]string{"--", ""}, 127, "verbena: "},
		"with a debug log":  {[]string{"--log-level", "debug", "--", "true"}, 0, "process started"},
	} {
		t.Run(name, func(t *testing.T) {
			user := e2etest.NewUser(t)
			result := user.Run(append([]string{"verbena", "run"}, test.args...)...)
			assertStatus(t, result, test.status)
			e2etest.AssertContains(t, result.Stderr, test.complaint)
			if result.Stdout != "" || test.complaint == "" && result.Stderr != "" {
				t.Errorf("printed %q and %q", result.Stdout, result.Stderr)
			}
			assertNothingLeft(t, user, result)
		})
	}
}

func TestRunPassesStreamsArgumentsAndEnvironment(t *testing.T) {
	user := e2etest.NewUser(t)
	user.Env = append(user.Env, "GREETING=hello")
	cmd := user.Command(e2etest.Verbena(), "run", "sh", "-c", `cat; echo "$GREETING $1" >&2`, "sh", "two  --words")
	cmd.Stdin = strings.NewReader("input")
	if result := e2etest.Start(t, cmd).Pass(); result.Stdout != "input" || result.Stderr != "hello two  --words\n" {
		t.Errorf("printed %q and %q", result.Stdout, result.Stderr)
	}
}

func TestRunLeaksNoDescriptorToItsProgram(t *testing.T) {
	user := e2etest.NewUser(t)
	bare, under := user.Pass("ls", "/proc/self/fd").Stdout, user.Pass("verbena", "run", "ls", "/proc/self/fd").Stdout
	if bare != under {
		t.Errorf("descriptors %q, want %q", under, bare)
	}
}

func TestRunInsideRunJoinsTheStack(t *testing.T) {
	const show = `echo "$VERBENA_SOCKET $LD_PRELOAD"`
	output := e2etest.NewUser(t).Pass("verbena", "run", "sh", "-c", show+`; verbena run sh -c '`+show+`'`).Stdout
	if outer, inner, _ := strings.Cut(strings.TrimSpace(output), "\n"); outer != inner || !strings.HasPrefix(outer, "/") {
		t.Errorf("outside %q, inside %q", outer, inner)
	}
}

// Each run uses the same addresses and port, and its own count shows that it
// saw its own traffic and no other's.
func TestTenRunsAtOnce(t *testing.T) {
	const script = `set -e
		rping -s -a 127.0.0.2 -C $1 -V &
		until verbena ps | grep -q /listen/; do sleep 0.1; done
		touch listening-$1
		until [ -e go ]; do sleep 0.1; done
		rping -c -I 127.0.0.1 -a 127.0.0.2 -C $1 -V
		wait $!
		verbena counters --json`
	user := e2etest.NewUser(t)
	runs := map[uint64]*e2etest.Process{}
	for i := range uint64(10) {
		runs[200+i] = user.Start("verbena", "run", "--", "sh", "-c", script, "sh", fmt.Sprint(200+i))
	}
	for count, run := range runs {
		run.Await("a listener", func() bool { return exists(fmt.Sprint(user.Home, "/listening-", count)) })
	}
	user.WriteFile("go", "", 0o644)

	perRound := map[float64]bool{}
	for count, run := range runs {
		result := run.Pass()
		counters := e2etest.DecodeJSON[e2etest.Counters](t, result.Stdout)
		assertMoved(t, counters, count*rpingBytes)
		if connections := counters.Sum("cm_rx_msgs/rtu"); connections != 1 || len(result.Survivors) > 0 {
			t.Errorf("a run saw %d connections, and left processes %v", connections, result.Survivors)
		}
		if counters.Sum("retries") == 0 {
			perRound[float64(counters.Sum("rx_payload_bytes"))/float64(count)] = true
		}
	}
	if len(perRound) > 1 {
		t.Errorf("the runs differ in the bytes of a round: %v", perRound)
	}
}
