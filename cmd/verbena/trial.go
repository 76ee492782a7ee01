package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/verbena-rdma/verbena/actors/rdma"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/fault"
	"github.com/verbena-rdma/verbena/core/human"
)

// trial is the faults that a run is put through, and what it must show to pass.
type trial struct {
	texts          []string
	reportPath     string
	requireTraffic bool

	rules  []fault.Rule
	report *os.File
	// names are those of the rules, once they are in force.
	names []string
	// shared says that the stack is not the run's own, and before is how many
	// packets it had seen then.
	shared bool
	before uint64
}

func (t *trial) addFlags(cmd *cobra.Command) {
	t.addRuleFlags(cmd)
	cmd.Flags().StringVar(&t.reportPath, "report", "", "write the seed, rules, errors and leaks to this JSON `file`")
}

func (t *trial) addRuleFlags(cmd *cobra.Command) {
	cmd.Flags().StringArrayVar(&t.texts, "fault", nil, "a fault `rule` such as on=cm.rtu,nth=1,do=drop; may be repeated")
	cmd.Flags().BoolVar(&t.requireTraffic, "require-traffic", false, "fail unless RDMA data has moved")
}

// prepare finds the mistakes that need no stack.
func (t *trial) prepare() error {
	var errs []error
	for _, text := range t.texts {
		rule, err := fault.Parse(text)
		t.rules, errs = append(t.rules, rule), append(errs, ruleError(text, err))
	}
	return errors.Join(errs...)
}

func ruleError(text string, err error) error {
	if err != nil {
		return fmt.Errorf("--fault %.200q: %w", text, err)
	}
	return nil
}

func (t *trial) begin(ctx context.Context, session *rdma.Session, shared bool) (err error) {
	t.shared = shared
	if shared && t.requireTraffic {
		report, err := session.Report(ctx)
		if err != nil {
			return err
		}
		t.before = report.Traffic.RxPackets
	}
	for i, rule := range t.rules {
		name, err := session.AddFault(ctx, rule)
		if err != nil {
			return ruleError(t.texts[i], err)
		}
		t.names = append(t.names, name)
	}
	if t.reportPath != "" {
		t.report, err = os.Create(t.reportPath)
		if err != nil {
			return fmt.Errorf("--report: %w", err)
		}
	}
	return nil
}

// end leaves a shared stack as it was found.
func (t *trial) end(ctx context.Context, session *rdma.Session) {
	if t.shared {
		for _, name := range t.names {
			_ = session.RemoveFault(ctx, name) // The program may have removed it, or the stack ended.
		}
	}
}

// judge returns the run's outcome, given the program's.
func (t *trial) judge(ctx context.Context, session *rdma.Session, status exitStatus) error {
	if t.shared && len(t.names) == 0 && t.report == nil && !t.requireTraffic {
		return status
	}
	report, err := session.Report(ctx)
	if err != nil {
		return fmt.Errorf("the run cannot be judged: %w", err)
	}
	named, err := t.rulesOfNodes(ctx, session)
	errs, byChance := []error{err, t.write(report, status)}, false
	for _, rule := range append(named, report.Rules...) {
		if !t.shared || slices.Contains(t.names, rule.Name) {
			errs, byChance = append(errs, rule.Unfired()), byChance || strings.Contains(rule.Rule, "probability=")
		}
	}
	if t.requireTraffic && report.Traffic.RxPackets == t.before {
		errs = append(errs, errors.New("--require-traffic: no RDMA packet reached a queue pair"))
	}
	if len(report.Findings) > 0 && !t.shared {
		errs = append(errs, fmt.Errorf("--sanitize: %s", human.Count(len(report.Findings), "finding")))
	}
	if err = errors.Join(errs...); byChance && (err != nil || status != 0) {
		fmt.Fprintf(os.Stderr, "verbena: --seed %d makes the same choices again\n", report.Seed)
	}
	switch {
	case err == nil:
		return status
	case status != 0:
		return errors.Join(err, fmt.Errorf("the program's exit status was %d", int(status)))
	}
	return err
}

// rulesOfNodes returns those of the run's rules that it has put on a node by name.
func (t *trial) rulesOfNodes(ctx context.Context, session *rdma.Session) (rules []abi.RuleReport, err error) {
	for _, name := range t.names {
		if node, _, named := strings.Cut(name, "/"); named {
			survey, err := session.Survey(ctx, node)
			if err != nil {
				return nil, fmt.Errorf("rule %s cannot be judged: %w", name, err)
			}
			rules = append(rules, slices.DeleteFunc(survey.Rules, func(r abi.RuleReport) bool { return r.Name != name || r.Removed })...)
		}
	}
	return rules, nil
}

func (t *trial) write(report *rdma.Report, status exitStatus) error {
	if t.report == nil {
		return nil
	}
	encoder := json.NewEncoder(t.report)
	encoder.SetIndent("", "  ")
	if err := errors.Join(encoder.Encode(struct {
		ExitStatus exitStatus `json:"exit_status"`
		*rdma.Report
	}{status, report}), t.report.Close()); err != nil {
		return fmt.Errorf("--report: %w", err)
	}
	return nil
}
