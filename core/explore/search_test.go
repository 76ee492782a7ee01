package explore_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/explore"
	"github.com/verbena-rdma/verbena/core/fault"
	"github.com/verbena-rdma/verbena/core/must"
)

func described(s *explore.Search) (findings []string) {
	for _, f := range s.Findings() {
		findings = append(findings, fmt.Sprintf("%s %v %d/%d", f.Kind, f.Faults, f.Repeats, f.Reruns))
	}
	return findings
}

func expect(t *testing.T, s *explore.Search, want ...string) {
	t.Helper()
	if got := described(s); s.Err() != nil || !slices.Equal(got, want) {
		t.Errorf("got %q and %v, want %q", got, s.Err(), want)
	}
}

func TestACorrectProgramHasNoFinding(t *testing.T) {
	s := searchFor(t, client(hooks{}), explore.Options{MustPass: true}, 1500, 1)
	expect(t, s)
	if c := s.Coverage(); c.MomentsTried != c.Moments || c.Missed != 0 || c.Untried[0] != 0 || c.Tried[1] == 0 || c.Tried[2] == 0 {
		t.Errorf("every moment should have been struck, and the search gone deeper: %+v", c)
	}
}

func TestBugsAreFoundWithTheFewestFaults(t *testing.T) {
	for name, c := range map[string]struct {
		breaks       func(on fault.Trigger, attempt, answers int) bool
		faults, runs int
	}{
		"an unchecked call":    {func(on fault.Trigger, _, _ int) bool { return on == "verb.create_cq" }, 1, 30},
		"the last message":     {func(on fault.Trigger, _, answers int) bool { return on == "completion.send" && answers == 9 }, 1, 200},
		"a call in recovery":   {func(on fault.Trigger, _, answers int) bool { return on == "verb.reg_mr" && answers > 0 }, 2, 300},
		"a third reconnection": {func(_ fault.Trigger, attempt, _ int) bool { return attempt == 3 }, 3, 400},
		"one call of the third": {func(on fault.Trigger, attempt, answers int) bool {
			return on == "verb.create_qp" && attempt == 3 && answers > 0
		}, 3, 900},
	} {
		for seed := range uint64(2) {
			s := searchFor(t, client(hooks{failed: func(r *run, on fault.Trigger, attempt, answers int) {
				if c.breaks(on, attempt, answers) {
					r.crashIn("recover")
				}
			}}), explore.Options{}, c.runs, seed)
			if found := s.Findings(); len(found) != 1 || len(found[0].Faults) != c.faults || found[0].Repeats != 10 {
				t.Errorf("%s, seed %d: got %q, want one with %d faults", name, seed, described(s), c.faults)
			}
		}
	}
}

func TestARuleNamesADeviceOnlyWhereThereAreTwo(t *testing.T) {
	expect(t, searchFor(t, client(hooks{failed: func(r *run, on fault.Trigger, _, _ int) {
		if on == "verb.reg_mr" || on == "verb.alloc_pd" {
			r.crashIn(string(on))
		}
	}}), explore.Options{Depth: 1}, 1000, 1),
		"crash on=verb.alloc_pd,nth=1,do=fail,errno=ENOMEM 10/10", "crash on=verb.reg_mr,device=vb0,nth=1,do=fail,errno=ENOMEM 10/10")
}

func TestFaultsThatDoNotMatterAreShrunkAway(t *testing.T) {
	// The second call is made only after a fault, or by chance once the search is under way.
	runs := 0
	s := searchFor(t, func(r *run) {
		runs++
		if !r.works("verb.create_id", "vb0") || runs > 5 {
			if !r.works("verb.reg_mr", "vb0") {
				r.crashIn("register")
			}
		}
	}, explore.Options{}, 100, 1)
	expect(t, s, "crash on=verb.reg_mr,nth=1,do=fail,errno=ENOMEM 10/10")
}

