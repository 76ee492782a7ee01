package server

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"syscall"
	"time"

	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/actors/internal/node"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/fault"
)

// change carries out a query's rule or action on this stack, if it has one.
func change(ctx context.Context, root node.Ref, q *abi.Query) ([]string, error) {
	switch {
	case q.RemoveRule != "":
		return settle(ctx, root, func(r node.Reply[msg.Named]) node.Message { return &msg.RemoveRule{Name: q.RemoveRule, Reply: r} })
	case q.AddRule == "" && q.Act == "":
		return nil, nil
	}
	rule, err := fault.Parse(cmp.Or(q.AddRule, q.Act))
	switch {
	case err != nil:
		return nil, err
	case q.AddRule != "":
		return settle(ctx, root, func(r node.Reply[msg.Named]) node.Message { return &msg.AddRule{Rule: rule, Reply: r} })
	case !rule.Do.Aimed():
		return nil, msg.Errorf(syscall.EINVAL, "%s needs a trigger", rule.Do)
	}
	result, err := node.Ask(ctx, root, func(r node.Reply[msg.Named]) node.Message { return &msg.Act{Rule: rule, Reply: r} })
	return result.Names, cmp.Or(err, result.Err)
}

// SetFileRules returns once every actor applies the rules.
func SetFileRules(ctx context.Context, root node.Ref, rules []fault.Rule, dryRun bool) (msg.FileRules, error) {
	result, err := node.Ask(ctx, root, func(r node.Reply[msg.FileRules]) node.Message {
		return &msg.SetFileRules{Rules: rules, DryRun: dryRun, Reply: r}
	})
	if len(result.Added)+len(result.Removed) > 0 {
		err = inspect(ctx, root, new(abi.Answer))
	}
	return result, err
}

// settle changes the rules. An inspection follows them to every actor and driver.
func settle(ctx context.Context, root node.Ref, request func(node.Reply[msg.Named]) node.Message) ([]string, error) {
	result, err := node.Ask(ctx, root, request)
	if err = cmp.Or(err, result.Err); err != nil {
		return nil, err
	}
	return result.Names, inspect(ctx, root, new(abi.Answer))
}

// Report returns the stack's report. A program that has ended is in it, though
// the stack may not yet have noticed its end when the call is made.
func Report(ctx context.Context, root node.Ref) (*abi.Report, error) {
	// A forked child can keep a client open for as long as it likes.
	for deadline := time.Now().Add(2 * time.Second); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		var answer abi.Answer
		if err := inspect(ctx, root, &answer); err != nil {
			return nil, err
		}
		if !slices.ContainsFunc(answer.Actors, func(a abi.Actor) bool {
			return a.Kind == abi.KindClient && a.PID > 0 && errors.Is(syscall.Kill(a.PID, 0), syscall.ESRCH)
		}) {
			break
		}
	}
	return node.Ask(ctx, root, func(r node.Reply[*abi.Report]) node.Message { return &msg.ReadReport{Reply: r} })
}
