package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/verbena-rdma/verbena/actors/rdma"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/fault"
)

func faultCommand() *cobra.Command {
	add := onStack(&cobra.Command{
		Use:     "add RULE",
		Short:   "Put a rule in force, and print its name",
		Example: "  verbena fault add on=cm.rtu,nth=1,do=drop",
		Args:    cobra.MinimumNArgs(1),
	}, addFault)
	remove := onStack(&cobra.Command{Use: "rm NAME...", Short: "Take rules out of force", Args: cobra.MinimumNArgs(1)}, removeFaults)
	var asJSON bool
	list := onStack(&cobra.Command{Use: "ls", Short: "List the rules, and how often each has fired", Args: cobra.NoArgs},
		func(cmd *cobra.Command, session *rdma.Session, _ []string) error {
			return listFaults(cmd, session, asJSON)
		})
	list.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return group("fault", "Change the fault rules of a running stack", add, list, remove)
}

// onStack has a command run with a session of the stack that is named.
func onStack(cmd *cobra.Command, run func(*cobra.Command, *rdma.Session, []string) error) *cobra.Command {
	var flags stackFlags
	flags.addSocket(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		session, err := flags.join(cmd.Context())
		if err != nil {
			return err
		}
		defer session.Close()
		return run(cmd, session, args)
	}
	return cmd
}

// addFault takes the keys apart by commas or by spaces.
func addFault(cmd *cobra.Command, session *rdma.Session, args []string) error {
	rule, err := fault.Parse(strings.Join(args, ","))
	if err != nil {
		return err
	}
	name, err := session.AddFault(cmd.Context(), rule)
	if err == nil {
		fmt.Fprintln(cmd.OutOrStdout(), name)
	}
	return err
}

func removeFaults(cmd *cobra.Command, session *rdma.Session, names []string) error {
	var errs []error
	for _, name := range names {
		errs = append(errs, session.RemoveFault(cmd.Context(), name))
	}
	return errors.Join(errs...)
}

func listFaults(cmd *cobra.Command, session *rdma.Session, asJSON bool) error {
	survey, err := surveyOf(cmd, session, "")
	if err != nil {
		return err
	}
	rules := slices.DeleteFunc(survey.Rules, func(r abi.RuleReport) bool { return r.Removed })
	if asJSON {
		encoder := json.NewEncoder(cmd.OutOrStdout())
		encoder.SetIndent("", "  ")
		return encoder.Encode(rules)
	}
	columns := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
	fmt.Fprintln(columns, "NAME\tMATCHED\tFIRED\tRULE")
	for _, r := range rules {
		fmt.Fprintf(columns, "%s\t%d\t%d\t%s\n", r.Name, r.Matched, r.Fired, r.Rule)
	}
	return columns.Flush()
}
