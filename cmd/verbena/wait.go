package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"github.com/verbena-rdma/verbena/actors/rdma"
)

// waitInterval is how often `verbena wait` tries.
const waitInterval = 20 * time.Millisecond

func waitCommand() *cobra.Command {
	var (
		flags   stackFlags
		timeout time.Duration
		nodes   bool
	)
	cmd := &cobra.Command{
		Use:     "wait",
		Short:   "Wait until a stack is ready, and print its socket",
		Example: "  verbena up &\n  export VERBENA_SOCKET=$(verbena wait)",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx, cancel := context.WithTimeout(cmd.Context(), timeout)
			defer cancel()
			cause := errors.New("the stack does not answer")
			for ; ctx.Err() == nil; time.Sleep(waitInterval) {
				switch socket, err := probe(ctx, &flags, nodes); {
				case err == nil:
					fmt.Fprintln(cmd.OutOrStdout(), socket)
					return nil
				case ctx.Err() != nil, errors.Is(err, context.DeadlineExceeded):
				case passing(err):
					cause = err
				default:
					return err
				}
			}
			return fmt.Errorf("not ready after %v: %w", timeout, cause)
		},
	}
	flags.addSocket(cmd)
	cmd.Flags().Var(timeFlag(&timeout, 30*time.Second), "timeout", "fail after this `time`")
	cmd.Flags().BoolVar(&nodes, "nodes", false, "also wait until every other node can be reached")
	return cmd
}

// probe returns the socket of a stack that is ready.
func probe(ctx context.Context, flags *stackFlags, nodes bool) (string, error) {
	session, err := flags.join(ctx)
	if err != nil {
		return "", err
	}
	defer session.Close()
	if nodes {
		survey, err := session.Survey(ctx, "")
		if err != nil {
			return "", err
		}
		if err := unreachable(survey); err != nil {
			return "", err
		}
	}
	return filepath.Abs(session.Socket())
}

// passing reports whether waiting can cure an error.
func passing(err error) bool {
	return errors.Is(err, rdma.ErrNoStack) || errors.Is(err, rdma.ErrLost) || errors.Is(err, errNodeDown)
}
