package explore

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/fault"
	"github.com/verbena-rdma/verbena/core/human"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/sanitize"
)

// Kind is a way in which a program can be broken.
type Kind string

// The kinds of finding, from the gravest.
const (
	KindCrash   Kind = "crash"
	KindMisuse  Kind = "misuse"
	KindHang    Kind = "hang"
	KindFailure Kind = "failure"
	KindLeak    Kind = "leak"
)

var kinds = []Kind{KindCrash, KindMisuse, KindHang, KindFailure, KindLeak}

// needsNoProof reports whether one run is enough to show a bug of a kind.
func (k Kind) needsNoProof() bool { return k == KindCrash || k == KindMisuse }

// verdict is what is wrong with a run. Its kind is empty if nothing is.
type verdict struct {
	kind Kind
	// cause is the same for the runs that are taken to show one bug.
	cause   string
	summary string
	misuse  *abi.Misuse
}

// holding is a kind of object in a program.
type holding struct{ program, object string }

// referee judges runs.
type referee struct {
	mustPass bool
	// held is the most that a clean run has left to the stack.
	held map[holding]int
	// misused has the causes that need no fault, which would otherwise hide all else.
	misused map[string]bool
}

// judge takes the faults that have fired. noticeable says whether a correct program may fail by them.
func (r *referee) judge(o *Outcome, noticeable bool) verdict {
	misuses := r.newMisuses(o)
	switch {
	case len(o.Crashes) > 0:
		return crashVerdict(&o.Crashes[0])
	case len(misuses) > 0:
		return misuses[0]
	case o.Ending == TimedOut:
		return verdict{}
	case o.Ending == Stalled && !onlyServersWait(o.Waiting):
		return hangVerdict(o.Waiting)
	case o.Ending == Exited && o.Status == 0:
		return r.leakVerdict(o)
	case r.mustPass || !noticeable:
		return failureVerdict(o)
	}
	return verdict{}
}

func (r *referee) newMisuses(o *Outcome) (all []verdict) {
	for i := range o.Report.Findings {
		m := &o.Report.Findings[i]
		if v := (verdict{KindMisuse, sanitize.SiteOf(m), m.Kind + " in " + human.Printable(m.Program), m}); !r.misused[v.cause] {
			all = append(all, v)
		}
	}
	return all
}

func crashVerdict(c *Crash) verdict {
	v := verdict{kind: KindCrash, summary: human.Printable(c.Program) + " died of " + c.Cause}
	if at := slices.IndexFunc(c.Backtrace, isOwn); at >= 0 && c.Backtrace[at].Function != "" {
		v.summary += " in " + c.Backtrace[at].Function
	}
	v.cause = fmt.Sprint(KindCrash, c.Program, withoutNumbers(c.Cause), placeOf(c.Backtrace))
	return v
}

var systemObject = regexp.MustCompile(`(^|/)(libc[.-]|libpthread|ld-|libverbena-preload|lib[atlm]san|libubsan|\[vdso)`)

// isOwn reports whether a frame says more than that the C library or a sanitizer was at work.
func isOwn(f Frame) bool {
	return !systemObject.MatchString(f.Object) && !strings.HasPrefix(f.Function, "__") && !strings.HasPrefix(f.Function, "runtime.")
}

// OwnFrames returns a backtrace without the C library's frames and the like.
func OwnFrames(backtrace []Frame) []Frame {
	return slices.DeleteFunc(slices.Clone(backtrace), func(f Frame) bool { return !isOwn(f) })
}

// placeOf names the innermost two of a program's own frames.
func placeOf(backtrace []Frame) (place []string) {
	own := OwnFrames(backtrace)
	for _, f := range own[:min(2, len(own))] {
		if f.Line != 0 {
			place = append(place, fmt.Sprint(f.File, f.Line))
		} else {
			place = append(place, fmt.Sprint(f.Function, f.Address))
		}
	}
	return place
}

