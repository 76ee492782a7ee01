package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/verbena-rdma/verbena/cmd/internal/e2etest"
)

func TestAServerIsWaitedForAndEnded(t *testing.T) {
	t.Parallel()
	user, port := e2etest.NewUser(t), e2etest.FreePort(t)
	const client = "rping -c -a 127.0.0.2 -C 1"
	pingpong := fmt.Sprintf("ibv_rc_pingpong -g 1 -n 5 -p %d -d", port)
	for _, c := range []struct {
		server, client string
		status         int
		says           string
	}{
		{"sleep 0.2; rping -s -a 127.0.0.2 -C 1; echo done >&2", client, 0, "done"},
		{"sleep 0.2; " + pingpong + " vb1", pingpong + " vb0 127.0.0.1", 0, ""},
		{"rping -s -P -a 127.0.0.2", client + "; exit 3", 3, ""},
		{"rping -s -P -a 127.0.0.2 &", client, 0, ""},
		{"trap '' TERM; rping -s -P -a 127.0.0.2", client, 0, ""},
		{"exit 4", "true", 125, "--server: the server ended before it listened, with status 4"},
		{"rping -s -a 127.0.0.2 -C 1; kill -SEGV $$", client, 139, "the server died of SIGSEGV"},
		{" ", "true", 125, "--server: the command is empty"},
	} {
		result := user.Run("verbena", "run", "--server", c.server, "--", "sh", "-c", c.client)
		if result.Status != c.status || !strings.Contains(result.Stderr, c.says) || len(result.Survivors) > 0 {
			t.Errorf("%q: got %+v, want status %d and %q", c.server, result, c.status, c.says)
		}
	}
}

func TestWaitingForAListener(t *testing.T) {
	t.Parallel()
	user, port := e2etest.NewUser(t), e2etest.FreePort(t)
	user.Pass("verbena", "run", "--", "sh", "-ec", fmt.Sprintf(`
(sleep 0.2; rping -s -a 127.0.0.2 -C 1) & verbena wait --listen 7174; rping -c -a 127.0.0.2 -C 1
(sleep 0.2; %[1]s vb1) & verbena wait --listen %[2]d; %[1]s vb0 127.0.0.1; wait`, fmt.Sprintf("ibv_rc_pingpong -g 1 -n 5 -p %d -d", port), port))
	for flags, says := range map[string]string{"--listen 7174 --timeout 2s": "nothing listens on port 7174", "--listen 65536": "not a port"} {
		if result := user.Run("verbena", "run", "--", "sh", "-c", "verbena wait "+flags); result.Status != 1 || !strings.Contains(result.Stderr, says) {
			t.Errorf("%s: got %+v, want %q", flags, result, says)
		}
	}
}
