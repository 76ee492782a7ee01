package main

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/verbena-rdma/verbena/actors/rdma"
)

// statusCommand makes a command that shows one part of a running stack's status.
func statusCommand[T any](use, short string, part func(*rdma.Status) T, table func(io.Writer, T)) *cobra.Command {
	var (
		flags  stackFlags
		asJSON bool
	)
	cmd := &cobra.Command{
		Use:   use,
		Short: short,
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			session, err := flags.join(cmd.Context())
			if err != nil {
				return err
			}
			defer session.Close()
			status, err := session.Status(cmd.Context())
			if err != nil {
				return err
			}
			if asJSON {
				encoder := json.NewEncoder(cmd.OutOrStdout())
				encoder.SetIndent("", "  ")
				return encoder.Encode(part(status))
			}
			columns := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
			table(columns, part(status))
			return columns.Flush()
		},
	}
	flags.addSocket(cmd)
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func psCommand() *cobra.Command {
	return statusCommand("ps", "List a running stack's actors",
		func(s *rdma.Status) []rdma.Actor { return s.Actors },
		func(w io.Writer, actors []rdma.Actor) {
			fmt.Fprintln(w, "PATH\tKIND\tSTATE\tRESTARTS\tPID\tDETAIL")
			for _, a := range actors {
				pid := "-"
				if a.PID != 0 {
					pid = strconv.Itoa(a.PID)
				}
				fmt.Fprintf(w, "%s\t%s\t%s\t%d\t%s\t%s\n", a.Path, a.Kind, a.State, a.Restarts, pid, a.Detail)
			}
		})
}

func countersCommand() *cobra.Command {
	return statusCommand("counters", "Show a running stack's counters; without --json, only those above zero",
		func(s *rdma.Status) map[string]map[string]uint64 { return s.Counters },
		func(w io.Writer, counters map[string]map[string]uint64) {
			fmt.Fprintln(w, "PATH\tCOUNTER\tVALUE")
			for _, path := range slices.Sorted(maps.Keys(counters)) {
				for _, name := range slices.Sorted(maps.Keys(counters[path])) {
					if value := counters[path][name]; value > 0 {
						fmt.Fprintf(w, "%s\t%s\t%d\n", path, name, value)
					}
				}
			}
		})
}
