package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/verbena-rdma/verbena/cmd/internal/e2etest"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/must"
)

const rpingServer, rpingClient = "rping -s -a 127.0.0.2 -C 1", "rping -c -C 1 -a "

func twoDevices(first, second string) string {
	return fmt.Sprintf("[[device]]\nname = 'vb0'\nport = [{ address = '127.0.0.1' }]\n%s\n[[device]]\nname = 'vb1'\nport = [{ address = '127.0.0.2' }]\n%s\n", first, second)
}

func verbenasLines(stderr string) string {
	return strings.Join(regexp.MustCompile(`(?m)^verbena: .*`).FindAllString(stderr, -1), "\n")
}

func TestRunSaysWhyItsProgramFailed(t *testing.T) {
	mistaken := e2etest.CompileC(t, "testdata/mistaken.c") + " "
	partitions := twoDevices("driver = 'mlx'\noptions = { pkeys = [0x8001] }", "driver = 'mlx'\noptions = { pkeys = [0x8002] }")
	for name, c := range map[string]struct{ config, server, fault, script, want string }{
		"no listener": {script: rpingClient + "127.0.0.2", want: `^verbena: rping\[\d+\]: REJECTED on vb0, for 127.0.0.2 port 7174: nobody listens on port 7174; start the server first.*$`},
		"local wire":  {script: rpingClient + "192.0.2.9", want: `rping\[\d+\]: ADDR_ERROR, for 192.0.2.9 port 7174: no device reaches 192.0.2.9 because the wire is local; .*wire = "udp"`},
		"no IPv6":     {script: rpingClient + "2001:db8::9", want: `no device reaches 2001:db8::9 because none that may be used has an address of its kind`},
		"link down":   {script: "verbena link down 'vb*/port/1'; " + rpingClient + "127.0.0.2", want: `because the link of vb0/port/1 is down`},
		"other wires": {
			config: twoDevices("", "driver = 'hfi1'"), script: rpingClient + "127.0.0.2 -I 127.0.0.1", want: `its port and vb0/port/1 are on different wires`,
		},
		"unlisted peer": {
			config: twoDevices("driver = 'hfi1'", "driver = 'hfi1'"), script: rpingClient + "192.0.2.9", want: `no subnet manager to ask; list the address in a \[\[device.peer\]\]`,
		},
		"foreign address":  {script: "rping -s -a 192.0.2.9", want: `bind gave EADDRNOTAVAIL, for 192.0.2.9 port 7174: no device has the address 192.0.2.9`},
		"port taken":       {server: rpingServer, script: rpingServer, want: `gave EADDRINUSE, for 127.0.0.2 port 7174: 127.0.0.2:7174 is taken; choose another port`},
		"P_Keys, by CM":    {config: partitions, server: rpingServer, script: rpingClient + "127.0.0.2", want: `on vb1/port/1.*: the P_Keys of the two ends differ`},
		"P_Keys, by verbs": {config: partitions, script: mistaken + "usual_send", want: `drops/pkey on vb1/port/1.*: the P_Keys of the two ends differ`},
		"a rule":           {fault: "name=X,on=verb.reg_mr,do=fail,errno=ENOMEM", script: mistaken + "usual_send", want: `rule X \(.*\) fired 1 time\n.*reg_mr gave ENOMEM on vb0: rule X has fired$`},
		"silent peer": {
			fault: "on=cm.req,do=drop", server: rpingServer, script: rpingClient + "127.0.0.2", want: `UNREACHABLE on vb0, for 127.0.0.2 port 7174: the peer did not answer`,
		},
		"a limit":         {config: twoDevices("options = { limits = { max_cqe = 8 } }", ""), script: mistaken + "usual_send", want: `create_cq gave EINVAL on vb0: .*\b8\b`},
		"wrong rkey":      {script: mistaken + "wrong_rkey", want: `on vb1, for 127.0.0.1: the key names no region`},
		"short receive":   {script: mistaken + "short_receive", want: `mistaken\[\d+\]: LOC_LEN_ERR on vb1.*: the message is longer than the receive`},
		"no receive":      {script: mistaken + "no_receive", want: `RNR_RETRY_EXC_ERR on vb0.*: the peer posted no receive`},
		"wrong QP number": {script: mistaken + "wrong_qp_number", want: `a queue pair that does not exist; check dest_qp_num`},
		"wrong GID":       {script: mistaken + "wrong_gid", want: `modify_qp gave ETIMEDOUT on vb0: 127.0.0.99 did not answer.*no port on the local wire has that address`},
		"object in use":   {script: mistaken + "cq_in_use", want: `destroy_cq gave EBUSY on vb0: .*; destroy what uses it first`},
		"driver crash": {
			script: `kill -9 $(verbena ps | awk '/^driver/ { print $5 }'); verbena ping -n 1; exit 1`, want: `a crash on driver/roce: driver "roce" ended: signal: killed`,
		},
	} {
		t.Run(name, func(t *testing.T) {
			user := e2etest.NewUser(t)
			argv := []string{"verbena", "run", "--time-scale", "0.01", "-c", user.WriteFile("stack.toml", c.config, 0o644)}
			for flag, value := range map[string]string{"--server": c.server, "--fault": c.fault} {
				if value != "" {
					argv = append(argv, flag, value)
				}
			}
			result := user.Run(append(argv, "--", "sh", "-c", c.script)...)
			if result.Status == 0 {
				t.Error("the program passed")
			}
			e2etest.AssertMatches(t, verbenasLines(result.Stderr), c.want)
		})
	}
}

