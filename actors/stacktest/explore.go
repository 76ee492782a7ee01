package stacktest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"al.essio.dev/pkg/shellescape"

	"github.com/verbena-rdma/verbena/actors/explore"
	"github.com/verbena-rdma/verbena/actors/rdma"
	search "github.com/verbena-rdma/verbena/core/explore"
)

const (
	// faultsEnv has the rules of a replay, with spaces between them.
	faultsEnv = "VERBENA_FAULTS"
	// exploredEnv marks one run of a search.
	exploredEnv = "VERBENA_EXPLORED"
)

func init() { explore.ServeIfHelper() }

// ExploreOptions are the flags of `verbena explore`, with the same defaults.
type ExploreOptions struct {
	// Options describe each run's stack. The time scale is 0.01 unless one is set.
	Options
	Budget, Timeout time.Duration
	Jobs, Depth     int
	// MustPass reports a test that fails after any fault, and not only after one that the protocol repairs.
	MustPass bool
	// Only and Skip name moments or actions, such as "cm", "verb.reg_mr" and "drop".
	Only, Skip  []string
	HostNetwork bool
}

// Explore runs body again and again, each time in a new process and with other
// faults, and fails the test for each crash, hang, failure and leak. Each
// finding comes with a value for VERBENA_FAULTS, with which Explore calls body
// only once, in this process.
//
// Each new process runs the test from its start, so call Explore once in a test or subtest.
func Explore(t *testing.T, o ExploreOptions, body func(t *testing.T, s *Stack)) {
	t.Helper()
	s := &Stack{t: t}
	if o.Config == nil || cmp.Or(o.Config.TimeScale, 1) == 1 {
		o.TimeScale = cmp.Or(o.TimeScale, explore.DefaultTimeScale)
	}
	switch faults := os.Getenv(faultsEnv); {
	case os.Getenv(exploredEnv) != "":
		s.Session = call(s, func(ctx context.Context) (*rdma.Session, error) { return rdma.Join(ctx, "") })
		t.Cleanup(func() { s.Session.Close() })
		body(t, s)
	case faults != "":
		s = Start(t, o.Options)
		for rule := range strings.FieldsSeq(faults) {
			s.Fault(rule)
		}
		body(t, s)
	default:
		s.search(o)
	}
}

func (s *Stack) search(o ExploreOptions) {
	s.t.Helper()
	self, err := os.Executable()
	only, onlyErr := search.ParseSelection(o.Only)
	skip, skipErr := search.ParseSelection(o.Skip)
	s.check(errors.Join(err, onlyErr, skipErr))
	if o.Depth < 0 || o.Depth > search.MaxDepth || o.Jobs < 0 {
		s.t.Fatalf("stacktest: Depth must be from 0 to %d, and Jobs not negative", search.MaxDepth)
	}
	config, pattern := s.configure(o.Options), patternOf(s.t.Name())
	config.Seed = cmp.Or(config.Seed, new(uint64(rand.Uint32())))

	report, err := explore.Run(s.t.Context(), explore.Config{
		Command: explore.Command{Args: []string{self, "-test.run=" + pattern}, Env: []string{exploredEnv + "=1"}, Config: config, Sanitize: o.sanitize()},
		Search:  search.Options{Depth: cmp.Or(o.Depth, explore.DefaultDepth), MustPass: o.MustPass, Timeout: o.Timeout, Only: only, Skip: skip},
		Budget:  cmp.Or(o.Budget, explore.DefaultBudget), Jobs: o.Jobs, HostNetwork: o.HostNetwork, RequireTraffic: o.RequireTraffic,
		Replay: func(faults search.Schedule) string {
			return fmt.Sprintf("%s=%d %s=%s go test -run %s", seedEnv, *config.Seed, faultsEnv, shellescape.Quote(faults.String()), shellescape.Quote(pattern))
		},
	})
	for _, finding := range report.Findings {
		s.t.Error(finding.Text())
	}
	if broken, ok := errors.AsType[*search.BrokenError](err); ok {
		evidence := explore.EvidenceOf(broken.Outcome)
		err = fmt.Errorf("%w\n%s", err, evidence.Text())
	}
	s.check(err)
	s.t.Log(report.Summary())
}

// patternOf returns what -test.run needs to choose one test, or one subtest.
func patternOf(name string) string {
	return "^" + strings.ReplaceAll(regexp.QuoteMeta(name), "/", "$/^") + "$"
}