// onlyServersWait reports whether the command goes on only because its servers have no clients.
func onlyServersWait(waiting []Process) bool {
	return slices.ContainsFunc(waiting, func(p Process) bool { return p.AwaitsClients }) &&
		!slices.ContainsFunc(waiting, func(p Process) bool { return p.UsesRDMA && !p.AwaitsClients })
}

func hangVerdict(waiting []Process) verdict {
	stuck := slices.DeleteFunc(slices.Clone(waiting), func(p Process) bool { return !p.UsesRDMA || p.AwaitsClients })
	if len(stuck) == 0 {
		stuck = waiting
	}
	var names, places []string
	for _, p := range stuck {
		names = append(names, human.Printable(p.Program))
		for _, t := range p.Threads {
			place := withoutNumbers(t.Waits)
			if t.Spins {
				place = "spins"
			} else if len(t.Backtrace) > 0 {
				place = fmt.Sprint(placeOf(t.Backtrace))
			}
			places = append(places, p.Program+place)
		}
	}
	summary := "the command never ends"
	if names = sortedSet(names); len(names) == 1 {
		summary = names[0] + " never ends"
	} else if len(names) > 1 {
		summary = strings.Join(names, " and ") + " never end"
	}
	return verdict{kind: KindHang, cause: fmt.Sprint(KindHang, sortedSet(places)), summary: summary}
}

func sortedSet(words []string) []string { return slices.Compact(slices.Sorted(slices.Values(words))) }

func failureVerdict(o *Outcome) verdict {
	summary := fmt.Sprint("the command exits with status ", o.Status)
	if o.Ending == Stalled {
		summary = "the command is left with servers that have no client"
	}
	output := strings.TrimSpace(o.Output)
	lastLine := output[strings.LastIndexByte(output, '\n')+1:]
	return verdict{kind: KindFailure, cause: summary + withoutNumbers(lastLine), summary: summary}
}

var number = regexp.MustCompile(`(0x)?[0-9a-f]*[0-9][0-9a-f]*`)

func withoutNumbers(text string) string { return number.ReplaceAllString(text, "#") }

func holdingsOf(o *Outcome) map[holding]int {
	held := map[holding]int{}
	for _, leak := range o.Report.Leaks {
		for object, count := range leak.Objects {
			held[holding{leak.Program, object}] += count
		}
	}
	return held
}

func (r *referee) learn(clean *Outcome) {
	for h, count := range holdingsOf(clean) {
		r.held[h] = max(r.held[h], count)
	}
}

func (r *referee) leakVerdict(o *Outcome) verdict {
	held := holdingsOf(o)
	var parts []string
	for _, h := range slices.SortedFunc(maps.Keys(held), func(a, b holding) int {
		return cmp.Or(cmp.Compare(a.program, b.program), cmp.Compare(a.object, b.object))
	}) {
		if extra := held[h] - r.held[h]; extra > 0 {
			parts = append(parts, fmt.Sprintf("%d %s in %s", extra, h.object, human.Printable(h.program)))
		}
	}
	if parts == nil {
		return verdict{}
	}
	summary := "the command ends well, but leaves " + strings.Join(parts, ", ")
	return verdict{kind: KindLeak, cause: withoutNumbers(summary), summary: summary}
}

// gaveUp reports whether a protocol ran out of retries, so that what was lost or late was not repaired.
func gaveUp(faults Schedule, o *Outcome) bool {
	onTheWire := slices.ContainsFunc(faults, func(rule fault.Rule) bool {
		class, _ := rule.On.Split()
		return class == fault.CM || class == fault.Packet
	})
	return onTheWire && (slices.ContainsFunc(o.Report.Errors, func(e abi.WorkError) bool {
		return e.Status == ib.WCRetryExceeded.String() || e.Status == ib.WCRNRRetryExceeded.String()
	}) || slices.ContainsFunc(o.Timeline, func(e abi.Event) bool {
		return e.Kind == abi.EventNotice && strings.HasSuffix(e.What, "_ERROR")
	}))
}
