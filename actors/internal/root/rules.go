package root

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"syscall"
	"time"

	"go.uber.org/zap"

	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/actors/internal/node"
	"github.com/verbena-rdma/verbena/actors/internal/paths"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/fault"
	"github.com/verbena-rdma/verbena/core/fault/judge"
	"github.com/verbena-rdma/verbena/plugins"
	"github.com/verbena-rdma/verbena/plugins/host"
)

// ruleBook keeps the fault rules, and counts what they match.
type ruleBook struct {
	root *root
	byID map[judge.ID]*rule
	// retired are the latest rules to have been removed.
	retired []*rule
	last    judge.ID
	inForce *msg.Rules
}

// rule is a rule that is in force, or has been.
type rule struct {
	*judge.Rule
	tally judge.Tally
	// inDrivers is the tally of a packet rule, which each driver keeps.
	inDrivers map[*driverChild]judge.Tally
	missed    uint64
	firedAt   []uint64
	// lapsed is set once its period is over.
	hasFired, removed, lapsed bool
	clock, period             node.Timer
	// written is the rule as the configuration has it, if it came from there.
	written string
}

func (f *rule) stopTimers() {
	f.clock.Stop()
	f.period.Stop()
}

func (f *rule) canFire() bool { return !f.removed && !f.lapsed && !f.Spent(f.tally) }

func (b *ruleBook) named(name string) (namesake *rule) {
	for _, each := range b.byID {
		if each.Name == name {
			return each
		}
		if strings.EqualFold(each.Name, name) {
			namesake = each
		}
	}
	return namesake
}

func (b *ruleBook) add(spec fault.Rule) (string, error) {
	spec = paths.Respell(spec, b.root.devices.configured())
	if err := cmp.Or(spec.Check(), paths.Check(spec, b.root.devices.configured()), b.checkDataPath(spec), b.roomFor(spec, len(b.byID), nil)); err != nil {
		return "", err
	}
	if spec.Name == "" {
		stem := fmt.Sprint(spec.On, "-", spec.Do)
		spec.Name = stem
		for n := 2; b.named(spec.Name) != nil; n++ {
			spec.Name = fmt.Sprint(stem, "-", n)
		}
	}
	b.last++
	added := &rule{Rule: judge.Arm(spec, b.last, b.root.reporter.ended.Seed), inDrivers: map[*driverChild]judge.Tally{}}
	b.byID[added.ID] = added
	b.spread()
	if added.Class == fault.Time {
		b.startClock(added, cmp.Or(added.After, added.Every))
	}
	return spec.Name, nil
}

// checkDataPath refuses a rule on a data path that is not Verbena's.
func (b *ruleBook) checkDataPath(spec fault.Rule) error {
	if class, _ := spec.On.Split(); class != fault.Packet && class != fault.Completion || slices.ContainsFunc(b.root.devices.ordered(), func(s *slot) bool {
		return (spec.Device == "" || spec.Device == s.config.Spec.Name) && (s.device == nil || s.device.Attr.Limits.QPs > 0)
	}) {
		return nil
	}
	return &fault.Error{Key: "on", Problem: "the device moves its own data, so its packets do not pass through Verbena", Remedy: "aim at a CM message instead"}
}

func (b *ruleBook) remove(m *msg.RemoveRule) {
	// The drivers forget a rule's tally along with the rule.
	b.root.reporter.gather(func() {
		old := b.named(m.Name)
		if old == nil {
			m.Reply.Send(msg.Named{Err: b.noSuchRule(m.Name)})
			return
		}
		b.retire(old)
		m.Reply.Send(msg.Named{Names: []string{m.Name}})
	})
}

func (b *ruleBook) retire(old *rule) {
	old.removed = true
	old.stopTimers()
	delete(b.byID, old.ID)
	b.retired = append(b.retired[max(0, len(b.retired)+1-judge.MaxRules):], old)
	b.spread()
}

