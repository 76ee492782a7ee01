package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/verbena-rdma/verbena/cmd/internal/e2etest"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/must"
)

// rpingScript runs a verified pair, and fails if either end does.
const rpingScript = `set -e
rping -s -a 127.0.0.2 -C 10 -V & until verbena ps | grep -q listen; do sleep 0.02; done
rping -c -a 127.0.0.2 -C 10 -V; wait $!
`

// The timers are Linux's here, so the recovery takes four seconds.
func TestALostRTUAsTypedInAShell(t *testing.T) {
	t.Parallel()
	output := e2etest.NewUser(t).Pass("verbena", "run", "--fault", "on=cm.rtu,nth=1,do=drop", "--require-traffic", "--", "sh", "-c", rpingScript+"verbena events").Stdout
	e2etest.AssertMatches(t, output, `(?s)vb0/cm/\w+ +fault +drop \(rule cm.rtu-drop, on RTU to 127.0.0.2\).*vb1/cm/\w+ +sent +REP.*vb1/cm/\w+ +received +RTU`)
}

func TestRunHasNoFalsePasses(t *testing.T) {
	user := e2etest.NewUser(t)
	for _, c := range []struct {
		flags, script string
		status        int
		says          string
	}{
		{"--fault on=cm.rtu,do=drop", "true", 125, "rule cm.rtu-drop (on=cm.rtu,do=drop) never fired"},
		{"--fault name=x,on=cm.rtu,nth=2,do=drop", rpingScript + "exit 3", 125, "rule x (on=cm.rtu,nth=2,do=drop) never fired, after 1 matches"},
		{"--fault on=cm.rtu,do=drop,optional", "exit 3", 3, ""},
		{"", "verbena fault add on=packet do=drop", 125, "rule packet-drop"},
		{"--seed 5 --fault on=packet,probability=0.5,do=drop,optional", "false", 1, "--seed 5 makes the same choices"},
		{"--require-traffic", "ibv_devinfo", 125, "no RDMA packet"},
		{"--require-traffic --time-scale 0.05 --fault on=packet,do=drop", "! verbena ping", 125, "no RDMA packet"},
		{"--require-traffic", "verbena ping; verbena kill '*'", 0, ""},
		{"--require-traffic", "verbena ping; verbena kill stack; ! verbena ping", 0, ""},
	} {
		result := user.Run(slices.Concat([]string{"verbena", "run"}, strings.Fields(c.flags), []string{"sh", "-c", c.script})...)
		if result.Status != c.status || !strings.Contains(result.Stderr, c.says) {
			t.Errorf("%s, %q: got %+v, want status %d and %q", c.flags, c.script, result, c.status, c.says)
		}
	}
}

func TestAConnectTimesOutInScaledTime(t *testing.T) {
	// Unscaled it would take longer than the harness waits.
	stack := e2etest.NewUser(t).StartStack("--time-scale", "0.01", "--fault", "on=cm.req,do=drop")
	stack.Start("rping", "-c", "-a", "127.0.0.2").AwaitOutput("RDMA_CM_EVENT_UNREACHABLE, error -110")
	if sent := stack.Counters().Sum("drops/cm_fault"); sent != 16 {
		t.Errorf("%d REQs were sent", sent)
	}
}

