package explore_test

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/explore"
	"github.com/verbena-rdma/verbena/core/fault"
	"github.com/verbena-rdma/verbena/core/fault/judge"
)

// run is one run of a model program. Its rules are judged as a stack judges them.
type run struct {
	trial   explore.Trial
	rules   []*judge.Rule
	tallies map[judge.ID]*judge.Tally
	outcome explore.Outcome
	random  *rand.Rand
	qpType  string
}

// program is a model. It ends early by panicking with over.
type program func(r *run)

type over struct{}

func perform(p program, t explore.Trial, random *rand.Rand) (o *explore.Outcome) {
	r := &run{trial: t, tallies: map[judge.ID]*judge.Tally{}, random: random, qpType: "RC"}
	r.outcome.Duration = 100 * time.Millisecond
	for i, rule := range t.Rules {
		// The recorders are the same in every trial.
		if rule.Do != fault.Note || t.ID < 3 {
			if err := rule.Check(); err != nil {
				panic(err)
			}
		}
		r.rules, r.tallies[judge.ID(i+1)] = append(r.rules, judge.Arm(rule, judge.ID(i+1), 1)), new(judge.Tally)
	}
	defer func() {
		if cause := recover(); cause != nil && cause != (over{}) {
			panic(cause)
		}
		for _, rule := range r.rules {
			tally := r.tallies[rule.ID]
			r.outcome.Report.Rules = append(r.outcome.Report.Rules, abi.RuleReport{Name: rule.Name, Matched: tally.Matched, Fired: tally.Fired})
		}
		o = &r.outcome
	}()
	p(r)
	return nil
}

// at passes a moment on a device, and returns what was done to it, if anything.
func (r *run) at(on fault.Trigger, device string) (done fault.Action) {
	class, name := on.Split()
	subject := &judge.Subject{Class: class, Name: name, Device: device, Labels: judge.Labels{Program: "model"}}
	judge.Judge(r.rules, subject, func(rule *judge.Rule) *judge.Tally { return r.tallies[rule.ID] }, func(f judge.Firing) {
		e := abi.Event{Kind: abi.EventNote, Firing: abi.Firing{Rule: f.Name, On: string(on), Device: device, Program: "model", PID: int(device[2]), QPType: r.qpType}}
		if f.Do != fault.Note {
			e.Kind, done = abi.EventFault, f.Do
		}
		r.outcome.Timeline = append(r.outcome.Timeline, e)
	})
	return done
}

// works passes a moment, and reports false if a fault there is one that a program sees.
func (r *run) works(on fault.Trigger, device string) bool {
	return !slices.Contains([]fault.Action{fault.Fail, fault.Reject, fault.Unplug, fault.Raise}, r.at(on, device))
}

func (r *run) exit(status int, output string) {
	r.outcome.Status, r.outcome.Output = status, output
	panic(over{})
}

func (r *run) crashIn(function string) {
	r.outcome.Crashes = []explore.Crash{{Program: "model", Cause: "SIGSEGV", Backtrace: []explore.Frame{{Function: function}}}}
	r.exit(139, "")
}

// wait does nothing for a time, as one of some processes.
func (r *run) wait(quiet time.Duration, processes ...explore.Process) {
	r.outcome.LongestQuiet = min(quiet, r.trial.Patience)
	if quiet >= r.trial.Patience {
		r.outcome.Ending, r.outcome.Waiting = explore.Stalled, processes
		panic(over{})
	}
}

// hooks are where a test plants its bug in client. Any may be nil.
type hooks struct {
	// failed is told of each step that has failed, on which connection, and after how many answers.
	failed func(r *run, on fault.Trigger, attempt, answers int)
	done   func(r *run, attempts int)
}

var (
	connecting = []fault.Trigger{
		"verb.create_id", "verb.resolve_addr", "event.addr_resolved", "verb.alloc_pd", "verb.create_cq", "verb.reg_mr", "verb.create_qp",
		"verb.post_recv", "verb.connect", "cm.req", "state.req_sent", "cm.rtu", "event.established",
	}
	asking = []fault.Trigger{"verb.post_send", "packet.send_only", "completion.send", "completion.recv", "verb.post_recv"}
)

// client asks ten questions, and reconnects after any failure.
func client(h hooks) program {
	return func(r *run) {
		attempt, answers := 0, 0
		passes := func(steps []fault.Trigger) bool {
			i := slices.IndexFunc(steps, func(on fault.Trigger) bool { return !r.works(on, "vb0") })
			if i >= 0 && h.failed != nil {
				h.failed(r, steps[i], attempt, answers)
			}
			return i < 0
		}
		for answers < 10 {
			attempt++
			for ok := passes(connecting) && r.works("verb.reg_mr", "vb1"); ok && answers < 10 && passes(asking); {
				answers++
			}
		}
		if h.done != nil {
			h.done(r, attempt)
		}
	}
}

// searchFor runs a search, whose trials end in an order that the seed chooses.
func searchFor(t *testing.T, p program, o explore.Options, maxRuns int, seed uint64) *explore.Search {
	t.Helper()
	o.Depth = cmp.Or(o.Depth, 3)
	s, random := explore.New(o), rand.New(rand.NewPCG(seed, 0))
	var underWay []explore.Trial
	for !s.Done() {
		if s.Runs() == maxRuns {
			s.Conclude()
		}
		for len(underWay) < 6 {
			trial, ok := s.Next()
			if !ok {
				break
			}
			underWay = append(underWay, trial)
		}
		if len(underWay) == 0 && !s.Done() {
			t.Fatal("the search is not done, and has nothing to run")
		} else if len(underWay) > 0 {
			i := random.IntN(len(underWay))
			s.Record(underWay[i].ID, perform(p, underWay[i], random))
			underWay = slices.Delete(underWay, i, i+1)
		}
	}
	return s
}
