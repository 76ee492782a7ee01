package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/verbena-rdma/verbena/cmd/internal/e2etest"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/must"
)

const cookbook = "../../conf/examples/faults"

// kitchen is a stack that runs one file of the cookbook.
type kitchen struct {
	*e2etest.Stack
	t *testing.T
}

// timeline has a line for each entry: the device, the kind, what, and the detail.
func (k kitchen) timeline() string {
	var lines strings.Builder
	for line := range strings.Lines(k.Pass("verbena", "events", "--json").Stdout) {
		e := e2etest.DecodeJSON[abi.Event](k.t, line)
		device, _, _ := strings.Cut(e.Path, "/")
		fmt.Fprintln(&lines, device, e.Kind, e.What, e.Detail)
	}
	return lines.String()
}

// awaitSteps waits for entries that start so, in that order.
func (k kitchen) awaitSteps(steps ...string) {
	k.t.Helper()
	for i, step := range steps {
		steps[i] = "^" + regexp.QuoteMeta(step)
	}
	pattern, last := regexp.MustCompile("(?ms)"+strings.Join(steps, ".*")), ""
	defer func() {
		if k.t.Failed() {
			k.t.Log(last)
		}
	}()
	e2etest.Await(k.t, pattern.String(), func() bool { last = k.timeline(); return pattern.MatchString(last) })
}

// clientSays runs a pair until its client has said something. After a failure,
// whether either program then ends depends on what it was waiting for.
func (k kitchen) clientSays(p pair, text string) {
	k.t.Helper()
	server, client := p.start(k.t, k.Stack)
	client.AwaitOutput(text)
	client.Terminate()
	server.Terminate()
}

func ucmatose(connections int) pair {
	common := fmt.Sprint(" -p PORT -C 2 -c ", connections)
	return pair{server: "ucmatose -b 127.0.0.2" + common, client: "stdbuf -oL ucmatose -s 127.0.0.2" + common, meet: overCM, bytes: 200}
}

