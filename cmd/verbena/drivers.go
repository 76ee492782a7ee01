package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/signal"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"
	"go.uber.org/zap"

	"github.com/verbena-rdma/verbena/conf"
	"github.com/verbena-rdma/verbena/plugins"
	"github.com/verbena-rdma/verbena/plugins/host"
)

// driverRow is one line of `verbena drivers`. Its JSON form is promised to users.
type driverRow struct {
	Name string `json:"name"`
	// Path is empty for a driver that is built in.
	Path         string   `json:"path,omitempty"`
	Version      string   `json:"version,omitempty"`
	Capabilities []string `json:"capabilities,omitempty"`
	Error        string   `json:"error,omitempty"`
}

func driversCommand() *cobra.Command {
	var (
		flags  stackFlags
		asJSON bool
	)
	cmd := &cobra.Command{
		Use:   "drivers [-c FILE]",
		Short: "List the drivers, with their versions and capabilities",
		Long:  "List the built-in drivers and those that FILE names. Each is run briefly, and asked.",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			options, err := flags.options()
			if err != nil {
				return err
			}
			ctx, stop := signal.NotifyContext(cmd.Context(), endingSignals()...)
			defer stop()
			var (
				rows []driverRow
				errs []error
			)
			programs := programsOf(options.Config)
			for _, name := range slices.Sorted(maps.Keys(programs)) {
				row, err := identify(ctx, programs[name])
				rows, errs = append(rows, row), append(errs, err)
			}
			return errors.Join(append(errs, printDrivers(cmd.OutOrStdout(), rows, asJSON))...)
		},
	}
	flags.addConfig(cmd)
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	cmd.AddCommand(driverTestCommand())
	return cmd
}

// programsOf returns the drivers that a configuration's devices can name.
func programsOf(config *conf.Config) map[string]host.Program {
	programs := map[string]host.Program{}
	for _, name := range plugins.Registered() {
		programs[name] = host.Program{Name: name}
	}
	for name, own := range config.Drivers {
		if own.Path != "" {
			programs[name] = host.Program{Name: name, Path: own.Path, Args: own.Args, SHA256: own.SHA256}
		}
	}
	return programs
}

func identify(ctx context.Context, program host.Program) (row driverRow, err error) {
	row = driverRow{Name: program.Name, Path: program.Path}
	defer func() {
		if err != nil {
			row.Error = err.Error()
		}
	}()
	dir, err := host.MakeSocketDir()
	if err != nil {
		return row, err
	}
	defer os.RemoveAll(dir) //nolint:errcheck // It says nothing of the driver.
	process, err := host.Launch(host.Options{Program: program, SocketDir: dir, Log: zap.NewNop(), Abort: ctx.Done()})
	if err != nil {
		return row, err
	}
	defer process.Stop()
	identity := process.Identity()
	row.Version, row.Capabilities = identity.Version, append([]string{"mads"}, identity.Capabilities...)
	if program.Path == "" {
		row.Version = cmp.Or(version, row.Version)
	}
	return row, nil
}

func printDrivers(w io.Writer, rows []driverRow, asJSON bool) error {
	if asJSON {
		encoder := json.NewEncoder(w)
		encoder.SetIndent("", "  ")
		return encoder.Encode(rows)
	}
	columns := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(columns, "NAME\tVERSION\tCAPABILITIES\tPATH")
	for _, r := range rows {
		fmt.Fprintf(columns, "%s\t%s\t%s\t%s\n", r.Name, cmp.Or(r.Version, "-"), cmp.Or(strings.Join(r.Capabilities, ","), "-"), cmp.Or(r.Path, "built in"))
	}
	return columns.Flush()
}
