package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/verbena-rdma/verbena/cmd/internal/e2etest"
)

// rendezvous is how a client first reaches its server.
type rendezvous int

const (
	overTCP rendezvous = iota
	overCM
	// overCMFixed is for udaddy, which has no option for its port.
	overCMFixed
)

// pair is a server on vb1 and its client on vb0. PORT stands for a free port.
type pair struct {
	server, client string
	meet           rendezvous
	// bytes is the least payload that a whole run moves.
	bytes uint64
}

// start returns once the server is listening and the client has been started.
func (p pair) start(t *testing.T, stack *e2etest.Stack) (server, client *e2etest.Process) {
	t.Helper()
	port := e2etest.FreePort(t)
	argv := func(line string) []string { return strings.Fields(strings.ReplaceAll(line, "PORT", port.String())) }
	server = stack.Start(argv(p.server)...)
	switch p.meet {
	case overTCP:
		server.AwaitTCP(port)
	case overCM:
		stack.AwaitListener(server, port)
	case overCMFixed:
		stack.AwaitListener(server, 7174)
	}
	return server, stack.Start(argv(p.client)...)
}

// pass runs the pair to its end, and returns what both printed.
func (p pair) pass(t *testing.T, stack *e2etest.Stack) string {
	t.Helper()
	server, client := p.start(t, stack)
	c, s := client.Pass(), server.Pass()
	assertMoved(t, stack.Counters(), p.bytes)
	return c.Stdout + c.Stderr + s.Stdout + s.Stderr
}

// rpingBytes is what one round of rping moves at least: a READ and a WRITE.
const rpingBytes = 2 * 64

// rping verifies every round. With a count of 0 it never ends.
func rping(count uint64) pair {
	common := "-a 127.0.0.2 -p PORT -V"
	if count > 0 {
		common += fmt.Sprint(" -C ", count)
	}
	return pair{server: "rping -s " + common, client: "rping -c -I 127.0.0.1 " + common, meet: overCM, bytes: count * rpingBytes}
}

// verbsPair is for programs that take a device and a GID index, and trade
// addresses over TCP.
func verbsPair(command string, bytes uint64) pair {
	return pair{server: command + " -p PORT -d vb1", client: command + " -p PORT -d vb0 127.0.0.1", meet: overTCP, bytes: bytes}
}

// perftestOverCM runs a perftest program with -R.
func perftestOverCM(command string, bytes uint64) pair {
	return pair{server: command + " -R -p PORT -d vb1", client: command + " -R -p PORT -d vb0 127.0.0.2", meet: overCM, bytes: bytes}
}

// awaitTraffic waits for more payload to arrive than has so far.
func awaitTraffic(stack *e2etest.Stack, client *e2etest.Process) {
	before := stack.Counters().Sum("rx_payload_bytes")
	client.Await("traffic", func() bool { return stack.Counters().Sum("rx_payload_bytes") > before })
}
