package main

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// loadSources has the programs that the tests of load run too.
const loadSources = "cmd/e2e/load/testdata"

var smallBuffers = &setup{name: "the udp wire with default buffers", device: `options = { wire = "udp", socket_buffer = "208KiB" }`}

// crowdRows show what becomes of a stack that has many of something.
func crowdRows() []*row {
	const shaped, shapedRate = "tbf rate 100mbit burst 16k limit 24k", 12.5
	half, linear := goal{atLeast: 0.5}, goal{atMost: 3}
	var all []*row
	for _, op := range []string{"write", "read"} {
		one := &row{name: "load: " + op + ", udp wire, 1 QP", unit: gigabytesPerSecond, setup: smallBuffers, measure: crowd(op+" 1 65536 2", "")}
		all = append(all, one, one.beside("load: "+op+", udp wire, 4,096 QPs", smallBuffers, crowd(op+" 4096 65536 2", ""), half))
	}
	one := &row{name: "load: 1 stack writes to another", unit: megabytesPerSecond, measure: network(1, "")}
	pause := &row{name: "load: pause after a kill, no regions", unit: milliseconds, setup: localWire, measure: crowd("pause 0", "")}
	all = append(all,
		one, one.beside("load: 16 stacks write to one", nil, network(16, ""), half),
		&row{name: "load: through 100 Mbit/s", unit: megabytesPerSecond, measure: network(1, shaped), goal: goal{atLeast: 0.7 * shapedRate}},
		&row{name: "load: round trip beside 4,000 READs, p99", unit: milliseconds, setup: localWire, measure: tailBesideReads, goal: goal{atMost: 10}},
		pause, pause.beside("load: pause after a kill, 100,000 regions", localWire, crowd("pause 100000", ""), goal{atMost: 3}),
	)
	const costly = "destroy_qp_with_unread_event"
	few := &row{name: "load: destroying a QP, of 1,000 with events", unit: microseconds, measure: crowd("costs 1000", costly)}
	return append(all, few, few.beside("load: destroying a QP, of 10,000 with events", nil, crowd("costs 10000", costly), linear))
}

// crowd measures the first figure that crowd.c prints after label.
func crowd(args, label string) measurement {
	return func(ctx context.Context, m *machine, s *setup) (float64, error) {
		return withCrowd(ctx, m, s, func(command []string) (float64, error) {
			output, err := m.run(ctx, append(command, strings.Fields(args)...))
			if err != nil {
				return 0, err
			}
			_, figures, _ := strings.Cut(strings.TrimPrefix(output, "busy\n"), label)
			var figure float64
			_, err = fmt.Sscan(figures, &figure)
			return figure, err
		})
	}
}

func withCrowd(ctx context.Context, m *machine, s *setup, measure func(command []string) (float64, error)) (float64, error) {
	program, err := m.compile(ctx, filepath.Join(loadSources, "crowd.c"))
	if err != nil {
		return 0, err
	}
	if s == nil {
		return measure([]string{m.verbena, "run", "--", program})
	}
	b, err := m.startBed(ctx, s)
	if err != nil {
		return 0, err
	}
	defer b.stop()
	return measure(slices.Clip(append(m.on(b.client, ""), program)))
}

func tailBesideReads(ctx context.Context, m *machine, s *setup) (float64, error) {
	return withCrowd(ctx, m, s, func(command []string) (float64, error) {
		const script = `"$@" read 4000 1048576 8 | { read -r busy; "$@" pings 2000; cat; }`
		output, err := m.run(ctx, append([]string{"sh", "-c", script, "sh"}, command...))
		if err != nil {
			return 0, err
		}
		var median, tail, rate float64
		_, err = fmt.Sscan(output, &median, &tail, &rate)
		return tail, err
	})
}

// network measures the total of senders in namespaces of their own.
func network(senders int, shaping string) measurement {
	return func(ctx context.Context, m *machine, _ *setup) (float64, error) {
		script := filepath.Join(m.dir, "network.sh")
		if err := copyProgram(script, filepath.Join(loadSources, "network.sh")); err != nil {
			return 0, err
		}
		output, err := m.run(ctx, []string{"unshare", "-rnm", script, strconv.Itoa(senders), "4", shaping, "ib_write_bw"})
		if err != nil {
			return 0, err
		}
		mebibytes, err := strconv.ParseFloat(strings.TrimSpace(output), 64)
		return mebibytes * (1 << 20) / 1e6, err
	}
}
