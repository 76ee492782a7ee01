package explore

import (
	"strings"

	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/fault"
	"github.com/verbena-rdma/verbena/core/fault/judge"
	"github.com/verbena-rdma/verbena/core/human"
	"github.com/verbena-rdma/verbena/core/ib"
)

const (
	// recorded bounds the moments that one rule records, so that a long run goes on at full speed.
	recorded = 1024
	// recorderPrefix starts the names of those rules.
	recorderPrefix = "moments."
)

// recorders are the rules that put a run's moments on its timeline.
var recorders = func() (rules []fault.Rule) {
	record := func(on fault.Trigger) {
		rules = append(rules, fault.Rule{Name: recorderPrefix + string(on), On: on, Count: recorded, Do: fault.Note, Optional: true})
	}
	for _, class := range classes {
		if class != fault.Verb {
			record(fault.Trigger(class))
		}
	}
	for _, verb := range watchedVerbs {
		record(fault.Trigger("verb." + verb))
	}
	return rules
}()

// site is all that a rule can tell a moment by, except its number.
type site struct {
	on              fault.Trigger
	device, program string
}

// moment is something that happened in a run.
type moment struct {
	site
	// port is the path of its port, or a pattern for all of its device's.
	port     string
	reliable bool
	situation
	// decided is set if a fault has changed its fate, which hides it from later faults that would.
	decided bool
}

// situation stands for the state of the program at a moment. Two moments with
// the same one are taken to run the same code.
type situation struct {
	at site
	// round counts the site's moments up to this one, to at most lastRound.
	round uint8
	// after is the same process's call before this one.
	after    fault.Trigger
	progress progress
	// resolves is set for the move to RTR, in which a RoCE device looks up its peer.
	resolves bool
}

const lastRound = 4

// progress says how much work a process has completed.
type progress uint8

const (
	noWork progress = iota
	// firstWork is too little for a request and its answer.
	firstWork
	someWork
)

func progressOf(completions int) progress {
	switch {
	case completions == 0:
		return noWork
	case completions <= 2:
		return firstWork
	}
	return someWork
}

// history is the moments of a run, in order.
type history struct {
	moments []moment
	// struck has, for each fault, the moment at which it fired, or -1 if that was not recorded.
	struck []int
	// devices and programs are those that each trigger, and each trigger on a device, was seen with.
	devices  map[fault.Trigger]map[string]bool
	programs map[site]map[string]bool
}

func historyOf(faults Schedule, timeline []abi.Event) *history {
	h := &history{devices: map[fault.Trigger]map[string]bool{}, programs: map[site]map[string]bool{}}
	rounds, lastCall, completions := map[site]uint8{}, map[int]fault.Trigger{}, map[int]int{}
	for i := range timeline {
		e := &timeline[i]
		if !IsMoment(e) {
			continue
		}
		m := moment{site: site{fault.Trigger(e.On), e.Device, e.Program}, port: e.Path, reliable: e.QPType == ib.RC.String()}
		if m.on == "event.connect_response" {
			m.on = "event.established" // That is what a program gets, and a rule on it matches both.
		}
		if !strings.HasPrefix(m.port, m.device+"/port/") {
			m.port = m.device + "/port/*"
		}
		rounds[m.site] = min(rounds[m.site]+1, lastRound)
		m.situation = situation{at: m.site, round: rounds[m.site], progress: progressOf(completions[e.PID]), resolves: e.What == abi.MoveTo(ib.QPReadyToReceive)}
		switch class, name := m.on.Split(); {
		case class == fault.Verb:
			m.after, lastCall[e.PID] = lastCall[e.PID], m.on
		case class == fault.Completion && (name == "send" || name == "recv"):
			completions[e.PID]++
		}
		mark(h.devices, m.on, m.device)
		mark(h.programs, site{on: m.on, device: m.device}, m.program)
		h.moments = append(h.moments, m)
	}
	for _, rule := range faults {
		h.struck = append(h.struck, h.strike(rule))
	}
	return h
}

// IsMoment reports whether an entry of the timeline is there only because a search asked for it.
func IsMoment(e *abi.Event) bool {
	return e.Kind == abi.EventNote && strings.HasPrefix(e.Rule, recorderPrefix)
}

func mark[K comparable](sets map[K]map[string]bool, key K, member string) {
	if sets[key] == nil {
		sets[key] = map[string]bool{}
	}
	sets[key][member] = true
}

// counts reports whether a rule that comes after the run's faults counts m as a match.
func counts(rule *fault.Rule, m *moment) bool {
	return rule.On == m.on && (rule.Device == "" || rule.Device == m.device) &&
		(rule.Program == "" || judge.NamesProgram(rule.Program, m.program)) && (!m.decided || rule.Do.Aimed())
}

func (h *history) strike(rule fault.Rule) int {
	var matches uint64
	for i := range h.moments {
		if m := &h.moments[i]; counts(&rule, m) {
			if matches++; matches == rule.Nth {
				m.decided = m.decided || !rule.Do.Aimed()
				return i
			}
		}
	}
	return -1
}

func (h *history) momentOf(faultIndex int) *moment {
	if at := h.struck[faultIndex]; at >= 0 {
		return &h.moments[at]
	}
	return nil
}

// narrow returns an action as a rule for a site. It names the device and the
// program only if there are others, whose order could change the count.
func (h *history) narrow(action fault.Rule, at site) fault.Rule {
	action.On = at.on
	if len(h.devices[at.on]) > 1 {
		action.Device = at.device
	}
	if len(h.programs[site{on: at.on, device: at.device}]) > 1 && at.program != "" {
		action.Program = patternFor(at.program)
	}
	return action
}

// patternFor returns a pattern that a rule can hold, and that matches a program's name.
func patternFor(program string) string {
	return strings.Map(func(r rune) rune {
		if strings.ContainsRune(`,/*[]\ `, r) || human.Printable(string(r)) != string(r) {
			return '?'
		}
		return r
	}, program)
}

// aim returns the rule that does an action at the moment with that index.
func (h *history) aim(action fault.Rule, index int) fault.Rule {
	rule := h.narrow(action, h.moments[index].site)
	rule.Nth = 1
	for i := range h.moments[:index] {
		if counts(&rule, &h.moments[i]) {
			rule.Nth++
		}
	}
	return rule
}

// thinned returns the indices of the moments from start on that are worth a
// trial: the first in each situation, and of each site the last and two between.
func (h *history) thinned(start int) (chosen []int) {
	bySite := map[site][]int{}
	for i := start; i < len(h.moments); i++ {
		bySite[h.moments[i].site] = append(bySite[h.moments[i].site], i)
	}
	seen := map[situation]bool{}
	for i := start; i < len(h.moments); i++ {
		m := &h.moments[i]
		its := bySite[m.site]
		if n := len(its); !seen[m.situation] || i == its[n-1] || i == its[n/3] || i == its[2*n/3] {
			chosen = append(chosen, i)
		}
		seen[m.situation] = true
	}
	return chosen
}