func TestReport(t *testing.T) {
	user := e2etest.NewUser(t)
	// This client gives up on a failed completion with all its objects in place.
	// It starts only once the server listens, as a failed try would use up a QP number.
	script := fmt.Sprintf(`ibv_rc_pingpong -d vb1 -g 1 -p %[1]d &
until grep -qs ':%04[1]X 0*:0000 0A' /proc/net/tcp /proc/net/tcp6; do sleep 0.02; done
ibv_rc_pingpong -d vb0 -g 1 -p %[1]d 127.0.0.1; kill $!; exit 7`, uint16(e2etest.FreePort(t)))
	assertStatus(t, user.Run("verbena", "run", "--seed", "9", "--report", "r.json",
		"--fault", "name=bad,on=packet.send_first,device=vb0,nth=3,do=fail,status=rem_access_err", "sh", "-c", script), 7)
	text, err := os.ReadFile(filepath.Join(user.Home, "r.json"))
	must.Succeed(t, err)
	report := e2etest.DecodeJSON[abi.Report](t, string(text))
	want := abi.WorkError{Device: "vb0", QP: 16, Status: "REM_ACCESS_ERR", WorkID: 2, Cause: "rule bad has fired"}
	if report.Seed != 9 || report.Rules[0].Fired != 1 || !slices.Contains(report.Errors, want) || report.Traffic.RxBytes < 4*4096 ||
		!slices.ContainsFunc(report.Leaks, func(l abi.Leak) bool {
			return l.Program == "ibv_rc_pingpong" && l.Device == "vb0" && l.Objects["qp"] == 1 && l.Objects["mr"] == 1
		}) {
		t.Errorf("the report is %s", text)
	}
	e2etest.AssertContains(t, string(text), `"exit_status": 7`)

	user.Pass("verbena", "run", "--report", "r.json", "sh", "-c", rpingScript)
	text, err = os.ReadFile(filepath.Join(user.Home, "r.json"))
	must.Succeed(t, err)
	e2etest.AssertContains(t, string(text), `"rules": []`, `"errors": []`, `"leaks": []`)
}

func TestRulesOfARunningStack(t *testing.T) {
	user := e2etest.NewUser(t)
	stack := user.StartStack()
	for _, want := range []string{"cm.req-reject\n", "cm.req-reject-2\n"} {
		if name := stack.Pass("verbena", "fault", "add", "on=cm.req,do=reject,reason=3").Stdout; name != want {
			t.Errorf("the rule is called %q, want %q", name, want)
		}
	}
	e2etest.AssertContains(t, stack.Start("verbena", "ping").Wait().Stderr, "the peer is out of resources")
	e2etest.AssertMatches(t, stack.Pass("verbena", "fault", "ls").Stdout, `(?m)^cm.req-reject +1 +1 +on=cm.req,do=reject,reason=3\ncm.req-reject-2 +0 +0 `)
	stack.Pass("verbena", "fault", "rm", "cm.req-reject", "cm.req-reject-2")

	// A run that joins brings its own rules, answers for them, and takes them away.
	join := []string{"verbena", "run", "--socket", stack.Socket, "--fault", "on=verb.alloc_pd,do=fail,errno=EPERM"}
	e2etest.AssertContains(t, user.Run(append(join, "verbena", "ping")...).Stderr, "not permitted")
	assertStatus(t, user.Run(append(join, "true")...), 125)
	stack.Pass("verbena", "ping")
	assertStatus(t, user.Run("verbena", "run", "--socket", stack.Socket, "--require-traffic", "true"), 125)
	if listed := stack.Pass("verbena", "fault", "ls", "--json").Stdout; strings.TrimSpace(listed) != "[]" {
		t.Errorf("the rules left are %s", listed)
	}
}