var recipes = map[string]func(k kitchen){
	"lost-rtu": func(k kitchen) {
		rping(10).pass(k.t, k.Stack)
		k.awaitSteps("vb0 fault drop rule cm.rtu-drop, on RTU to 127.0.0.2", "vb1 sent REP", "vb1 received RTU", "vb1 state ESTABLISHED")
	},
	"lost-dreq": func(k kitchen) {
		ucmatose(1).pass(k.t, k.Stack)
		k.awaitSteps("vb1 fault drop", "vb1 sent DREQ", "vb0 received DREQ", "vb1 received DREP")
	},
	"lost-drep": func(k kitchen) {
		ucmatose(1).pass(k.t, k.Stack)
		k.awaitSteps("vb0 fault drop", "vb1 sent DREQ", "vb1 received DREP")
	},
	"rejected-rep": func(k kitchen) {
		server, client := rping(10).start(k.t, k.Stack)
		server.AwaitOutput("RDMA_CM_EVENT_REJECTED, error 27")
		client.AwaitOutput("RDMA_CM_EVENT_REJECTED, error 27")
	},
	"stale-connection": func(k kitchen) {
		const client = "rping -c -I 127.0.0.1 -a 127.0.0.2 -V -C 10"
		server, first := pair{server: "rping -s -P -V -a 127.0.0.2", client: client, meet: overCMFixed}.start(k.t, k.Stack)
		first.AwaitOutput("device removal")
		first.Terminate()
		e2etest.Await(k.t, "the reboot", func() bool { return k.Actors(abi.KindDevice)[0].State == "ACTIVE" })
		k.Start(strings.Fields(client)...).AwaitOutput("RDMA_CM_EVENT_REJECTED, error 10")
		server.AwaitOutput("DISCONNECT EVENT")
		k.Pass(strings.Fields(client)...)
	},
	"vanishing-peer": func(k kitchen) {
		k.clientSays(rping(0), "cq completion failed status 12")
		if heard := k.timeline(); strings.Contains(heard, "vb0 received DRE") {
			k.t.Errorf("the client heard from its peer:\n%s", heard)
		}
	},
	"rnr-exhausted": func(k kitchen) {
		ucmatose(1).start(k.t, k.Stack)
		k.awaitSteps("vb0 fault rnr", "vb1 error RNR_RETRY_EXC_ERR")
	},
	"retries-exhausted": func(k kitchen) {
		_, healthy := rping(0).start(k.t, k.Stack)
		awaitTraffic(k.Stack, healthy)
		k.clientSays(rping(0), "cq completion failed status 12")
		k.awaitSteps("vb0 error RETRY_EXC_ERR QP 17")
		if awaitTraffic(k.Stack, healthy); healthy.Stderr() != "" {
			k.t.Errorf("the other connection says %q", healthy.Stderr())
		}
	},
	"port-flap": func(k kitchen) {
		watcher := k.Start("stdbuf", "-oL", "ibv_asyncwatch", "-d", "vb0")
		watcher.AwaitOutput("async event FD")
		rping(20).pass(k.t, k.Stack)
		watcher.AwaitOutput("IBV_EVENT_PORT_ERR (10), port 1\n  event_type IBV_EVENT_PORT_ACTIVE (9), port 1")
	},
	"removal-under-load": func(k kitchen) {
		_, client := verbsPair("ib_write_bw -F -N -x 1 -s 65536 -n 100000", 0).start(k.t, k.Stack)
		if result := client.Wait(); result.Status == 0 || !regexp.MustCompile(`Failed status 5|Couldn't post send`).MatchString(result.Stderr) {
			k.t.Errorf("ib_write_bw: %+v", result)
		}
		k.awaitSteps("vb0 fault unplug", "vb0 event DEVICE_FATAL")
	},
	"route-failure": func(k kitchen) {
		k.clientSays(ucmatose(4), "RDMA_CM_EVENT_ROUTE_ERROR, error: -110")
	},
	"withheld-timewait-exit": func(k kitchen) {
		server, client := rping(1).start(k.t, k.Stack)
		k.awaitSteps("client fault drop rule withhold")
		if output := server.Pass().Stderr + client.Pass().Stderr; strings.Contains(output, "TIMEWAIT_EXIT") {
			k.t.Errorf("rping had the event: %s", output)
		}
		k.Pass("verbena", "fault", "rm", "withhold")
		e2etest.AssertContains(k.t, rping(1).pass(k.t, k.Stack), "TIMEWAIT_EXIT")
	},
	"cq-overrun": func(k kitchen) {
		k.clientSays(rping(0), "cq completion failed status 12")
		k.awaitSteps("vb1 event CQ_ERR", "vb1 event QP_FATAL")
		k.awaitSteps("vb1 error QP_ERROR QP 16: the completion queue is full")
	},
	"moved-gid": func(k kitchen) {
		k.clientSays(rping(0), "cq completion failed status 2")
		e2etest.AssertMatches(k.t, k.Pass("ibv_devinfo", "-v", "-d", "vb0").Stdout, `GID\[ +0\].*\n\s+GID\[ +2\]:\s+::ffff:127\.0\.0\.1, RoCE v2`)
		rping(10).pass(k.t, k.Stack)
	},
	"lossy-link": func(k kitchen) {
		// That either rule spares all 4,800 packets has a chance of 1 in 10^20.
		verbsPair("ib_write_bw -F -N -x 1 -s 65536 -t 2 -n 300", 300*65536).pass(k.t, k.Stack)
	},
}

// A stack that stops with status 0 has had each of its rules fire.
func TestCookbook(t *testing.T) {
	files, err := filepath.Glob(cookbook + "/*.toml")
	must.Succeed(t, err)
	manual, err := os.ReadFile("../../docs/faults.md")
	must.Succeed(t, err)
	if len(files) != len(recipes) {
		t.Errorf("%d files, and %d tests", len(files), len(recipes))
	}
	for name, recipe := range recipes {
		t.Run(name, func(t *testing.T) {
			text, err := os.ReadFile(filepath.Join(cookbook, name+".toml"))
			must.Succeed(t, err)
			if !strings.Contains(string(manual), "faults/"+name+".toml") {
				t.Error("docs/faults.md does not list it")
			}
			user := e2etest.NewUser(t)
			recipe(kitchen{user.StartStack("-c", user.WriteFile("faults.toml", string(text), 0o644)), t})
		})
	}
}
