package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/verbena-rdma/verbena/actors/rdma"
	"github.com/verbena-rdma/verbena/cmd/verbena/internal/chart"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/human"
)

// followInterval is how often --follow asks for more.
const followInterval = 100 * time.Millisecond

func eventsCommand() *cobra.Command {
	var (
		asJSON, follow bool
		chartPath      string
		filter         eventFilter
	)
	cmd := onStack(&cobra.Command{
		Use:     "events [PATH...]",
		Short:   "Print the messages, state changes and failures of a running stack's connections",
		Example: "  verbena run -- sh -c 'verbena ping; verbena events'\n  verbena events --kind fault,failure,error vb0",
	}, func(cmd *cobra.Command, session *rdma.Session, args []string) error {
		filter.paths = args
		if err := filter.check(); err != nil {
			return err
		}
		file, err := createFor("--chart", chartPath)
		if err != nil {
			return err
		}
		var drawn []rdma.Step
		err = readSteps(cmd, session, follow, func(step rdma.Step) error {
			switch {
			case !filter.passes(&step):
			case file != nil:
				drawn = append(drawn, step)
			case asJSON:
				return json.NewEncoder(cmd.OutOrStdout()).Encode(step)
			default:
				_, err := fmt.Fprintln(cmd.OutOrStdout(), step.Line())
				return err
			}
			return nil
		})
		return errors.Join(err, writeTo(file, func(w io.Writer) error { return chart.Write(w, "Verbena's connections", drawn) }))
	})
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a JSON object on each line")
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "go on printing until the stack ends")
	cmd.Flags().StringVar(&chartPath, "chart", "", "print nothing, and draw the connections in this HTML `file`")
	cmd.Flags().StringArrayVar(&filter.programs, "program", nil, "keep only the entries of programs with this `name`, which may have wildcards")
	cmd.Flags().StringSliceVar(&filter.kinds, "kind", nil, "keep only these `kinds`: "+strings.Join(eventKinds, ", "))
	cmd.MarkFlagsMutuallyExclusive("chart", "json")
	cmd.MarkFlagsMutuallyExclusive("chart", "follow")
	return cmd
}

func readSteps(cmd *cobra.Command, session *rdma.Session, follow bool, each func(rdma.Step) error) error {
	const looksPerReport = 10
	for last, looks := uint64(0), 0; ; looks++ {
		if looks%looksPerReport == 0 {
			collectDrops(cmd.Context(), session)
		}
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
			if err := each(step); err != nil {
				return err
			}
			last = step.Serial
		}
		if !follow {
			return nil
		}
		time.Sleep(followInterval)
	}
}

// collectDrops has the stack read its drivers' counters, which puts new drops on the timeline.
func collectDrops(ctx context.Context, session *rdma.Session) {
	_, _ = reportIfPrompt(ctx, session) // The rest of the timeline is worth having without.
}

var eventKinds = []string{
	string(abi.EventSent), string(abi.EventReceived), string(abi.EventState), string(abi.EventNotice), string(abi.EventFault),
	string(abi.EventNote), string(abi.EventRaised), string(abi.EventFailed), string(abi.EventTrouble),
}

// eventFilter passes what matches one of each of its lists that is not empty.
type eventFilter struct{ paths, programs, kinds []string }

func (f *eventFilter) check() error {
	for i, written := range f.kinds {
		kind, known := human.Key(strings.TrimSpace(written), eventKinds)
		if !known {
			return fmt.Errorf("--kind: %q is none; %s", written, human.Advise(written, "the kinds are", eventKinds))
		}
		f.kinds[i] = kind
	}
	for _, pattern := range slices.Concat(f.paths, f.programs) {
		if _, err := path.Match(pattern, ""); err != nil {
			return fmt.Errorf("%q: %w", pattern, err)
		}
	}
	return nil
}

func (f *eventFilter) passes(e *rdma.Step) bool {
	some := func(list []string, matches func(string) bool) bool {
		return len(list) == 0 || slices.ContainsFunc(list, matches)
	}
	return some(f.kinds, func(kind string) bool { return kind == string(e.Kind) }) &&
		some(f.programs, func(pattern string) bool {
			return pattern == e.Program || e.Program != "" && matchesName(pattern, e.Program)
		}) &&
		some(f.paths, func(pattern string) bool { return isUnder(pattern, e.Path) || isUnder(pattern, e.Conn) })
}

func matchesName(pattern, name string) bool {
	matches, _ := path.Match(strings.ToLower(pattern), strings.ToLower(name)) // It has been checked.
	return matches
}

func isUnder(pattern, name string) bool {
	pattern = strings.Trim(pattern, "/")
	parts := strings.Split(name, "/")
	return name != "" && matchesName(pattern, strings.Join(parts[:min(len(parts), strings.Count(pattern, "/")+1)], "/"))
}
