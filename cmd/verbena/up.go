package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/verbena-rdma/verbena/actors/stack"
	"github.com/verbena-rdma/verbena/core/abi"
)

func upCommand() *cobra.Command {
	var flags stackFlags
	cmd := &cobra.Command{
		Use:   "up [flags]",
		Short: "Run a stack as a service, until SIGTERM or SIGINT",
		Long: `Run a stack in the foreground, for any number of programs to join.

Once they can, it prints its socket and tells systemd. On SIGHUP it reloads its
file. On SIGTERM or SIGINT it disconnects its peers and exits with 0. If the
stack fails, it exits with 1.`,
		Example: "  verbena up -c verbena.toml &\n  export VERBENA_SOCKET=$(verbena wait)\n  verbena run -- ibv_devinfo",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return up(cmd.Context(), &flags, cmd.OutOrStdout()) },
	}
	flags.addOwnStack(cmd)
	cmd.Flags().StringVar(&flags.socket, "socket", "", "`path` to listen at (default $"+abi.SocketEnv+", or verbena.sock in $XDG_RUNTIME_DIR)")
	return cmd
}

func up(ctx context.Context, flags *stackFlags, out io.Writer) error {
	ending, stop := signal.NotifyContext(ctx, unix.SIGINT, unix.SIGTERM)
	defer stop()
	hangUps := make(chan os.Signal, 1)
	signal.Notify(hangUps, unix.SIGHUP)
	// A log whose reader has gone must not end the stack.
	signal.Notify(make(chan os.Signal, 1), unix.SIGPIPE)
	manager := findServiceManager()

	options, err := flags.options()
	if err != nil {
		return err
	}
	options.Socket, err = flags.serviceSocket()
	if err != nil {
		return err
	}
	running, err := stack.Start(ending, options)
	if err != nil && ending.Err() != nil {
		return nil
	} else if err != nil {
		return err
	}
	collectSooner()
	// A full pipe must not keep the stack from ending.
	go func() {
		fmt.Fprintln(out, "ready at", running.Socket())
		manager.ready("ready at " + running.Socket())
		reloadOn(ending, hangUps, running, manager)
	}()

	select {
	case <-ending.Done():
		manager.stopping()
		return running.Close()
	case <-running.Done():
		return errors.Join(errors.New("the stack has been killed, or has failed"), running.Close())
	}
}

// reloadOn reloads at each signal, until ctx ends. The stack logs the outcome.
func reloadOn(ctx context.Context, signals <-chan os.Signal, running *stack.Stack, manager serviceManager) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-signals:
		}
		manager.reloading()
		switch _, err := running.Reload(ctx, nil); {
		case ctx.Err() != nil:
		case err != nil:
			manager.ready("the reload has failed: " + err.Error())
		default:
			manager.ready("ready at " + running.Socket())
		}
	}
}

// serviceSocket returns the socket that is named, or else the default one.
func (f *stackFlags) serviceSocket() (string, error) {
	if named := cmp.Or(f.socket, os.Getenv(abi.SocketEnv)); named != "" {
		return named, nil
	}
	return stack.DefaultSocket()
}
