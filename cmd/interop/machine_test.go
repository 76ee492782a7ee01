//go:build interop

package interop

import (
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/verbena-rdma/verbena/cmd/internal/e2etest"
	"github.com/verbena-rdma/verbena/cmd/internal/e2etest/host"
	"github.com/verbena-rdma/verbena/core/cm"
	"github.com/verbena-rdma/verbena/core/mad"
)

// machine is one end of a link, Linux or Verbena, with one RDMA device.
type machine interface {
	// address is GID 1 of the device.
	address() netip.Addr
	// tcpAddress is for programs that meet over TCP. They listen only on IPv4.
	tcpAddress() netip.Addr
	// start starts a program that can use the device.
	start(argv ...string) *program
	// shell runs a line as root, and returns its output.
	shell(line string) string
	// awaitListener waits for a server to listen on an RDMA-CM port.
	awaitListener(server *program, port host.Port)
	// counter returns how much a counter has grown during this test.
	counter(name counterName) uint64
}

// counterName is Verbena's name for a port's counter. Linux shares the CM's.
type counterName string

const (
	txPackets        counterName = "tx_packets"
	rxPackets        counterName = "rx_packets"
	txPayloadBytes   counterName = "tx_payload_bytes"
	rxPayloadBytes   counterName = "rx_payload_bytes"
	rxSequenceNaks   counterName = "rx_sequence_naks"
	offloadedPackets counterName = "tx_offloaded_packets"
)

func cmCounter(group cm.CounterGroup, message mad.Attribute) counterName {
	return counterName(group.String() + "/" + strings.ToLower(message.String()))
}

// program is a program on a machine.
type program struct {
	*e2etest.Process
	t  *testing.T
	on machine
}

// announced makes a command print its process id first. It runs under other
// processes, and perhaps under another kernel, so there is no other way to it.
func announced(argv []string) []string {
	return slices.Concat([]string{"sh", "-c", `echo "$$"; exec "$@"`, "sh"}, argv)
}

func (p *program) pid() host.PID {
	p.t.Helper()
	p.AwaitOutput("\n")
	line, _, _ := strings.Cut(p.Stdout(), "\n")
	pid, err := strconv.Atoi(line)
	if err != nil {
		p.t.Fatalf("%v did not start: %s", p, line)
	}
	return host.PID(pid)
}

// pause stops the program. Its machine's connection manager goes on.
func (p *program) pause() {
	p.t.Helper()
	pid := p.pid()
	p.on.shell(fmt.Sprintf("kill -STOP %d", pid))
	p.Await("the program to stop", func() bool {
		return p.on.shell(fmt.Sprintf("cut -d ' ' -f 3 /proc/%d/task/*/stat | sort -u", pid)) == "T\n"
	})
}

func (p *program) resume() {
	p.t.Helper()
	p.on.shell(fmt.Sprintf("kill -CONT %d", p.pid()))
}

// awaitTCP waits for the program to listen on a TCP port.
func (p *program) awaitTCP(port host.Port) {
	p.t.Helper()
	p.Await("a listener on TCP port "+port.String(), func() bool {
		return p.on.shell("ss -Hltn sport = :"+port.String()) != ""
	})
}

// awaitMessage waits, while the program runs, for a CM message to reach m.
func (p *program) awaitMessage(m machine, message mad.Attribute) {
	p.t.Helper()
	p.Await(fmt.Sprintf("%v to reach %v", message, m.address()), func() bool {
		return m.counter(cmCounter(cm.RxMsgs, message)) > 0
	})
}

// output waits for the program to exit with 0, and returns all that it wrote.
func (p *program) output() string {
	p.t.Helper()
	result := p.Pass()
	return result.Stdout + result.Stderr
}