func (b *ruleBook) noSuchRule(name string) error {
	remedy := "the stack has none"
	var names []string
	for _, each := range b.byID {
		names = append(names, each.Name)
	}
	if slices.Sort(names); len(names) > 0 {
		remedy = "use one of " + paths.List(names)
	}
	return &abi.Failure{Errno: syscall.ENOENT, Text: fmt.Sprintf("there is no rule %.64q; %s", name, remedy)}
}

// spread tells every actor which rules can still fire.
func (b *ruleBook) spread() {
	r := b.root
	rules := &msg.Rules{Root: r.self, Seed: r.reporter.ended.Seed}
	for _, each := range b.byID {
		if each.canFire() {
			rules.Armed = append(rules.Armed, each.Rule)
		}
	}
	slices.SortFunc(rules.Armed, func(a, b *judge.Rule) int { return cmp.Compare(a.ID, b.ID) })
	b.inForce = rules
	r.clients.tell(rules)
	for _, d := range r.devices.live() {
		d.Actor.Send(rules)
	}
	for _, d := range r.devices.drivers {
		d.actor.Send(rules)
	}
}

// judge returns the fate of a subject at once, and answers once the aimed
// actions are done.
func (b *ruleBook) judge(m *msg.Consult) (firing judge.Firing) {
	var firings []judge.Firing
	firing = judge.Judge(b.inForce.Of(m.Subject.Class), &m.Subject,
		func(armed *judge.Rule) *judge.Tally { return &b.byID[armed.ID].tally },
		func(f judge.Firing) { firings = append(firings, f) })
	waiting := node.NewGroup(func() { m.Reply.Send(firing) })
	for _, f := range firings {
		b.fired(b.byID[f.ID], f.Match, m, waiting.Add())
	}
	waiting.Close()
	return firing
}

// fired records a firing, and does the action if it is an aimed one.
func (b *ruleBook) fired(f *rule, match uint64, on *msg.Consult, done func()) {
	if f.Spent(f.tally) {
		b.spread()
	}
	if !f.hasFired && f.Period() != 0 {
		f.period.Call(b.root.self, f.Period(), func() { b.lapse(f) })
	}
	f.hasFired = true
	// A driver of the first release does not say which match it was.
	if match != 0 && len(f.firedAt) < judge.MaxRules {
		f.firedAt = append(f.firedAt, match)
	}
	cause := msg.Cause{By: fmt.Sprintf("rule %s, on %s", f.Name, on.What), Firing: firingOf(f, match, &on.Subject)}
	if !f.Do.Aimed() {
		b.root.reporter.noteFiring(on, f.Do, cause)
		done()
		return
	}
	b.root.injector.act(aim(f.Rule, on), cause, func(result msg.Named) {
		if len(result.Names) == 0 {
			f.missed++
		}
		if result.Err != nil {
			b.root.Log.Warn("a rule's action has failed", zap.String("rule", f.Name), zap.Error(result.Err))
		}
		done()
	})
}

func firingOf(f *rule, match uint64, s *judge.Subject) abi.Firing {
	firing := abi.Firing{Rule: f.Name, Match: match, On: string(f.On), Device: s.Device, Program: s.Program, PID: s.PID}
	if s.Name != "" {
		firing.On = fmt.Sprint(f.Class, ".", s.Name)
	}
	if s.QPType != 0 {
		firing.QPType = s.QPType.String()
	}
	return firing
}

// lapse ends a rule's period. The drivers forget its tally, so they are asked first.
func (b *ruleBook) lapse(f *rule) {
	if f.InDriver() {
		b.root.reporter.gather(func() {})
	}
	f.lapsed = true
	b.spread()
}

// startClock waits for a time rule. The next wait starts when the action is done,
// so a slow action cannot pile up.
func (b *ruleBook) startClock(timed *rule, wait time.Duration) {
	again := func() {
		if timed.canFire() {
			b.startClock(timed, timed.Every)
		}
	}
	timed.clock.Call(b.root.self, wait, func() {
		if timed.canFire() && timed.Fires(&timed.tally) {
			b.fired(timed, timed.tally.Matched, &msg.Consult{Path: paths.Stack, What: "time"}, again)
		} else {
			again()
		}
	})
}

