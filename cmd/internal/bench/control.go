package main

import (
	"context"
	"strconv"
	"strings"
)

func controlRows() []*row {
	floor := &row{name: "control: round_trip on a Unix socket", unit: microseconds, setup: localWire, measure: control("round_trip")}
	all := []*row{floor}
	for _, call := range []string{"reg_mr", "create_qp", "modify_qp"} {
		all = append(all, floor.beside("control: "+call, localWire, control(call), goal{atMost: 4}))
	}
	return append(all, floor.beside("control: connection", localWire, control("connection"), goal{atMost: 80}))
}

// control measures one call of the control path, from a C program.
func control(call string) measurement {
	return func(ctx context.Context, m *machine, s *setup) (float64, error) {
		program, err := m.compile(ctx, "cmd/internal/bench/testdata/control.c")
		if err != nil {
			return 0, err
		}
		b, err := m.startBed(ctx, s)
		if err != nil {
			return 0, err
		}
		defer b.stop()
		output, err := m.run(ctx, append(m.on(b.client, ""), program, call, b.serverAddress.String()))
		if err != nil {
			return 0, err
		}
		return strconv.ParseFloat(strings.TrimSpace(output), 64)
	}
}
