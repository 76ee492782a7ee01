package e2e

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/verbena-rdma/verbena/cmd/internal/e2etest"
)

var endlessRping = pair{server: "rping -s -a 127.0.0.2 -p PORT", client: "rping -c -a 127.0.0.2 -p PORT", meet: overCM}

// startTraffic returns once a connection is busy, which it stays.
func startTraffic(t *testing.T, stack *e2etest.Stack) (client *e2etest.Process) {
	before := stack.Counters().Sum("rx_packets")
	_, client = endlessRping.start(t, stack)
	client.Await("traffic", func() bool { return stack.Counters().Sum("rx_packets") > before+10 })
	return client
}

func TestJSONLogHasOneObjectOnEachLine(t *testing.T) {
	user := e2etest.NewUser(t)
	file := user.WriteFile("log.toml", "log = { format = 'JSON', level = 'debug' }", 0o644)
	log := user.Pass("verbena", "run", "-c", file, "--fault", "on=packet.send_only,do=fail,status=rem_op_err",
		"--", "sh", "-c", "verbena kill --panic vb0/port/1 && ! verbena ping -n 1 2>&1").Stderr
	type record struct {
		Time              time.Time
		Level, Actor, Msg string
	}
	levels := map[string]bool{}
	for line := range strings.Lines(log) {
		r := e2etest.DecodeJSON[record](t, line)
		if levels[r.Level] = true; time.Since(r.Time).Abs() > time.Hour || !strings.HasPrefix(r.Actor, "verbena") || r.Msg == "" {
			t.Errorf("%s lacks a part", line)
		}
	}
	if !levels["debug"] || !levels["info"] {
		t.Errorf("the log has only the levels %v", levels)
	}
	console := user.Pass("verbena", "run", "-c", file, "--log-format", "console", "--", "true").Stderr
	e2etest.AssertMatches(t, console, `(?m)^[\d:.]+ DEBUG verbena\S* process started`)
}

func scrape(t *testing.T, address string) string {
	t.Helper()
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: e2etest.Limit}
	response, err := client.Get("http://" + address + "/metrics")
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != http.StatusOK {
		t.Fatalf("%s, %v: %s", response.Status, err, body)
	}
	return string(body)
}

func TestMetricsFollowTheStack(t *testing.T) {
	user, address := e2etest.NewUser(t), "127.0.0.1:"+e2etest.FreePort(t).String()
	stack := user.Up("-c", user.WriteFile("m.toml", fmt.Sprintf("metrics.address = %q", address), 0o644))
	e2etest.AssertContains(t, scrape(t, address), `verbena_connections{device="vb0",state="ESTABLISHED"} 0`, "\ngo_goroutines ", "\nprocess_open_fds ")

	stack.MustControl("fault", "add", "name=once,on=cm.req,nth=1,do=duplicate")
	stack.MustControl("ping", "-n", "3", "-s", "1K")
	stack.MustControl("kill", "driver/roce")
	e2etest.AssertContains(t, scrape(t, address),
		`verbena_payload_bytes_total{device="vb0",direction="tx",port="1"} 6144`+"\n",
		`verbena_payload_bytes_total{device="vb1",direction="tx",port="1"} 3072`+"\n",
		`verbena_cm_messages_total{device="vb1",direction="rx",message="req",port="1"} 2`+"\n",
		`verbena_rule_fired_total{rule="once"} 1`+"\n", `verbena_restarts_total{path="driver/roce"} 1`+"\n")

	startTraffic(t, stack)
	e2etest.AssertContains(t, scrape(t, address), `verbena_connections{device="vb0",state="ESTABLISHED"} 1`, "verbena_listeners 1")
	stack.MustControl("link", "down", "vb0/port/1")
	stack.MustControl("unplug", "vb1")
	e2etest.AssertContains(t, scrape(t, address), `verbena_port_up{device="vb0",port="1"} 0`, `verbena_device_up{device="vb0"} 1`, `verbena_device_up{device="vb1"} 0`)

	second := user.Run("verbena", "ping", "--metrics", address)
	assertStatus(t, second, 1)
	e2etest.AssertContains(t, second.Stderr, "metrics: address: ", "address already in use; give an address of this host, with a free port")
}

