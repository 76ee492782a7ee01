// Command verbena runs RDMA programs on a stack in user space, and inspects it.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/verbena-rdma/verbena/actors/rdma"
	"github.com/verbena-rdma/verbena/actors/stack"
	"github.com/verbena-rdma/verbena/conf"
	"github.com/verbena-rdma/verbena/core/abi"
	_ "github.com/verbena-rdma/verbena/drivers/builtin"
)

// exitStatus is an error that chooses the exit status, and has been reported.
type exitStatus int

func (s exitStatus) Error() string { return fmt.Sprint("exit status ", int(s)) }

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "verbena",
		Short:         "RDMA in user space: no card, no root, no kernel module",
		Version:       fullVersion(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetVersionTemplate("verbena {{.Version}}\n")
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see `%s --help`", err, cmd.CommandPath())
	})
	root.AddCommand(runCommand(), exploreCommand(), checkCommand(), pingCommand(), psCommand(), countersCommand(), tablesCommand(), eventsCommand(), driversCommand(), versionCommand())
	root.AddCommand(killCommand(), stopCommand(), raiseCommand(), linkCommand(), unplugCommand(), replugCommand(), faultCommand())
	root.AddCommand(upCommand(), waitCommand(), reloadCommand(), certsCommand())
	root.AddCommand(topCommand(), sysfsCommand(), doctorCommand(), initCommand(), manualCommand())
	return root
}

func main() {
	cmd, err := rootCommand().ExecuteC()
	if status, ok := errors.AsType[exitStatus](err); ok {
		os.Exit(int(status))
	}
	if err != nil {
		report(err)
		if path := cmd.CommandPath(); path == "verbena run" || path == "verbena explore" {
			os.Exit(int(ownFailure))
		}
		os.Exit(1)
	}
}

// report prints an error, or several that are joined, one to a line.
func report(err error) {
	for line := range strings.Lines(err.Error()) {
		fmt.Fprintln(os.Stderr, "verbena:", strings.TrimSuffix(line, "\n"))
	}
}

// stackFlags say which stack a command uses.
type stackFlags struct {
	config, node, socket, logLevel, logFormat, metrics, pcap, seed, timeScale string
	private, pin                                                              bool
	sanitize                                                                  sanitizeFlags
}

func (f *stackFlags) addConfig(cmd *cobra.Command) {
	cmd.Flags().StringVarP(&f.config, "config", "c", "", "configuration `file` (default: devices vb0 and vb1 on the local wire)")
}

func (f *stackFlags) addSocket(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.socket, "socket", "", "`path` of a running stack's socket (default $"+abi.SocketEnv+")")
}

// addAll is for a command that starts a stack unless it can join one.
func (f *stackFlags) addAll(cmd *cobra.Command) {
	f.addOwnStack(cmd)
	f.addSocket(cmd)
	for _, needsOwnStack := range []string{"config", "node", "log-level", "log-format", "metrics", "pcap", "seed", "time-scale", "pin"} {
		cmd.MarkFlagsMutuallyExclusive(needsOwnStack, "socket")
	}
}

// addOwnStack adds the flags that describe a new stack.
func (f *stackFlags) addOwnStack(cmd *cobra.Command) {
	f.addConfig(cmd)
	cmd.Flags().StringVar(&f.node, "node", "", "`name` of this host among the configuration's nodes (default: the host's own)")
	cmd.Flags().StringVar(&f.logLevel, "log-level", "", "`level` of the log on standard error: debug, info, warn or error")
	cmd.Flags().StringVar(&f.logFormat, "log-format", "", "`format` of the log: console or json")
	cmd.Flags().StringVar(&f.metrics, "metrics", "", "serve Prometheus metrics at this `address`, such as 127.0.0.1:9791")
	cmd.Flags().StringVar(&f.pcap, "pcap", "", "record every packet in this pcap `file`")
	cmd.Flags().StringVar(&f.seed, "seed", "", "the `number` that decides what rules leave to chance (default: a new one)")
	cmd.Flags().StringVar(&f.timeScale, "time-scale", "", "multiply every protocol timer by this `factor`, such as 0.01")
	cmd.Flags().BoolVar(&f.pin, "pin", false, "have a region keep its pages, as on a card; transfers are faster, and registering is slower")
}

