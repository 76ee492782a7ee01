package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/verbena-rdma/verbena/actors/rdma"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/fault"
	"github.com/verbena-rdma/verbena/core/human"
)

const (
	// Of each kind the latest few are shown, so that one kind does not hide another.
	troublesOfAKind, troublesShown = 3, 8
	// reportPatience is for a report that is only a help, and may be waiting for a driver that hangs.
	reportPatience = 2 * time.Second
)

// troubleOrder puts causes before what they lead to.
var troubleOrder = []abi.TroubleKind{abi.FailedDriver, abi.FailedOnPurpose, abi.FailedRequest, abi.FailedConnection, abi.FailedWork, abi.FailedPacket, abi.FailedCall}

func reportIfPrompt(ctx context.Context, session *rdma.Session) (*rdma.Report, error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), reportPatience)
	defer cancel()
	return session.Report(ctx)
}

// explain says what RDMA failures the stack has seen since a time.
func explain(ctx context.Context, out io.Writer, session *rdma.Session, since time.Time) {
	if report, err := reportIfPrompt(ctx, session); err == nil {
		for _, line := range explanation(report, since) {
			fmt.Fprintln(out, "verbena:", line)
		}
	}
}

func explanation(report *rdma.Report, since time.Time) (lines []string) {
	for _, r := range report.Rules {
		if rule, _ := fault.Parse(r.Rule); r.Fired > r.Missed && !r.Removed && rule.Do != fault.Note && len(lines) < troublesOfAKind {
			lines = append(lines, human.Printable(fmt.Sprintf("rule %s (%s) fired %s", r.Name, r.Rule, human.Count(int(r.Fired-r.Missed), "time"))))
		}
	}
	recent := slices.DeleteFunc(slices.Clone(report.Failures), func(t abi.Trouble) bool {
		// A refused request says no more than its client's event, if that has the same cause.
		return t.Last.Before(since) || t.Kind == abi.FailedRequest && slices.ContainsFunc(report.Failures, func(other abi.Trouble) bool {
			return other.Kind == abi.FailedConnection && other.Cause == t.Cause
		})
	})
	var shown []abi.Trouble
	for _, kind := range troubleOrder {
		var same []abi.Trouble
		for _, t := range recent {
			if t.Kind == kind {
				same = append(same, t)
			}
		}
		// Libraries try calls that they can do without.
		slices.SortStableFunc(same, func(a, b abi.Trouble) int { return cmp.Compare(weightOf(&a), weightOf(&b)) })
		shown = append(shown, same[max(0, len(same)-troublesOfAKind):]...)
	}
	shown = shown[:min(len(shown), troublesShown)]
	for i := range shown {
		lines = append(lines, shown[i].Line())
	}
	if more := len(recent) - len(shown); more > 0 {
		lines = append(lines, fmt.Sprintf("`verbena run --report FILE` lists %s", human.Count(more, "other failure")))
	}
	return lines
}

func weightOf(t *abi.Trouble) int {
	if strings.HasSuffix(t.What, "EOPNOTSUPP") || strings.HasSuffix(t.What, "ENOSYS") {
		return 0
	}
	return 1
}
