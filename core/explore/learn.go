package explore

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/verbena-rdma/verbena/core/fault"
)

const (
	// moreCleanRuns follow the first, side by side.
	moreCleanRuns = 4
	// maxCounted bounds the moments of a site that are counted to find its last,
	// and maxCounters the sites.
	maxCounted, maxCounters = 1 << 16, 64

	minTimeout  = 10 * time.Second
	minPatience = 1500 * time.Millisecond
)

// Errors that end a search before it has tried a fault.
var (
	ErrNoMoments = errors.New("the command used no RDMA device")
	ErrNoFaults  = errors.New("no fault that is selected fits a moment of the command")
)

// BrokenError says that the command does not pass by itself.
type BrokenError struct {
	// Flaky is set if it has passed once.
	Flaky   bool
	Summary string
	Outcome *Outcome
}

func (e *BrokenError) Error() string {
	if e.Flaky {
		return "the command is flaky: it passed with no fault, and then " + e.Summary
	}
	return "with no fault at all, " + e.Summary
}

func (s *Search) learn() {
	s.run([]plan{{record: true, patient: true}}, func(first []*result) {
		s.err = brokenBy(first, false)
		if s.err != nil {
			return
		}
		if len(first[0].history.moments) == 0 {
			s.err = ErrNoMoments
			return
		}
		s.pace(first)
		counted := uncounted(first[0])
		more := slices.Repeat([]plan{{record: true, patient: true}}, moreCleanRuns)
		more[0].extra = countersOf(first[0].history, counted)
		s.run(more, func(rest []*result) {
			s.err = brokenBy(rest, true)
			if s.err == nil {
				s.begin(append(first, rest...))
				s.offerLast(rest[0], counted)
			}
			if s.err == nil && len(s.frontier.queue)+len(s.order) == 0 {
				s.err = ErrNoFaults
			}
		})
	})
}

func brokenBy(clean []*result, flaky bool) error {
	for _, r := range clean {
		broken := &BrokenError{Flaky: flaky, Outcome: r.outcome}
		switch o := r.outcome; {
		case len(o.Crashes) > 0:
			broken.Summary = r.summary
		case o.Ending != Exited:
			broken.Summary = fmt.Sprint("it had not ended after ", o.Duration.Round(time.Second))
		case o.Status != 0:
			broken.Summary = fmt.Sprint("it exited with status ", o.Status)
		default:
			continue
		}
		return broken
	}
	return nil
}

// pace sets the time limits by what clean runs need.
func (s *Search) pace(clean []*result) {
	var longest time.Duration
	for _, r := range clean {
		longest = max(longest, r.outcome.Duration)
		s.patience = max(s.patience, minPatience, 3*r.outcome.LongestQuiet)
	}
	if s.options.Timeout == 0 {
		s.timeout = max(minTimeout, 10*longest)
	}
}

func (s *Search) begin(clean []*result) {
	s.pace(clean)
	s.noteMisuses(clean)
	offered := map[string]bool{}
	for _, r := range clean {
		s.referee.learn(r.outcome)
		for i := range r.history.moments {
			s.coverage.clean[r.history.moments[i].situation] = true
		}
		for c := range s.candidates(r, 0) {
			if text := c.rule.String(); !offered[text] {
				offered[text] = true
				s.offer(c)
			}
		}
	}
	s.learned = true
}

// noteMisuses makes findings, with no faults, of what the sanitizer says of clean runs.
func (s *Search) noteMisuses(clean []*result) {
	for _, r := range clean {
		for _, v := range s.referee.newMisuses(r.outcome) {
			if s.suspects[v.cause] == nil {
				first := &result{verdict: v, outcome: r.outcome}
				s.suspects[v.cause] = &suspect{first: first, finding: first.asFinding(), schedules: 1}
				s.order = append(s.order, s.suspects[v.cause])
			}
			s.suspects[v.cause].finding.Repeats++
			s.suspects[v.cause].finding.Reruns = len(clean)
		}
	}
	for cause := range s.suspects {
		s.referee.misused[cause] = true
	}
}

// uncounted returns one moment of each site that has had more than were recorded.
func uncounted(r *result) (sites []*moment) {
	for i := range r.history.moments {
		m := &r.history.moments[i]
		class, _ := m.on.Split()
		cut := ruleNamed(&r.outcome.Report, recorderPrefix+string(class)).Fired+ruleNamed(&r.outcome.Report, recorderPrefix+string(m.on)).Fired >= recorded
		if cut && m.round == lastRound && len(sites) < maxCounters && !slices.ContainsFunc(sites, func(other *moment) bool { return other.site == m.site }) {
			sites = append(sites, m)
		}
	}
	return sites
}

func counterName(i int) string { return fmt.Sprint("count", i+1) }

func countersOf(h *history, sites []*moment) (rules []fault.Rule) {
	for i, m := range sites {
		rules = append(rules, h.narrow(fault.Rule{Name: counterName(i), Nth: maxCounted, Do: fault.Note, Optional: true}, m.site))
	}
	return rules
}

// offerLast aims at the last moment of the sites that were only counted.
func (s *Search) offerLast(r *result, sites []*moment) {
	for i, m := range sites {
		total := ruleNamed(&r.outcome.Report, counterName(i)).Matched
		if total == 0 || total >= maxCounted {
			continue
		}
		for _, fitting := range s.optionsAt(m) {
			rule := r.history.narrow(fitting.rule, m.site)
			rule.Nth = total
			s.offer(&candidate{rule: rule, effort: fitting.effort, in: situation{at: m.site, round: lastRound + 1}, spot: spot{m.site, total}})
		}
	}
}