func (f *stackFlags) options() (o stack.Options, err error) {
	o.Config = conf.Default()
	if f.config != "" {
		o.Config, err = conf.Load(f.config)
		if err != nil {
			return o, err
		}
	}
	o.Config.Pin = o.Config.Pin || f.pin
	o.Capture, o.Node, o.Reread = f.pcap, f.node, f.reread
	o.Sanitize, err = f.sanitize.options()
	if err != nil {
		return o, err
	}
	if f.seed != "" {
		seed, err := strconv.ParseUint(f.seed, 10, 63)
		o.Config.Seed = &seed
		if err != nil {
			return o, fmt.Errorf("--seed: %q is not a whole number below 2^63", f.seed)
		}
	}
	if f.timeScale != "" {
		o.Config.TimeScale, _ = strconv.ParseFloat(f.timeScale, 64)
		if _, err := o.Config.Resolved(); err != nil || o.Config.TimeScale == 0 {
			return o, fmt.Errorf("--time-scale: %q is not a number from 0.000001 to 1000", f.timeScale)
		}
	}
	return o, f.overrideWatching(o.Config)
}

// overrideWatching applies the flags that stand for keys of [log] and [metrics].
// Package conf judges them, and each is named after its key.
func (f *stackFlags) overrideWatching(c *conf.Config) error {
	wanted := conf.Config{
		Log:     conf.Log{Level: cmp.Or(conf.LogLevel(f.logLevel), c.Log.Level), Format: cmp.Or(conf.LogFormat(f.logFormat), c.Log.Format)},
		Metrics: conf.Metrics{Address: cmp.Or(f.metrics, c.Metrics.Address)},
	}
	resolved, err := wanted.Resolved()
	if mistake, ok := errors.AsType[*conf.Error](err); ok {
		flag := strings.Replace(strings.TrimSuffix(mistake.Key, ": address"), ": ", "-", 1)
		return fmt.Errorf("--%s: %s; %s", flag, mistake.Problem, mistake.Remedy)
	}
	c.Log, c.Metrics = resolved.Log, resolved.Metrics
	return nil
}

// joins reports whether a running stack is named. A flag that only a new stack
// can honour wins over the variable.
func (f *stackFlags) joins() bool {
	return f.socket != "" || *f == (stackFlags{}) && os.Getenv(abi.SocketEnv) != ""
}

// open joins the stack that is named, or starts one.
func (f *stackFlags) open(ctx context.Context) (*rdma.Session, error) {
	if f.joins() {
		return f.join(ctx)
	}
	options, err := f.options()
	if err != nil {
		return nil, err
	}
	defer collectSooner()
	return rdma.Start(ctx, options)
}

// join joins the stack that is named, or else that of `verbena up`.
func (f *stackFlags) join(ctx context.Context) (*rdma.Session, error) {
	socket, err := f.serviceSocket()
	if err != nil {
		return nil, err
	}
	session, err := rdma.Join(ctx, socket)
	if errors.Is(err, rdma.ErrNoStack) {
		err = fmt.Errorf("%w; use this under `verbena run`, start one with `verbena up`, or give a running stack's --socket", err)
	}
	return session, err
}

// closeInto closes a session. A failure, such as an incomplete capture, becomes the command's.
func closeInto(outcome *error, session *rdma.Session) {
	err := session.Close()
	switch status, ended := errors.AsType[exitStatus](*outcome); {
	case err == nil:
	case !ended:
		*outcome = errors.Join(*outcome, err)
	case status == 0:
		*outcome = err
	default:
		*outcome = errors.Join(err, fmt.Errorf("the program's exit status was %d", int(status)))
	}
}

// heapFloor is never touched, but counts towards the size at which Go collects.
// Without it a small stack would do so every few dozen connections.
var heapFloor []byte //nolint:unused // Its size is its use.

// collectSooner is for a process that has started a stack. Its heap is mostly
// connections, which last, and by default Go lets as much garbage gather again.
func collectSooner() {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(50)
		heapFloor = make([]byte, 32<<20)
	}
}
