package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/verbena-rdma/verbena/actors/launch"
	"github.com/verbena-rdma/verbena/actors/rdma"
)

// waitInterval is how often `verbena wait` tries.
const waitInterval = 20 * time.Millisecond

var errNoListener = errors.New("nothing listens")

func waitCommand() *cobra.Command {
	var (
		flags   stackFlags
		timeout time.Duration
		nodes   bool
		ports   []uint
	)
	cmd := &cobra.Command{
		Use:     "wait",
		Short:   "Wait until a stack is ready and print its socket, or until a program listens",
		Example: "  verbena up &\n  export VERBENA_SOCKET=$(verbena wait)\n  rping -s -a 127.0.0.2 & verbena wait --listen 7174",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if i := slices.IndexFunc(ports, func(p uint) bool { return p == 0 || p > math.MaxUint16 }); i >= 0 {
				return fmt.Errorf("--listen: %d is not a port from 1 to 65535", ports[i])
			}
			ctx, cancel := context.WithTimeout(cmd.Context(), timeout)
			defer cancel()
			cause := errors.New("the stack does not answer")
			for ; ctx.Err() == nil; time.Sleep(waitInterval) {
				switch socket, err := probe(ctx, &flags, nodes, ports); {
				case err == nil && len(ports) > 0:
					return nil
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
	cmd.Flags().UintSliceVar(&ports, "listen", nil, "wait until a program listens on this `port`, by RDMA-CM or TCP, and print nothing")
	return cmd
}

// probe returns the socket of a stack that is ready.
func probe(ctx context.Context, flags *stackFlags, nodes bool, ports []uint) (string, error) {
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
	for _, port := range ports {
		if listens, err := launch.Listens(ctx, session, uint16(port)); !listens {
			return "", cmp.Or(err, fmt.Errorf("%w on port %d", errNoListener, port))
		}
	}
	return filepath.Abs(session.Socket())
}

// passing reports whether waiting can cure an error.
func passing(err error) bool {
	return errors.Is(err, rdma.ErrNoStack) || errors.Is(err, rdma.ErrLost) || errors.Is(err, errNodeDown) || errors.Is(err, errNoListener)
}
