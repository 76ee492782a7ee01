package explore

import (
	"cmp"
	"iter"
	"slices"
	"time"

	"github.com/verbena-rdma/verbena/core/fault"
)

// Options say what to search for.
type Options struct {
	// Depth is the most faults in one run, from 1 to MaxDepth.
	Depth int
	// MustPass makes any non-zero exit a finding.
	MustPass bool
	// Timeout ends a run. With none, FirstTimeout ends the first, and the rest get ten times what a clean run takes.
	Timeout, FirstTimeout time.Duration
	Only, Skip            Selection
}

// MaxDepth bounds Options.Depth.
const MaxDepth = 16

// Search decides what to run, and what the runs mean.
type Search struct {
	options  Options
	referee  referee
	frontier *frontier
	coverage tally

	// asked are the trials that come before any from the frontier.
	asked    []request
	underWay map[TrialID]request
	last     TrialID

	suspects map[string]*suspect
	order    []*suspect

	timeout, patience  time.Duration
	learned, concluded bool
	runs               int
	err                error
}

// plan is a trial as the search thinks of it.
type plan struct {
	faults Schedule
	// record asks for the moments, and extra for more rules. Without the moments,
	// noticeable has to say whether the faults are.
	record, noticeable bool
	extra              []fault.Rule
	// patient waits for the whole timeout, however quiet the run is.
	patient     bool
	exploratory bool
}

type request struct {
	plan
	then func(*result)
}

// result is an outcome that has been judged.
type result struct {
	verdict
	// faults are those that fired.
	faults     Schedule
	noticeable bool
	outcome    *Outcome
	history    *history
}

// New returns a search that has yet to learn the program.
func New(o Options) *Search {
	s := &Search{
		options: o, referee: referee{mustPass: o.MustPass, held: map[holding]int{}, misused: map[string]bool{}}, frontier: newFrontier(),
		coverage: tally{
			Coverage: Coverage{Tried: make([]int, o.Depth)},
			clean:    map[situation]bool{}, spots: map[spot]bool{}, recovery: map[situation]bool{},
		},
		underWay: map[TrialID]request{}, suspects: map[string]*suspect{}, timeout: cmp.Or(o.Timeout, max(o.FirstTimeout, minTimeout)),
	}
	s.learn()
	return s
}

// Next returns a trial to run, or false if there is none until more outcomes are in.
func (s *Search) Next() (Trial, bool) {
	if len(s.asked) == 0 && s.learned && !s.concluded {
		if c := s.frontier.take(); c != nil {
			s.asked = append(s.asked, request{plan{faults: c.schedule(), record: true, exploratory: true}, func(r *result) { s.explored(c, r) }})
		}
	}
	if len(s.asked) == 0 || s.err != nil {
		return Trial{}, false
	}
	next := s.asked[0]
	s.asked = slices.Delete(s.asked, 0, 1)
	s.last++
	s.underWay[s.last] = next

	t := Trial{ID: s.last, Rules: next.faults.named(), Timeout: s.timeout, Patience: min(s.patience, s.timeout), Exploratory: next.exploratory}
	if next.patient {
		t.Patience = t.Timeout
	}
	if next.record {
		t.Rules = slices.Concat(t.Rules, recorders, next.extra)
	}
	return t, true
}

// Record takes the outcome of a trial.
func (s *Search) Record(id TrialID, o *Outcome) {
	asked, ok := s.underWay[id]
	if !ok {
		return
	}
	delete(s.underWay, id)
	s.runs++
	r := &result{faults: asked.faults.fired(&o.Report), noticeable: asked.noticeable, outcome: o}
	if asked.record {
		r.history = historyOf(r.faults, o.Timeline)
		for i, rule := range r.faults {
			r.noticeable = r.noticeable || !unnoticeable(rule, r.history.momentOf(i))
		}
	}
	r.verdict = s.referee.judge(o, r.noticeable || gaveUp(r.faults, o))
	asked.then(r)
}

