package main

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/verbena-rdma/verbena/cmd/internal/e2etest/host"
)

// This file runs stock programs, on Verbena and on its peers.

// pair runs a server and a client that meet at a TCP port, and returns the
// client's output. flag gives the port to each.
func (m *machine) pair(ctx context.Context, flag string, server, client []string) (string, error) {
	port, claim, err := host.ReservePort()
	if err != nil {
		return "", err
	}
	defer claim.Close()
	where := []string{flag, port.String()}
	serving, err := m.startServer(ctx, slices.Concat(server, where), port.Listening)
	if err != nil {
		return "", err
	}
	defer serving.stop()
	return m.run(ctx, slices.Concat(client, where))
}

// perftest measures one of that package's programs.
func perftest(command string, parse parser) measurement {
	return func(ctx context.Context, m *machine, s *setup) (float64, error) {
		b, err := m.startBed(ctx, s)
		if err != nil {
			return 0, err
		}
		defer b.stop()
		output, err := m.pair(ctx, "-p", m.on(b.server, command+" -F -d vb1"), m.on(b.client, command+" -F -d vb0 127.0.0.1"))
		if err == nil && s.check != nil {
			err = m.checkCounters(ctx, b.client, s.check)
		}
		if err != nil {
			return 0, err
		}
		return parse(output)
	}
}

func (m *machine) checkCounters(ctx context.Context, s *stack, check func(map[string]uint64) error) error {
	output, err := m.run(ctx, []string{m.verbena, "counters", "--json", "--socket", s.socket})
	if err != nil {
		return err
	}
	var counters map[string]map[string]uint64
	if err := json.Unmarshal([]byte(output), &counters); err != nil {
		return err
	}
	return check(counters["vb0/port/1"])
}

// apart gives each process a session of its own, as if from its own terminal.
// Linux may then schedule each as a group, and a program that yields does not
// give way to the others.
func apart(measure measurement) measurement {
	return func(ctx context.Context, m *machine, s *setup) (float64, error) {
		return measure(ctx, m.inSessions(), s)
	}
}

// peer measures a program that runs without Verbena.
func peer(portFlag, server, client string, parse parser) measurement {
	return func(ctx context.Context, m *machine, _ *setup) (float64, error) {
		output, err := m.pair(ctx, portFlag, strings.Fields(server), strings.Fields(client))
		if err != nil {
			return 0, err
		}
		return parse(output)
	}
}

// qperf measures one of its TCP tests on loopback.
func qperf(test, size string, parse parser) measurement {
	// It takes options only before the test's name.
	return func(ctx context.Context, m *machine, _ *setup) (float64, error) {
		script := fmt.Sprintf(`qperf 127.0.0.1 "$@" --precision 6 -t 1 -m %s %s`, size, test)
		output, err := m.pair(ctx, "-lp", []string{"qperf"}, []string{"sh", "-c", script, "sh"})
		if err != nil {
			return 0, err
		}
		return parse(output)
	}
}

// ucx measures tag_bw with the given transports.
func ucx(transports, flags string, parse parser) measurement {
	command := "env UCX_NET_DEVICES=lo UCX_LOG_LEVEL=error UCX_TLS=" + transports + " ucx_perftest"
	return peer("-p", command, command+" 127.0.0.1 -t tag_bw -f "+flags, parse)
}
