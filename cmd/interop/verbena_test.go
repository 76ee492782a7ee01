//go:build interop

package interop

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/verbena-rdma/verbena/cmd/internal/e2etest"
	"github.com/verbena-rdma/verbena/cmd/internal/e2etest/host"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/cm"
)

// offload is the value of the device's option of that name.
type offload bool

const (
	withOffload    offload = true
	withoutOffload offload = false
)

// site is where a stack runs.
type site struct {
	*namespace
	// link is the interface that faces the peer.
	link      string
	roce, tcp netip.Addr
}

// verbena is an unprivileged stack on the UDP wire, which records its packets.
// When it ends, it must have understood all that came, and tshark all of them.
type verbena struct {
	site
	user   *e2etest.User
	config string

	boots   int
	stack   *e2etest.Stack
	capture capture
	// provoked are the misunderstandings that a test causes on purpose. It must then cause them.
	provoked []counterName
}

const configFormat = `version = 1

[[device]]
name = "vb0"
driver = "roce"
guid = "0200:0000:%04x:%04x"
options = { wire = "udp", offload = %t }

[[device.port]]
address = "%v"
`

// misunderstandings count packets that no correct pair of machines exchanges.
var misunderstandings = []counterName{
	"drops/icrc", "drops/malformed", "drops/truncated", "drops/unknown_opcode", "drops/opcode",
	"drops/not_a_mad", "drops/pkey", "drops/qkey", "drops/too_long", "drops/exceeds_link_mtu",
}

func newVerbena(t *testing.T, s site, o offload) *verbena {
	t.Helper()
	v := &verbena{site: s, user: e2etest.NewUser(t)}
	// With a GUID of its own, no test's connections look stale to Linux in another.
	v.config = v.user.WriteFile("verbena.toml", fmt.Sprintf(configFormat, rand.N(1<<16), rand.N(1<<16), o, s.roce), 0o644)
	v.boot()
	return v
}

func (v *verbena) boot() {
	v.t.Helper()
	v.boots++
	v.do(func() { v.stack = v.user.StartStack("--config", v.config, "--pcap", v.capturePath()) })
	stack := v.stack
	v.t.Cleanup(func() {
		if !stack.Process.Ended() {
			v.stop()
		}
	})
}

func (v *verbena) capturePath() string {
	return filepath.Join(v.user.Home, fmt.Sprintf("boot%d.pcap", v.boots))
}

// stop ends the stack, if it runs, and returns what it sent and received.
func (v *verbena) stop() capture {
	v.t.Helper()
	if v.capture == nil {
		v.end(func() { v.stack.Stop() })
	}
	return v.capture
}

// crash kills the stack, starts another like it, and returns the first's packets.
func (v *verbena) crash() capture {
	v.t.Helper()
	driver := host.PID(v.stack.Driver().PID)
	v.end(func() {
		v.stack.Process.Signal(syscall.SIGKILL)
		v.stack.Process.Wait()
		e2etest.Await(v.t, "the driver to give up its port", func() bool { return !driver.Alive() })
	})
	before := v.capture
	v.capture = nil
	v.boot()
	return before
}

func (v *verbena) end(how func()) {
	v.t.Helper()
	counters := v.portCounters()
	for _, name := range misunderstandings {
		if count, known := counters[string(name)]; count > 0 != slices.Contains(v.provoked, name) || !known {
			v.t.Errorf("%v: %s is %d (known: %t)", v.roce, name, count, known)
		}
	}
	if v.t.Failed() {
		// A failed test logs the output of its processes.
		for _, command := range []string{"counters", "events"} {
			v.user.Run(e2etest.Verbena(), command, "--socket", v.stack.Socket)
		}
	}
	how()
	v.capture = readCapture(v.t, v.capturePath())
}

func (v *verbena) address() netip.Addr    { return v.roce }
func (v *verbena) tcpAddress() netip.Addr { return v.tcp }

func (v *verbena) start(argv ...string) *program {
	v.t.Helper()
	p := &program{t: v.t, on: v}
	v.do(func() { p.Process = v.stack.Start(announced(argv)...) })
	return p
}

func (v *verbena) awaitListener(server *program, port host.Port) {
	v.t.Helper()
	v.stack.AwaitListener(server.Process, port)
}

func (v *verbena) counter(name counterName) uint64 {
	v.t.Helper()
	count, known := v.portCounters()[string(name)]
	if !known {
		v.t.Fatalf("Verbena has no counter %s", name)
	}
	return count
}

// reached reports whether the stack's timeline shows an id in that state.
func (v *verbena) reached(state cm.State) bool {
	v.t.Helper()
	for line := range strings.Lines(v.user.Pass(e2etest.Verbena(), "events", "--json", "--socket", v.stack.Socket).Stdout) {
		if event := e2etest.DecodeJSON[abi.Event](v.t, line); event.Kind == abi.EventState && event.What == state.String() {
			return true
		}
	}
	return false
}

func (v *verbena) portCounters() map[string]uint64 { return v.stack.Counters()["vb0/port/1"] }
