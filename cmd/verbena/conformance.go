package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/verbena-rdma/verbena/actors/stack"
	"github.com/verbena-rdma/verbena/conf"
	"github.com/verbena-rdma/verbena/plugins"
	"github.com/verbena-rdma/verbena/plugins/conformance"
	"github.com/verbena-rdma/verbena/plugins/host"
)

func driverTestCommand() *cobra.Command {
	var (
		flags   stackFlags
		subject conformance.Subject
		only    string
	)
	cmd := &cobra.Command{
		Use:   "test [flags] PATH|NAME [-- ARG...]",
		Short: "Run the conformance suite on a driver",
		Long: `Check that a driver keeps the promises of the driver interface.

The driver is the program at PATH, or the one that is built in or that FILE calls
NAME. It is given its devices in FILE or, with no FILE, two on loopback addresses.`,
		Example: "  verbena drivers test ./mine\n  verbena drivers test --options 'wire = \"udp\"' roce",
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 || len(args) > 1 && cmd.ArgsLenAtDash() != 1 {
				return errors.New("name one driver, and put its arguments after --; try `verbena drivers test roce`")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			checks, err := checksMatching(only)
			if err != nil {
				return err
			}
			options, err := flags.options()
			if err != nil {
				return err
			}
			program := findDriver(options.Config, args[0])
			if len(args) > 1 {
				program.Args = args[1:]
			}
			if flags.config != "" {
				subject.Devices, err = stack.Specs(options.Config, program.Name)
				if err != nil {
					return err
				} else if len(subject.Devices) == 0 {
					return fmt.Errorf("%s has no device whose driver is %s", flags.config, args[0])
				}
			}
			ctx, stop := signal.NotifyContext(cmd.Context(), endingSignals()...)
			defer stop()
			// One that cannot start would only fail every check alike.
			row, err := identify(ctx, program)
			if mistake, ok := errors.AsType[*plugins.SpecError](err); ok && flags.config == "" {
				return errors.New(mistake.Problem)
			} else if err != nil {
				return err
			}
			fmt.Fprintf(cmd.OutOrStdout(), "%s %s: %s\n", args[0], row.Version, strings.Join(row.Capabilities, ", "))
			subject.CrashIsFatal = options.Config.Drivers[program.Name].OnCrash == conf.CrashFatal
			subject.Name, subject.Path, subject.Args = program.Name, program.Path, program.Args
			return runChecks(ctx, cmd.OutOrStdout(), subject, slices.Contains(row.Capabilities, "verbs"), checks)
		},
	}
	cmd.Flags().StringVarP(&flags.config, "config", "c", "", "configuration `file` that has the driver's devices")
	cmd.Flags().StringVar((*string)(&subject.Options), "options", "", "the options of the default devices, in `TOML`")
	cmd.Flags().StringVar(&only, "run", "", "run only the checks whose names match this `regexp`")
	cmd.Flags().Var(timeFlag(&subject.Patience, 10*time.Second), "patience", "how long each wait for the driver may be")
	cmd.MarkFlagsMutuallyExclusive("config", "options")
	return cmd
}

func checksMatching(pattern string) ([]conformance.Check, error) {
	wanted, err := regexp.Compile(pattern)
	if err != nil {
		return nil, fmt.Errorf("--run: %w", err)
	}
	checks := slices.DeleteFunc(slices.Collect(conformance.Checks()), func(c conformance.Check) bool { return !wanted.MatchString(c.Name) })
	if len(checks) == 0 {
		return nil, fmt.Errorf("--run: %q matches no check; their names are like mad/delivery", pattern)
	}
	return checks, nil
}

// findDriver takes an argument for a driver's name if there is such a driver,
// and otherwise for a path, which may be one that the configuration has too.
func findDriver(config *conf.Config, arg string) host.Program {
	programs := programsOf(config)
	if program, ok := programs[arg]; ok {
		return program
	}
	if given, err := os.Stat(arg); err == nil {
		for _, name := range slices.Sorted(maps.Keys(programs)) {
			if named, err := os.Stat(programs[name].Path); err == nil && os.SameFile(given, named) {
				return programs[name]
			}
		}
	}
	if !strings.Contains(arg, "/") {
		arg = "./" + arg // Not one in $PATH.
	}
	return host.Program{Name: filepath.Base(arg), Path: arg}
}

func runChecks(ctx context.Context, w io.Writer, subject conformance.Subject, hasVerbs bool, checks []conformance.Check) error {
	var passed, failed int
	for _, check := range checks {
		// Starting the driver only to learn that again would be most of the time.
		err := fmt.Errorf("%w queue pairs", conformance.ErrNotApplicable)
		if hasVerbs || !check.NeedsVerbs {
			err = check.Run(ctx, subject)
		}
		switch {
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case err == nil:
			passed++
			fmt.Fprintf(w, "ok    %s\n", check.Name)
		case errors.Is(err, conformance.ErrNotApplicable):
			fmt.Fprintf(w, "n/a   %s: %v\n", check.Name, err)
		default:
			failed++
			fmt.Fprintf(w, "FAIL  %s: %s\n      %s\n", check.Name, check.Promise, strings.ReplaceAll(err.Error(), "\n", "\n      "))
		}
	}
	fmt.Fprintf(w, "%d passed, %d failed, %d not applicable\n", passed, failed, len(checks)-passed-failed)
	if failed > 0 {
		return exitStatus(1)
	}
	return nil
}
