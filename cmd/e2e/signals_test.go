package e2e

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/verbena-rdma/verbena/cmd/internal/e2etest"
	"github.com/verbena-rdma/verbena/core/must"
)

const (
	// idle ends a script. A shell runs its traps between commands.
	idle = `echo ready; while :; do sleep 0.02; done`
	// sleeper is one process that any signal ends.
	sleeper = `echo ready; exec sleep 1000`
)

func TestSignalsReachTheProgram(t *testing.T) {
	for _, signal := range []syscall.Signal{unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGUSR1, unix.SIGUSR2} {
		t.Run(unix.SignalName(signal), func(t *testing.T) {
			user := e2etest.NewUser(t)
			// The stack must still be there while the program tidies up.
			run := user.Start("verbena", "run", "sh", "-c", fmt.Sprintf(`trap 'verbena ping -n 1 && exit 7' %d; %s`, signal, idle))
			run.AwaitOutput("ready")
			run.Signal(signal)
			result := run.Wait()
			assertStatus(t, result, 7)
			assertNothingLeft(t, user, result)
		})
	}
}

// A shell ignores SIGINT for its background jobs, and nohup ignores SIGHUP.
func TestIgnoredSignalsStayIgnored(t *testing.T) {
	for _, name := range []string{"HUP", "INT"} {
		script := fmt.Sprintf(`trap '' %[1]s; exec verbena run sh -c 'kill -%[1]s $$ $PPID; verbena ping -n 1'`, name)
		e2etest.AssertContains(t, e2etest.NewUser(t).Pass("sh", "-c", script).Stdout, "verified")
	}
}

func TestInterruptWithoutATerminalLeavesNothing(t *testing.T) {
	for name, sign := range map[string]int{"the command alone": 1, "its process group": -1} {
		t.Run(name, func(t *testing.T) {
			user := e2etest.NewUser(t)
			run := user.Start("verbena", "run", "sh", "-c", sleeper)
			run.AwaitOutput("ready")
			if err := unix.Kill(sign*int(run.PID()), unix.SIGINT); err != nil {
				t.Fatal(err)
			}
			result := run.Wait()
			assertStatus(t, result, 128+int(unix.SIGINT))
			assertNothingLeft(t, user, result)
		})
	}
}

func TestTerminationDuringStartLeavesNothing(t *testing.T) {
	for range 10 {
		user := e2etest.NewUser(t)
		run := user.Start("verbena", "run", "sleep", "1000")
		run.Await("the stack's directory", func() bool {
			entries, _ := os.ReadDir(user.Tmp)
			return len(entries) > 0
		})
		run.Signal(unix.SIGTERM)
		result := run.Wait()
		assertStatus(t, result, 128+int(unix.SIGTERM))
		assertNothingLeft(t, user, result)
	}
}

func TestInterruptedPingLeavesNothing(t *testing.T) {
	for _, signal := range []syscall.Signal{unix.SIGHUP, unix.SIGINT, unix.SIGTERM} {
		user := e2etest.NewUser(t)
		ping := user.Start("verbena", "ping", "-n", "10000000")
		ping.AwaitOutput("connected")
		ping.Signal(signal)
		result := ping.Wait()
		assertStatus(t, result, 1)
		assertNothingLeft(t, user, result)
	}
}

func TestInterruptedCheckLeavesNothing(t *testing.T) {
	user := e2etest.NewUser(t)
	driver := user.WriteFile("silent", "#!/bin/sh\n: >\"$0.started\"\nexec sleep 1000\n", 0o755)
	config := strings.Replace(oneDevice, "roce", "silent", 1) + fmt.Sprintf("[driver.silent]\npath = %q\n", driver)
	check := user.Start("verbena", "check", "-c", user.WriteFile("silent.toml", config, 0o644))
	check.Await("the driver", func() bool { return exists(driver + ".started") })
	check.Signal(unix.SIGINT)
	result := check.Wait()
	assertStatus(t, result, 1)
	user.Pass("rm", "silent", "silent.started", "silent.toml")
	assertNothingLeft(t, user, result)
}

// startOnTerminal runs a script in the foreground of a new terminal, and
// returns a function that presses Ctrl-C there.
func startOnTerminal(t *testing.T, user *e2etest.User, script string) (run *e2etest.Process, pressCtrlC func()) {
	t.Helper()
	keyboard, terminal := openTerminal(t)
	defer terminal.Close()

	cmd := user.Command(e2etest.Verbena(), "run", "sh", "-c", script)
	cmd.Stdin, cmd.SysProcAttr.Setctty = terminal, true
	run = e2etest.Start(t, cmd)
	run.AwaitOutput("ready")
	return run, func() {
		_, err := keyboard.WriteString("\x03")
		must.Succeed(t, err)
	}
}

func TestCtrlCLeavesNothing(t *testing.T) {
	user := e2etest.NewUser(t)
	run, pressCtrlC := startOnTerminal(t, user, sleeper)
	pressCtrlC()
	result := run.Wait()
	assertStatus(t, result, 128+int(unix.SIGINT))
	assertNothingLeft(t, user, result)
}

func TestCtrlCReachesTheProgramOnceAndSparesTheDriver(t *testing.T) {
	user := e2etest.NewUser(t)
	run, pressCtrlC := startOnTerminal(t, user, `trap 'echo interrupted' INT; trap 'exec verbena ps' TERM; `+idle)
	pressCtrlC()
	run.AwaitOutput("interrupted")
	run.Signal(unix.SIGTERM) // It is passed on after any second SIGINT.
	result := run.Pass()
	if count := strings.Count(result.Stdout, "interrupted"); count != 1 {
		t.Errorf("the program was interrupted %d times", count)
	}
	e2etest.AssertMatches(t, result.Stdout, `driver/roce +driver +RUNNING +0 `)
	assertNothingLeft(t, user, result)
}

// openTerminal returns both ends of a pseudo-terminal, which close with the test.
func openTerminal(t *testing.T) (keyboard, terminal *os.File) {
	t.Helper()
	keyboard, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	must.Succeed(t, err)
	t.Cleanup(func() { keyboard.Close() })
	must.Succeed(t, unix.IoctlSetPointerInt(int(keyboard.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetUint32(int(keyboard.Fd()), unix.TIOCGPTN)
	must.Succeed(t, err)
	terminal, err = os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	must.Succeed(t, err)
	t.Cleanup(func() { terminal.Close() })
	return keyboard, terminal
}
