//go:build interop

package interop

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/verbena-rdma/verbena/cmd/internal/e2etest"
	"github.com/verbena-rdma/verbena/cmd/internal/e2etest/host"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/packet"
)

// operation is a kind of packet.
type operation struct {
	service ib.QPType
	op      packet.Op
}

// stock says how to run an unchanged program, and what shows that it worked.
type stock struct {
	name string
	// commands returns both command lines, less the port.
	commands func(server machine) commands
	// fixedPort is set for a program that has no option to choose one.
	fixedPort host.Port
	// success is part of what the client prints.
	success string
	// operations must all be on the wire, and at least this much payload.
	operations []operation
	payload    int
}

type commands struct {
	server, client []string
	// overTCP says that the server's port is one of TCP, not of RDMA-CM.
	overTCP bool
	// listensLate says that the client may get ahead of a listen, and cannot
	// survive the REJ. With that dropped, its CM repeats the REQ instead.
	// Only Linux's needs dropping: Verbena waits for the listener.
	listensLate bool
}

// rping has the server read a buffer and write it back. The client compares.
func rping(count, size int) stock {
	return stock{
		name: "rping",
		commands: func(server machine) commands {
			common := strings.Fields(fmt.Sprintf("rping -V -a %v -C %d -S %d", server.address(), count, size))
			return commands{server: with(common, "-s"), client: with(common, "-c", "-v")}
		},
		success:    "rdma-ping-" + strconv.Itoa(count-1) + ":",
		operations: []operation{{ib.RC, packet.OpSend}, {ib.RC, packet.OpReadResponse}, {ib.RC, packet.OpWrite}},
		payload:    2 * count * size,
	}
}

func ucmatose() stock { return cmExample("ucmatose", ib.RC) }

func udaddy() stock {
	s := cmExample("udaddy", ib.UD)
	s.fixedPort = 7174 // Its -p is the port space.
	return s
}

// cmExample is ucmatose or udaddy, which send both ways on several ids.
func cmExample(name string, service ib.QPType) stock {
	const ids, count, size = 3, 5, 500
	return stock{
		name: name,
		commands: func(server machine) commands {
			common := strings.Fields(fmt.Sprintf("%s -c %d -C %d -S %d", name, ids, count, size))
			if server.address().Is6() {
				common = with(common, "-f", "ipv6")
			}
			address := server.address().String()
			return commands{server: with(common, "-b", address), client: with(common, "-s", address)}
		},
		success:    "return status 0",
		operations: []operation{{service, packet.OpSend}},
		payload:    2 * ids * count * size,
	}
}

func pingpong(name string, service ib.QPType, size int) stock {
	const count = 20
	return stock{
		name: name,
		commands: func(server machine) commands {
			common := strings.Fields(fmt.Sprintf("%s -g 1 -c -n %d -s %d", name, count, size))
			return commands{server: common, client: with(common, server.tcpAddress().String()), overTCP: true}
		},
		success:    strconv.Itoa(count) + " iters in",
		operations: []operation{{service, packet.OpSend}},
		payload:    2 * count * size,
	}
}

// perftest connects with RDMA-CM, except over IPv6: Debian 12's version resolves
// only IPv4 addresses for -R, and must trade its IPv6 GIDs over TCP.
//
// With -R it connects twice, and nothing makes the client wait for the second
// listen. If it is rejected, it tries again with ids that it has freed, and crashes.
func perftest(name string, op packet.Op, count, size int) stock {
	return stock{
		name: name,
		commands: func(server machine) commands {
			common, overTCP := strings.Fields(fmt.Sprintf("%s -F -n %d", name, count)), server.address().Is6()
			if size > 0 {
				common = with(common, "-s", strconv.Itoa(size))
			}
			if overTCP {
				common = with(common, "--ipv6", "-x", "1")
			} else {
				common = with(common, "-R")
			}
			return commands{server: common, client: with(common, server.tcpAddress().String()), overTCP: overTCP, listensLate: !overTCP}
		},
		success:    "BW average",
		operations: []operation{{ib.RC, op}},
		payload:    count * size,
	}
}

func with(argv []string, more ...string) []string { return slices.Concat(argv, more) }

// trial is a stock program's server, which is listening.
type trial struct {
	link
	stock
	port          host.Port
	serverProgram *program
}

// serve starts a program's server, and waits until it is ready.
func (l link) serve(s stock) trial {
	l.t.Helper()
	port, c := cmp.Or(s.fixedPort, e2etest.FreePort(l.t)), s.commands(l.server)
	if _, isVerbena := l.server.(*verbena); c.listensLate && !isVerbena {
		l.near.drop("early_"+port.String(), rejBadServiceID)
	}
	server := l.server.start(s.onPort(c.server, port)...)
	if c.overTCP {
		server.awaitTCP(port)
	} else {
		l.server.awaitListener(server, port)
	}
	return trial{link: l, stock: s, port: port, serverProgram: server}
}

// dial starts a program's client.
func (l link) dial(s stock, port host.Port) *program {
	l.t.Helper()
	return l.client.start(s.onPort(s.commands(l.server).client, port)...)
}

func (s stock) onPort(argv []string, port host.Port) []string {
	if s.fixedPort != 0 {
		return argv
	}
	return slices.Insert(slices.Clone(argv), 1, "-p", port.String())
}

func (s trial) connect() *program {
	s.t.Helper()
	return s.dial(s.stock, s.port)
}

// finish waits for both ends to succeed, and checks that the data crossed.
func (s trial) finish(client *program) {
	s.t.Helper()
	clientOutput, serverOutput := client.output(), s.serverProgram.output()
	if !strings.Contains(clientOutput, s.success) {
		s.t.Errorf("the client did not print %q", s.success)
	}
	// The pingpongs' check does not affect their status.
	if strings.Contains(clientOutput+serverOutput, "invalid data") {
		s.t.Error("the data was damaged")
	}
	for _, m := range []machine{s.server, s.client} {
		if m.counter(txPackets) == 0 || m.counter(rxPackets) == 0 {
			s.t.Errorf("%v did not both send and receive packets", m.address())
		}
	}
	if moved := s.near.counter(txPayloadBytes) + s.near.counter(rxPayloadBytes); moved < uint64(s.payload) {
		s.t.Errorf("%d bytes crossed, want at least %d", moved, s.payload)
	}
}

// run runs a program to its successful end.
func (l link) run(s stock) {
	l.t.Helper()
	trial := l.serve(s)
	trial.finish(trial.connect())
}
