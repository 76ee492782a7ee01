// Package top draws the live view of a stack.
package top

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/verbena-rdma/verbena/actors/rdma"
	"github.com/verbena-rdma/verbena/core/abi"
)

// Sample is a stack at one time.
type Sample struct {
	Time time.Time
	rdma.Status
	Errors []abi.WorkError
}

// interval is what happened between two samples.
type interval struct{ before, now *Sample }

// rate returns by how much a counter grew in a second. One that has fallen
// started again from zero, with its device.
func (i interval) rate(path, name string) float64 {
	grown := i.now.Counters[path][name]
	if before := i.before.Counters[path][name]; before <= grown {
		grown -= before
	}
	return float64(grown) / i.now.Time.Sub(i.before.Time).Seconds()
}

// table is a heading and its rows, with tabs between the columns.
type table struct {
	heading string
	rows    []string
}

// Frame returns the lines that show now, with the rates since before. If height
// is not zero, the tables are cut to share that many.
func Frame(before, now *Sample, height int) []string {
	i := interval{before, now}
	tables := slices.DeleteFunc([]table{i.ports(), i.troubles(), failures(now), connections(now)}, func(t table) bool { return len(t.rows) == 0 })
	lines := []string{summary(now)}
	for n, shown := range share(tables, height) {
		var text strings.Builder
		columns, t := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0), tables[n]
		fmt.Fprint(columns, "\n", strings.Join(append([]string{t.heading}, t.rows[:shown]...), "\n"))
		_ = columns.Flush() // A builder takes all.
		lines = append(lines, strings.Split(text.String(), "\n")...)
		if shown < len(t.rows) {
			lines[len(lines)-1] = fmt.Sprintf("... and %d more", len(t.rows)-shown+1)
		}
	}
	if height > 0 {
		lines = lines[:min(len(lines), height)]
	}
	return lines
}

// share deals out lines in turn, and returns how many each table's rows get.
func share(tables []table, height int) []int {
	shown, left := make([]int, len(tables)), height-1-2*len(tables)
	for dealt := true; dealt; {
		dealt = false
		for n, t := range tables {
			if shown[n] < len(t.rows) && (left > 0 || height == 0 || shown[n] == 0) {
				shown[n]++
				left, dealt = left-1, true
			}
		}
	}
	return shown
}

func summary(s *Sample) string {
	kinds, drivers := map[abi.ActorKind]int{}, ""
	for _, a := range s.Actors {
		kinds[a.Kind]++
		if a.Kind == abi.KindDriver && (a.State != "RUNNING" || a.Restarts > 0) {
			drivers += fmt.Sprintf("  %s %s (restarts %d)", a.Path, a.State, a.Restarts)
		}
	}
	return fmt.Sprintf("%s  devices %d  connections %d  listeners %d  clients %d%s", s.Time.Format(time.TimeOnly),
		kinds[abi.KindDevice], kinds[abi.KindCMID], kinds[abi.KindListener], kinds[abi.KindClient], drivers)
}

// ports lists the busiest first. A device that is absent has no ports, and
// stands for them.
func (i interval) ports() table {
	actors := slices.DeleteFunc(slices.Clone(i.now.Actors), func(a rdma.Actor) bool {
		return a.Kind != abi.KindPort && (a.Kind != abi.KindDevice || a.State == "ACTIVE")
	})
	load := func(a rdma.Actor) float64 { return i.rate(a.Path, "tx_packets") + i.rate(a.Path, "rx_packets") }
	slices.SortStableFunc(actors, func(a, b rdma.Actor) int { return cmp.Compare(load(b), load(a)) })
	t := table{heading: "PORT\tSTATE\tTX B/s\tRX B/s\tTX PKT/s\tRX PKT/s\tMAD/s\tRESTARTS"}
	// A port's own count starts again with its device, so that one's is added.
	restarts := map[string]int{}
	for _, a := range i.now.Actors {
		restarts[a.Path] = a.Restarts
	}
	for _, a := range actors {
		if device, _, isPort := strings.Cut(a.Path, "/port/"); isPort {
			a.Restarts += restarts[device]
		}
		rate := func(name string) string { return scaled(i.rate(a.Path, name)) }
		t.rows = append(t.rows, fmt.Sprintf("%s\t%s\t%s\t%s\t%s\t%s\t%s\t%d", a.Path, a.State,
			rate("tx_payload_bytes"), rate("rx_payload_bytes"), rate("tx_packets"), rate("rx_packets"),
			scaled(i.rate(a.Path, "tx_mads")+i.rate(a.Path, "rx_mads")), a.Restarts))
	}
	return t
}

// troubleWords are found in the names of the counters that stay at zero when all is well.
var troubleWords = []string{"drops/", "retries", "timeouts", "naks", "duplicate", "error"}

// troubles lists the fastest growing first.
func (i interval) troubles() table {
	type counter struct{ path, name string }
	var found []counter
	for _, path := range slices.Sorted(maps.Keys(i.now.Counters)) {
		for _, name := range slices.Sorted(maps.Keys(i.now.Counters[path])) {
			if i.now.Counters[path][name] > 0 && slices.ContainsFunc(troubleWords, func(word string) bool { return strings.Contains(name, word) }) {
				found = append(found, counter{path, name})
			}
		}
	}
	slices.SortStableFunc(found, func(a, b counter) int { return cmp.Compare(i.rate(b.path, b.name), i.rate(a.path, a.name)) })
	t := table{heading: "TROUBLE\tAT\tPER SECOND\tTOTAL"}
	for _, c := range found {
		t.rows = append(t.rows, fmt.Sprintf("%s\t%s\t%s\t%d", c.name, c.path, scaled(i.rate(c.path, c.name)), i.now.Counters[c.path][c.name]))
	}
	return t
}

// failures lists the latest first.
func failures(s *Sample) table {
	t := table{heading: "FAILED QP\tSTATUS\tCAUSE"}
	for _, e := range slices.Backward(s.Errors) {
		t.rows = append(t.rows, fmt.Sprintf("%s %d\t%s\t%s", e.Device, e.QP, cmp.Or(e.Status, "-"), e.Cause))
	}
	return t
}

func connections(s *Sample) table {
	t := table{heading: "CONNECTION\tSTATE\tDETAIL"}
	for _, a := range s.Actors {
		if a.Kind == abi.KindCMID {
			t.rows = append(t.rows, a.Path+"\t"+a.State+"\t"+a.Detail)
		}
	}
	return t
}

// scaled writes three digits at most, with an SI prefix.
func scaled(value float64) string {
	for _, prefix := range []string{"", "k", "M", "G"} {
		if value < 999.5 {
			return fmt.Sprintf("%.3g%s", value, prefix)
		}
		value /= 1000
	}
	return fmt.Sprintf("%.0fT", value)
}
