package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/verbena-rdma/verbena/cmd/internal/e2etest"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/must"
	"github.com/verbena-rdma/verbena/drivers/roce"
	"github.com/verbena-rdma/verbena/plugins"
)

// rogue is the roce driver with a vice. A copy of the test program is one.
type rogue struct {
	plugins.Driver
	vice  string
	stack plugins.Stack
	// first is false in a successor, which behaves.
	first bool
}

func init() {
	if filepath.Base(os.Args[0]) == "rogue" {
		plugins.Serve(&rogue{Driver: roce.New(), vice: os.Args[1]})
	}
}

func (r *rogue) Start(env plugins.Env) error {
	info, err := env.State.Stat()
	r.stack, r.first = env.Stack, err == nil && info.Mode().Perm() != 0o600 && env.State.Chmod(0o600) == nil
	return r.Driver.Start(env)
}

func (r *rogue) Describe(spec plugins.DeviceSpec) (ib.DeviceAttr, error) {
	attr, err := r.Driver.Describe(spec)
	switch r.vice {
	case "nonsense":
		attr.Ports[0].MTU = 77
	case "hangs":
		time.Sleep(time.Hour)
	}
	return attr, err
}

// RemoveDevice is not reached before the test kills the device.
func (r *rogue) RemoveDevice(id plugins.DeviceID) error {
	if r.first {
		for range 400_000 {
			switch r.vice {
			case "events":
				r.stack.Raise(plugins.Event{Type: ib.EventQPFatal, Device: id})
			case "mads":
				r.stack.ReceiveMAD(plugins.Datagram{Device: id, Port: 1})
			}
		}
	}
	return r.Driver.RemoveDevice(id)
}

// One stack has them all, beside two sound devices.
func TestMisbehavingDriversHarmOnlyThemselves(t *testing.T) {
	t.Parallel()
	user := e2etest.NewUser(t)
	self, err := os.Executable()
	must.Succeed(t, err)
	user.WriteFile("rogue", readFile(t, self), 0o755)
	user.WriteFile("text", "", 0o644)
	script := func(line string) string { return fmt.Sprintf("path = '/bin/sh'\nargs = ['-c', %q]", line) }
	vice := func(name string) string { return "path = 'rogue'\nargs = ['" + name + "']" }
	const failed, running, patient = "FAILED", "RUNNING", "\nwatchdog = '2m'"
	drivers := map[string]struct{ table, says, state string }{
		"missing":  {"path = 'absent'", `absent does not exist; correct path in \[driver.missing\]`, failed},
		"text":     {"path = 'text'", `text is not executable .* chmod \+x`, failed},
		"replaced": {"path = 'rogue'\nsha256 = '" + strings.Repeat("0", 64) + "'", `rogue has the checksum [0-9a-f]{64}, not 0{64}`, failed},
		"newer":    {script("echo '1|9|unix|socket|grpc'; sleep 100"), `"newer": it speaks version 9 of the driver protocol`, failed},
		"silent":   {script("sleep 100"), `"silent": timeout: it has not completed the handshake in 10s`, failed},
		"hangs":    {vice("hangs") + "\nwatchdog = '1s'", `driver "hangs" hung`, failed},
		"nonsense": {vice("nonsense"), `description is nonsense: port 1 has the MTU code 77`, running},
		"stdout":   {script("yes | head -n 9999; exec " + user.Home + "/rogue none"), `driver/stdout\s+the driver floods its standard output or error`, running},
		"stderr":   {script("yes | head -n 9999 >&2; exec " + user.Home + "/rogue none"), `driver/stderr\s+the driver floods its standard output or error`, running},
		"events":   {vice("events") + patient, `driver \\?"events\\?" broke the driver protocol: it floods the stack`, running},
		"mads":     {vice("mads") + patient, "", running},
	}
	const device = "[[device]]\nname = %q\ndriver = %q\n[[device.port]]\naddress = '127.0.0.%d'\n"
	config, host := fmt.Sprintf(device+device, "vb0", "roce", 1, "vb1", "roce", 2), 2
	for name, d := range drivers {
		host++
		config += fmt.Sprintf(device+"[driver.%[2]s]\n%[4]s\n", name+"0", name, host, d.table)
	}
	stack := user.StartStack("-c", user.WriteFile("rogues.toml", config, 0o644))

	server, client := rping(0).start(t, stack)
	stack.Pass("verbena", "kill", "mads0")
	stack.Pass("verbena", "kill", "events0")
	stack.Process.AwaitOutput("broke the driver protocol")
	awaitTraffic(stack, client)
	if received := stack.Counters()["mads0/port/1"]; received == nil {
		t.Error("the device that was flooded has not come back")
	}
	if server.Ended() {
		t.Error("the server has ended")
	}
	stack.Process.Await("every driver to be in its state", func() bool {
		states := map[string]string{}
		for _, row := range stack.Actors(abi.KindDriver) {
			states[strings.TrimPrefix(row.Path, "driver/")] = row.State
		}
		for name, d := range drivers {
			if states[name] != d.state {
				return false
			}
		}
		return states["roce"] == running
	})
	log := stack.Stop().Stderr
	for _, d := range drivers {
		e2etest.AssertMatches(t, log, d.says)
	}
	if lines := strings.Count(log, "\n"); lines > 1000 {
		t.Errorf("the log has %d lines", lines)
	}
}

func TestAStackWithNoDeviceDoesNotStart(t *testing.T) {
	user := e2etest.NewUser(t)
	config := user.WriteFile("alone.toml", "[driver.mine]\npath = '/bin/true'\n[[device]]\nname = 'a'\ndriver = 'mine'\n[[device.port]]\naddress = '127.0.0.1'\n", 0o644)
	for status, argv := range map[int][]string{125: {"verbena", "run", "-c", config, "--", "true"}, 1: {"verbena", "drivers", "-c", config}} {
		result := user.Run(argv...)
		assertStatus(t, result, status)
		e2etest.AssertContains(t, result.Stderr, `starting driver "mine": it ended (exit status 0) before the handshake was complete`)
	}
}
