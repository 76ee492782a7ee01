package service

import (
	"fmt"
	"net/netip"
	"os"
	"testing"

	"github.com/verbena-rdma/verbena/cmd/internal/e2etest"
	"github.com/verbena-rdma/verbena/core/abi"
)

func TestMain(m *testing.M) { e2etest.Main(m) }

// assertFails checks that a command has failed in the ordinary way, and why.
func assertFails(t *testing.T, result e2etest.Result, causes ...string) {
	t.Helper()
	if result.Status != 1 {
		t.Errorf("exit status %d, want 1", result.Status)
	}
	e2etest.AssertContains(t, result.Stderr, causes...)
}

func assertEmpty(t *testing.T, dir string) {
	t.Helper()
	if entries, err := os.ReadDir(dir); err != nil || len(entries) > 0 {
		t.Errorf("%s holds %v (error %v)", dir, entries, err)
	}
}

// device returns a device's table, with more keys and a port for each address.
func device(name, keys string, addresses ...netip.Addr) string {
	table := fmt.Sprintf("[[device]]\nname = %q\n%s\n", name, keys)
	for _, address := range addresses {
		table += fmt.Sprintf("[[device.port]]\naddress = \"%v\"\n", address)
	}
	return table
}

const onUDP = `options = { wire = "udp" }`

// traffic is an rping pair that verifies every byte, and runs until it is ended.
type traffic struct {
	t              *testing.T
	at             *e2etest.Stack
	server, client *e2etest.Process
	// connections are the server's stack's, once traffic flowed.
	connections []abi.Actor
}

func startTraffic(t *testing.T, from, to *e2etest.Stack, source, dest netip.Addr) *traffic {
	t.Helper()
	port := e2etest.FreePort(t)
	common := []string{"-a", dest.String(), "-p", port.String(), "-V", "-S", "3000"}
	f := &traffic{t: t, at: to, server: to.Start(append([]string{"rping", "-s"}, common...)...)}
	to.AwaitListener(f.server, port)
	f.client = from.Start(append([]string{"rping", "-c", "-I", source.String()}, common...)...)
	f.flows()
	f.connections = to.Actors(abi.KindCMID)
	return f
}

// flows waits for more data to arrive, and fails if either end has a complaint.
func (f *traffic) flows() {
	f.t.Helper()
	received := func() uint64 { return f.at.Counters().Sum("rx_payload_bytes") }
	before := received()
	f.client.Await("traffic", func() bool { return received() > before+100_000 })
	if complaints := f.client.Stderr() + f.server.Stderr(); complaints != "" || f.client.Ended() || f.server.Ended() {
		f.t.Fatalf("rping has failed: %s", complaints)
	}
}
