package explore

import (
	"fmt"
	"slices"
	"strings"

	"github.com/verbena-rdma/verbena/actors/explore/internal/observe"
	"github.com/verbena-rdma/verbena/core/explore"
	"github.com/verbena-rdma/verbena/core/human"
	"github.com/verbena-rdma/verbena/core/sanitize"
)

// This file writes reports for people.

// How much of a finding is shown.
const shownSteps, shownLines, shownFrames, shownThreads, shownWidth = 8, 6, 8, 8, 240

type page struct{ strings.Builder }

// line writes one line, in which nothing that a program has printed can control the terminal.
func (p *page) line(indent int, text string) {
	fmt.Fprintln(p, strings.Repeat("  ", indent)+human.Printable(text))
}

// Title says in one line what is wrong.
func (f *Finding) Title() string { return fmt.Sprintf("%s: %s", f.Kind, f.Summary) }

// Text explains the finding.
func (f *Finding) Text() string {
	var p page
	p.line(0, f.Title())
	p.line(1, f.Replay)
	repeats := fmt.Sprintf("That repeated it in %d of %s.", f.Repeats, human.Count(f.Reruns, "run"))
	if f.Reruns == 0 {
		repeats = "There was no time to shrink or rerun it."
	}
	if f.Schedules > 1 {
		repeats += fmt.Sprintf(" %d schedules led to it.", f.Schedules)
	}
	p.line(1, repeats)
	return p.String() + f.Evidence.Text()
}

// Text shows the evidence, indented.
func (e *Evidence) Text() string {
	var p page
	if e.Crash != nil && len(e.Crash.Backtrace) > 0 {
		p.line(1, "Backtrace:")
		p.frames(2, e.Crash.Backtrace)
	}
	if e.Misuse != nil {
		for line := range strings.Lines(sanitize.Text(e.Misuse, false)) {
			p.line(1, strings.TrimSuffix(line, "\n"))
		}
	}
	hasUser := slices.ContainsFunc(e.Waiting, func(p explore.Process) bool { return p.UsesRDMA && !p.AwaitsClients })
	for _, process := range e.Waiting {
		// A shell that waits for those adds nothing.
		if !hasUser || process.UsesRDMA || len(process.Threads) != 1 || process.Threads[0].Waits != observe.WaitsForChild {
			p.process(&process)
		}
	}
	if len(e.Timeline) > 0 {
		p.line(1, "The faults, and the end of the timeline:")
	}
	for _, step := range abridge(e.Timeline, shownSteps) {
		p.line(2, step.Line())
	}
	p.output("The last output:", e.Output)
	p.output("The server's last output:", e.ServerOutput)
	return p.String()
}

func (p *page) process(process *explore.Process) {
	name := fmt.Sprintf("%s[%d]", process.Program, process.PID)
	if process.AwaitsClients {
		p.line(1, name+" waits for clients.")
		return
	}
	for i, thread := range process.Threads[:min(len(process.Threads), shownThreads)] {
		if len(process.Threads) > 1 {
			p.line(1, fmt.Sprintf("%s, thread %d of %d, %s.", name, i+1, len(process.Threads), thread.Waits))
		} else {
			p.line(1, fmt.Sprintf("%s %s.", name, thread.Waits))
		}
		p.frames(2, explore.OwnFrames(thread.Backtrace))
	}
}

func (p *page) frames(indent int, frames []explore.Frame) {
	for _, f := range frames[:min(len(frames), shownFrames)] {
		p.line(indent, sanitize.FrameText(f))
	}
}

func (p *page) output(heading, text string) {
	if text = strings.TrimSpace(text); text != "" {
		p.line(1, heading)
	}
	for line := range strings.Lines(lastLines(text, shownLines)) {
		p.line(2, fmt.Sprintf("%.*s", shownWidth, strings.ReplaceAll(strings.TrimRight(line, "\r\n"), "\t", " ")))
	}
}

// Summary says what the search has found, and what it has and has not covered.
func (r *Report) Summary() string {
	var p page
	c := &r.Coverage
	found := human.Count(len(r.Findings), "finding")
	if len(r.Findings) == 0 {
		found = "No finding"
	}
	p.line(0, fmt.Sprintf("%s in %s, which took %.0f s. %s", found, human.Count(r.Runs, "run"), r.Seconds, map[Stop]string{
		Exhausted: "Nothing is left to try.", BudgetSpent: "The budget is spent.", Interrupted: "The search was interrupted.", Failed: "The search has failed.",
	}[r.Stop]))
	p.line(0, fmt.Sprintf("Faults struck at %d of %d moments of a clean run, and at %d of %d that come only after a fault.",
		c.MomentsTried, c.Moments, c.RecoveryMomentsTried, c.RecoveryMoments))
	for i, tried := range c.Tried {
		if known := tried + c.Untried[i]; known > 0 {
			p.line(1, fmt.Sprintf("With %s: %d of %s tried.", human.Count(i+1, "fault"), tried, human.Count(known, "known schedule")))
		}
	}
	if len(c.UntriedMoments) > 0 {
		p.line(0, "No fault struck at some of these: "+strings.Join(c.UntriedMoments, ", ")+".")
	}
	if c.Unconfirmed > 0 {
		p.line(0, fmt.Sprintf("Left out, as not repeated or not rerun in time: %s.", human.Count(c.Unconfirmed, "possible finding")))
	}
	if c.Flaky > 0 {
		p.line(0, fmt.Sprintf("The command went wrong with no fault in %s, so it is flaky by itself.", human.Count(c.Flaky, "run")))
	}
	if len(c.Undecided) > 0 {
		p.line(0, "Some runs were still at work, or asleep, when --timeout ended them. The first had "+strings.Join(c.Undecided[0], " and ")+".")
	}
	return p.String()
}
