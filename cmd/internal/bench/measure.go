package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/verbena-rdma/verbena/cmd/internal/e2etest/host"
)

// perftest measures a command between the default devices, with both its ends
// under one `verbena run`.
func perftest(command string, parse parser) measurement {
	return perftestUnder(nil, command+" -x 1", parse)
}

// perftestUnder is perftest with flags for `verbena run`.
func perftestUnder(flags []string, command string, parse parser) measurement {
	const script = `
		$1 -d vb1 >/dev/null & server=$!
		until grep -q ":$2 0*:0000 0A" /proc/net/tcp; do kill -0 $server || exit; sleep 0.01; done
		$1 -d vb0 127.0.0.1 && wait $server && "$0" counters`
	return func(ctx context.Context, m *machine) (float64, error) {
		port, claim, err := host.ReservePort()
		if err != nil {
			return 0, err
		}
		defer claim.Close()
		output, err := m.run(ctx, slices.Concat([]string{m.verbena, "run"}, flags, []string{
			"--", "sh", "-c", script, m.verbena, fmt.Sprint(command, " -F -p ", port), fmt.Sprintf("%04X", uint16(port)),
		}))
		if err != nil {
			return 0, err
		}
		return parse(output)
	}
}

// perftestApart is perftest with the stack and each end in a session of its own,
// as from three terminals. Linux may then schedule each as a group, and a
// program that yields does not give way to the driver.
func perftestApart(command string, parse parser) measurement {
	return func(ctx context.Context, m *machine) (float64, error) {
		port, claim, err := host.ReservePort()
		if err != nil {
			return 0, err
		}
		defer claim.Close()
		s, err := m.startStack(ctx)
		if err != nil {
			return 0, err
		}
		defer s.stop()

		common := slices.Concat([]string{m.verbena, "run", "--socket", s.socket, "--"}, strings.Fields(command),
			[]string{"-F", "-x", "1", "-p", port.String()})
		server, err := m.startServer(ctx, port, slices.Concat(common, []string{"-d", "vb1"}))
		if err != nil {
			return 0, err
		}
		defer server.stop()
		output, err := m.run(ctx, slices.Concat(common, []string{"-d", "vb0", "127.0.0.1"}))
		if err == nil {
			err = server.wait()
		}
		if err != nil {
			return 0, err
		}
		return parse(output)
	}
}

// qperf measures one of its TCP tests on loopback.
func qperf(test, size string, parse parser) measurement {
	return func(ctx context.Context, m *machine) (float64, error) {
		port, claim, err := host.ReservePort()
		if err != nil {
			return 0, err
		}
		defer claim.Close()
		server, err := m.startServer(ctx, port, []string{"qperf", "-lp", port.String()})
		if err != nil {
			return 0, err
		}
		defer server.stop()
		output, err := m.run(ctx, []string{"qperf", "127.0.0.1", "-lp", port.String(), "--precision", "6", "-t", "2", "-m", size, test})
		if err != nil {
			return 0, err
		}
		return parse(output)
	}
}

func startAndStop(ctx context.Context, m *machine) (float64, error) {
	began := time.Now()
	_, err := m.run(ctx, []string{m.verbena, "run", "--", "true"})
	return time.Since(began).Seconds() * 1e3, err
}

// idleCPU watches a stack that has carried traffic. The window makes one tick
// of the kernel's accounting a quarter of a percent.
func idleCPU(ctx context.Context, m *machine) (float64, error) {
	const window = 4 * time.Second
	s, err := m.startStack(ctx)
	if err != nil {
		return 0, err
	}
	defer s.stop()
	if _, err := m.run(ctx, []string{m.verbena, "ping", "--socket", s.socket}); err != nil {
		return 0, err
	}
	processes := host.PID(s.cmd.Process.Pid).Session()
	before, err := host.UsageOf(processes...)
	if err != nil {
		return 0, err
	}
	select {
	case <-time.After(window):
	case <-ctx.Done():
		return 0, ctx.Err()
	}
	after, err := host.UsageOf(processes...)
	return 100 * after.Since(before).CPU.Seconds() / window.Seconds(), err
}

// stack is a `verbena run` for other commands to join.
type stack struct {
	*process
	socket string
}

func (m *machine) startStack(ctx context.Context, flags ...string) (*stack, error) {
	p := m.prepare(slices.Concat([]string{m.verbena, "run"}, flags, []string{"--", "sh", "-c", `echo "$VERBENA_SOCKET"; exec sleep infinity`}))
	p.cmd.Stdout = nil
	announcement, err := p.cmd.StdoutPipe()
	if err == nil {
		err = p.start(ctx)
	}
	if err != nil {
		return nil, err
	}
	line, err := bufio.NewReader(announcement).ReadString('\n')
	if err != nil {
		return nil, fmt.Errorf("the stack did not start: %w", errors.Join(p.wait(), err))
	}
	return &stack{p, strings.TrimSpace(line)}, nil
}
