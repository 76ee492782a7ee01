package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os/signal"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"go.uber.org/zap"

	"github.com/verbena-rdma/verbena/actors/rdma"
	"github.com/verbena-rdma/verbena/actors/stack"
)

// verdict is how a check came out.
type verdict string

const (
	healthy verdict = "ok"
	// impaired means that something is slower, or that some programs cannot run.
	impaired verdict = "warn"
	broken   verdict = "fail"
)

// finding is one line of `verbena doctor`. Its JSON form is promised to users.
type finding struct {
	Check  string  `json:"check"`
	Status verdict `json:"status"`
	// Detail and Remedy are for people, and have no fixed form.
	Detail string `json:"detail"`
	Remedy string `json:"remedy,omitempty"`
}

func found(status verdict, detail, remedy string) finding {
	return finding{Status: status, Detail: detail, Remedy: remedy}
}

// examination is what one check leaves for the next.
type examination struct {
	// session is nil if no stack starts.
	session *rdma.Session
	// preloads says that the preload library can be loaded.
	preloads bool
}

func doctorCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check that this machine can run Verbena well, and say what to do if not",
		Long: `Check that this machine can run Verbena well, and say what to do if not.

Each check tries the thing itself, on a private stack, and changes nothing. The
exit status is 1 if one fails. A warning leaves it at 0.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx, stop := signal.NotifyContext(cmd.Context(), endingSignals()...)
			defer stop()
			findings := examine(ctx)
			if err := cmp.Or(ctx.Err(), printFindings(cmd.OutOrStdout(), findings, asJSON)); err != nil {
				return err
			}
			if slices.ContainsFunc(findings, func(f finding) bool { return f.Status == broken }) {
				return exitStatus(1)
			}
			return nil
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	cmd.AddCommand(peekCommand())
	return cmd
}

type checkup struct {
	name string
	run  func(context.Context) finding
}

// checks are in the order of their causes.
func (e *examination) checks() []checkup {
	return []checkup{
		{"address-space", checkAddressSpace}, {"descriptors", checkDescriptors}, {"threads", checkThreads}, {"memory-access", checkMemoryAccess},
		{"socket-buffers", checkSocketBuffers}, {"stack", e.checkStack}, {"preload-library", e.checkPreload}, {"rdma-core", e.checkRDMACore},
	}
}

func examine(ctx context.Context) (findings []finding) {
	const patience = time.Minute
	var e examination
	for _, check := range e.checks() {
		ctx, cancel := context.WithTimeout(ctx, patience)
		f := check.run(ctx)
		cancel()
		f.Check = check.name
		findings = append(findings, f)
	}
	if e.session != nil {
		e.session.Close()
	}
	return findings
}

func (e *examination) checkStack(ctx context.Context) finding {
	session, err := rdma.Start(ctx, stack.Options{Logger: zap.NewNop()})
	if err == nil {
		e.session, err = session, ping(ctx, io.Discard, session, 1, 1<<16)
	}
	if err != nil {
		return found(broken, err.Error(), "mend what fails above, then run `verbena ping --log-level debug` for the cause")
	}
	return found(healthy, "two devices connect, send, write and read", "")
}

func printFindings(w io.Writer, findings []finding, asJSON bool) error {
	if asJSON {
		encoder := json.NewEncoder(w)
		encoder.SetIndent("", "  ")
		return encoder.Encode(findings)
	}
	var text strings.Builder
	for _, f := range findings {
		fmt.Fprintf(&text, "%-4s  %-15s  %s\n", f.Status, f.Check, strings.Join(strings.Fields(f.Detail), " "))
		if f.Remedy != "" {
			fmt.Fprintf(&text, "%21s  %s\n", "remedy:", f.Remedy)
		}
	}
	_, err := io.WriteString(w, text.String())
	return err
}