// run has plans tried side by side, and passes on their results in order.
func (s *Search) run(plans []plan, then func([]*result)) {
	results, left := make([]*result, len(plans)), len(plans)
	if left == 0 {
		then(nil)
	}
	for i, p := range plans {
		s.asked = append(s.asked, request{p, func(r *result) {
			results[i] = r
			if left--; left == 0 {
				then(results)
			}
		}})
	}
}

func (s *Search) explored(c *candidate, r *result) {
	s.coverage.tried(c, r)
	if r.kind != "" {
		s.frontier.found[c.move()]++
	}
	if r.kind != "" || len(r.faults) > len(c.earlier) {
		s.follow(r)
	}
}

// follow looks into a run that went wrong, or goes on from one that did not.
func (s *Search) follow(r *result) {
	switch {
	case len(r.faults) == 0:
		if r.kind != "" {
			s.coverage.Flaky++
		}
	case r.kind != "":
		s.suspect(r)
	}
	// After a leak or a misuse, a program still has its recovery ahead of it.
	if r.kind != "" && r.kind != KindLeak && r.kind != KindMisuse || len(r.faults) == 0 || len(r.faults) == s.options.Depth || r.outcome.Ending == TimedOut {
		return
	}
	if last := slices.Max(r.history.struck); slices.Min(r.history.struck) >= 0 {
		for c := range s.candidates(r, last+1) {
			s.offer(c)
		}
	}
}

// retry runs a schedule again that was given up on too soon.
func (s *Search) retry(faults Schedule) {
	if !s.concluded {
		s.asked = append(s.asked, request{plan{faults: faults, record: true, patient: true, exploratory: true}, s.follow})
	}
}

func (s *Search) waitLonger(quiet time.Duration) { s.patience = max(s.patience, quiet+quiet/4) }

func (s *Search) optionsAt(m *moment) []option {
	return slices.DeleteFunc(optionsAt(m), func(o option) bool { return !s.options.allows(m.on, o) })
}

// candidates yields the run's faults with one more, at its moments from start on.
func (s *Search) candidates(r *result, start int) iter.Seq[*candidate] {
	return func(yield func(*candidate) bool) {
		var follows move
		if last := len(r.faults) - 1; last >= 0 {
			follows = move{r.history.momentOf(last).site, r.faults[last].Do}
		}
		for _, i := range r.history.thinned(start) {
			m := &r.history.moments[i]
			for _, fitting := range s.optionsAt(m) {
				c := &candidate{earlier: r.faults, rule: fitting.rule, effort: fitting.effort, in: m.situation, follows: follows}
				if s.frontier.offered[c.sequence()] {
					continue
				}
				c.rule = r.history.aim(c.rule, i)
				c.spot = spot{m.site, c.rule.Nth}
				if !yield(c) {
					return
				}
			}
		}
	}
}

func (s *Search) offer(c *candidate) {
	s.coverage.offered(c)
	s.frontier.offer(c)
}

// Conclude ends the exploring. The outcomes of exploratory trials that are
// under way are no longer wanted, but what has been found is still followed up.
func (s *Search) Conclude() {
	s.concluded = true
	s.asked = slices.DeleteFunc(s.asked, func(r request) bool { return r.exploratory })
	for id, r := range s.underWay {
		if r.exploratory {
			delete(s.underWay, id)
		}
	}
}

// Done reports whether there is nothing left to run or to wait for.
func (s *Search) Done() bool {
	return s.err != nil || len(s.asked) == 0 && len(s.underWay) == 0 && (s.concluded || len(s.frontier.queue) == 0)
}

// Learned reports whether the runs with no fault are over.
func (s *Search) Learned() bool { return s.learned }

// Runs counts the outcomes so far.
func (s *Search) Runs() int { return s.runs }

// Err says why there could be no search: a [*BrokenError], [ErrNoMoments] or [ErrNoFaults].
func (s *Search) Err() error { return s.err }