func (b *ruleBook) driverNotice(m *msg.DriverNotice) {
	n, s := m.Notice, b.root.devices.slotOf(m.Notice.Device)
	f := b.byID[judge.ID(n.Rule)]
	proceed := func() {
		if f == nil || !f.InDriver() || f.Do.Aimed() {
			m.Driver.Send(&msg.DriverCall{Request: host.Execute{Command: plugins.Proceed{}}})
		}
	}
	switch {
	case s != nil && n.Rule == 0 && m.Labelled:
		b.root.troubles.workFailed(s.device, m)
	case s != nil && n.Rule == 0:
		b.root.reporter.workFailed(s.device, n)
	case n.Rule == 0 && m.Labelled:
	case s == nil || f == nil || !f.InDriver():
		proceed()
	default:
		subject := judge.Subject{Name: n.Name, Device: s.device.Name, Port: n.Port, QP: n.QPN, QPType: m.QPType, Labels: m.Labels}
		b.fired(f, n.Match, &msg.Consult{Subject: subject, Path: s.device.PortPath(n.Port), What: n.Text}, proceed)
	}
}

func (f *rule) report() abi.RuleReport {
	unnamed := f.Rule.Rule
	unnamed.Name = ""
	report := abi.RuleReport{
		Name: f.Name, Rule: unnamed.String(), Matched: f.tally.Matched, Fired: f.tally.Fired,
		FiredAt: slices.Clone(f.firedAt), Missed: f.missed, Optional: f.Optional, Removed: f.removed,
	}
	for _, t := range f.inDrivers {
		report.Matched, report.Fired = report.Matched+t.Matched, report.Fired+t.Fired
	}
	return report
}

// setFileRules brings the rules that came from the configuration into line with
// it. They are matched by their text, so moving one in the file changes nothing.
func (b *ruleBook) setFileRules(m *msg.SetFileRules) (result msg.FileRules) {
	leaving := slices.SortedFunc(maps.Values(b.byID), func(a, b *rule) int { return cmp.Compare(a.ID, b.ID) })
	leaving = slices.DeleteFunc(leaving, func(each *rule) bool { return each.written == "" })
	var coming []int
	for i, spec := range m.Rules {
		text := spec.String()
		if at := slices.IndexFunc(leaving, func(each *rule) bool { return each.written == text }); at >= 0 {
			leaving = slices.Delete(leaving, at, at+1)
		} else {
			coming = append(coming, i)
		}
	}
	for n, i := range coming {
		if err := b.roomFor(m.Rules[i], len(b.byID)-len(leaving)+n, leaving); err != nil {
			return msg.FileRules{Err: err, Index: i}
		}
	}
	if m.DryRun {
		return result
	}

	for _, old := range leaving {
		b.retire(old)
		result.Removed = append(result.Removed, old.Name)
	}
	for _, i := range coming {
		name, err := b.add(m.Rules[i])
		if err != nil {
			return msg.FileRules{Err: err, Index: i}
		}
		b.byID[b.last].written = m.Rules[i].String()
		result.Added = append(result.Added, name)
	}
	return result
}

// roomFor returns why a rule cannot join count others, once some have left.
func (b *ruleBook) roomFor(spec fault.Rule, count int, leaving []*rule) error {
	switch namesake := b.named(spec.Name); {
	case count >= judge.MaxRules:
		return &fault.Error{Key: "on", Problem: fmt.Sprint("the stack has its limit of ", judge.MaxRules, " rules"), Remedy: "remove some"}
	case namesake != nil && namesake.Name == spec.Name && !slices.Contains(leaving, namesake):
		return &fault.Error{Key: "name", Problem: fmt.Sprintf("there is a rule %q already", spec.Name), Remedy: "choose another, or remove that one"}
	}
	return nil
}
