package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/verbena-rdma/verbena/cmd/internal/e2etest"
	"github.com/verbena-rdma/verbena/cmd/internal/e2etest/host"
	"github.com/verbena-rdma/verbena/core/must"
)

func TestOrdinaryToolsSeeTheDeviceFiles(t *testing.T) {
	stack := e2etest.NewUser(t).StartStack()
	for line, want := range map[string]string{
		"ls -l /dev/infiniband":                              `(?m)^crw-rw-rw- .* 231, +192 .* uverbs0$`,
		"cd /sys/class/infiniband && cat vb1/ports/1/state":  "4: ACTIVE",
		"cat /sys//class/infiniband/vb0/node_type":           "1: CA",
		"env test -w /dev/infiniband/rdma_cm && echo usable": "usable",
		"stat -f -c '%n exists' /sys/class/infiniband":       "exists",
		"ibstatus vb0": `state:\s+4: ACTIVE`,
		e2etest.CompileC(t, "testdata/glob.c") + " '/sys/class/infiniband/*/ports/?/'": "^/sys/class/infiniband/vb0/ports/1/\n/sys/class/infiniband/vb1/ports/1/\n$",
	} {
		result := stack.Pass("sh", "-c", "PATH=$PATH:/usr/sbin; "+line)
		if e2etest.AssertMatches(t, result.Stdout, want); result.Stderr != "" {
			t.Errorf("%s: %s", line, result.Stderr)
		}
	}
}

func TestRunWarnsOfAProgramThatItCannotReach(t *testing.T) {
	user := e2etest.NewUser(t)
	source := user.WriteFile("empty.c", "int main(void) { return 0; }", 0o644)
	build := func(name string, flags ...string) string {
		path := filepath.Join(user.Home, name)
		if output, err := exec.Command("cc", append(flags, "-o", path, source)...).CombinedOutput(); err != nil {
			t.Fatalf("%v\n%s", err, output)
		}
		return path
	}
	static, dynamic := build("static", "-static"), build("dynamic")
	warnings := map[string]string{
		static:                             static + " is statically linked",
		build("static-pie", "-static-pie"): "static-pie is statically linked",
		user.WriteFile("script", "#! "+static+" -x\n", 0o755): static + " is statically linked",
		dynamic: "",
		user.WriteFile("shell", "#!/bin/sh\n", 0o755): "",
		// It is static too, but has the Go API.
		e2etest.Verbena(): "",
	}
	// The bit counts only if the owner is another user, which only root can arrange.
	setuid := build("setuid")
	must.Succeed(t, os.Chmod(setuid, 0o755|os.ModeSetuid))
	if warnings[setuid] = ""; host.IsRoot() {
		warnings[setuid] = "setuid is setuid"
	}

	stack := user.StartStack()
	for program, want := range warnings {
		if got := stack.Pass(program).Stderr; want == "" && got != "" || !strings.Contains(got, want) {
			t.Errorf("%s: got %q, want %q", program, got, want)
		}
	}
}

func TestCountersInSysfsAreLive(t *testing.T) {
	t.Parallel()
	stack := e2etest.NewUser(t).StartStack()
	read := func() string {
		return stack.Pass("sh", "-c", "cd /sys/class/infiniband/vb0/ports/1 && cat counters/port_xmit_data hw_counters/sent_pkts").Stdout
	}
	if got := read(); got != "0\n0\n" {
		t.Errorf("before any traffic: %q", got)
	}
	stack.Pass("verbena", "ping")
	own := stack.Counters()["vb0/port/1"]
	if got, want := read(), fmt.Sprintf("%d\n%d\n", own["tx_payload_bytes"]/4, own["tx_packets"]+own["tx_mads"]); got != want || own["tx_packets"] == 0 {
		t.Errorf("after a ping: %q, want %q", got, want)
	}
}