func TestTheLastOfManyMomentsIsTried(t *testing.T) {
	s := searchFor(t, func(r *run) {
		for i := 1; i <= 3000; i++ {
			if !r.works("completion.send", "vb0") && i == 3000 {
				r.crashIn("drain")
			}
		}
	}, explore.Options{Depth: 1}, 1000, 1)
	expect(t, s, "crash on=completion.send,nth=3000,do=fail,status=retry_exc_err 10/10")
	if s.Runs() > 50 {
		t.Errorf("%d runs: the moments were not thinned", s.Runs())
	}
}

func TestAnExitIsAFailureOnlyAfterARepairedFault(t *testing.T) {
	exitsOn := func(on fault.Trigger, do fault.Action, prepare func(*run)) program {
		return func(r *run) {
			if prepare(r); r.at(on, "vb0") == do {
				r.exit(1, "error")
			}
		}
	}
	plain := func(*run) {}
	for name, c := range map[string]struct {
		program
		isFailure bool
	}{
		"a lost RTU":      {exitsOn("cm.rtu", fault.Drop, plain), true},
		"a lost packet":   {exitsOn("packet.send_only", fault.Drop, plain), true},
		"a rejection":     {exitsOn("cm.req", fault.Reject, plain), false},
		"a failed call":   {exitsOn("verb.reg_mr", fault.Fail, plain), false},
		"a lost datagram": {exitsOn("packet.send_only", fault.Drop, func(r *run) { r.qpType = "UD" }), false},
		"no retry left": {exitsOn("packet.send_only", fault.Drop, func(r *run) {
			r.outcome.Report.Errors = []abi.WorkError{{Status: "RETRY_EXC_ERR"}}
		}), false},
	} {
		for _, mustPass := range []bool{false, true} {
			found := searchFor(t, c.program, explore.Options{MustPass: mustPass}, 1000, 1).Findings()
			if got := len(found) == 1 && found[0].Kind == explore.KindFailure && found[0].Repeats == 10; got != (c.isFailure || mustPass) || len(found) > 1 {
				t.Errorf("%s, with MustPass %v: got %+v", name, mustPass, found)
			}
		}
	}
}

func TestWhatIsAHang(t *testing.T) {
	stuck := explore.Process{Program: "client", UsesRDMA: true, Threads: []explore.Thread{{Waits: "waits"}}}
	server, shell := explore.Process{Program: "server", UsesRDMA: true, AwaitsClients: true}, explore.Process{Program: "sh"}
	for name, c := range map[string]struct {
		quiet   time.Duration
		waiting []explore.Process
		want    []string
	}{
		"for ever":               {time.Hour, []explore.Process{shell, server, stuck}, []string{"hang on=verb.reg_mr,nth=1,do=fail,errno=ENOMEM 10/10"}},
		"a server with no peer":  {time.Hour, []explore.Process{shell, server}, nil},
		"a timer of the program": {5 * time.Second, []explore.Process{stuck}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			s := searchFor(t, func(r *run) {
				if !r.works("verb.reg_mr", "vb0") {
					r.wait(c.quiet, c.waiting...)
				}
			}, explore.Options{}, 100, 1)
			expect(t, s, c.want...)
			must.Equal(t, "unconfirmed", s.Coverage().Unconfirmed, 0)
		})
	}
}

func TestTheSearchGoesOnBehindALongTimer(t *testing.T) {
	expect(t, searchFor(t, func(r *run) {
		if !r.works("verb.create_id", "vb0") {
			if r.wait(5 * time.Second); !r.works("verb.reg_mr", "vb0") {
				r.crashIn("retry")
			}
		}
	}, explore.Options{}, 100, 1), "crash on=verb.create_id,nth=1,do=fail,errno=ENOMEM on=verb.reg_mr,nth=1,do=fail,errno=ENOMEM 10/10")
}

