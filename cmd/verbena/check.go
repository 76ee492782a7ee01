package main

import (
	"context"
	"fmt"
	"os/signal"
	"time"

	"github.com/spf13/cobra"

	"github.com/verbena-rdma/verbena/actors/stack"
)

func checkCommand() *cobra.Command {
	var flags stackFlags
	cmd := &cobra.Command{
		Use:   "check -c FILE",
		Short: "Report every mistake in a configuration",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			options, err := flags.options()
			if err != nil {
				return err
			}
			ctx, stop := signal.NotifyContext(cmd.Context(), endingSignals()...)
			defer stop()
			ctx, cancel := context.WithTimeout(ctx, time.Minute)
			defer cancel()
			if err := stack.Check(ctx, options); err != nil {
				return err
			}
			fmt.Fprintf(cmd.OutOrStdout(), "%s: ok\n", options.Config.Source)
			return nil
		},
	}
	flags.addConfig(cmd)
	return cmd
}
