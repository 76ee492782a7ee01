package main

import (
	"context"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// scripted returns its figures in turn, and notes each call in order.
func scripted(name string, order *[]string, figures ...float64) measurement {
	return func(context.Context, *machine, *setup) (figure float64, _ error) {
		*order, figure, figures = append(*order, name), figures[0], figures[1:]
		return figure, nil
	}
}

func TestEachRatioIsToTheBaselineJustBefore(t *testing.T) {
	var order []string
	tcp := &row{name: "tcp", unit: gigabytesPerSecond, measure: scripted("tcp", &order, 1, 1, 4, 4, 2, 2)}
	chosen := []*row{
		tcp,
		tcp.beside("write", nil, scripted("write", &order, 3, 4, 8), goal{atLeast: 3}),
		tcp.beside("read", nil, scripted("read", &order, 1, 2, 4), goal{atMost: 0.9}),
		{name: "size", unit: kibibytes, measure: scripted("size", &order, 5, 3, 4), goal: goal{atMost: 4}},
	}
	all, err := new(machine).measure(t.Context(), chosen, 3)
	if err != nil {
		t.Fatal(err)
	}
	if round := []string{"tcp", "write", "tcp", "read", "size"}; !slices.Equal(order, slices.Repeat(round, 3)) {
		t.Errorf("the order was %v", order)
	}
	var out strings.Builder
	if err := report(&out, chosen, all); err != nil {
		t.Fatal(err)
	}
	const want = `MEASUREMENT  MEDIAN     RANGE         RATIO  RANGE         GOAL
tcp          2.00 GB/s  1.00 to 4.00  -      -             -
write        4.00 GB/s  3.00 to 8.00  3.00   1.00 to 4.00  at least 3: met
read         2.00 GB/s  1.00 to 4.00  1.00   0.50 to 2.00  at most 0.9: NOT MET
size         4.00 KiB   3.00 to 5.00  -      -             at most 4: met
`
	if !strings.HasPrefix(out.String(), want) {
		t.Errorf("got:\n%s\nwant:\n%s", &out, want)
	}
}

func TestEveryBaselineIsARow(t *testing.T) {
	for _, table := range [][]*row{rows, kernelRows("")} {
		for _, r := range table {
			if r.baseline != nil && !slices.Contains(table, r.baseline) {
				t.Errorf("%s is compared with %s, which is never measured", r.name, r.baseline.name)
			}
		}
	}
}

func TestChoosingARowBringsItsBaseline(t *testing.T) {
	chosen := choose(rows, regexp.MustCompile("ib_send_lat, 8"))
	if len(chosen) != 2 || chosen[1].baseline != chosen[0] {
		t.Errorf("chose %v", chosen)
	}
}
