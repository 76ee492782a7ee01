package trial

import (
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"runtime/debug"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/verbena-rdma/verbena/core/explore"
)

const (
	helperEnv = "VERBENA_EXPLORE_HELPER"
	// cleanUpPatience is how long a helper has to end, once it has been told to.
	cleanUpPatience = 10 * time.Second
)

// Run makes one run. log, unless it is nil, gets the stack's log.
func Run(ctx context.Context, c Command, t explore.Trial, ownNetwork bool, log io.Writer) (*explore.Outcome, error) {
	s, err := specOf(c, t, ownNetwork)
	if err != nil {
		return nil, err
	}
	var (
		encoded   strings.Builder
		complaint tail
	)
	helper := exec.CommandContext(ctx, "/proc/self/exe")
	helper.Args[0], helper.Env = "verbena-explore", append(os.Environ(), helperEnv+"=1")
	helper.Stdout, helper.Stderr, helper.SysProcAttr, helper.WaitDelay = &encoded, &complaint, isolation(ownNetwork), cleanUpPatience
	if log != nil {
		helper.Stderr = io.MultiWriter(&complaint, log)
	}
	// The pipe's closing tells the helper to clean up and end, even if this process is killed.
	orders, err := helper.StdinPipe()
	if err != nil {
		return nil, err
	}
	helper.Cancel = orders.Close
	if err := helper.Start(); err != nil {
		if ownNetwork && ctx.Err() == nil {
			err = fmt.Errorf("%w: %w", ErrNoNamespace, err)
		}
		return nil, err
	}
	var a answer
	err = errors.Join(gob.NewEncoder(orders).Encode(s), helper.Wait())
	if err == nil {
		err = gob.NewDecoder(strings.NewReader(encoded.String())).Decode(&a)
	}
	switch {
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case err != nil:
		return nil, fmt.Errorf("the process that holds a run's stack has failed: %w\n%s", err, complaint.String())
	case a.Failure == ErrNoNamespace.Error():
		return nil, ErrNoNamespace
	case a.Failure != "":
		return nil, errors.New(a.Failure)
	}
	return a.Outcome, nil
}

// ServeIfHelper returns at once, unless Run has started this process. Call it
// from an init function, which has the main thread to itself.
func ServeIfHelper() {
	if os.Getenv(helperEnv) == "" {
		return
	}
	_ = os.Unsetenv(helperEnv)                                        // The name is valid.
	_ = os.WriteFile("/proc/self/comm", []byte("verbena-explore"), 0) // It is only for ps.
	var (
		s spec
		a answer
	)
	err := gob.NewDecoder(os.Stdin).Decode(&s)
	if err == nil {
		ctx, cancel := signal.NotifyContext(context.Background(), unix.SIGTERM)
		go func() {
			_, _ = io.Copy(io.Discard, os.Stdin)
			cancel()
		}()
		a.Outcome, err = serve(ctx, &s)
	}
	if err != nil {
		a.Failure = err.Error()
	}
	if gob.NewEncoder(os.Stdout).Encode(a) != nil {
		os.Exit(1)
	}
	os.Exit(0)
}

func serve(ctx context.Context, s *spec) (*explore.Outcome, error) {
	if s.OwnNetwork && setUpNetwork(s.Config) != nil {
		return nil, ErrNoNamespace
	}
	debug.SetGCPercent(400) // Most helpers end before they need to collect at all.
	// A log line to a search that has been killed must not end the clean-up.
	signal.Notify(make(chan os.Signal, 1), unix.SIGPIPE)
	// Thousands of crashes must leave no core files.
	if err := errors.Join(s.restore(), unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0), unix.Setrlimit(unix.RLIMIT_CORE, new(unix.Rlimit))); err != nil {
		return nil, err
	}
	var (
		outcome *explore.Outcome
		err     error
		done    = make(chan struct{})
	)
	go func() {
		defer close(done)
		outcome, err = perform(ctx, s)
	}()
	reapOrphans(done)
	return outcome, err
}
