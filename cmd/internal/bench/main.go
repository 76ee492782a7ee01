// Command bench measures stock programs under `verbena run` beside TCP on
// loopback, for `make bench`. The rows take turns, so that a machine whose
// speed drifts affects them alike. No figure makes it fail.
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

func main() {
	rounds := flag.Int("rounds", 5, "how often to measure each row")
	bin := flag.String("bin", "bin", "the `directory` that holds verbena and its library")
	only := flag.String("only", "", "measure only the rows whose names match this `pattern`, and their baselines")
	flag.Parse()
	if err := run(*bin, *only, *rounds); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(bin, only string, rounds int) error {
	pattern, err := regexp.Compile(only)
	if err != nil {
		return fmt.Errorf("-only: %w", err)
	}
	chosen := choose(rows, pattern)
	if rounds < 1 || len(chosen) == 0 {
		return fmt.Errorf("nothing to measure in %d rounds of %d rows", rounds, len(chosen))
	}
	ctx, cancel := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer cancel()
	m, err := newMachine(bin)
	if err != nil {
		return err
	}
	defer m.close()

	results := map[*row]samples{}
	for round := range rounds {
		fmt.Fprintf(os.Stderr, "round %d of %d\n", round+1, rounds)
		for _, r := range chosen {
			value, err := r.measure(ctx, m)
			if err != nil {
				return fmt.Errorf("%s: %w", r.name, err)
			}
			results[r] = append(results[r], value)
		}
	}
	fmt.Printf("\n%s; rounds: %d\n\n", describeMachine(), rounds)
	return report(os.Stdout, chosen, results)
}

// choose returns, in order, the rows that match and those that they are compared with.
func choose(all []*row, pattern *regexp.Regexp) []*row {
	return slices.DeleteFunc(slices.Clone(all), func(candidate *row) bool {
		return !slices.ContainsFunc(all, func(r *row) bool {
			return pattern.MatchString(r.name) && (r == candidate || r.baseline == candidate)
		})
	})
}
