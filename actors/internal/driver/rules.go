package driver

import (
	"errors"
	"slices"
	"syscall"

	"go.uber.org/zap"

	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/actors/internal/node"
	"github.com/verbena-rdma/verbena/plugins"
	"github.com/verbena-rdma/verbena/plugins/host"
)

// givenRules are the rules on packets and completions. A driver that was built
// before some key existed refuses the whole list, so that rule is then left out.
type givenRules struct {
	given             plugins.SetRules
	accepted, refused []plugins.Rule
}

// setRules gives the process its rules, if they have changed.
func (d *driver) setRules(rules *msg.Rules) {
	var (
		command plugins.SetRules
		refused []plugins.Rule
	)
	for _, r := range rules.InDrivers() {
		if rule := (plugins.Rule{ID: plugins.RuleID(r.ID), Text: r.DriverText()}); slices.Contains(d.rules.refused, rule) {
			refused = append(refused, rule)
		} else {
			command.Seed, command.Rules = rules.Seed, append(command.Rules, rule)
		}
	}
	changed := !slices.Equal(command.Rules, d.rules.given.Rules)
	d.Rules, d.rules.given, d.rules.refused = rules, command, refused
	if changed && d.process != nil {
		d.sendRules()
	}
}

func (d *driver) sendRules() {
	sent := d.rules.given
	d.process.Submit(host.Execute{Command: sent}, node.Then(d.self, func(r host.Reply) {
		isRefused := func(rule plugins.Rule) bool { return slices.Contains(d.rules.refused, rule) }
		switch {
		case r.Err == nil:
			d.rules.accepted = sent.Rules
		case errors.Is(r.Err, syscall.EINVAL) && !slices.ContainsFunc(sent.Rules, isRefused):
			for _, rule := range sent.Rules {
				if !slices.Contains(d.rules.accepted, rule) {
					d.Log.Warn("the driver refuses a rule; rebuild it with this release", zap.String("rule", rule.Text), zap.Error(r.Err))
					d.rules.refused = append(d.rules.refused, rule)
				}
			}
			d.setRules(d.Rules)
		case !errors.Is(r.Err, syscall.EOPNOTSUPP) && !errors.Is(r.Err, syscall.EINVAL):
			d.Log.Warn("the driver refuses the rules", zap.Error(r.Err))
		}
	}).Send)
}