func TestRunExplainsNothingUnasked(t *testing.T) {
	user := e2etest.NewUser(t)
	for _, args := range [][]string{
		{"--", "sh", "-c", rpingClient + "127.0.0.2; true"}, {"--quiet", "--", "sh", "-c", rpingClient + "127.0.0.2"}, {"--", "sh", "-c", "verbena ping -n 1; false"},
		{"--server", rpingServer, "--", "sh", "-c", rpingClient + "127.0.0.2; false"},
	} {
		must.Equal(t, fmt.Sprint("what it says with ", args), verbenasLines(user.Run(append([]string{"verbena", "run"}, args...)...).Stderr), "")
	}
	stack := user.StartStack()
	stack.Start(strings.Fields(rpingClient + "127.0.0.2")...).Wait()
	must.Equal(t, "what it says of an earlier program", verbenasLines(stack.Start("false").Wait().Stderr), "")
}

func TestFailuresAreInTheEventsAndTheReport(t *testing.T) {
	user := e2etest.NewUser(t)
	script := rpingClient + "192.0.2.9; " + rpingClient + "127.0.0.2; " + e2etest.CompileC(t, "testdata/mistaken.c") + ` wrong_qp_number
		verbena events --json --kind Failure --program 'rp*' >rping; verbena events --json --kind failure vb1/port >port; verbena events --json vb0/cm >ids`
	user.Pass("verbena", "run", "--report", "report", "--", "sh", "-c", script)
	read := func(name string) string { return string(must.Get(os.ReadFile(filepath.Join(user.Home, name)))) }
	listed := func(name string) (all []string) {
		for line := range strings.Lines(read(name)) {
			e := e2etest.DecodeJSON[abi.Event](t, line)
			all = append(all, fmt.Sprint(e.What, " ", e.Program, " ", e.PID != 0, " ", e.Port))
		}
		return all
	}
	must.Equal(t, "rping's failures", strings.Join(listed("rping"), ", "), "ADDR_ERROR rping true 7174, REJECTED rping true 7174")
	must.Equal(t, "the port's", strings.Join(listed("port"), ", "), "a request  false 7174, drops/no_such_qp  false 0")
	must.Equal(t, "the id's first step", listed("ids")[0], "REQ rping true 7174")

	report := e2etest.DecodeJSON[abi.Report](t, read("report"))
	var kinds []string
	for _, failure := range report.Failures {
		kinds = append(kinds, string(failure.Kind))
	}
	slices.Sort(kinds)
	must.Equal(t, "the report's failures", strings.Join(kinds, " "), "connection connection drop request work")
	must.Equal(t, "the end of its timeline", report.Timeline[len(report.Timeline)-1].What, "drops/no_such_qp")
	e2etest.AssertContains(t, user.Run("verbena", "run", "--", "verbena", "events", "--kind", "falt").Stderr, `did you mean "fault"`)
}

// The driver is made to hang by SIGSTOP, and is let go once the watchdog has signalled it.
func TestTheWatchdogKeepsAHungDriversGoroutines(t *testing.T) {
	user := e2etest.NewUser(t)
	stack := user.StartStack("--report", "report", "-c", user.WriteFile("stack.toml", "[driver.roce]\nwatchdog = '1s'", 0o644))
	for try := 0; !strings.Contains(stack.Process.Stderr(), "has written this"); try++ {
		if try == 5 {
			t.Fatal("no dump was logged")
		}
		driver := stack.Driver().PID
		must.Succeed(t, syscall.Kill(driver, syscall.SIGSTOP))
		e2etest.Await(t, "SIGQUIT", func() bool {
			status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", driver))
			return err != nil || regexp.MustCompile(`ShdPnd:\s+0*4\n`).Match(status)
		})
		_ = syscall.Kill(driver, syscall.SIGCONT) // On a busy machine it may have been killed already.
		e2etest.Await(t, "a successor", func() bool { return stack.Driver().Restarts > try })
		stack.MustControl("ping", "-n", "1")
	}
	stack.Stop()
	failures := e2etest.DecodeJSON[abi.Report](t, string(must.Get(os.ReadFile(filepath.Join(user.Home, "report"))))).Failures
	e2etest.AssertMatches(t, failures[len(failures)-1].Cause+failures[len(failures)-1].Dump, `hung, and gave no answer`, `goroutine \d+`, `adapter\.\(\*engine\)`)
}

func TestPingTestsALinkAndNamesItsStack(t *testing.T) {
	user, near, far := e2etest.NewUser(t), e2etest.Loopback(), e2etest.Loopback()
	config := func(name string, address fmt.Stringer) string {
		return user.WriteFile(name, fmt.Sprintf("[[device]]\nname = 'vb0'\noptions = { wire = 'udp' }\nport = [{ address = '%v' }]", address), 0o644)
	}
	ping := []string{"verbena", "ping", "--time-scale", "0.01", "-c", config("near.toml", near), "-n", "2", far.String()}
	e2etest.AssertContains(t, user.Run(ping...).Stderr, "gave no answer; check", "(on a private stack)")
	stack := user.StartStack("-c", config("far.toml", far))
	e2etest.AssertMatches(t, user.Pass(ping...).Stdout, fmt.Sprintf(`^(%v answered vb0 \(%v\) in .*\n){2}that was on a private stack\n$`, far, near))
	e2etest.AssertContains(t, stack.MustControl("ping", "-n", "1"), "that was on the stack at "+stack.Socket)
	e2etest.AssertContains(t, user.Run("verbena", "ping", "localhost").Stderr, "is not an IP address")
	must.Equal(t, "--version", user.Pass("verbena", "--version").Stdout, user.Pass("verbena", "version").Stdout)
}
