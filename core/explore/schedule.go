package explore

import (
	"fmt"
	"slices"
	"strings"

	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/fault"
)

// Schedule is the faults of one run, in the order in which they strike. Each
// rule fires once, at its nth match.
type Schedule []fault.Rule

// Texts returns the rules as --fault takes them.
func (s Schedule) Texts() []string {
	texts := make([]string, len(s))
	for i, rule := range s {
		texts[i] = rule.String()
	}
	return texts
}

func (s Schedule) String() string { return strings.Join(s.Texts(), " ") }

func (s Schedule) with(rule fault.Rule) Schedule { return append(slices.Clip(s), rule) }

func (s Schedule) without(i int) Schedule { return slices.Concat(s[:i], s[i+1:]) }

func (s Schedule) withNth(i int, nth uint64) Schedule {
	s = slices.Clone(s)
	s[i].Nth = nth
	return s
}

func faultName(i int) string { return fmt.Sprint("fault", i+1) }

func (s Schedule) named() []fault.Rule {
	rules := slices.Clone(s)
	for i := range rules {
		rules[i].Name = faultName(i)
	}
	return rules
}

// fired returns the rules that have had an effect in a run.
func (s Schedule) fired(report *abi.Report) (fired Schedule) {
	for i, rule := range s {
		if r := ruleNamed(report, faultName(i)); r.Fired > r.Missed {
			fired = append(fired, rule)
		}
	}
	return fired
}

func ruleNamed(report *abi.Report, name string) abi.RuleReport {
	for _, rule := range report.Rules {
		if rule.Name == name {
			return rule
		}
	}
	return abi.RuleReport{}
}
