//go:build compat

package compat

import (
	"regexp"
	"strings"
	"testing"

	"github.com/verbena-rdma/verbena/cmd/internal/e2etest"
	"github.com/verbena-rdma/verbena/cmd/internal/e2etest/host"
)

// readiness returns once a server can take its client.
type readiness func(*e2etest.Stack, *e2etest.Process, host.Port)

func onTCP(_ *e2etest.Stack, server *e2etest.Process, port host.Port) { server.AwaitTCP(port) }

var onCM readiness = (*e2etest.Stack).AwaitListener

func printing(text string) readiness {
	return func(_ *e2etest.Stack, server *e2etest.Process, _ host.Port) { server.AwaitOutput(text) }
}

// trial is a server and its client. In their command lines PORT stands for a
// free port, and SERVER and CLIENT for the addresses.
type trial struct {
	name           string
	server, client string
	ready          readiness
	// endless is for a server that never exits by itself.
	endless bool
	// A whole run moves at least so much payload and so many packets, and
	// makes so many connections.
	bytes, packets, connections uint64
	// want must match what the client prints.
	want string
}

// complaint is what these programs print on failures that they exit with 0 after.
var complaint = regexp.MustCompile(`(?i)mismatch|invalid data|\berror\b|failed|failure|\nevent: `)

func (tr trial) run(t *testing.T, where setting) {
	_, stack := where.start(t)
	port := e2etest.FreePort(t)
	words := strings.NewReplacer("PORT", port.String(), "SERVER", serverAddress, "CLIENT", clientAddress)
	server := stack.Start(strings.Fields(words.Replace(tr.server))...)
	tr.ready(stack, server, port)
	c := stack.Pass(strings.Fields(words.Replace(tr.client))...)
	output := c.Stdout + c.Stderr
	e2etest.AssertMatches(t, output, tr.want)
	if tr.endless {
		server.Terminate()
	} else {
		s := server.Pass()
		output += s.Stdout + s.Stderr
	}
	if found := complaint.FindString(output); found != "" {
		t.Errorf("a program complains of %q", found)
	}
	assertCarried(t, stack, tr.bytes)
	counters := stack.Counters()
	if packets, made := counters.Sum("rx_packets"), counters.Sum("cm_rx_msgs/rtu"); packets < tr.packets || made < tr.connections {
		t.Errorf("%d packets and %d connections, want at least %d and %d", packets, made, tr.packets, tr.connections)
	}
}

func runAll(t *testing.T, where setting, trials ...trial) {
	for _, tr := range trials {
		t.Run(tr.name, func(t *testing.T) { tr.run(t, where) })
	}
}
