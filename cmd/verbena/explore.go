package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"al.essio.dev/pkg/shellescape"
	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/verbena-rdma/verbena/actors/explore"
	"github.com/verbena-rdma/verbena/actors/stack"
	"github.com/verbena-rdma/verbena/cmd/verbena/internal/chart"
	search "github.com/verbena-rdma/verbena/core/explore"
	"github.com/verbena-rdma/verbena/core/human"
)

func init() { explore.ServeIfHelper() }

// maxJobs bounds --jobs. Each job is at least three processes.
const maxJobs = 1024

// exploration is the flags of `verbena explore`.
type exploration struct {
	explore.Config
	stack                     stackFlags
	what                      target
	always                    trial
	only, skip                []string
	report, junitPath, charts string
}

func exploreCommand() *cobra.Command {
	var e exploration
	cmd := &cobra.Command{
		Use:   "explore [flags] -- COMMAND [ARG...]",
		Short: "Search for the faults that break a program",
		Long: `Run a command again and again, each time with other faults, and report each
crash, hang, failure and leak with a line that replays it.

The exit status is 0 with no finding, 1 with any, and 125 if there could be no search.`,
		Example: "  verbena explore -- ./my-test\n  verbena explore --server 'rping -s -a 127.0.0.2 -C 3' -- rping -c -a 127.0.0.2 -C 3",
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := cmp.Or(e.what.take(cmd, args), e.always.prepare(), e.check(cmd), e.configure()); err != nil {
				return err
			}
			return e.run(cmd.Context(), cmd.OutOrStdout())
		},
	}
	flags := cmd.Flags()
	flags.Var(timeFlag(&e.Budget, explore.DefaultBudget), "budget", "search for this `time`")
	flags.IntVar(&e.Jobs, "jobs", 0, "make this `number` of runs side by side (default: three for each processor)")
	flags.IntVar(&e.Search.Depth, "depth", explore.DefaultDepth, "put at most this `number` of faults in one run")
	flags.BoolVar(&e.Search.MustPass, "must-pass", false, "report a non-zero exit after any fault, and not only after one that the protocol repairs")
	flags.Var(timeFlag(&e.Search.Timeout, 0), "timeout", "end a run after this `time` (default: ten times a clean run, and at least 10s)")
	flags.StringSliceVar(&e.only, "only", nil, "try only these `moments` or actions, such as cm,verb.reg_mr,drop")
	flags.StringSliceVar(&e.skip, "skip", nil, "leave out these `moments` or actions")
	flags.StringVar(&e.report, "report", "", "write the findings and the coverage to this JSON `file`")
	flags.StringVar(&e.junitPath, "junit", "", "write the findings to this JUnit XML `file`")
	flags.StringVar(&e.charts, "charts", "", "draw each finding's connections in an HTML file in this `directory`")
	flags.BoolVar(&e.HostNetwork, "host-network", false, "give runs this host's network, and by default make one at a time")
	flags.Bool("private", false, "has no effect, since each run has a stack of its own")
	e.stack.addOwnStack(cmd)
	e.stack.sanitize.add(cmd)
	e.what.addFlags(cmd)
	e.always.addRuleFlags(cmd)
	flags.Lookup("fault").Usage = "a fault `rule` to have in every run; may be repeated"
	flags.Lookup("pcap").Usage = "record the packets of the first finding in this pcap `file`"
	flags.Lookup("metrics").Usage = "have replay lines serve Prometheus metrics at this `address`"
	flags.Lookup("time-scale").Usage = "multiply every protocol timer by this `factor` (default 0.01)"
	return cmd
}

func (e *exploration) check(cmd *cobra.Command) (err error) {
	switch {
	case cmd.Flags().Changed("jobs") && (e.Jobs < 1 || e.Jobs > maxJobs):
		return fmt.Errorf("--jobs: %d is not a number from 1 to %d", e.Jobs, maxJobs)
	case e.Search.Depth < 1 || e.Search.Depth > search.MaxDepth:
		return fmt.Errorf("--depth: %d is not a number from 1 to %d", e.Search.Depth, search.MaxDepth)
	}
	e.Search.Only, err = search.ParseSelection(e.only)
	if err != nil {
		return fmt.Errorf("--only: %w", err)
	}
	e.Search.Skip, err = search.ParseSelection(e.skip)
	if err != nil {
		return fmt.Errorf("--skip: %w", err)
	}
	return nil
}

func (e *exploration) configure() error {
	options, err := e.stack.options()
	if err != nil {
		return err
	}
	config := options.Config
	if e.stack.timeScale == "" && cmp.Or(config.TimeScale, 1) == 1 {
		config.TimeScale = explore.DefaultTimeScale
	}
	config.Faults = append(config.Faults, e.always.rules...)
	e.stack.timeScale = strconv.FormatFloat(config.TimeScale, 'f', -1, 64)
	if config.Seed == nil {
		config.Seed = new(uint64(rand.Uint32()))
		if len(config.Faults) > 0 {
			e.stack.seed = fmt.Sprint(*config.Seed)
		}
	}
	if e.stack.logLevel != "" {
		e.Log = os.Stderr
	}
	e.Command = explore.Command{Args: e.what.args, Server: e.what.server, Device: e.what.device, Config: config, Node: options.Node, Capture: options.Capture}
	if options.Sanitize != nil {
		e.Command.Sanitize = &stack.Sanitize{Suppressions: options.Sanitize.Suppressions}
	}
	e.Replay, e.RequireTraffic = e.replay, e.always.requireTraffic
	return nil
}

