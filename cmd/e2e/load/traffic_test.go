package load

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/verbena-rdma/verbena/cmd/internal/e2etest"
	"github.com/verbena-rdma/verbena/core/must"
)

func TestMain(m *testing.M) { e2etest.Main(m) }

// crowd returns a command line of the program that makes the loads.
func crowd(t *testing.T, args string) []string {
	return append([]string{e2etest.CompileC(t, "testdata/crowd.c")}, strings.Fields(args)...)
}

// The program checks each completion, and the bytes at the end.
func TestManyQueuePairsShareADefaultSocketBuffer(t *testing.T) {
	for _, c := range []struct{ driver, load string }{
		{"roce", "write 4096 65536 0.5"}, {"roce", "read 512 524288 0.5"}, {"hfi1", "write 256 1048576 0.5"}, {"hfi1", "read 256 1048576 0.5"},
	} {
		t.Run(c.driver+" "+c.load, func(t *testing.T) {
			user, config := e2etest.NewUser(t), ""
			for n := range 2 {
				config += fmt.Sprintf("[[device]]\nname = 'd%d'\ndriver = %q\noptions = { wire = 'udp', socket_buffer = '208KiB' }\nport = [{ address = '%v' }]\n",
					n, c.driver, e2etest.Loopback())
			}
			user.StartStack("-c", user.WriteFile("stack.toml", config, 0o644)).Pass(crowd(t, c.load)...)
		})
	}
}

func TestStacksShareALink(t *testing.T) {
	const shaped = "tbf rate 100mbit burst 16k limit 24k"
	for name, args := range map[string][]string{
		"sixteen to one":  {"16", "2", "", "ib_write_bw"},
		"a slow link":     {"1", "2", shaped, "ib_write_bw", "-q", "16", "-t", "4"},
		"a slow one back": {"1", "2", shaped, "ib_read_bw", "-t", "4"},
	} {
		t.Run(name, func(t *testing.T) {
			user := e2etest.NewUser(t)
			script := user.WriteFile("network.sh", string(must.Get(os.ReadFile("testdata/network.sh"))), 0o755)
			total := user.Pass(append([]string{"unshare", "-rnm", script}, args...)...).Stdout
			if rate, err := strconv.ParseFloat(strings.TrimSpace(total), 64); err != nil || rate == 0 {
				t.Errorf("the clients moved %q", total)
			}
		})
	}
}

func TestABusyDriverServesOthersAndIsNotKilled(t *testing.T) {
	stack := e2etest.NewUser(t).StartStack()
	before := stack.Driver().PID
	busy := stack.Start(crowd(t, "read 4000 1048576 2")...)
	busy.AwaitOutput("busy")
	stack.MustControl("ping", "-n", "20")
	busy.Pass()
	if after := stack.Driver().PID; after != before {
		t.Errorf("the driver was process %d, and is now %d", before, after)
	}
}

func TestRegionsOutliveTheirDrivers(t *testing.T) {
	e2etest.NewUser(t).StartStack().Pass(crowd(t, "pause 20000")...)
}

func TestObjectsWithUnreadEventsAreDestroyed(t *testing.T) {
	stack := e2etest.NewUser(t).StartStack()
	stack.Pass(crowd(t, "costs 2000")...)
	stack.AwaitNoClients()
}
