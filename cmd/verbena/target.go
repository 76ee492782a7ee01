package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/verbena-rdma/verbena/actors/launch"
	"github.com/verbena-rdma/verbena/actors/preload"
)

// target is what is to be run, and what it sees.
type target struct {
	args           []string
	server, device string
}

func (t *target) addFlags(cmd *cobra.Command) {
	cmd.Flags().StringVar(&t.server, "server", "", "a shell `command` to start first, wait for until it listens, and end afterwards")
	cmd.Flags().StringVar(&t.device, "device", "", "show the program only the device of this `name`")
	cmd.Flags().SetInterspersed(false)
}

// take checks the flags, and takes the command.
func (t *target) take(cmd *cobra.Command, args []string) error {
	t.args = args
	switch {
	case len(args) == 0:
		return fmt.Errorf("nothing to run; try `%s -- ibv_devinfo`", cmd.CommandPath())
	case t.device == "" && cmd.Flags().Changed("device"):
		return errors.New("--device: the name is empty")
	case strings.TrimSpace(t.server) == "" && cmd.Flags().Changed("server"):
		return errors.New("--server: the command is empty")
	}
	return nil
}

// warn says so if the program will not see the devices.
func (t *target) warn() {
	if path, err := launch.Find(t.args[0]); err == nil {
		if obstacle := preload.Obstacle(path); obstacle != nil {
			report(fmt.Errorf("warning: %w", obstacle))
		}
	}
}