// replay returns the `verbena run` that makes one of the search's runs.
func (e *exploration) replay(faults search.Schedule) string {
	words := []string{"verbena", "run"}
	add := func(flag string, values ...string) {
		for _, value := range values {
			if value != "" {
				words = append(words, flag, value)
			}
		}
	}
	if e.Command.Sanitize != nil {
		words = append(words, "--sanitize")
	}
	if e.stack.pin {
		words = append(words, "--pin")
	}
	add("--sanitize-suppress", e.stack.sanitize.suppressions)
	add("--config", e.stack.config)
	add("--node", e.stack.node)
	add("--metrics", e.stack.metrics)
	add("--seed", e.stack.seed)
	add("--time-scale", e.stack.timeScale)
	add("--device", e.what.device)
	add("--fault", slices.Concat(e.always.texts, faults.Texts())...)
	add("--server", e.what.server)
	return shellLine(slices.Concat(words, []string{"--"}, e.what.args))
}

// shellLine returns words as one line for a POSIX shell, with nothing in it that could control a terminal.
func shellLine(words []string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		if quoted[i] = shellescape.Quote(word); human.Printable(word) == word {
			continue
		}
		var escaped strings.Builder
		for _, b := range []byte(word) {
			if b == '\n' {
				escaped.WriteString(`\n`)
			} else if b < ' ' || b > '~' || b == '\\' || b == '%' || b == '-' && escaped.Len() == 0 {
				fmt.Fprintf(&escaped, `\%03o`, b)
			} else {
				escaped.WriteByte(b)
			}
		}
		quoted[i] = `"$(printf ` + shellescape.Quote(escaped.String()) + `)"`
	}
	return strings.Join(quoted, " ")
}

func (e *exploration) run(ctx context.Context, out io.Writer) error {
	// A path that cannot be written is better found now than after the search.
	reportFile, err := createFor("--report", e.report)
	if err != nil {
		return err
	}
	junitFile, err := createFor("--junit", e.junitPath)
	if err != nil {
		return err
	}
	if e.charts != "" {
		if err := os.MkdirAll(e.charts, 0o777); err != nil {
			return fmt.Errorf("--charts: %w", err)
		}
	}
	e.what.warn()
	ctx, cancel := signal.NotifyContext(ctx, endingSignals()...)
	defer cancel()
	if _, err := unix.IoctlGetTermios(int(os.Stderr.Fd()), unix.TCGETS); err == nil {
		e.Progress = showProgress
	}
	found, err := explore.Run(ctx, e.Config)
	if e.Progress != nil {
		fmt.Fprint(os.Stderr, clearLine)
	}
	if err == nil && found.Coverage.Moments+len(found.Findings) == 0 {
		err = errors.New("interrupted before the search had begun")
	}
	if err != nil {
		found.Stop, found.Error = explore.Failed, err.Error()
	}
	written := errors.Join(writeTo(reportFile, func(w io.Writer) error {
		encoder := json.NewEncoder(w)
		encoder.SetIndent("", "  ")
		encoder.SetEscapeHTML(false)
		return encoder.Encode(found)
	}), writeTo(junitFile, found.WriteJUnit))

	for i, finding := range found.Findings {
		fmt.Fprintln(out, finding.Text())
		written = errors.Join(written, e.drawChart(i+1, &finding))
	}
	if found.Coverage.Moments > 0 {
		fmt.Fprint(out, found.Summary())
	}
	if err = errors.Join(advise(err, found), written); err == nil && len(found.Findings) > 0 {
		return exitStatus(1)
	}
	return err
}

func (e *exploration) drawChart(number int, f *explore.Finding) error {
	if e.charts == "" {
		return nil
	}
	file, err := createFor("--charts", filepath.Join(e.charts, fmt.Sprintf("%d-%s.html", number, f.Kind)))
	return cmp.Or(err, writeTo(file, func(w io.Writer) error { return chart.Write(w, fmt.Sprint(f.Kind, ": ", f.Summary), f.Steps) }))
}

// advise adds to the error of a command that does not pass by itself what it left, and what may help.
func advise(err error, found *explore.Report) error {
	broken, ok := errors.AsType[*search.BrokenError](err)
	if !ok {
		return err
	}
	evidence := explore.EvidenceOf(broken.Outcome)
	evidence.Timeline = nil
	advice := "it must pass before it can be explored"
	if broken.Flaky && found.Jobs > 1 {
		advice += "; if its runs share a file, try --jobs 1"
	} else if found.OwnNetwork {
		advice += "; if it passes under `verbena run`, try --host-network or --time-scale 1"
	}
	return fmt.Errorf("%w\n%s%s", err, evidence.Text(), advice)
}

func createFor(flag, path string) (file *os.File, err error) {
	if path != "" {
		if file, err = os.Create(path); err != nil {
			return nil, fmt.Errorf("%s: %w", flag, err)
		}
	}
	return file, nil
}

func writeTo(file *os.File, write func(io.Writer) error) error {
	if file == nil {
		return nil
	}
	return errors.Join(write(file), file.Close())
}

const clearLine = "\r\x1b[K"

func showProgress(p explore.Progress) {
	c := &p.Coverage
	line := fmt.Sprintf("%s, %d of %d moments, %s, ", human.Count(p.Runs, "run"),
		c.MomentsTried+c.RecoveryMomentsTried, c.Moments+c.RecoveryMoments, human.Count(p.Findings, "finding"))
	switch {
	case p.Learning:
		line = "running the command with no fault"
	case p.Left < 0:
		line += "confirming"
	default:
		line += fmt.Sprint(p.Left.Round(time.Second), " left")
	}
	fmt.Fprint(os.Stderr, clearLine, line)
}
