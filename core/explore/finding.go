package explore

import (
	"cmp"
	"slices"

	"github.com/verbena-rdma/verbena/core/abi"
)

// Finding is one bug, with the simplest faults that are known to show it.
type Finding struct {
	Kind    Kind
	Summary string
	Faults  Schedule
	// Repeats is how many of Reruns showed it again. Those have only its faults for rules.
	Repeats, Reruns int
	// Schedules counts the schedules that have led to it.
	Schedules int
	// Outcome is that of a run with its faults.
	Outcome *Outcome
	// Misuse is nil unless it is of that kind.
	Misuse *abi.Misuse
}

const (
	// reruns is how often a finding is run again, and slowReruns the same for one that takes seconds.
	reruns, slowReruns = 10, 4
	// maxInquiries bounds how often one cause is followed up, in the hope of better faults.
	maxInquiries = 6
)

// suspect is a cause that runs have shown, and its finding once that is confirmed.
type suspect struct {
	finding *Finding
	// first is the evidence, until then.
	first                *result
	schedules, inquiries int
	// busy is set while an inquiry is under way, and next is a shorter schedule that came meanwhile.
	busy bool
	next *result
	// dismissed is set if it has turned out to be no bug that a fault shows.
	dismissed bool
}

func (f *Finding) isReliable() bool { return f.Repeats*10 >= f.Reruns*9 }

// betterThan prefers faults that mostly work, then fewer, then those that work more often.
func (f *Finding) betterThan(other *Finding) bool {
	mostly := func(f *Finding) int { return min(1, 2*f.Repeats/max(1, f.Reruns)) }
	return other == nil || cmp.Or(
		cmp.Compare(mostly(f), mostly(other)),
		cmp.Compare(len(other.Faults), len(f.Faults)),
		cmp.Compare(f.Repeats*other.Reruns, other.Repeats*f.Reruns),
	) > 0
}

// isWorth reports whether another schedule could improve on what is known.
func (s *suspect) isWorth(r *result) bool {
	if s.finding != nil && len(r.faults) < len(s.finding.Faults) {
		return s.inquiries < 2*maxInquiries
	}
	return s.inquiries < maxInquiries && (s.finding == nil || !s.finding.isReliable())
}

// Findings returns what has been found so far, the gravest first. A crash or a misuse is
// there from the moment it is seen, and anything else once it has been confirmed.
func (s *Search) Findings() (findings []Finding) {
	for _, each := range s.order {
		switch {
		case each.finding != nil:
			findings = append(findings, *each.finding)
		case each.first.kind.needsNoProof() && !each.dismissed:
			findings = append(findings, *each.first.asFinding())
		default:
			continue
		}
		findings[len(findings)-1].Schedules = each.schedules
	}
	slices.SortStableFunc(findings, func(a, b Finding) int {
		return cmp.Or(cmp.Compare(slices.Index(kinds, a.Kind), slices.Index(kinds, b.Kind)), cmp.Compare(len(a.Faults), len(b.Faults)))
	})
	return findings
}

func (r *result) asFinding() *Finding {
	return &Finding{Kind: r.kind, Summary: r.summary, Faults: r.faults, Outcome: r.outcome, Misuse: r.misuse}
}
