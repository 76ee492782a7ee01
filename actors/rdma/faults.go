package rdma

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/verbena-rdma/verbena/actors/internal/paths"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/fault"
)

// Report is what `verbena run --report` writes: the seed, how often each rule
// has fired, the work that has failed, and what programs have leaked.
type Report = abi.Report

// AddFault puts a rule in force, and returns its name. A rule that makes no
// sense, or that names what the stack lacks, is refused with EINVAL.
func (s *Session) AddFault(ctx context.Context, rule fault.Rule) (name string, err error) {
	if err := rule.Check(); err != nil {
		return "", err
	}
	answer, err := s.ask(ctx, abi.Query{AddRule: rule.String()})
	if err != nil {
		return "", err
	}
	return answer.Names[0], nil
}

// RemoveFault takes a rule out of force.
func (s *Session) RemoveFault(ctx context.Context, name string) error {
	if name == "" {
		return &fault.Error{Key: "name", Problem: "is empty", Remedy: "give the one that AddFault returned"}
	}
	_, err := s.ask(ctx, abi.Query{RemoveRule: name})
	return err
}

// Inject does at once what a rule would do on firing. The rule has no trigger,
// and one of the actions that take a target. Inject returns the paths that it
// has acted on, once all that follows has been done: a driver's successor
// works, a killed device is back. If there are none, the error matches ENOENT.
func (s *Session) Inject(ctx context.Context, action fault.Rule) ([]string, error) {
	if action.On != "" {
		return nil, &fault.Error{Key: "on", Problem: "makes no sense for what is done at once", Remedy: "remove it, or use AddFault"}
	}
	action.On, action.After = fault.Trigger(fault.Time), time.Nanosecond
	if err := action.Check(); err != nil {
		return nil, err
	}
	answer, err := s.ask(ctx, abi.Query{Act: action.String()})
	switch {
	case err == nil:
		return answer.Names, nil
	case action.Do == fault.Kill && action.Target == paths.Stack && errors.Is(err, ErrLost):
		return []string{paths.Stack}, nil
	}
	return nil, err
}

// Kill is Inject for killing the actors that match a path, such as "vb0/cm/*".
func (s *Session) Kill(ctx context.Context, path string) ([]string, error) {
	return s.Inject(ctx, fault.Rule{Do: fault.Kill, Target: path})
}

// Report says what has gone wrong so far. A session that started its stack has
// a report even after the stack has been killed.
func (s *Session) Report(ctx context.Context) (*Report, error) {
	if s.own != nil && !s.closed.Load() {
		return s.own.Report(ctx)
	}
	answer, err := s.ask(ctx, abi.Query{Report: true})
	if err != nil {
		return nil, err
	}
	return answer.Report, nil
}

// askRules returns the error that a fault rule gives a data verb, after any delay.
// If the stack or the device has gone, the verb goes ahead as it would with no rule.
func (d *Device) askRules(verb abi.DataVerb, qp abi.Handle) error {
	if !d.control.Ruled(uint8(verb)) {
		return nil
	}
	_, err := d.link.Exchange(abi.RequestHeader{Op: abi.OpDataVerb, File: qp, Arg: uint64(verb)}, nil, nil)
	if _, refused := errors.AsType[*abi.Failure](err); refused {
		return fmt.Errorf("%s: %w", d.Name(), err)
	}
	return nil
}
