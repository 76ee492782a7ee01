// Package stacktest gives a Go test a private stack that it can break.
//
//	func TestReconnects(t *testing.T) {
//		s := stacktest.Start(t, stacktest.Options{TimeScale: 0.01})
//		s.Fault("on=cm.rtu,nth=1,do=drop")
//		// Connect through s.Session, or run a program with s.Command.
//		s.Kill("vb0/cm/*")
//	}
//
// A method that cannot do its job ends the test, so call it on the test's own
// goroutine; [Stack.Session] has the same controls, with errors. The test also
// fails if a rule never fires. A failed test logs its seed and the timeline,
// and VERBENA_SEED makes the same choices again.
//
// [Explore] searches for the faults that break a test.
package stacktest

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"go.uber.org/zap/zaptest"

	"github.com/verbena-rdma/verbena/actors/rdma"
	"github.com/verbena-rdma/verbena/actors/stack"
	"github.com/verbena-rdma/verbena/conf"
	"github.com/verbena-rdma/verbena/core/fault"
	"github.com/verbena-rdma/verbena/core/sanitize"
	_ "github.com/verbena-rdma/verbena/drivers/builtin" // A test should need no more imports.
)

const (
	seedEnv = "VERBENA_SEED"
	// patience bounds each call, so that a test fails with a cause and not a timeout.
	patience = time.Minute
	// stepsShown is how much of the timeline a failed test logs.
	stepsShown = 100
)

// Options configure a test's stack. The zero value gives vb0 at 127.0.0.1 and
// vb1 at 127.0.0.2, which bind no network port, so tests can run in parallel.
type Options struct {
	Config *conf.Config
	// TimeScale and Seed, unless they are zero, replace those of Config.
	TimeScale float64
	Seed      uint64
	// RequireTraffic fails the test unless a packet has reached a queue pair.
	RequireTraffic bool
	// Sanitize fails the test for each mistake that would fail on a card, and logs
	// the warnings. Suppressions is the text of a suppression file.
	Sanitize     bool
	Suppressions string
}

func (o Options) sanitize() *stack.Sanitize {
	if !o.Sanitize {
		return nil
	}
	return &stack.Sanitize{Suppressions: o.Suppressions}
}

// Stack is a stack that ends with its test.
type Stack struct {
	// Session is the test's own use of the stack.
	Session *rdma.Session
	t       testing.TB
}

// Start runs a stack, which logs to t.
func Start(t testing.TB, o Options) *Stack {
	t.Helper()
	s := &Stack{t: t}
	config := s.configure(o)
	level, err := zapcore.ParseLevel(string(config.Log.Level))
	s.check(err)
	log := zaptest.NewLogger(t, zaptest.Level(level), zaptest.WrapOptions(zap.WithCaller(false)))
	s.Session = call(s, func(ctx context.Context) (*rdma.Session, error) {
		return rdma.Start(ctx, stack.Options{Config: config, Logger: log, Sanitize: o.sanitize()})
	})
	t.Cleanup(func() { s.finish(o.RequireTraffic) })
	return s
}

func (s *Stack) configure(o Options) *conf.Config {
	s.t.Helper()
	config, err := cmp.Or(o.Config, conf.Default()).Resolved()
	s.check(err)
	config.TimeScale = cmp.Or(o.TimeScale, config.TimeScale)
	if o.Seed != 0 {
		config.Seed = &o.Seed
	}
	if text := os.Getenv(seedEnv); text != "" {
		seed, err := strconv.ParseUint(text, 10, 64)
		config.Seed = &seed
		if err != nil {
			s.t.Fatalf("%s: %q is not a whole number", seedEnv, text)
		}
	}
	return config
}

func (s *Stack) check(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal("stacktest:", err)
	}
}

// call does not use the test's context, which has ended by the clean-up.
func call[T any](s *Stack, f func(context.Context) (T, error)) T {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	value, err := f(ctx)
	s.check(err)
	return value
}

