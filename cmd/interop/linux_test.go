//go:build interop

package interop

import (
	"fmt"
	"net/netip"
	"strconv"
	"strings"
	"testing"

	"github.com/verbena-rdma/verbena/cmd/internal/e2etest/host"
)

// What linux-peer/run has set up.
var (
	tapAddress   = netip.MustParseAddr("198.51.100.1")
	guestAddress = netip.MustParseAddr("198.51.100.2")
)

const tapName = "tap0"

// linux is the guest. All tests share it, one at a time.
type linux struct {
	t      *testing.T
	before map[counterName]uint64
}

func newLinux(t *testing.T) *linux {
	l := &linux{t: t}
	l.before = l.readCounters()
	return l
}

func (*linux) address() netip.Addr    { return guestAddress }
func (*linux) tcpAddress() netip.Addr { return guestAddress }

func (l *linux) start(argv ...string) *program {
	l.t.Helper()
	var words []string
	for _, word := range announced(argv) {
		words = append(words, "'"+strings.ReplaceAll(word, "'", `'\''`)+"'")
	}
	p := &program{Process: startAsRoot(l.t, "guest", strings.Join(words, " ")), t: l.t, on: l}
	// Ending `guest` does not end the program, which would slow later tests.
	l.t.Cleanup(func() {
		if !p.Ended() {
			l.shell(fmt.Sprintf("kill -KILL %d || true", p.pid()))
		}
	})
	return p
}

func (l *linux) shell(line string) string {
	l.t.Helper()
	return runAsRoot(l.t, "guest", line)
}

func (l *linux) awaitListener(server *program, port host.Port) {
	l.t.Helper()
	server.Await("a listener on RDMA-CM port "+port.String(), func() bool {
		return strings.Contains(l.shell("rdma resource show cm_id state LISTEN"), ":"+port.String()+" ")
	})
}

func (l *linux) counter(name counterName) uint64 {
	l.t.Helper()
	switch name {
	case txPackets:
		name = "hw_counters/sent_pkts"
	case rxPackets:
		name = "hw_counters/rcvd_pkts"
	}
	now, known := l.readCounters()[name]
	if !known {
		l.t.Fatalf("Linux has no counter %s", name)
	}
	return now - l.before[name]
}

func (l *linux) readCounters() map[counterName]uint64 {
	l.t.Helper()
	counters := map[counterName]uint64{}
	for _, line := range strings.Fields(l.shell("cd /sys/class/infiniband/rxe0/ports/1 && shopt -s nullglob && grep . cm_rx_msgs/* hw_counters/*_pkts")) {
		name, digits, _ := strings.Cut(line, ":")
		value, err := strconv.ParseUint(digits, 10, 64)
		if err != nil {
			l.t.Fatalf("Linux's counter %s: %v", name, err)
		}
		counters[counterName(name)] = value
	}
	return counters
}
