package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/verbena-rdma/verbena/actors/rdma"
	"github.com/verbena-rdma/verbena/core/abi"
)

// The statuses of env and timeout, for the same cases.
const (
	ownFailure    exitStatus = 125
	notExecutable exitStatus = 126
	notFound      exitStatus = 127
	killedBase    exitStatus = 128
)

func runCommand() *cobra.Command {
	var (
		flags  stackFlags
		faults trial
		device string
	)
	cmd := &cobra.Command{
		Use:   "run [flags] -- COMMAND [ARG...]",
		Short: "Run a program with RDMA devices",
		Long: `Run a program, and whatever it starts, with Verbena's RDMA devices.

It gets a private stack that ends with it, unless --socket or VERBENA_SOCKET
names one to join; --private ignores the variable. The exit status is the
program's, or 125 if Verbena fails, a fault rule never fires, or
--require-traffic sees none.`,
		Example: "  verbena run -- ibv_devinfo",
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return errors.New("nothing to run; try `verbena run -- ibv_devinfo`")
			}
			if device == "" && cmd.Flags().Changed("device") {
				return errors.New("--device: the name is empty")
			}
			return run(cmd.Context(), &flags, &faults, device, args)
		},
	}
	flags.addAll(cmd)
	faults.addFlags(cmd)
	cmd.Flags().StringVar(&device, "device", "", "show the program only the device of this `name`")
	cmd.Flags().BoolVar(&flags.private, "private", false, "start a new stack, even inside another run or with $"+abi.SocketEnv+" set")
	cmd.MarkFlagsMutuallyExclusive("private", "socket")
	cmd.Flags().SetInterspersed(false)
	return cmd
}

func run(ctx context.Context, flags *stackFlags, faults *trial, device string, args []string) error {
	if err := faults.prepare(); err != nil {
		return err
	}
	// From here on a signal must not end this process before it has cleaned up.
	signals := make(chan os.Signal, 16)
	signal.Notify(signals, append(endingSignals(), unix.SIGQUIT, unix.SIGUSR1, unix.SIGUSR2)...)
	// Nor must a log line to a closed pipe.
	signal.Notify(make(chan os.Signal, 1), unix.SIGPIPE)

	starting, cancel := signal.NotifyContext(ctx, endingSignals()...)
	defer cancel()
	session, err := flags.open(starting)
	if err != nil {
		cancel() // It waits until a signal that ended the start has reached every channel.
		return orInterrupted(err, signals)
	}
	defer session.Close()
	defer faults.end(ctx, session)

	env, err := environ(starting, session, device)
	// Last, since the clock of a time rule starts now.
	if err == nil {
		err = faults.begin(starting, session, flags.joins())
	}
	cancel()
	if err = orInterrupted(err, signals); err != nil {
		return err
	}
	program, err := startProgram(args, env)
	if err != nil {
		return err
	}
	err = supervise(program, signals)
	if status, ended := errors.AsType[exitStatus](err); ended {
		return faults.judge(ctx, session, status)
	}
	return err
}

// environ returns the environment of a program that sees one device, or with
// no name, whatever the session does.
func environ(ctx context.Context, session *rdma.Session, device string) ([]string, error) {
	if device != "" {
		confined, err := session.Confine(ctx, device)
		if err != nil {
			return nil, fmt.Errorf("--device: %w", err)
		}
		defer confined.Close()
		session = confined
	}
	return session.Environ(ctx, os.Environ())
}

// endingSignals returns the signals that ask a command to end. One that was
// ignored from the start, as under nohup, stays so, and a program inherits that.
func endingSignals() []os.Signal {
	return append(slices.DeleteFunc([]os.Signal{unix.SIGHUP, unix.SIGINT}, signal.Ignored), unix.SIGTERM)
}

// orInterrupted returns the status for a signal that came before the program
// could take it, if one did.
func orInterrupted(err error, signals <-chan os.Signal) error {
	select {
	case s := <-signals:
		return killedBase + exitStatus(s.(syscall.Signal))
	default:
		return err
	}
}

// supervise passes on signals until the program ends, and returns its status.
func supervise(program *exec.Cmd, signals <-chan os.Signal) error {
	ended := make(chan error, 1)
	go func() { ended <- program.Wait() }()
	for {
		select {
		case s := <-signals:
			if !fromTerminal(s, program.Process.Pid) {
				_ = program.Process.Signal(s) // It may just have ended.
			}
		case err := <-ended:
			if program.ProcessState == nil {
				return err
			}
			status := program.ProcessState.Sys().(syscall.WaitStatus)
			if status.Signaled() {
				return killedBase + exitStatus(status.Signal())
			}
			return exitStatus(status.ExitStatus())
		}
	}
}

// fromTerminal reports whether s is most likely a key that was pressed. The
// terminal has then sent it to the program too, and a second Ctrl-C means
// "stop at once" to many.
func fromTerminal(s os.Signal, pid int) bool {
	if s != unix.SIGINT && s != unix.SIGQUIT {
		return false
	}
	tty, err := os.Open("/dev/tty")
	if err != nil {
		return false
	}
	defer tty.Close()
	foreground, err := unix.IoctlGetInt(int(tty.Fd()), unix.TIOCGPGRP)
	group, _ := unix.Getpgid(pid)
	return err == nil && foreground == group && group == unix.Getpgrp()
}
