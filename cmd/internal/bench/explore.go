package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os/exec"
	"path/filepath"

	"github.com/verbena-rdma/verbena/actors/explore"
)

// adderSource is relative to the top of the repository, where make runs this.
const adderSource = "cmd/e2e/explore/testdata/adder.c"

func exploreRows() []*row {
	return []*row{{name: "verbena explore on adder", unit: runsPerSecond, measure: exploreRate, goal: goal{atLeast: 5}}}
}

// exploreRate searches a correct program, so a finding is an error.
func exploreRate(ctx context.Context, m *machine, _ *setup) (float64, error) {
	program := filepath.Join(m.dir, "adder")
	if output, err := exec.CommandContext(ctx, "cc", "-o", program, adderSource, "-lrdmacm", "-libverbs").CombinedOutput(); err != nil {
		return 0, fmt.Errorf("%w: %s", err, output)
	}
	output, err := m.run(ctx, []string{"sh", "-c", `cd "$HOME" && "$0" explore --budget 20s --must-pass --report explored.json -- "$1" >&2 && cat explored.json`, m.verbena, program})
	if err != nil {
		return 0, err
	}
	var report explore.Report
	if err := json.Unmarshal([]byte(output), &report); err != nil {
		return 0, err
	}
	return float64(report.Runs) / report.Seconds, nil
}
