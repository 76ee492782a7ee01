package main

import (
	"regexp"
	"slices"
	"strings"
	"testing"
)

func TestReportGivesMediansRangesAndRatios(t *testing.T) {
	tcp := &row{name: "tcp", unit: gigabytesPerSecond}
	rdma := &row{name: "rdma", unit: gigabytesPerSecond, baseline: tcp}
	var out strings.Builder
	if err := report(&out, []*row{tcp, rdma}, map[*row]samples{tcp: {9, 1, 2}, rdma: {4, 1, 2, 8}}); err != nil {
		t.Fatal(err)
	}
	const want = `MEASUREMENT  MEDIAN     RANGE         RATIO
tcp          2.00 GB/s  1.00 to 9.00  -
rdma         3.00 GB/s  1.00 to 8.00  1.50
`
	if !strings.HasPrefix(out.String(), want) {
		t.Errorf("got:\n%s\nwant:\n%s", &out, want)
	}
}

func TestEveryBaselineIsARowInTheSameUnit(t *testing.T) {
	for _, r := range rows {
		if r.baseline != nil && (r.baseline.unit != r.unit || !slices.Contains(rows, r.baseline)) {
			t.Errorf("%s cannot be compared with %s", r.name, r.baseline.name)
		}
	}
}

func TestChoosingARowBringsItsBaseline(t *testing.T) {
	chosen := choose(rows, regexp.MustCompile("ib_send_lat, 8"))
	if len(chosen) != 2 || chosen[0] != tcpLatency || chosen[1].baseline != tcpLatency {
		t.Errorf("chose %v", chosen)
	}
}
