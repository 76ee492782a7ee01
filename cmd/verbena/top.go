package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/verbena-rdma/verbena/actors/rdma"
	"github.com/verbena-rdma/verbena/cmd/verbena/internal/top"
)

func topCommand() *cobra.Command {
	var (
		flags    stackFlags
		interval = durationFlag(time.Second)
		frames   uint
	)
	cmd := &cobra.Command{
		Use:   "top",
		Short: "Watch a running stack's ports, rates, errors and connections",
		Long: `Watch a running stack's ports, rates, errors and connections.

On a terminal the view is redrawn until q is typed. Elsewhere, and with --count,
one frame is printed after another.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx, quit := signal.NotifyContext(cmd.Context(), endingSignals()...)
			defer quit()
			session, err := flags.join(ctx)
			if err != nil {
				return err
			}
			defer session.Close()
			show := func(before, now *top.Sample) error {
				_, err := fmt.Fprint(cmd.OutOrStdout(), strings.Join(top.Frame(before, now, 0), "\n"), "\n\n")
				return err
			}
			if frames == 0 {
				if screen := top.OpenScreen(os.Stdin, os.Stdout, quit); screen != nil {
					defer screen.Close()
					show = func(before, now *top.Sample) error { return screen.Draw(top.Frame(before, now, screen.Height())) }
				}
			}
			if err := watch(ctx, session, time.Duration(interval), frames, show); ctx.Err() == nil {
				return err
			}
			return nil
		},
	}
	flags.addSocket(cmd)
	cmd.Flags().VarP(&interval, "interval", "d", "`time` between frames")
	cmd.Flags().UintVarP(&frames, "count", "n", 0, "stop after this `number` of frames")
	return cmd
}

// watch shows each pair of samples, for ever if frames is zero.
func watch(ctx context.Context, session *rdma.Session, interval time.Duration, frames uint, show func(before, now *top.Sample) error) error {
	before, err := sample(ctx, session)
	for shown := uint(0); err == nil && (frames == 0 || shown < frames); shown++ {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(interval):
		}
		var now *top.Sample
		if now, err = sample(ctx, session); err == nil {
			before, err = now, show(before, now)
		}
	}
	return err
}

func sample(ctx context.Context, session *rdma.Session) (*top.Sample, error) {
	report, err := session.Report(ctx)
	if err != nil {
		return nil, err
	}
	status, err := session.Status(ctx)
	if err != nil {
		return nil, err
	}
	return &top.Sample{Time: time.Now(), Status: *status, Errors: report.Errors}, nil
}
