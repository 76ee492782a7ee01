package server

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/verbena-rdma/verbena/actors/internal/mesh"
	"github.com/verbena-rdma/verbena/actors/internal/node"
	"github.com/verbena-rdma/verbena/actors/internal/paths"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/fault"
)

// This file takes queries to the nodes that their paths start with.

// ForNodes returns what answers other nodes. They may survey the stack and break
// it, and nothing else. Their paths name no node.
func ForNodes(root node.Ref) mesh.Handler {
	return func(ctx context.Context, q abi.Query) (*abi.Answer, error) {
		if q.Survey {
			return Survey(ctx, root)
		}
		names, err := change(ctx, root, &q)
		return &abi.Answer{Names: names}, err
	}
}

// askNode asks a node, which is this one if the name is empty.
func (s *Server) askNode(ctx context.Context, nodes mesh.Nodes, name string, q abi.Query) (*abi.Answer, error) {
	if name == "" || name == nodes.Self {
		return ForNodes(s.Root)(ctx, q)
	}
	return s.Mesh.Ask(ctx, name, q)
}

// route carries out the part of a query that is not a question, if it has one.
func (s *Server) route(ctx context.Context, q *abi.Query) ([]string, error) {
	if q.Reload {
		return s.Reload(ctx)
	}
	if q.AddRule+q.Act+q.RemoveRule == "" {
		return nil, nil
	}
	nodes, err := s.Mesh.Nodes(ctx)
	if err != nil {
		return nil, err
	}
	name, local, err := cutNode(q, nodes)
	if err != nil {
		return nil, err
	}
	answer, err := s.askNode(ctx, nodes, name, local)
	if err != nil {
		return nil, err
	}
	for i, path := range answer.Names {
		answer.Names[i] = paths.Join(name, path)
	}
	return answer.Names, nil
}

// cutNode returns the node that a change names, and the change as that knows it.
func cutNode(q *abi.Query, nodes mesh.Nodes) (name string, local abi.Query, err error) {
	local.RemoveRule = q.RemoveRule
	if q.RemoveRule != "" {
		if name, rest := paths.Cut(q.RemoveRule, nodes.Has); rest != "" {
			return name, abi.Query{RemoveRule: rest}, nil
		}
		return "", local, nil
	}
	text, into := q.AddRule, &local.AddRule
	if text == "" {
		text, into = q.Act, &local.Act
	}
	rule, err := fault.Parse(text)
	if err == nil {
		name, rule, err = paths.CutNode(rule, nodes.Has)
	}
	*into = rule.String()
	return name, local, err
}

// survey adds the actors, counters and rules at a path or under it. The empty
// path covers every node that can be reached.
func (s *Server) survey(ctx context.Context, path string, into *abi.Answer) error {
	nodes, err := s.Mesh.Nodes(ctx)
	if err != nil {
		return err
	}
	path = strings.TrimSuffix(path, "/")
	name, rest := paths.Cut(path, nodes.Has)
	asked := []string{name}
	if path == "" && nodes.Self != "" {
		asked = slices.Sorted(maps.Keys(nodes.Counters))
	}
	answers, errs := make([]*abi.Answer, len(asked)), make([]error, len(asked))
	var asking sync.WaitGroup
	for i, name := range asked {
		asking.Go(func() { answers[i], errs[i] = s.askNode(ctx, nodes, name, abi.Query{Survey: true}) })
	}
	asking.Wait()

	for i, name := range asked {
		switch {
		case errs[i] == nil:
			merge(into, answers[i], name, rest)
		case path == "" && errors.Is(errs[i], syscall.EHOSTUNREACH):
			into.Unreachable = append(into.Unreachable, name)
		default:
			return errs[i]
		}
	}
	// A link may have gone down meanwhile.
	if nodes, err = s.Mesh.Nodes(ctx); err == nil && rest == "" {
		merge(into, &abi.Answer{Actors: nodes.Actors, Counters: nodes.Counters}, "", name)
	}
	slices.SortFunc(into.Actors, func(a, b abi.Actor) int { return comparePaths(a.Path, b.Path) })
	return err
}

// merge adds what a node has at a path or under it.
func merge(into, from *abi.Answer, node, under string) {
	for _, a := range from.Actors {
		if paths.Within(under, a.Path) {
			a.Path = paths.Join(node, a.Path)
			into.Actors = append(into.Actors, a)
		}
	}
	for path, counters := range from.Counters {
		if paths.Within(under, path) {
			into.Counters[paths.Join(node, path)] = counters
		}
	}
	if from.Report != nil && under == "" {
		for _, rule := range from.Report.Rules {
			rule.Name = paths.Join(node, rule.Name)
			into.Rules = append(into.Rules, rule)
		}
	}
}
