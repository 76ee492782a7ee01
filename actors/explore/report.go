package explore

import (
	"slices"
	"strings"
	"time"

	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/explore"
	"github.com/verbena-rdma/verbena/core/fault"
)

// How much of a run a finding keeps.
const keptSteps, keptLines = 40, 20

// Stop says why a search has ended.
type Stop string

// The reasons.
const (
	Exhausted   Stop = "exhausted"
	BudgetSpent Stop = "budget"
	Interrupted Stop = "interrupted"
	Failed      Stop = "error"
)

// Report is what `verbena explore --report` writes. Its JSON form is promised to users.
type Report struct {
	Runs     int       `json:"runs"`
	Findings []Finding `json:"findings"`
	Stop     Stop      `json:"stop"`
	// Error says why the search failed, if it did.
	Error   string  `json:"error,omitempty"`
	Seconds float64 `json:"seconds"`
	Seed    uint64  `json:"seed"`
	Jobs    int     `json:"jobs"`
	// OwnNetwork says that each run had a network namespace.
	OwnNetwork bool             `json:"own_network"`
	Coverage   explore.Coverage `json:"coverage"`
}

// Finding is one bug.
type Finding struct {
	Kind explore.Kind `json:"kind"`
	// Summary is for people, and has no fixed form.
	Summary string   `json:"summary"`
	Faults  []string `json:"faults"`
	Replay  string   `json:"replay"`
	// Repeats is how many of Reruns showed it again, and Schedules how many different ones led to it.
	Repeats   int `json:"repeats"`
	Reruns    int `json:"reruns"`
	Schedules int `json:"schedules"`
	Evidence
	// Steps is the whole timeline, less the moments that only the search asked for.
	Steps []abi.Event `json:"-"`
}

// Evidence is what one run has left.
type Evidence struct {
	// ExitStatus is nil if the command did not end by itself.
	ExitStatus   *int              `json:"exit_status,omitempty"`
	Crash        *explore.Crash    `json:"crash,omitempty"`
	Misuse       *abi.Misuse       `json:"misuse,omitempty"`
	Waiting      []explore.Process `json:"waiting,omitempty"`
	Leaks        []abi.Leak        `json:"leaks,omitempty"`
	Timeline     []abi.Event       `json:"timeline"`
	Output       string            `json:"output"`
	ServerOutput string            `json:"server_output,omitempty"`
}

func (d *driver) report(stop Stop) *Report {
	r := &Report{
		Runs: d.search.Runs(), Findings: []Finding{}, Stop: stop, Seconds: time.Since(d.started).Round(time.Millisecond).Seconds(),
		Seed: *d.Command.Config.Seed, Jobs: d.jobs(), OwnNetwork: !d.HostNetwork, Coverage: d.search.Coverage(),
	}
	for _, f := range d.search.Findings() {
		found := Finding{
			Kind: f.Kind, Summary: f.Summary, Faults: f.Faults.Texts(), Replay: d.Replay(f.Faults),
			Repeats: f.Repeats, Reruns: f.Reruns, Schedules: f.Schedules, Evidence: EvidenceOf(f.Outcome),
		}
		found.Misuse = f.Misuse
		found.Steps = slices.DeleteFunc(slices.Clone(f.Outcome.Timeline), func(e abi.Event) bool { return explore.IsMoment(&e) })
		if f.Kind == explore.KindLeak {
			found.Leaks = f.Outcome.Report.Leaks
		}
		r.Findings = append(r.Findings, found)
	}
	return r
}

// EvidenceOf returns the parts of an outcome that people read.
func EvidenceOf(o *explore.Outcome) Evidence {
	e := Evidence{Waiting: o.Waiting, Timeline: lastSteps(o), Output: lastLines(o.Output, keptLines), ServerOutput: lastLines(o.ServerOutput, keptLines)}
	if o.Ending == explore.Exited {
		e.ExitStatus = &o.Status
	}
	if len(o.Crashes) > 0 {
		e.Crash = &o.Crashes[0]
	}
	return e
}

// lastSteps returns the faults and the end of the timeline. Of the moments it
// keeps those that say what programs did and were told.
func lastSteps(o *explore.Outcome) []abi.Event {
	steps := slices.DeleteFunc(slices.Clone(o.Timeline), func(e abi.Event) bool {
		class, _ := fault.Trigger(e.On).Split()
		afterCrash := len(o.Crashes) > 0 && !o.Crashes[0].Time.IsZero() && e.Time.After(o.Crashes[0].Time)
		return afterCrash || explore.IsMoment(&e) && (class == fault.CM || class == fault.State || class == fault.Packet)
	})
	return abridge(steps, keptSteps)
}

// abridge returns the last steps, and as many of the faults before them.
func abridge(steps []abi.Event, last int) []abi.Event {
	cut := max(0, len(steps)-last)
	faults := slices.DeleteFunc(slices.Clone(steps[:cut]), func(e abi.Event) bool { return e.Kind != abi.EventFault })
	return append(append([]abi.Event{}, faults[max(0, len(faults)-last):]...), steps[cut:]...)
}

func lastLines(text string, count int) string {
	lines := slices.Collect(strings.Lines(text))
	return strings.Join(lines[max(0, len(lines)-count):], "")
}
