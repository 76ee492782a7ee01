package main

import (
	"context"
	"errors"
	"fmt"
	"os/signal"
	"time"

	"github.com/spf13/cobra"

	"github.com/verbena-rdma/verbena/actors/stack"
	"github.com/verbena-rdma/verbena/conf"
)

// refusal is an error of package conf that leaves some devices fit to be checked.
type refusal interface {
	error
	Remainder() *conf.Config
}

func checkCommand() *cobra.Command {
	var flags stackFlags
	cmd := &cobra.Command{
		Use:   "check -c FILE",
		Short: "Report every mistake in a configuration",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			options, err := flags.options()
			if refused, ok := errors.AsType[refusal](err); ok {
				options.Config = refused.Remainder()
			}
			if options.Config == nil {
				return err
			}
			ctx, stop := signal.NotifyContext(cmd.Context(), endingSignals()...)
			defer stop()
			ctx, cancel := context.WithTimeout(ctx, time.Minute)
			defer cancel()
			if err := errors.Join(err, stack.Check(ctx, options)); err != nil {
				return err
			}
			fmt.Fprintf(cmd.OutOrStdout(), "%s: ok\n", options.Config.Source)
			return nil
		},
	}
	flags.addConfig(cmd)
	cmd.Flags().StringVar(&flags.node, "node", "", "check only the node of this `name`, and its certificate too")
	return cmd
}
