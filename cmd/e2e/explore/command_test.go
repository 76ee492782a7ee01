package explore

import (
	"encoding/xml"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/verbena-rdma/verbena/actors/explore"
	"github.com/verbena-rdma/verbena/cmd/internal/e2etest"
	search "github.com/verbena-rdma/verbena/core/explore"
	"github.com/verbena-rdma/verbena/core/must"
)

func TestWhatCannotBeSearchedSaysWhy(t *testing.T) {
	user := e2etest.NewUser(t)
	for _, c := range []struct{ flags, script, says string }{
		{"", "echo oops; exit 3", `(?s)with no fault at all, it exited with status 3.*oops`},
		{"", "true", "used no RDMA device"},
		{"", "ibv_devinfo && mkdir once", "flaky"},
		{"--timeout 2s", "rping -s", `(?s)it had not ended after \ds.*rping\[\d+\] waits for clients`},
		{"--only cm", "ibv_devinfo", "no fault that is selected fits"},
		{"--require-traffic", "ibv_devinfo", "no RDMA packet"},
		{"--only dorp", "true", `--only: .*did you mean "drop"`},
		{"--depth 0", "true", "--depth: 0 is not"},
		{"--jobs -1", "true", "--jobs: -1 is not"},
		{"--budget 5", "true", "with its unit"},
		{"--device vb9", "true", `--device: .*vb9`},
		{"--fault on=cm,device=vb9,do=drop", "true", `vb9`},
		{"--report /nowhere/report.json", "true", "--report: .*no such file"},
		{"--server false", "true", "the server ended before it listened"},
	} {
		result := user.Run(slices.Concat([]string{"verbena", "explore"}, strings.Fields(c.flags), []string{"--", "sh", "-c", c.script})...)
		must.Equal(t, c.flags+" "+c.script, result.Status, 125)
		e2etest.AssertMatches(t, result.Stderr, c.says)
	}
}

func TestUsersTextStaysText(t *testing.T) {
	const awkward = "it's $(touch x) \"a\"\n\x1b[2J<b>%s\\"
	e := explored(t, "--depth 1 --only verb.reg_mr --junit junit.xml --pcap first.pcap --",
		"sh", "-c", `printf %s "$2" | tee seen; exec "$1" overflow`, "sh", courier(t), awkward)
	f := e.only(t, search.KindCrash, 1)
	if strings.Contains(e.Stdout, "\x1b") || strings.Contains(f.Replay, "\n") {
		t.Errorf("the output holds a control character: %q", e.Stdout)
	}
	must.Equal(t, "what the replay passes", e.user.Run("sh", "-c", f.Replay).Stdout, awkward)
	must.Get(os.Stat(filepath.Join(e.user.Home, "first.pcap")))

	var junit struct {
		Failures []string `xml:"testsuite>testcase>failure"`
	}
	must.Do(xml.Unmarshal(must.Get(os.ReadFile(filepath.Join(e.user.Home, "junit.xml"))), &junit))
	must.Equal(t, "failures", junit.Failures, []string{f.Text()})
}

func TestAnInterruptedSearchGivesItsFindingsAndLeavesNothing(t *testing.T) {
	e := &exploration{user: e2etest.NewUser(t)}
	const script = `echo >>runs; touch "$TMPDIR/file"; setsid sleep 987654 & "$0" overflow || echo >>crashes`
	p := e.user.Start("verbena", "explore", "--budget", "1h", "--report", "report.json", "--", "sh", "-c", script, courier(t))
	p.Await("a crash to be rerun", func() bool {
		crashes, _ := os.ReadFile(filepath.Join(e.user.Home, "crashes"))
		return len(crashes) > 8
	})
	p.Signal(unix.SIGINT)
	e.Result = p.Wait()
	e.read(t)
	if e.Status != 1 || e.Stop != explore.Interrupted || len(e.Findings) != 1 {
		t.Errorf("status %d:\n%s%s", e.Status, e.Stdout, e.Stderr)
	}
	for _, path := range must.Get(filepath.Glob("/proc/[0-9]*/cmdline")) {
		if command, _ := os.ReadFile(path); string(command) == "sleep\x00987654\x00" {
			t.Errorf("%s is left", path)
		}
	}
}

func TestRunsSideBySideShareNoPort(t *testing.T) {
	const pingpong = "ibv_rc_pingpong -g 1 -n 2 -e -p "
	port := e2etest.FreePort(t).String()
	for _, flags := range []string{"", "--host-network"} {
		e := explored(t, "--depth 1 --only verb.alloc_pd "+flags, "--server", pingpong+port+" -d vb1", "--", "sh", "-c", pingpong+port+" -d vb0 127.0.0.1")
		// Where no namespace is allowed, there is one run at a time.
		if e.none(t); e.OwnNetwork != (e.Jobs > 1) || flags != "" && e.OwnNetwork {
			t.Errorf("%q: %d jobs, and own network is %v", flags, e.Jobs, e.OwnNetwork)
		}
	}
}