func TestMistakesListWhatWouldHaveBeenValid(t *testing.T) {
	user := e2etest.NewUser(t)
	stack := user.StartStack("--fault", "name=spare,on=cm,do=drop,optional")
	user.WriteFile("bad.toml", "[[fault]]\non = 'time'\nafter = '1s'\ndo = 'kill'\ntarget = 'vb2'\n", 0o644)
	for command, want := range map[string]string{
		"kill vb2":                             "use one of stack, vb0, vb0/port/1, vb1, vb1/port/1, driver/roce",
		"kill vb0/cm/*":                        "DEVICE/cm/ID that `verbena ps` lists",
		"kill":                                 "needs a path",
		"link down vb0":                        "use one of vb0/port/1, vb1/port/1",
		"link off vb0":                         "one of down, up, move-gid",
		"unplug vb0/port/1":                    "use one of vb0, vb1",
		"fault rm sprae":                       "use one of spare",
		"fault add on=cm.rut,do=drop":          "req, mra, rej, rep, rtu",
		"fault add on=cm,do=rnr":               "use one of drop, delay",
		"fault add on=cm,do=drop,device=vb2":   "use one of vb0, vb1",
		"fault add on=cm,do=drop,port=2":       "use one up to 1",
		"fault add on=cm,do=drop,name=spare":   `a rule "spare" already`,
		"fault add on=cm,do=kill,target=rocee": "driver/roce, DEVICE/cm/ID, client/N, program/NAME, stack",
		"check -c bad.toml":                    `bad.toml: fault 1: target: there is no "vb2" to kill; use one of vb0,`,
		"run --fault on=verb.regmr true":       "reg_mr",
		"run --time-scale 0 true":              "0.000001 to 1000",
		"run --seed x true":                    "whole number",
	} {
		result := stack.Start(append([]string{"verbena"}, strings.Fields(command)...)...).Wait()
		if result.Status == 0 || !strings.Contains(result.Stderr, want) {
			t.Errorf("%s: got %+v, want %q", command, result, want)
		}
	}
}

func TestLinkAndDeviceCommands(t *testing.T) {
	stack := e2etest.NewUser(t).StartStack()
	watcher := stack.Start("stdbuf", "-oL", "ibv_asyncwatch", "-d", "vb1")
	watcher.AwaitOutput("async event FD")
	for _, command := range []string{"link down vb1/port/1", "link up vb1/port/1", "link move-gid vb1/port/1", "kill --panic vb1/port/1", "unplug vb1"} {
		words := strings.Fields(command)
		if printed := stack.Pass(append([]string{"verbena"}, words...)...).Stdout; printed != words[len(words)-1]+"\n" {
			t.Errorf("%s printed %q", command, printed)
		}
	}
	e2etest.AssertMatches(t, watcher.Wait().Stdout, `PORT_ERR.*\n.*PORT_ACTIVE.*\n.*GID_CHANGE.*\n.*GID_CHANGE.*\n.*PORT_ERR.*\n.*PORT_ACTIVE.*\n.*DEVICE_FATAL`)
	if listed := stack.Pass("ibv_devices").Stdout; strings.Contains(listed, "vb1") {
		t.Errorf("the device is still listed:\n%s", listed)
	}
	stack.Pass("verbena", "replug", "vb1")
	rping(10).pass(t, stack)
}

func TestTheWatchdogFreesAStockProgram(t *testing.T) {
	t.Parallel()
	stack := e2etest.NewUser(t).StartStack()
	_, client := rping(0).start(t, stack)
	awaitTraffic(stack, client)
	must.Succeed(t, unix.Kill(stack.Driver().PID, unix.SIGSTOP))
	stack.Process.AwaitOutput("hung, and gave no answer for 4s")
	if awaitTraffic(stack, client); client.Stderr() != "" {
		t.Errorf("rping says %q", client.Stderr())
	}
}

// This program only polls, so nothing but a flush can end it.
func TestAPollingProgramEndsWhenItsDriverIsGivenUpOn(t *testing.T) {
	user := e2etest.NewUser(t)
	stack := user.StartStack("-c", user.WriteFile("frail.toml", `[driver.roce]
path = "/bin/sh"
args = ["-c", "! test -e broken && VERBENA_BUILTIN_DRIVER=roce exec verbena"]`, 0o644))
	server, client := verbsPair("ibv_rc_pingpong -g 1 -n 1000000000", 0).start(t, stack)
	awaitTraffic(stack, client)
	user.WriteFile("broken", "", 0o644)
	stack.Pass("verbena", "kill", "driver/roce")
	for _, p := range []*e2etest.Process{server, client} {
		e2etest.AssertContains(t, p.Wait().Stderr, "Work Request Flushed Error")
	}
	stack.Process.AwaitOutput("giving up on the driver")
	e2etest.AssertMatches(t, stack.Process.Stderr(), `giving up on the driver.*crashed 11 times in a row`)
}
