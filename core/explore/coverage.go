package explore

import "slices"

// Coverage says how far a search has got. Its JSON form is promised to users.
type Coverage struct {
	// Moments counts those of clean runs that were chosen, and MomentsTried those at which a fault has fired.
	Moments      int `json:"moments"`
	MomentsTried int `json:"moments_tried"`
	// The same for the moments that come only after a fault.
	RecoveryMoments      int `json:"recovery_moments"`
	RecoveryMomentsTried int `json:"recovery_moments_tried"`
	// Tried and Untried count schedules, by their number of faults less one.
	Tried   []int `json:"tried"`
	Untried []int `json:"untried"`
	// UntriedMoments names the moments of clean runs at which no fault has fired.
	UntriedMoments []string `json:"untried_moments,omitempty"`
	// Missed counts the schedules whose last moment did not come.
	Missed int `json:"missed"`
	// Undecided has the first schedules whose runs were still at work when their time was up.
	Undecided [][]string `json:"undecided,omitempty"`
	// Unconfirmed counts what went wrong but did not repeat, or was not rerun in time.
	Unconfirmed int `json:"unconfirmed"`
	// Flaky counts the times that a run with no fault went wrong in the same way as one with.
	Flaky int `json:"flaky"`
}

const maxUndecided = 16

// tally is what Coverage is made from. The sets say whether a fault has fired there.
type tally struct {
	Coverage
	clean    map[situation]bool
	spots    map[spot]bool
	recovery map[situation]bool
}

func (t *tally) offered(c *candidate) {
	if _, known := t.spots[c.spot]; len(c.earlier) == 0 && !known {
		t.spots[c.spot] = false
	}
	if _, known := t.recovery[c.in]; len(c.earlier) > 0 && !t.clean[c.in] && !known {
		t.recovery[c.in] = false
	}
}

func (t *tally) tried(c *candidate, r *result) {
	t.Tried[len(c.earlier)]++
	if r.outcome.Ending == TimedOut && r.kind == "" && len(t.Undecided) < maxUndecided {
		t.Undecided = append(t.Undecided, r.faults.Texts())
	}
	switch {
	case len(r.faults) <= len(c.earlier):
		t.Missed++
	case len(c.earlier) == 0:
		t.spots[c.spot] = true
	case !t.clean[c.in]:
		t.recovery[c.in] = true
	}
}

// Coverage says how far the search has got.
func (s *Search) Coverage() Coverage {
	t := &s.coverage
	c := t.Coverage
	c.Tried, c.Untried, c.Undecided = slices.Clone(c.Tried), make([]int, len(c.Tried)), slices.Clone(c.Undecided)
	c.Moments, c.RecoveryMoments = len(t.spots), len(t.recovery)
	for at, tried := range t.spots {
		if tried {
			c.MomentsTried++
		} else {
			c.UntriedMoments = append(c.UntriedMoments, string(at.at.on))
		}
	}
	c.UntriedMoments = sortedSet(c.UntriedMoments)
	for _, tried := range t.recovery {
		if tried {
			c.RecoveryMomentsTried++
		}
	}
	for _, waiting := range s.frontier.queue {
		c.Untried[len(waiting.earlier)]++
	}
	for _, each := range s.order {
		if each.finding == nil && !each.first.kind.needsNoProof() && !each.dismissed {
			c.Unconfirmed++
		}
	}
	return c
}
