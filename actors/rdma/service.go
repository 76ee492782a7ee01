package rdma

import (
	"context"
	"path/filepath"

	"github.com/verbena-rdma/verbena/core/abi"
)

// Reload has the stack read its configuration again, and apply the difference.
// It returns a line in words for each change.
func (s *Session) Reload(ctx context.Context) ([]string, error) {
	answer, err := s.ask(ctx, abi.Query{Reload: true})
	if err != nil {
		return nil, err
	}
	return answer.Names, nil
}

// Survey is the status of some or all of several nodes.
type Survey struct {
	Status
	// Rules are those of the whole nodes that are covered, removed ones too.
	Rules []abi.RuleReport
	// Unreachable names the nodes that are missing because their links are down.
	Unreachable []string
}

// Survey is Status for what is at a path or under it, such as "vb0", "right" or
// "right/vb0/cm/*". The empty path covers every node. Names and paths in the
// result start with their node's, unless the path names none or there are none.
// If it names one that cannot be reached, the error matches EHOSTUNREACH.
func (s *Session) Survey(ctx context.Context, path string) (*Survey, error) {
	answer, err := s.ask(ctx, abi.Query{Survey: true, Under: path})
	if err != nil {
		return nil, err
	}
	return &Survey{Status{Actors: answer.Actors, Counters: answer.Counters}, answer.Rules, answer.Unreachable}, nil
}

// Sysfs returns a directory that stands in for /sys, for a program that the
// preload library cannot reach. From then on the stack writes the ports'
// counters there every second.
func (s *Session) Sysfs(ctx context.Context) (string, error) {
	answer, err := s.ask(ctx, abi.Query{KeepCounting: true})
	if err != nil {
		return "", err
	}
	return filepath.Join(answer.Root, "sys"), nil
}
