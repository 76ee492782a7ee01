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

const ruleSyntax = `Put a rule in force, and print its name. A rule is KEY=VALUE pairs, joined by commas.

The moment:
  on=cm[.MESSAGE]       a CM message, such as cm.req or cm.rtu
  on=packet[.OPCODE]    a queue pair's packet, such as packet.send_only or packet.ack
  on=verb.CALL          a call, such as verb.reg_mr, verb.accept or verb.post_send
  on=completion[.KIND]  a work completion: send, recv, flush or error
  on=event.EVENT        an RDMA-CM or asynchronous event, such as event.disconnected
  on=state.STATE        a cm_id that enters a state, such as state.established
  on=time               with after=TIME or every=TIME

Which moments match:  device, port, direction, qp, peer, service, program, length
Which matches fire:   nth=N, count=N, probability=P; by default, all

The action:
  do=drop, duplicate, reorder, corrupt, rnr, overrun or note
  do=delay,delay=TIME
  do=reject[,reason=N]
  do=fail,errno=NAME for a call, or do=fail,status=NAME for work
  do=kill, stop, raise, down, up, move_gid, unplug or replug, with target=PATH

A wrong name is answered with the list of right ones. The manual's page on faults has every key.`

func faultCommand() *cobra.Command {
	add := onStack(&cobra.Command{
		Use:   "add RULE",
		Short: "Put a rule in force, and print its name",
		Long:  ruleSyntax,
		Example: "  verbena fault add on=cm.rtu,nth=1,do=drop\n  verbena fault add on=packet,probability=0.01,do=drop\n" +
			"  verbena fault add on=verb.reg_mr,nth=2,do=fail,errno=ENOMEM\n  verbena fault add on=time,after=2s,do=down,target=vb0/port/1,for=1s",
		Args: cobra.MinimumNArgs(1),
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
