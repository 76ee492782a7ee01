package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/verbena-rdma/verbena/actors/rdma"
	"github.com/verbena-rdma/verbena/core/abi"
)

// statusCommand makes a command that shows one part of a running stack's status.
func statusCommand[T any](use, short string, part func(*rdma.Status) T, table func(io.Writer, T)) *cobra.Command {
	var asJSON bool
	cmd := onStack(&cobra.Command{
		Use:     use + " [PATH]",
		Short:   short,
		Example: fmt.Sprintf("  verbena %[1]s\n  verbena %[1]s vb0\n  verbena %[1]s right/vb0   # on the node called right", use),
		Args:    cobra.MaximumNArgs(1),
	}, func(cmd *cobra.Command, session *rdma.Session, args []string) error {
		survey, err := surveyOf(cmd, session, strings.Join(args, ""))
		if err != nil {
			return err
		}
		status := &survey.Status
		if asJSON {
			encoder := json.NewEncoder(cmd.OutOrStdout())
			encoder.SetIndent("", "  ")
			return encoder.Encode(part(status))
		}
		columns := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
		table(columns, part(status))
		return columns.Flush()
	})
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

var errNodeDown = errors.New("cannot be reached")

// unreachable returns an error for each node that a survey lacks.
func unreachable(survey *rdma.Survey) error {
	var errs []error
	for _, a := range survey.Actors {
		if a.Kind == abi.KindNode && slices.Contains(survey.Unreachable, a.Path) {
			errs = append(errs, fmt.Errorf("node %s %w at %s", a.Path, errNodeDown, a.Detail))
		}
	}
	return errors.Join(errs...)
}

// surveyOf warns of the nodes that are missing, and has no nil for JSON to show.
func surveyOf(cmd *cobra.Command, session *rdma.Session, path string) (*rdma.Survey, error) {
	survey, err := session.Survey(cmd.Context(), path)
	switch {
	case err != nil:
		return nil, err
	case path != "" && len(survey.Actors) == 0:
		return nil, fmt.Errorf("there is no %q; `verbena ps` lists the paths", path)
	}
	if missing := unreachable(survey); missing != nil {
		report(missing)
	}
	survey.Rules = append([]abi.RuleReport{}, survey.Rules...)
	if survey.Counters == nil {
		survey.Counters = map[string]map[string]uint64{}
	}
	return survey, nil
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
