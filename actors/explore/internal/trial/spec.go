// Package trial runs a command once, on a stack of its own, and says what came of it.
//
// Each run has a helper process, which is this program started again. The helper
// holds the stack, adopts whatever the command leaves behind, and can have a
// network namespace to itself.
package trial

import (
	"cmp"
	"slices"
	"time"

	"github.com/BurntSushi/toml"

	"github.com/verbena-rdma/verbena/actors/stack"
	"github.com/verbena-rdma/verbena/conf"
	"github.com/verbena-rdma/verbena/core/explore"
	"github.com/verbena-rdma/verbena/core/fault"
)

// Command is what every run of a search has in common.
type Command struct {
	Args []string
	// Server is a shell command to start first, and Device the only one to show. Both may be empty.
	Server, Device string
	// Env is added to this process's environment.
	Env []string
	// Config has a seed.
	Config *conf.Config
	Node   string
	// Capture, if set, is the path of a pcap file.
	Capture string
	// Sanitize, unless it is nil, has no Output.
	Sanitize *stack.Sanitize
}

// spec is what a helper is sent. What gob would lose of the command stands beside it.
type spec struct {
	Command
	Options   []string
	Rules     []string
	Seed      uint64
	Sanitized bool

	Timeout, Patience time.Duration
	OwnNetwork        bool
}

// answer is what it sends back.
type answer struct {
	Outcome *explore.Outcome
	Failure string
}

func specOf(c Command, t explore.Trial, ownNetwork bool) (*spec, error) {
	config := *c.Config
	s := &spec{Command: c, Seed: *config.Seed, Sanitized: c.Sanitize != nil, Timeout: t.Timeout, Patience: t.Patience, OwnNetwork: ownNetwork}
	for _, rule := range slices.Concat(config.Faults, t.Rules) {
		s.Rules = append(s.Rules, rule.String())
	}
	s.Config, config.Faults, config.Devices, config.Metrics = &config, nil, slices.Clone(config.Devices), conf.Metrics{}
	for i := range config.Devices {
		text, err := config.Devices[i].Options.TOML()
		if err != nil {
			return nil, err
		}
		s.Options, config.Devices[i].Options = append(s.Options, text), nil
	}
	return s, nil
}

// restore makes the command whole again.
func (s *spec) restore() error {
	s.Config.Seed = &s.Seed
	if s.Sanitized {
		s.Sanitize = cmp.Or(s.Sanitize, new(stack.Sanitize))
	}
	for _, text := range s.Rules {
		rule, err := fault.Parse(text)
		if err != nil {
			return err
		}
		s.Config.Faults = append(s.Config.Faults, rule)
	}
	for i, text := range s.Options {
		if text == "" {
			continue
		}
		if _, err := toml.Decode(text, &s.Config.Devices[i].Options); err != nil {
			return err
		}
	}
	return nil
}
