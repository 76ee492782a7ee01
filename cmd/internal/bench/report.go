package main

import (
	"fmt"
	"io"
	"slices"
	"text/tabwriter"
)

// samples are a row's figures, one from each round.
type samples []float64

func (s samples) median() float64 {
	sorted := slices.Sorted(slices.Values(s))
	return (sorted[(len(s)-1)/2] + sorted[len(s)/2]) / 2
}

func report(w io.Writer, rows []*row, results map[*row]samples) error {
	columns := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(columns, "MEASUREMENT\tMEDIAN\tRANGE\tRATIO")
	for _, r := range rows {
		s, ratio := results[r], "-"
		if r.baseline != nil {
			ratio = fmt.Sprintf("%.2f", s.median()/results[r.baseline].median())
		}
		fmt.Fprintf(columns, "%s\t%.2f %s\t%.2f to %.2f\t%s\n", r.name, s.median(), r.unit, slices.Min(s), slices.Max(s), ratio)
	}
	fmt.Fprintln(columns, "\nA ratio is to TCP, for 256 devices to 25, and for TID RDMA to plain RC on the same driver.\nA GB is 10^9 bytes. Latency is the mean of half a round trip, so there a ratio below 1 is better.")
	return columns.Flush()
}
