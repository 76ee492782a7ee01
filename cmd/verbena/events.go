package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/verbena-rdma/verbena/actors/rdma"
)

// followInterval is how often --follow asks for more.
const followInterval = 100 * time.Millisecond

func eventsCommand() *cobra.Command {
	var asJSON, follow bool
	cmd := onStack(&cobra.Command{
		Use:     "events",
		Short:   "Print the messages and state changes of a running stack's connections",
		Example: "  verbena run -- sh -c 'verbena ping; verbena events'",
		Args:    cobra.NoArgs,
	}, func(cmd *cobra.Command, session *rdma.Session, _ []string) error {
		out, last := cmd.OutOrStdout(), uint64(0)
		for {
			steps, err := session.Timeline(cmd.Context(), last)
			if follow && errors.Is(err, rdma.ErrLost) {
				return nil
			} else if err != nil {
				return err
			}
			if len(steps) > 0 && steps[0].Serial != last+1 {
				fmt.Fprintf(cmd.ErrOrStderr(), "verbena: %d earlier entries are no longer kept\n", steps[0].Serial-last-1)
			}
			for _, step := range steps {
				if err := printStep(out, step, asJSON); err != nil {
					return err
				}
				last = step.Serial
			}
			if !follow {
				return nil
			}
			time.Sleep(followInterval)
		}
	})
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a JSON object on each line")
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "go on printing until the stack ends")
	return cmd
}

func printStep(out io.Writer, step rdma.Step, asJSON bool) error {
	if asJSON {
		return json.NewEncoder(out).Encode(step)
	}
	_, err := fmt.Fprintln(out, step.Line())
	return err
}
