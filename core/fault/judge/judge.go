// Package judge decides which rules fire. The stack and the adapter kit share
// it, so a rule means the same wherever it is applied.
//
// The package may change between releases.
package judge

import (
	"cmp"
	"net/netip"
	"path"
	"slices"
	"strings"
	"time"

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
	// QPType is zero unless the subject is of a queue pair.
	QPType ib.QPType
	Labels
	// Unable lists the actions that cannot be done to it. Their rules pass it by.
	Unable []fault.Action
}

// Labels say whose a subject is. What is not known is zero.
type Labels struct {
	Program string
	PID     int
	Peer    netip.Addr
	Service fault.Service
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
	// decides is set if the action is a fate.
	decides bool
}

// Arm makes r the rule with that ID in a stack with that seed.
func Arm(r fault.Rule, id ID, seed uint64) *Rule {
	class, name := r.On.Split()
	return &Rule{Rule: r, ID: id, Class: class, name: name, seed: mix(mix(seed) + uint64(id)), decides: !r.Do.Aimed() && r.Do != fault.Note}
}

// Matches reports whether r is about s.
func (r *Rule) Matches(s *Subject) bool {
	return r.MayMatch(s) && (!r.Peer.IsValid() || r.Peer.Unmap() == s.Peer.Unmap()) && (r.Service == 0 || r.Service == s.Service) &&
		(r.Program == "" || NamesProgram(r.Program, s.Program))
}

// MayMeet reports whether r can be about a moment of that name on a device.
func (r *Rule) MayMeet(name, device string) bool {
	return cmp.Or(r.name, name) == name && cmp.Or(r.Device, device) == device
}

// HasLabels reports whether r looks at a subject's labels.
func (r *Rule) HasLabels() bool { return r.Peer.IsValid() || r.Service != 0 || r.Program != "" }

// NamesProgram reports whether a user's pattern means the process of that name.
func NamesProgram(pattern, name string) bool {
	const keptByLinux = 15
	pattern, name = strings.ToLower(path.Base(pattern)), strings.ToLower(name)
	matched, _ := path.Match(pattern, name) // A rule's pattern has been checked.
	return name != "" && (matched || len(name) == keptByLinux && strings.HasPrefix(pattern, name))
}

// MayMatch is Matches for a subject whose labels are not yet known.
func (r *Rule) MayMatch(s *Subject) bool {
	return r.Class == s.Class && (r.name == "" || r.name == s.Name || r.name == s.Alias) &&
		(r.Device == "" || r.Device == s.Device) && (r.Port == 0 || r.Port == s.Port) && (r.QP == 0 || r.QP == s.QP) &&
		(s.Direction == "" || cmp.Or(r.Direction, fault.TX) == s.Direction) &&
		(r.Length == nil || r.Length.Min <= s.Length && s.Length <= r.Length.Max) &&
		!slices.Contains(s.Unable, r.Do)
}

// Period returns how long r stays in force after its first firing, or zero for no limit.
func (r *Rule) Period() time.Duration {
	if r.Do == fault.Down || r.Do == fault.Unplug || r.Do == fault.Stop {
		return 0
	}
	return r.For
}

// InDriver reports whether it is drivers that apply r.
func (r *Rule) InDriver() bool { return r.Class == fault.Packet || r.Class == fault.Completion }

// DriverText returns r as a driver is to have it. What only the stack needs is
// left out, since a driver of an earlier release would refuse it.
func (r *Rule) DriverText() string {
	rule := r.Rule
	if r.Period() != 0 {
		rule.For = 0
		if rule.Count == 0 && rule.Nth != 0 {
			rule.Probability = cmp.Or(rule.Probability, 1)
		}
	}
	// To a driver all aimed actions are alike.
	if rule.Do.Aimed() {
		rule.Do, rule.Target, rule.Event, rule.For = fault.Kill, "stack", "", 0
	}
	return rule.String()
}

// Tally is what a rule has met so far. It is plain data, so a driver can keep
// it through a crash.
type Tally struct{ Matched, Fired uint64 }

// Spent reports whether r can never fire again.
func (r *Rule) Spent(t Tally) bool {
	switch {
	case r.Count != 0:
		return t.Fired >= r.Count
	case r.Class == fault.Time && r.Every == 0, r.Nth != 0 && r.Probability == 0 && r.Period() == 0:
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
	// Number counts the rule's firings from 1, and Match its matches.
	Number, Match uint64
}

// Damage flips one bit of data, which the seed chooses.
func (f Firing) Damage(data []byte) {
	bit := mix(^f.seed+f.Number) % uint64(8*len(data))
	data[bit/8] ^= 1 << (bit % 8)
}

// Judge puts s before rules in order, and calls fired for each that fires. Every
// note and every aimed rule gets its turn, but s has only one fate: once that is decided, the
// other rules of that kind neither fire nor count it. The result has a nil Rule
// if s goes on as it would have.
func Judge(rules []*Rule, s *Subject, tallyOf func(*Rule) *Tally, fired func(Firing)) (fate Firing) {
	for _, r := range rules {
		if fate.Rule != nil && r.decides || !r.Matches(s) {
			continue
		}
		if tally := tallyOf(r); r.Fires(tally) {
			firing := Firing{r, tally.Fired, tally.Matched}
			if fired(firing); r.decides {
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
