package e2e

import (
	"encoding/json"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/verbena-rdma/verbena/cmd/internal/e2etest"
)

func TestPing(t *testing.T) {
	user := e2etest.NewUser(t)
	result := user.Pass("verbena", "ping")
	e2etest.AssertMatches(t, result.Stdout, `^connected vb0 \(127\.0\.0\.1\) to vb1 \(127\.0\.0\.2\) in `,
		`(?m)^SEND +100 x 4096 bytes verified`, `(?m)^RDMA_WRITE +100 x 4096 bytes verified`, `(?m)^RDMA_READ +100 x 4096 bytes verified`)
	assertNothingLeft(t, user, result)

	stack := user.StartStack()
	stack.Pass("verbena", "ping", "-n", "3", "-s", "1000000")
	assertMoved(t, stack.Counters(), 3*3*1000000)
}

func TestVersion(t *testing.T) {
	e2etest.AssertMatches(t, e2etest.NewUser(t).Pass("verbena", "version").Stdout, `^verbena \S+ \(go\S+, linux/\w+\)\n$`)
}

func TestPs(t *testing.T) {
	stack := e2etest.NewUser(t).StartStack()
	e2etest.AssertMatches(t, stack.Pass("verbena", "ps").Stdout, `^PATH +KIND +STATE +RESTARTS +PID +DETAIL\n`, `(?m)^vb1/port/1 +port +ACTIVE +0 +- `)

	// The keys are promised, so they are spelled out here and not taken from a Go type.
	var rows []string
	for _, actor := range e2etest.DecodeJSON[[]map[string]json.RawMessage](t, stack.Pass("verbena", "ps", "--json").Stdout) {
		rows = append(rows, strings.Join([]string{string(actor["path"]), string(actor["kind"]), string(actor["state"]), string(actor["restarts"])}, " "))
	}
	want := []string{
		`"driver/roce" "driver" "RUNNING" 0`,
		`"vb0" "device" "ACTIVE" 0`, `"vb0/port/1" "port" "ACTIVE" 0`,
		`"vb1" "device" "ACTIVE" 0`, `"vb1/port/1" "port" "ACTIVE" 0`,
	}
	if !slices.Equal(rows, want) {
		t.Errorf("rows %q, want %q", rows, want)
	}
}

func TestCounters(t *testing.T) {
	stack := e2etest.NewUser(t).StartStack()
	if value, listed := stack.Counters()["vb0/port/1"]["cm_tx_msgs/req"]; !listed || value != 0 {
		t.Errorf("before any connection, cm_tx_msgs/req is %d (listed: %v)", value, listed)
	}
	e2etest.AssertMatches(t, stack.Pass("verbena", "counters").Stdout, `^PATH +COUNTER +VALUE\n$`)

	stack.Pass("verbena", "ping", "-n", "1", "-s", "100")
	e2etest.AssertMatches(t, stack.Pass("verbena", "counters").Stdout,
		`(?m)^vb0/port/1 +cm_tx_msgs/req +1$`, `(?m)^vb1/port/1 +cm_rx_msgs/req +1$`, `(?m)^vb1/port/1 +rx_payload_bytes +200$`)
}

func TestMistakesOnTheCommandLine(t *testing.T) {
	user := e2etest.NewUser(t)
	for line, words := range map[string]string{
		"ps":                         "use this under `verbena run`",
		"counters --socket /nowhere": "/nowhere",
		"ps --frobnicate":            "see `verbena ps --help`",
		"ping -n 0":                  "--count is from 1",
		"ping --log-level loud":      `--log-level: "loud" is not a level; use "debug", "info", "warn" or "error"`,
		"check -c absent.toml":       "absent.toml",
		"frobnicate":                 "unknown command",
	} {
		result := user.Run(strings.Fields("verbena " + line)...)
		if result.Status != 1 || result.Stdout != "" || !strings.HasPrefix(result.Stderr, "verbena: ") || !strings.Contains(result.Stderr, words) {
			t.Errorf("verbena %s: %+v, want status 1 and %q on standard error", line, result, words)
		}
	}
}

const oneDevice = `
[[device]]
name = "mine"
driver = "roce"

[[device.port]]
address = "127.0.0.9"
`

func TestConfigurationIsCheckedAndUsed(t *testing.T) {
	user := e2etest.NewUser(t)
	file := user.WriteFile("one.toml", oneDevice, 0o644)
	if output := user.Pass("verbena", "check", "-c", file).Stdout; output != file+": ok\n" {
		t.Errorf("check printed %q", output)
	}
	e2etest.AssertMatches(t, user.Pass("verbena", "run", "-c", file, "--", "ibv_devinfo", "-l").Stdout, `^1 HCA found:\s+mine\s+$`)
	e2etest.AssertContains(t, user.Pass("verbena", "ping", "-c", file).Stdout, "connected mine (127.0.0.9) to mine (127.0.0.9)")
}

func TestWrongConfigurationNamesFileKeyAndRemedy(t *testing.T) {
	for name, test := range map[string]struct{ old, new, key, remedy string }{
		"misspelt key":    {"driver =", "drivr =", "drivr", `did you mean "driver"`},
		"no port":         {"[[device.port]]\naddress", "# address", "port", "add a [[device.port]]"},
		"unknown driver":  {`"roce"`, `"rocky"`, "driver", "roce"},
		"driver's option": {`"roce"`, "\"roce\"\noptions = { wire = \"wet\" }", "options.wire", `"local"`},
		"bad MTU":         {"address", "mtu = 1500\naddress", "mtu", "1024"},
	} {
		t.Run(name, func(t *testing.T) {
			user := e2etest.NewUser(t)
			file := user.WriteFile("wrong.toml", strings.Replace(oneDevice, test.old, test.new, 1), 0o644)
			for status, argv := range map[int][]string{
				1: {"verbena", "check", "-c", file}, 125: {"verbena", "run", "-c", file, "--", "echo", "ran"},
			} {
				result := user.Run(argv...)
				assertStatus(t, result, status)
				e2etest.AssertContains(t, result.Stderr, file, test.key, test.remedy)
				left, _ := filepath.Glob(user.Tmp + "/*")
				if result.Stdout != "" || len(result.Survivors) > 0 || len(left) > 0 {
					t.Errorf("%v: %+v, and files %v", argv, result, left)
				}
			}
		})
	}
}
