// Command bench measures Verbena beside its peers, for `make bench`. Each row
// runs right after its baseline, so that a machine whose speed drifts affects
// both alike. No figure makes it fail, but wrong data does.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"regexp"
	"slices"
	"syscall"
)

// options are the command's flags.
type options struct {
	bin, only, kernel string
	rounds            int
}

func main() {
	ctx, cancel := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := runProgram(ctx, os.Args[1:])
	if cancel(); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

// runProgram runs the benchmark, or one of the Go programs that it measures.
func runProgram(ctx context.Context, args []string) error {
	if len(args) > 0 && args[0] == loadCommand {
		return runLoad(ctx, args[1:])
	}
	var o options
	flag.IntVar(&o.rounds, "rounds", 5, "how often to measure each row")
	flag.StringVar(&o.bin, "bin", "bin", "the `directory` that holds verbena and its library")
	flag.StringVar(&o.only, "only", "", "measure only the rows whose names match this `pattern`, and their baselines")
	flag.StringVar(&o.kernel, "kernel", "", "compare only with the kernel's device rxe0, which has this `address`")
	flag.Parse()
	return run(ctx, o)
}

func run(ctx context.Context, o options) error {
	pattern, err := regexp.Compile(o.only)
	if err != nil {
		return fmt.Errorf("-only: %w", err)
	}
	here, inGuest := choose(rows, pattern), choose(kernelRows(o.kernel), pattern)
	if o.kernel != "" {
		here, inGuest = inGuest, nil
	}
	if o.rounds < 1 || len(here)+len(inGuest) == 0 {
		return fmt.Errorf("nothing to measure in %d rounds of %d rows", o.rounds, len(here)+len(inGuest))
	}
	m, err := newMachine(o.bin)
	if err != nil {
		return err
	}
	defer m.close()

	if len(here) > 0 {
		if err := m.verify(ctx, here); err != nil {
			return err
		}
		results, err := m.measure(ctx, here, o.rounds)
		if err != nil {
			return err
		}
		fmt.Printf("\n%s; rounds: %d\n\n", describeMachine(), o.rounds)
		if err := report(os.Stdout, here, results); err != nil {
			return err
		}
	}
	if len(inGuest) > 0 {
		return m.runInLinuxPeer(ctx, o)
	}
	return nil
}

// choose returns, in order, the rows that match and those that they need.
func choose(all []*row, pattern *regexp.Regexp) []*row {
	return slices.DeleteFunc(slices.Clone(all), func(candidate *row) bool {
		return !slices.ContainsFunc(all, func(r *row) bool {
			return pattern.MatchString(r.name) && (r == candidate || r.baseline == candidate)
		})
	})
}

// measure takes every row's figure in each round.
func (m *machine) measure(ctx context.Context, chosen []*row, rounds int) (results, error) {
	all := results{}
	for round := range rounds {
		fmt.Fprintf(os.Stderr, "round %d of %d\n", round+1, rounds)
		for _, r := range chosen {
			// Another row takes this one's figure just before its own.
			isBaseline := slices.ContainsFunc(chosen, func(other *row) bool { return other.baseline == r })
			if isBaseline && !slices.Contains(chosen, r.baseline) || r.slow && round%slowRounds != 0 {
				continue
			}
			pair := []*row{r}
			if slices.Contains(chosen, r.baseline) {
				pair = []*row{r.baseline, r}
			}
			var figures []float64
			for _, each := range pair {
				figure, err := each.measure(ctx, m, each.setup)
				if err != nil {
					return nil, fmt.Errorf("%s: %w", each.name, err)
				}
				figures, all.of(each).figures = append(figures, figure), append(all.of(each).figures, figure)
			}
			if len(pair) == 2 {
				all.of(r).ratios = append(all.of(r).ratios, figures[1]/figures[0])
			}
		}
	}
	return all, nil
}
