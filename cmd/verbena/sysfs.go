package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/verbena-rdma/verbena/actors/rdma"
)

func sysfsCommand() *cobra.Command {
	return onStack(&cobra.Command{
		Use:   "sysfs",
		Short: "Print the directory that stands in for /sys, and keep its counters up to date",
		Long: `Print the directory that has a running stack's part of /sys, for a program that
the preload library cannot reach. From then on, until the stack ends, the ports'
counters in it are written every second.`,
		Example: `  prometheus-node-exporter --path.sysfs "$(verbena sysfs)"`,
		Args:    cobra.NoArgs,
	}, func(cmd *cobra.Command, session *rdma.Session, _ []string) error {
		dir, err := session.Sysfs(cmd.Context())
		if err == nil {
			_, err = fmt.Fprintln(cmd.OutOrStdout(), dir)
		}
		return err
	})
}
