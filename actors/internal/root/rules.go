package root

import (
	"cmp"
	"fmt"
	"slices"
	"syscall"
	"time"

	"go.uber.org/zap"

	"github.com/verbena-rdma/verbena/actors/internal/intercept"
	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/actors/internal/node"
	"github.com/verbena-rdma/verbena/actors/internal/paths"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/fault"
	"github.com/verbena-rdma/verbena/core/fault/judge"
	"github.com/verbena-rdma/verbena/plugins"
	"github.com/verbena-rdma/verbena/plugins/host"
)

// This file keeps the fault rules, and counts what they match.

// rule is a rule that is in force, or has been.
type rule struct {
	*judge.Rule
	tally judge.Tally
	// inDrivers is the tally of a packet rule, which each driver keeps.
	inDrivers map[*driverChild]judge.Tally
	missed    uint64
	removed   bool
	timer     *time.Timer
	// written is the rule as the configuration has it, if it came from there.
	written string
}

func (r *root) ruleNamed(name string) *rule {
	for _, each := range r.rules {
		if each.Name == name {
			return each
		}
	}
	return nil
}

func (r *root) addRule(spec fault.Rule) (string, error) {
	if err := cmp.Or(spec.Check(), paths.Check(spec, r.configured()), r.checkDataPath(spec), r.roomFor(spec, len(r.rules), nil)); err != nil {
		return "", err
	}
	if spec.Name == "" {
		stem := fmt.Sprint(spec.On, "-", spec.Do)
		spec.Name = stem
		for n := 2; r.ruleNamed(spec.Name) != nil; n++ {
			spec.Name = fmt.Sprint(stem, "-", n)
		}
	}
	r.lastRule++
	added := &rule{Rule: judge.Arm(spec, r.lastRule, r.report.Seed), inDrivers: map[*driverChild]judge.Tally{}}
	r.rules[added.ID] = added
	r.spreadRules()
	if added.Class == fault.Time {
		r.startClock(added, cmp.Or(added.After, added.Every))
	}
	return spec.Name, nil
}

// checkDataPath refuses a packet rule that no packet could ever pass.
func (r *root) checkDataPath(spec fault.Rule) error {
	if class, _ := spec.On.Split(); class != fault.Packet || slices.ContainsFunc(r.ordered(), func(s *slot) bool {
		return (spec.Device == "" || spec.Device == s.config.Spec.Name) && (s.device == nil || s.device.Attr.Limits.QPs > 0)
	}) {
		return nil
	}
	return &fault.Error{Key: "on", Problem: "the device moves its own data, so its packets do not pass through Verbena", Remedy: "aim at a CM message instead"}
}

func (r *root) removeRule(m *msg.RemoveRule) {
	// The drivers forget a rule's tally along with the rule.
	r.gather(func() {
		old := r.ruleNamed(m.Name)
		if old == nil {
			m.Reply.Send(msg.Named{Err: r.noSuchRule(m.Name)})
			return
		}
		r.retire(old)
		m.Reply.Send(msg.Named{Names: []string{m.Name}})
	})
}

func (r *root) retire(old *rule) {
	if old.removed = true; old.timer != nil {
		old.timer.Stop()
	}
	delete(r.rules, old.ID)
	r.retired = append(r.retired[max(0, len(r.retired)+1-judge.MaxRules):], old)
	r.spreadRules()
}

func (r *root) noSuchRule(name string) error {
	remedy := "the stack has none"
	var names []string
	for _, each := range r.rules {
		names = append(names, each.Name)
	}
	if slices.Sort(names); len(names) > 0 {
		remedy = "use one of " + paths.List(names)
	}
	return &abi.Failure{Errno: syscall.ENOENT, Text: fmt.Sprintf("there is no rule %.64q; %s", name, remedy)}
}

