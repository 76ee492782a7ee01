package main

import (
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/verbena-rdma/verbena/actors/stack"
)

// maxSuppressionBytes bounds a suppression file, as a configuration is.
const maxSuppressionBytes = 1 << 20

// sanitizeFlags turn the sanitizer on. Any one of them does.
type sanitizeFlags struct {
	on, abort    bool
	suppressions string
}

func (f *sanitizeFlags) add(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&f.on, "sanitize", false, "report the verbs mistakes that would fail on a card")
	cmd.Flags().StringVar(&f.suppressions, "sanitize-suppress", "", "sanitize, but leave out the reports that this `file` names")
}

// options returns nil if the sanitizer is off.
func (f *sanitizeFlags) options() (*stack.Sanitize, error) {
	if *f == (sanitizeFlags{}) {
		return nil, nil
	}
	wanted := &stack.Sanitize{Abort: f.abort, Output: os.Stderr}
	if f.suppressions == "" {
		return wanted, nil
	}
	file, err := os.Open(f.suppressions)
	if err != nil {
		return nil, fmt.Errorf("--sanitize-suppress: %w", err)
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, maxSuppressionBytes+1))
	if len(text) > maxSuppressionBytes {
		err = fmt.Errorf("%s is over 1 MiB", f.suppressions)
	}
	if err != nil {
		return nil, fmt.Errorf("--sanitize-suppress: %w", err)
	}
	wanted.Suppressions = string(text)
	return wanted, nil
}