// listensOnTCP looks for a process's sockets among the listening ones.
func listensOnTCP(t *testing.T, p *e2etest.Process) bool {
	dir := fmt.Sprint("/proc/", p.PID())
	descriptors, err := os.ReadDir(dir + "/fd")
	if err != nil {
		t.Fatal(err)
	}
	v4, _ := os.ReadFile(dir + "/net/tcp")
	v6, _ := os.ReadFile(dir + "/net/tcp6")
	for _, fd := range descriptors {
		target, _ := os.Readlink(dir + "/fd/" + fd.Name())
		if inode, isSocket := strings.CutPrefix(strings.TrimSuffix(target, "]"), "socket:["); isSocket &&
			regexp.MustCompile(` 0A( +\S+){5} +`+inode+` `).MatchString(string(v4)+string(v6)) {
			return true
		}
	}
	return false
}

func TestNothingListensUnlessAnAddressIsSet(t *testing.T) {
	user := e2etest.NewUser(t)
	if listensOnTCP(t, user.StartStack().Process) || !listensOnTCP(t, user.StartStack("--metrics", "127.0.0.1:0").Process) {
		t.Error("a stack must listen with --metrics, and only then")
	}
}

func TestTopShowsRatesConnectionsAndErrors(t *testing.T) {
	stack := e2etest.NewUser(t).StartStack()
	client := startTraffic(t, stack)
	top := stack.Start("verbena", "top", "-d", "50 ms")
	await := func(pattern string) {
		top.Await(pattern, func() bool { return regexp.MustCompile(pattern).MatchString(top.Stdout()) })
	}
	await(`vb0/port/1 +ACTIVE( +[1-9][\d.]*[kMG]?){4} `)
	await(`vb1/cm/\w+ +ESTABLISHED +QP \d+ to QP \d+ at 127.0.0.1`)
	stack.MustControl("fault", "add", "on=packet.send_only,device=vb0,nth=1,do=fail,status=rem_op_err")
	await(`error_completions +vb0/port/1 +\S+ +1\n(?s:.*)vb0 \d+ +REM_OP_ERR`)
	client.Terminate()
	assertStatus(t, top.Terminate(), 0)

	if frames := stack.MustControl("top", "-n", "2", "-d", "1ms"); strings.Count(frames, "devices 2") != 2 || strings.Contains(frames, "\x1b") {
		t.Errorf("want two plain frames, got %q", frames)
	}
	e2etest.AssertContains(t, stack.Control("top", "-d", "5").Stderr, "write a time with its unit")
}

func TestTopGivesTheTerminalBack(t *testing.T) {
	user := e2etest.NewUser(t)
	stack := user.StartStack()
	keyboard, terminal := openTerminal(t)
	cmd := user.Command("sh", "-c", `exec verbena top -d 10ms --socket "$0" >&0`, stack.Socket)
	cmd.Stdin = terminal
	top := e2etest.Start(t, cmd)
	var shown []byte
	awaitShown := func(text string) {
		// Once both its users are gone, the terminal fails the read.
		defer time.AfterFunc(e2etest.Limit, func() { _ = cmd.Process.Kill(); terminal.Close() }).Stop()
		for part := make([]byte, 4096); !strings.Contains(string(shown), text); {
			n, err := keyboard.Read(part)
			if shown = append(shown, part[:n]...); err != nil {
				t.Fatalf("%v, with no %q in %q", err, text, shown)
			}
		}
	}
	echoes := func() bool {
		modes, err := unix.IoctlGetTermios(int(terminal.Fd()), unix.TCGETS)
		return err == nil && modes.Lflag&syscall.ECHO != 0
	}
	awaitShown("vb1/port/1")
	if !strings.HasPrefix(string(shown), "\x1b[?1049h") || echoes() {
		t.Errorf("top has not taken the terminal: %q", shown)
	}
	fmt.Fprint(keyboard, "q")
	awaitShown("\x1b[?1049l")
	if top.Pass(); !echoes() {
		t.Error("the terminal no longer echoes")
	}
}

func TestMetricsShowANodeThatIsDown(t *testing.T) {
	user, address := e2etest.NewUser(t), "127.0.0.1:"+e2etest.FreePort(t).String()
	file := user.WriteFile("nodes.toml", fmt.Sprintf(`
node = [{ name = "left", address = "127.0.0.1:%v" }, { name = "right", address = "127.0.0.1:%v" }]
device = [{ name = "vb0", node = "left", port = [{ address = "127.0.0.1" }] }]`, e2etest.FreePort(t), e2etest.FreePort(t)), 0o644)
	user.Pass("verbena", "certs", "-c", file)
	stack := user.Up("-c", file, "--node", "left", "--metrics", address)
	e2etest.AssertContains(t, scrape(t, address), `verbena_node_up{node="left"} 1`, `verbena_node_up{node="right"} 0`, `verbena_port_up{device="vb0",port="1"} 1`)
	e2etest.AssertContains(t, stack.MustControl("top", "-n", "1", "-d", "1ms"), "\nvb0/port/1 ")
}
