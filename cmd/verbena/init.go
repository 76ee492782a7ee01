package main

import (
	"cmp"
	_ "embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"
)

// starter gives the default devices. A test takes the comment mark off each
// line that has no space after it, so those must be valid together.
//
//go:embed init.toml
var starter []byte

func initCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "init [FILE]",
		Short: "Write a commented configuration to start from",
		Long: `Write a commented configuration to FILE, which is verbena.toml by default and
standard output if it is -. A file that exists is never replaced.`,
		Example: "  verbena init && verbena run -c verbena.toml -- ibv_devinfo",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			path := cmp.Or(append(args, "verbena.toml")...)
			if path == "-" {
				_, err := cmd.OutOrStdout().Write(starter)
				return err
			}
			if err := writeNew(path, starter); errors.Is(err, fs.ErrExist) {
				return fmt.Errorf("%s exists; remove it, or name another file", path)
			} else if err != nil {
				return err
			}
			fmt.Fprintf(cmd.OutOrStdout(), "wrote %[1]s; edit it, then try `verbena check -c %[1]s`\n", path)
			return nil
		},
	}
}

// writeNew leaves the whole file, or none.
func writeNew(path string, content []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return err
	}
	_, err = file.Write(content)
	if err = cmp.Or(err, file.Close()); err != nil {
		return errors.Join(err, os.Remove(path))
	}
	return nil
}
