package e2e

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/verbena-rdma/verbena/cmd/internal/e2etest"
)

func TestEvents(t *testing.T) {
	stack := e2etest.NewUser(t).StartStack()
	follower := stack.Start("verbena", "events", "--follow")
	stack.Pass("verbena", "ping", "-n", "1")
	follower.AwaitOutput("received  DREP from 127.0.0.2")
	e2etest.AssertMatches(t, stack.Pass("verbena", "events").Stdout,
		`^\d\d:\d\d:\d\d\.\d{6}  vb0/cm/[0-9a-f]{8} +sent +REQ to 127\.0\.0\.2\n`, `(?m)vb1/cm/\w+ +state +ESTABLISHED \(was REP_SENT\)$`)

	// The keys are promised, so they are spelled out here and not taken from a Go type.
	var sent []string
	for line := range strings.Lines(stack.Pass("verbena", "events", "--json").Stdout) {
		step := e2etest.DecodeJSON[map[string]json.RawMessage](t, line)
		if step["serial"] == nil || step["time"] == nil || step["path"] == nil {
			t.Errorf("keys are missing from %s", line)
		}
		if string(step["kind"]) == `"sent"` {
			sent = append(sent, string(step["what"])+" "+string(step["peer"]))
		}
	}
	want := []string{`"REQ" "127.0.0.2"`, `"REP" "127.0.0.1"`, `"RTU" "127.0.0.2"`, `"DREQ" "127.0.0.2"`, `"DREP" "127.0.0.1"`}
	if !slices.Equal(sent, want) {
		t.Errorf("sent %q, want %q", sent, want)
	}
}

func TestCapture(t *testing.T) {
	user := e2etest.NewUser(t)
	path := filepath.Join(user.Home, "ping.pcap")
	user.Pass("verbena", "run", "--pcap", path, "--", "verbena", "ping", "-n", "1", "-s", "100000")
	if info, err := os.Stat(path); err != nil || info.Size() < 3*100000 || info.Mode().Perm() != 0o600 {
		t.Errorf("the capture: %v, %v", info, err)
	}
	if err := os.Remove(path); err != nil {
		t.Fatal(err)
	}

	result := user.Run("verbena", "run", "--pcap", "/nowhere/ping.pcap", "--", "true")
	if result.Status != 125 || !strings.Contains(result.Stderr, "the capture: open /nowhere/ping.pcap") {
		t.Errorf("with no place for it: %+v", result)
	}
	assertNothingLeft(t, user, result)
}

func TestTheLogGivesTheCauseOfAnErrorCompletion(t *testing.T) {
	user := e2etest.NewUser(t)
	// The server's buffer is too small for what the client sends.
	stack := user.StartStack("--log-level", "info")
	port := e2etest.FreePort(t)
	server := stack.Start("ibv_rc_pingpong", "-d", "vb1", "-g", "1", "-s", "100", "-p", port.String())
	server.AwaitTCP(port)
	if result := stack.Start("ibv_rc_pingpong", "-d", "vb0", "-g", "1", "-s", "200", "-p", port.String(), "127.0.0.1").Wait(); result.Status == 0 {
		t.Error("the client passed")
	}
	e2etest.AssertMatches(t, stack.Stop().Stderr,
		`queue pair failed .*"vb1".*the message is longer than the receive`, `queue pair failed .*"vb0".*the peer refused the request`)
}
