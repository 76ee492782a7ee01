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
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/verbena-rdma/verbena/actors/launch"
	"github.com/verbena-rdma/verbena/actors/rdma"
	"github.com/verbena-rdma/verbena/core/abi"
)

const ownFailure = exitStatus(launch.OwnFailure)

// serverPatience bounds the wait for a server to listen.
const serverPatience = time.Minute

func runCommand() *cobra.Command {
	var (
		flags  stackFlags
		faults trial
		what   target
		quiet  bool
	)
	cmd := &cobra.Command{
		Use:   "run [flags] -- COMMAND [ARG...]",
		Short: "Run a program with RDMA devices",
		Long: `Run a program, and whatever it starts, with Verbena's RDMA devices.

It gets a private stack that ends with it, unless --socket or VERBENA_SOCKET
names one to join; --private ignores the variable. If the program fails, a few
lines say which RDMA failures were seen, and why. The exit status is the
program's, or 125 if Verbena fails, a fault rule never fires,
--require-traffic sees none, or --sanitize has a finding.`,
		Example: "  verbena run -- ibv_devinfo\n  verbena run --server 'rping -s -a 127.0.0.2 -C 3' -- rping -c -a 127.0.0.2 -C 3",
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := what.take(cmd, args); err != nil {
				return err
			}
			return run(cmd.Context(), &flags, &faults, &what, quiet)
		},
	}
	flags.addAll(cmd)
	faults.addFlags(cmd)
	what.addFlags(cmd)
	cmd.Flags().BoolVar(&flags.private, "private", false, "start a new stack, even inside another run or with $"+abi.SocketEnv+" set")
	cmd.Flags().BoolVarP(&quiet, "quiet", "q", false, "do not say which RDMA failures were seen, if the program fails")
	flags.sanitize.add(cmd)
	cmd.Flags().BoolVar(&flags.sanitize.abort, "sanitize-abort", false, "sanitize, and abort the program at its first finding, for a debugger")
	for _, needsOwnStack := range []string{"private", "sanitize", "sanitize-suppress", "sanitize-abort"} {
		cmd.MarkFlagsMutuallyExclusive(needsOwnStack, "socket")
	}
	return cmd
}

func run(ctx context.Context, flags *stackFlags, faults *trial, what *target, quiet bool) (outcome error) {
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
	defer closeInto(&outcome, session)
	defer faults.end(ctx, session)

	env, err := launch.Environ(starting, session, what.device, os.Environ())
	// Last, since the clock of a time rule starts now.
	if err == nil {
		err = faults.begin(starting, session, flags.joins())
	}
	cancel()
	if err = orInterrupted(err, signals); err != nil {
		return err
	}
	what.warn()
	began := time.Now()
	if what.server == "" {
		err = runClient(what.args, env, signals)
	} else {
		err = runWithServer(ctx, session, what, env, signals)
	}
	if _, unstarted := errors.AsType[startFailure](err); !quiet && !unstarted && !errors.Is(err, exitStatus(0)) {
		explain(ctx, os.Stderr, session, began)
	}
	if status, ended := errors.AsType[exitStatus](err); ended {
		return faults.judge(ctx, session, status)
	}
	if failed, ok := errors.AsType[startFailure](err); ok {
		report(failed)
		return exitStatus(launch.StatusOfStart(failed.error))
	}
	return err
}

// startFailure is why a program could not be started.
type startFailure struct{ error }

// runClient returns the program's exitStatus, once it has one.
func runClient(args, env []string, signals <-chan os.Signal) error {
	program, err := launch.Start(args, env, launch.Streams{In: os.Stdin, Out: os.Stdout, Err: os.Stderr})
	if err != nil {
		return startFailure{err}
	}
	return supervise(program, signals)
}

// runWithServer is runClient, except that a server's crash comes before the client's status.
func runWithServer(ctx context.Context, session *rdma.Session, what *target, env []string, signals <-chan os.Signal) error {
	interruptible, cancel := signal.NotifyContext(ctx, endingSignals()...)
	defer cancel()
	server, err := launch.StartServer(ctx, session, what.server, env, launch.Streams{Out: os.Stdout, Err: os.Stderr})
	if err != nil {
		return fmt.Errorf("--server: %w", err)
	}
	defer server.End()

	waiting, stop := context.WithTimeout(interruptible, serverPatience)
	defer stop()
	switch err = server.AwaitListening(waiting); {
	case err == nil:
		err = runClient(what.args, env, signals)
		server.Linger(interruptible)
	case errors.Is(err, context.DeadlineExceeded):
		err = fmt.Errorf("--server: it has not listened, by RDMA-CM or TCP, in %v", serverPatience)
	default:
		cancel()
		err = orInterrupted(fmt.Errorf("--server: %w", err), signals)
	}
	if signal, crashed := server.Crashed(); crashed {
		report(fmt.Errorf("the server died of %s", unix.SignalName(signal)))
		return exitStatus(launch.KilledBy(signal))
	}
	return err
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
		return exitStatus(launch.KilledBy(s.(syscall.Signal)))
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
			return exitStatus(launch.StatusOf(program.ProcessState.Sys().(syscall.WaitStatus)))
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
