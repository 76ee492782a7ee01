package main

import (
	"fmt"
	"io"
	"slices"
	"text/tabwriter"
)

// samples are figures, one from each run.
type samples []float64

func (s samples) median() float64 {
	sorted := slices.Sorted(slices.Values(s))
	return (sorted[(len(s)-1)/2] + sorted[len(s)/2]) / 2
}

// cells returns the median and the range.
func (s samples) cells(suffix string) string {
	if len(s) == 0 {
		return "-\t-"
	}
	return fmt.Sprintf("%.2f%s\t%.2f to %.2f", s.median(), suffix, slices.Min(s), slices.Max(s))
}

// result is a row's figures, and the ratio of each to its baseline's just before.
type result struct{ figures, ratios samples }

type results map[*row]*result

func (all results) of(r *row) *result {
	if all[r] == nil {
		all[r] = new(result)
	}
	return all[r]
}

// goal bounds a row's median ratio or, if it has no baseline, its median. A
// bound that is zero is none.
type goal struct{ atLeast, atMost float64 }

func (g goal) judge(value float64) string {
	verdict := map[bool]string{true: "met", false: "NOT MET"}
	switch {
	case g.atLeast != 0:
		return fmt.Sprintf("at least %.3g: %s", g.atLeast, verdict[value >= g.atLeast])
	case g.atMost != 0:
		return fmt.Sprintf("at most %v: %s", g.atMost, verdict[value <= g.atMost])
	}
	return "-"
}

func report(w io.Writer, rows []*row, all results) error {
	columns := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(columns, "MEASUREMENT\tMEDIAN\tRANGE\tRATIO\tRANGE\tGOAL")
	for _, r := range rows {
		result, verdict := all.of(r), "-"
		if r.baseline == nil {
			verdict = r.goal.judge(result.figures.median())
		} else if len(result.ratios) > 0 {
			verdict = r.goal.judge(result.ratios.median())
		}
		fmt.Fprintf(columns, "%s\t%s\t%s\t%s\n", r.name, result.figures.cells(" "+string(r.unit)), result.ratios.cells(""), verdict)
	}
	fmt.Fprintln(columns, "\nA ratio is to the row's baseline, run just before it. docs/performance.md names each.\nA GB is 10^9 bytes. Latency is half a round trip, so there a ratio below 1 is better.")
	return columns.Flush()
}