func (s *Stack) finish(requireTraffic bool) {
	defer s.Session.Close()
	report := s.Report()
	for _, rule := range report.Rules {
		if err := rule.Unfired(); err != nil {
			s.t.Error("stacktest:", err)
		}
	}
	for _, warning := range report.Warnings {
		s.t.Log(sanitize.Text(&warning, true))
	}
	for _, finding := range report.Findings {
		s.t.Error(sanitize.Text(&finding, false))
	}
	if requireTraffic && report.Traffic.RxPackets == 0 {
		s.t.Error("stacktest: no RDMA packet reached a queue pair")
	}
	if s.t.Failed() {
		s.t.Logf("stacktest: %s=%d%s", seedEnv, report.Seed, s.lastSteps())
	}
}

func (s *Stack) lastSteps() string {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	steps, _ := s.Session.Timeline(ctx, 0) // A stack that was killed has none.
	var text strings.Builder
	for _, step := range steps[max(0, len(steps)-stepsShown):] {
		text.WriteString("\n" + step.Line())
	}
	return text.String()
}

// Fault puts a rule such as "on=cm.rtu,nth=1,do=drop" in force, and returns its name.
func (s *Stack) Fault(rule string) string {
	s.t.Helper()
	parsed, err := fault.Parse(rule)
	s.check(err)
	return call(s, func(ctx context.Context) (string, error) { return s.Session.AddFault(ctx, parsed) })
}

// RemoveFault takes a rule out of force. It then need not have fired.
func (s *Stack) RemoveFault(name string) {
	s.t.Helper()
	call(s, func(ctx context.Context) (struct{}, error) { return struct{}{}, s.Session.RemoveFault(ctx, name) })
}

// Inject is [rdma.Session.Inject]. The methods below are short for its commonest uses.
func (s *Stack) Inject(action fault.Rule) (paths []string) {
	s.t.Helper()
	return call(s, func(ctx context.Context) ([]string, error) { return s.Session.Inject(ctx, action) })
}

// Kill kills the actors that match a path, such as "driver/roce" or "vb0/cm/*".
func (s *Stack) Kill(path string) (killed []string) {
	s.t.Helper()
	return s.Inject(fault.Rule{Do: fault.Kill, Target: path})
}

// LinkDown takes down the link of a port such as "vb0/port/1".
func (s *Stack) LinkDown(port string) {
	s.t.Helper()
	s.Inject(fault.Rule{Do: fault.Down, Target: port})
}

// LinkUp undoes LinkDown.
func (s *Stack) LinkUp(port string) {
	s.t.Helper()
	s.Inject(fault.Rule{Do: fault.Up, Target: port})
}

// Unplug removes a device.
func (s *Stack) Unplug(device string) {
	s.t.Helper()
	s.Inject(fault.Rule{Do: fault.Unplug, Target: device})
}

// Replug undoes Unplug.
func (s *Stack) Replug(device string) {
	s.t.Helper()
	s.Inject(fault.Rule{Do: fault.Replug, Target: device})
}

// Report says which rules have fired, what work has failed, and what has leaked.
func (s *Stack) Report() *rdma.Report {
	s.t.Helper()
	return call(s, s.Session.Report)
}

// Status returns the stack's actors and counters.
func (s *Stack) Status() *rdma.Status {
	s.t.Helper()
	return call(s, s.Session.Status)
}

// Command prepares a program to run on the stack, as under `verbena run`. It is
// killed if it outlives the test.
func (s *Stack) Command(name string, args ...string) *exec.Cmd {
	s.t.Helper()
	cmd := exec.CommandContext(s.t.Context(), name, args...)
	cmd.Env = call(s, func(ctx context.Context) ([]string, error) { return s.Session.Environ(ctx, os.Environ()) })
	return cmd
}

// AwaitListener returns once a program listens on an RDMA-CM port.
func (s *Stack) AwaitListener(port uint16) {
	s.t.Helper()
	listens := func(a rdma.Actor) bool { return strings.HasSuffix(a.Path, fmt.Sprint("/listen/", port)) }
	for deadline := time.Now().Add(patience); !slices.ContainsFunc(s.Status().Actors, listens); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			s.t.Fatalf("stacktest: nothing has listened on port %d for %v", port, patience)
		}
	}
}