func TestALeakIsWhatCleanRunsReleased(t *testing.T) {
	leaves := func(perAttempt int) program {
		return client(hooks{done: func(r *run, attempts int) {
			r.outcome.Report.Leaks = []abi.Leak{{Program: "model", Objects: map[string]int{"pd": 1, "mr": perAttempt * (attempts - 1)}}}
		}})
	}
	expect(t, searchFor(t, leaves(0), explore.Options{}, 100, 1))
	found := searchFor(t, leaves(1), explore.Options{}, 400, 1).Findings()
	if len(found) != 1 || len(found[0].Faults) != 1 || found[0].Summary != "the command ends well, but leaves 1 mr in model" || found[0].Schedules < 10 {
		t.Errorf("got %+v, want one leak that many schedules led to", found)
	}
}

func TestWhatDoesNotRepeatIsNoFinding(t *testing.T) {
	runs := 0
	s := searchFor(t, client(hooks{done: func(r *run, _ int) {
		if runs++; runs == 20 {
			r.exit(1, "the machine was busy")
		}
	}}), explore.Options{MustPass: true}, 100, 1)
	expect(t, s)
	must.Equal(t, "unconfirmed", s.Coverage().Unconfirmed, 1)
}

func TestWhatAlsoHappensWithNoFaultIsNoFinding(t *testing.T) {
	runs := 0
	s := searchFor(t, client(hooks{done: func(r *run, _ int) {
		if runs++; runs > 20 {
			r.exit(1, "the disk is full")
		}
	}}), explore.Options{MustPass: true}, 100, 1)
	if expect(t, s); s.Coverage().Flaky == 0 {
		t.Error("the coverage does not say that the command is flaky")
	}
}

func TestACommandThatDoesNotPassIsNotSearched(t *testing.T) {
	for want, failsAt := range map[string]int{
		"with no fault at all, it exited with status 3":                                   1,
		"the command is flaky: it passed with no fault, and then it exited with status 3": 4,
	} {
		runs := 0
		s := searchFor(t, client(hooks{done: func(r *run, _ int) {
			if runs++; runs == failsAt {
				r.exit(3, "")
			}
		}}), explore.Options{}, 100, 1)
		if broken, ok := errors.AsType[*explore.BrokenError](s.Err()); !ok || broken.Error() != want || runs > 5 {
			t.Errorf("got %v after %d runs, want %q", s.Err(), runs, want)
		}
	}
	must.Equal(t, "no RDMA", searchFor(t, func(*run) {}, explore.Options{}, 100, 1).Err(), explore.ErrNoMoments)
}

func TestSelections(t *testing.T) {
	for _, c := range []struct{ only, skip, want string }{
		{"cm.req", "", "cm.req:delay cm.req:down cm.req:drop cm.req:duplicate cm.req:reject"},
		{"CM, Drop", "", "cm.req:drop cm.rtu:drop"},
		{"cm,verb.reg_mr", "cm.req,delay,down,duplicate", "cm.rtu:drop verb.reg_mr:fail"},
		{"overrun", "", "packet.send_only:overrun"},
	} {
		only, onlyErr := explore.ParseSelection(strings.Split(c.only, ","))
		skip, skipErr := explore.ParseSelection(strings.Split(c.skip, ","))
		var tried []string
		searchFor(t, client(hooks{done: func(r *run, _ int) {
			if first := r.rules[0]; first.Do != fault.Note {
				tried = append(tried, fmt.Sprint(first.On, ":", first.Do))
			}
		}}), explore.Options{Depth: 1, Only: only, Skip: skip}, 1000, 1)
		if got := strings.Join(slices.Compact(slices.Sorted(slices.Values(tried))), " "); got != c.want || onlyErr != nil || skipErr != nil {
			t.Errorf("only %q and skip %q: got %q, %v and %v, want %q", c.only, c.skip, got, onlyErr, skipErr, c.want)
		}
	}
	for word, want := range map[string]string{"dorp": `"drop"`, "cm.rto": "rtu", "verb.regmr": `"reg_mr"`, "verb.query_qp": "not a call that is explored"} {
		if _, err := explore.ParseSelection([]string{word}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want it to say %s", word, err, want)
		}
	}
	none, _ := explore.ParseSelection([]string{"cm.lap"})
	must.Equal(t, "nothing fits", searchFor(t, client(hooks{}), explore.Options{Only: none}, 100, 1).Err(), explore.ErrNoFaults)
}
