package explore

import (
	"slices"
	"time"
)

// slowRun is the length from which a finding is rerun less often.
const slowRun = 3 * time.Second

// patientReruns get all the time there is, in case the program has a long timer of its own.
const patientReruns = 2

// inquiry follows up one run that has gone wrong. It shrinks the faults, reruns
// them, and makes sure that neither the machine nor impatience is to blame.
type inquiry struct {
	search  *Search
	suspect *suspect
	best    *result
	tried   map[string]bool
}

func (s *Search) suspect(r *result) {
	known := s.suspects[r.cause]
	if known == nil {
		known = &suspect{first: r}
		s.suspects[r.cause], s.order = known, append(s.order, known)
	}
	known.schedules++
	switch {
	case !known.busy:
		s.inquire(known, r)
	case known.next == nil || len(r.faults) < len(known.next.faults):
		known.next = r
	}
}

func (s *Search) inquire(known *suspect, r *result) {
	if r != nil && known.isWorth(r) && (!s.concluded || known.finding == nil && known.inquiries == 0) {
		known.busy = true
		known.inquiries++
		(&inquiry{search: s, suspect: known, best: r, tried: map[string]bool{r.faults.String(): true}}).shrink()
	}
}

// simpler returns the schedules that are one step simpler than s, the simplest first.
func simpler(s Schedule) (steps []Schedule) {
	for i := range s {
		if len(s) == 1 {
			break
		}
		rest := s.without(i)
		steps = append(steps, rest)
		// The recovery that a fault set off may have counted towards a later one.
		for j := i; j < len(rest); j++ {
			if nth := rest[j].Nth; nth > 1 {
				steps = append(steps, rest.withNth(j, 1), rest.withNth(j, nth-1))
			}
		}
	}
	for i, rule := range s {
		if rule.Nth > 1 {
			steps = append(steps, s.withNth(i, 1), s.withNth(i, (rule.Nth+1)/2))
		}
	}
	return steps
}

func (q *inquiry) shrink() {
	var plans []plan
	for _, step := range simpler(q.best.faults) {
		if text := step.String(); !q.tried[text] {
			q.tried[text] = true
			plans = append(plans, plan{faults: step, record: true})
		}
	}
	q.search.run(plans, func(results []*result) {
		if i := slices.IndexFunc(results, q.showsIt); i >= 0 {
			q.best = results[i]
			q.shrink()
		} else {
			q.rerun()
		}
	})
}

func (q *inquiry) showsIt(r *result) bool { return r.cause == q.best.cause && len(r.faults) > 0 }

func (q *inquiry) rerun() {
	again, count := plan{faults: q.best.faults, noticeable: q.best.noticeable}, reruns
	if q.best.outcome.Duration > slowRun {
		count = slowReruns
	}
	plans := append(slices.Repeat([]plan{again}, count), plan{})
	for i := range patientReruns {
		plans[i].patient = true
	}
	q.search.run(plans, func(results []*result) {
		q.conclude(results[:count], results[count])
		q.suspect.busy = false
		next := q.suspect.next
		q.suspect.next = nil
		q.search.inquire(q.suspect, next)
	})
}

func (q *inquiry) conclude(all []*result, control *result) {
	finding := q.best.asFinding()
	finding.Reruns = len(all)
	for _, r := range all {
		// A race can end in one of several places, and the user will see any of them.
		if r.kind == q.best.kind && len(r.faults) == len(q.best.faults) {
			finding.Repeats++
		}
	}
	var isStuck bool
	var outlasted time.Duration
	for _, r := range all[:patientReruns] {
		if r.outcome.Ending == Stalled {
			isStuck = true
		} else {
			outlasted = max(outlasted, r.outcome.LongestQuiet)
		}
	}
	switch unproven := q.best.outcome.Ending == Stalled && !q.best.kind.needsNoProof() && !isStuck; {
	case control.kind == q.best.kind && (!control.kind.needsNoProof() || control.cause == q.best.cause):
		q.search.coverage.Flaky++
		q.suspect.dismissed = true
	case unproven && outlasted >= minPatience:
		q.suspect.dismissed = true
		q.search.waitLonger(outlasted)
		q.search.retry(q.best.faults)
	case unproven, !q.best.kind.needsNoProof() && finding.Repeats < 2:
	case finding.betterThan(q.suspect.finding):
		q.suspect.finding = finding
	}
}