// spreadRules tells every actor which rules can still fire.
func (r *root) spreadRules() {
	rules := &msg.Rules{Root: r.self, Seed: r.report.Seed}
	for _, each := range r.rules {
		if !each.Spent(each.tally) {
			rules.Armed = append(rules.Armed, each.Rule)
		}
	}
	slices.SortFunc(rules.Armed, func(a, b *judge.Rule) int { return cmp.Compare(a.ID, b.ID) })
	r.inForce = rules
	for _, c := range r.clients {
		c.actor.Send(rules)
	}
	for _, d := range r.devices() {
		d.Actor.Send(rules)
	}
	for _, d := range r.drivers {
		d.actor.Send(rules)
	}
}

// judge returns the fate of a subject at once, and answers once the aimed
// actions are done.
func (r *root) judge(m *msg.Consult) (fate judge.Firing) {
	var firings []judge.Firing
	fate = judge.Judge(r.inForce.Of(m.Subject.Class), &m.Subject,
		func(armed *judge.Rule) *judge.Tally { return &r.rules[armed.ID].tally },
		func(f judge.Firing) { firings = append(firings, f) })
	waiting := node.NewGroup(func() { m.Reply.Send(fate) })
	for _, f := range firings {
		r.fired(r.rules[f.ID], m.Path, m.What, waiting.Add())
	}
	waiting.Close()
	return fate
}

// fired records a firing, and does the action if it is an aimed one.
func (r *root) fired(f *rule, path, what string, done func()) {
	if f.Spent(f.tally) {
		r.spreadRules()
	}
	by := fmt.Sprintf("rule %s, on %s", f.Name, what)
	if !f.Do.Aimed() {
		r.noteFault(path, f.Do, by)
		done()
		return
	}
	spec := f.Rule.Rule
	spec.Target = cmp.Or(spec.Target, path)
	r.act(spec, by, func(result msg.Named) {
		if len(result.Names) == 0 {
			f.missed++
		}
		if result.Err != nil {
			r.Log.Warn("a rule's action has failed", zap.String("rule", f.Name), zap.Error(result.Err))
		}
		done()
	})
}

// startClock waits for a time rule. The next wait starts when the action is done,
// so a slow action cannot pile up.
func (r *root) startClock(timed *rule, wait time.Duration) {
	again := func() {
		if !timed.removed && !timed.Spent(timed.tally) {
			r.startClock(timed, timed.Every)
		}
	}
	timed.timer = intercept.After(r.self, wait, func() {
		if !timed.removed && timed.Fires(&timed.tally) {
			r.fired(timed, "", "time", again)
		} else {
			again()
		}
	})
}

func (r *root) driverNotice(m *msg.DriverNotice) {
	n, s := m.Notice, r.slotOf(m.Notice.Device)
	f := r.rules[judge.ID(n.Rule)]
	proceed := func() { m.Driver.Send(&msg.DriverCall{Request: host.Execute{Command: plugins.Proceed{}}}) }
	switch {
	case s != nil && n.Rule == 0:
		r.workFailed(s.device, n)
	case s == nil || f == nil || f.Class != fault.Packet:
		proceed()
	case f.Do.Aimed():
		r.fired(f, s.device.PortPath(n.Port), n.Text, proceed)
	default:
		r.fired(f, s.device.PortPath(n.Port), n.Text, func() {})
	}
}

func (r *root) noteFault(path string, action fault.Action, by string) {
	r.Log.Info("fault", zap.String("path", path), zap.String("do", string(action)), zap.String("by", by))
	r.note(path, abi.EventFault, string(action), by)
}

func (f *rule) report() abi.RuleReport {
	unnamed := f.Rule.Rule
	unnamed.Name = ""
	report := abi.RuleReport{
		Name: f.Name, Rule: unnamed.String(), Matched: f.tally.Matched, Fired: f.tally.Fired,
		Missed: f.missed, Optional: f.Optional, Removed: f.removed,
	}
	for _, t := range f.inDrivers {
		report.Matched, report.Fired = report.Matched+t.Matched, report.Fired+t.Fired
	}
	return report
}
