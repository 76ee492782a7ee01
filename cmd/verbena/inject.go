package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/verbena-rdma/verbena/actors/rdma"
	"github.com/verbena-rdma/verbena/core/fault"
)

// injectCommand makes a command that does an action at once, to each path given.
// It prints the paths that it has acted on.
func injectCommand(use, short, example string, action *fault.Rule) *cobra.Command {
	needsPath := func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 {
			return fmt.Errorf("%s needs a path, which `verbena ps` lists", cmd.CommandPath())
		}
		return nil
	}
	return onStack(&cobra.Command{Use: use, Short: short, Example: example, Args: needsPath},
		func(cmd *cobra.Command, session *rdma.Session, targets []string) error {
			var errs []error
			for _, action.Target = range targets {
				paths, err := session.Inject(cmd.Context(), *action)
				for _, path := range paths {
					fmt.Fprintln(cmd.OutOrStdout(), path)
				}
				errs = append(errs, err)
			}
			return errors.Join(errs...)
		})
}

func killCommand() *cobra.Command {
	action := &fault.Rule{Do: fault.Kill}
	cmd := injectCommand("kill PATH...", "Kill actors of a running stack, and wait until it has recovered",
		"  verbena kill driver/roce\n  verbena kill --silent 'vb0/cm/*'", action)
	cmd.Flags().BoolVar(&action.Silent, "silent", false, "tell peers nothing")
	cmd.Flags().BoolVar(&action.Panic, "panic", false, "have the actor panic")
	return cmd
}

func raiseCommand() *cobra.Command {
	action := &fault.Rule{Do: fault.Raise}
	cmd := injectCommand("raise EVENT PATH...", "Give the programs of a running stack an asynchronous or an RDMA-CM event",
		"  verbena raise client_reregister vb0/port/1\n  verbena raise addr_change 'vb0/cm/*'", action)
	cmd.Args = func(_ *cobra.Command, args []string) error {
		if len(args) < 2 {
			return errors.New("name an event and a path, as in `verbena raise addr_change vb0`")
		}
		return action.Set("event", args[0])
	}
	inject := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error { return inject(cmd, args[1:]) }
	return cmd
}

func stopCommand() *cobra.Command {
	action := &fault.Rule{Do: fault.Stop}
	cmd := injectCommand("stop PROGRAM...", "Stop programs of a running stack for a time", "  verbena stop --for 2s program/rping", action)
	cmd.Flags().Var(timeFlag(&action.For, 0), "for", "let it go on after this `time`")
	return cmd
}

func unplugCommand() *cobra.Command {
	action := &fault.Rule{Do: fault.Unplug}
	cmd := injectCommand("unplug DEVICE...", "Remove a device from a running stack", "  verbena unplug vb1", action)
	cmd.Flags().BoolVar(&action.Silent, "silent", false, "tell peers nothing")
	cmd.Flags().Var(timeFlag(&action.For, 0), "for", "plug it in again after this `time`")
	return cmd
}

func replugCommand() *cobra.Command {
	return injectCommand("replug DEVICE...", "Bring back a device that was unplugged, or has failed", "  verbena replug vb1", &fault.Rule{Do: fault.Replug})
}

func linkCommand() *cobra.Command {
	action := &fault.Rule{Do: fault.Down}
	down := injectCommand("down PORT...", "Take a port's link down", "  verbena link down --for 200ms vb0/port/1", action)
	down.Flags().Var(timeFlag(&action.For, 0), "for", "bring it up again after this `time`")
	return group("link", "Change the ports of a running stack", down,
		injectCommand("up PORT...", "Bring a port's link up again", "  verbena link up vb0/port/1", &fault.Rule{Do: fault.Up}),
		injectCommand("move-gid PORT...", "Remove a port's address, and add it again at another GID index",
			"  verbena link move-gid vb0/port/1", &fault.Rule{Do: fault.MoveGID}))
}

// group makes a command that only holds others. Cobra's own answer to a wrong
// word is the help and success, which a script would take for done.
func group(use, short string, members ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{
		Use:   use,
		Short: short,
		RunE: func(cmd *cobra.Command, _ []string) error {
			var names string
			for _, member := range members {
				names += ", " + member.Name()
			}
			return fmt.Errorf("follow `%s` with one of %s", cmd.CommandPath(), names[len(", "):])
		},
	}
	cmd.AddCommand(members...)
	return cmd
}
