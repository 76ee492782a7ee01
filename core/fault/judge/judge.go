// Package judge decides which rules fire. The stack and the adapter kit share
// it, so a rule means the same wherever it is applied.
//
// The package may change between releases.
package judge

import (
	"cmp"
	"slices"

	"github.com/verbena-rdma/verbena/core/fault"
	"github.com/verbena-rdma/verbena/core/ib"
)

// MaxRules bounds the rules of a stack.
const MaxRules = 256

// Subject is something that happens, as rules see it.
type Subject struct {
	Class fault.Class
	// Name is in lower case. Alias is another name that it goes by, if any.
	Name, Alias string
	Device      string
	Port        ib.PortNum
	QP          ib.QPN
	Direction   fault.Direction
	Length      uint64
	// Unable lists the actions that cannot be done to it. Their rules pass it by.
	Unable []fault.Action
}

// ID numbers a stack's rules from 1, in the order in which they were added.
type ID uint32

// Rule is a rule of a stack. It never changes.
type Rule struct {
	fault.Rule
	ID    ID
	Class fault.Class
	name  string
	seed  uint64
}

// Arm makes r the rule with that ID in a stack with that seed.
func Arm(r fault.Rule, id ID, seed uint64) *Rule {
	class, name := r.On.Split()
	return &Rule{Rule: r, ID: id, Class: class, name: name, seed: mix(mix(seed) + uint64(id))}
}

// Matches reports whether r is about s.
func (r *Rule) Matches(s *Subject) bool {
	return r.Class == s.Class && (r.name == "" || r.name == s.Name || r.name == s.Alias) &&
		(r.Device == "" || r.Device == s.Device) && (r.Port == 0 || r.Port == s.Port) && (r.QP == 0 || r.QP == s.QP) &&
		(s.Direction == "" || cmp.Or(r.Direction, fault.TX) == s.Direction) &&
		(r.Length == nil || r.Length.Min <= s.Length && s.Length <= r.Length.Max) &&
		!slices.Contains(s.Unable, r.Do)
}

// Tally is what a rule has met so far. It is plain data, so a driver can keep
// it through a crash.
type Tally struct{ Matched, Fired uint64 }

// Spent reports whether r can never fire again.
func (r *Rule) Spent(t Tally) bool {
	switch {
	case r.Count != 0:
		return t.Fired >= r.Count
	case r.Class == fault.Time && r.Every == 0, r.Nth != 0 && r.Probability == 0:
		return t.Fired >= 1
	}
	return false
}

// Fires counts a match, and reports whether it fires r. Chance depends only on
// the seed, the rule and the match's number, never on what other rules did.
func (r *Rule) Fires(t *Tally) bool {
	t.Matched++
	const fractionBits = 53
	if t.Matched < r.Nth || r.Spent(*t) ||
		r.Probability != 0 && float64(mix(r.seed+t.Matched)>>(64-fractionBits)) >= r.Probability*(1<<fractionBits) {
		return false
	}
	t.Fired++
	return true
}

// Firing is one time that a rule has fired.
type Firing struct {
	*Rule
	// Number counts the rule's firings from 1.
	Number uint64
}

// Damage flips one bit of data, which the seed chooses.
func (f Firing) Damage(data []byte) {
	bit := mix(^f.seed+f.Number) % uint64(8*len(data))
	data[bit/8] ^= 1 << (bit % 8)
}

// Judge puts s before rules in order, and calls fired for each that fires. Every
// aimed rule gets its turn, but s has only one fate: once that is decided, the
// other rules of that kind neither fire nor count it. The result has a nil Rule
// if s goes on as it would have.
func Judge(rules []*Rule, s *Subject, tallyOf func(*Rule) *Tally, fired func(Firing)) (fate Firing) {
	for _, r := range rules {
		aimed := r.Do.Aimed()
		if fate.Rule != nil && !aimed || !r.Matches(s) {
			continue
		}
		if tally := tallyOf(r); r.Fires(tally) {
			firing := Firing{r, tally.Fired}
			if fired(firing); !aimed {
				fate = firing
			}
		}
	}
	return fate
}

// Does reports whether f is a firing of a rule with that action.
func (f Firing) Does(action fault.Action) bool { return f.Rule != nil && f.Do == action }

// mix is the SplitMix64 step, which scatters consecutive numbers.
func mix(x uint64) uint64 {
	x += 0x9E3779B97F4A7C15
	x = (x ^ x>>30) * 0xBF58476D1CE4E5B9
	x = (x ^ x>>27) * 0x94D049BB133111EB
	return x ^ x>>31
}
