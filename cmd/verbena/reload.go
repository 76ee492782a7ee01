package main

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/verbena-rdma/verbena/actors/rdma"
	"github.com/verbena-rdma/verbena/conf"
)

func reloadCommand() *cobra.Command {
	return onStack(&cobra.Command{
		Use:   "reload",
		Short: "Have a running stack read its file again, and apply the difference",
		Long: `Have a running stack read its file again, and apply the difference in devices,
ports, drivers, rules, nodes and log level. A driver whose binary has been
replaced is upgraded. Other connections live on, and a mistake changes nothing.

SIGHUP does the same to verbena up, but reports only to its log.`,
		Args: cobra.NoArgs,
	}, func(cmd *cobra.Command, session *rdma.Session, _ []string) error {
		changes, err := session.Reload(cmd.Context())
		if err == nil && len(changes) == 0 {
			changes = []string{"nothing to change"}
		}
		for _, change := range changes {
			fmt.Fprintln(cmd.OutOrStdout(), change)
		}
		return err
	})
}

// reread loads the file again. The flags still override it.
func (f *stackFlags) reread() (*conf.Config, error) {
	// An editor that is saving leaves it so, and that would mean the default devices.
	if info, err := os.Stat(f.config); err == nil && info.Size() == 0 {
		return nil, fmt.Errorf("%s is empty, or is not a file that can be read again", f.config)
	}
	again, err := f.options()
	return again.Config, err
}
