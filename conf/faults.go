package conf

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/verbena-rdma/verbena/core/fault"
	"github.com/verbena-rdma/verbena/core/fault/judge"
	"github.com/verbena-rdma/verbena/core/human"
)

// This file has the keys that break a stack, and those that say how it recovers.

// CrashPolicy says what follows the death of a driver's process.
type CrashPolicy string

// The policies.
const (
	// CrashResume has a successor carry on, so that programs see only a pause.
	CrashResume CrashPolicy = "resume"
	// CrashFatal has the driver's devices die, and come back as after a reboot.
	CrashFatal CrashPolicy = "fatal"
)

// WatchdogOff is the [Driver.Watchdog] that waits for ever, as under a debugger.
const WatchdogOff time.Duration = -1

const (
	minWatchdog                = 10 * time.Millisecond
	minTimeScale, maxTimeScale = 1e-6, 1e3
)

var faultSection = func() *section {
	s := &section{home: "under [[fault]]"}
	for _, key := range fault.Keys() {
		s.fields = append(s.fields, field{key, key + ` = "..."`})
	}
	return s
}()

func faultPlace(index int) place { return place("fault " + strconv.Itoa(index+1)) }

// addMistake reports what package fault has found wrong, if anything.
func (r *report) addMistake(at place, err error) {
	if mistake, ok := errors.AsType[*fault.Error](err); ok {
		r.add(at.key(mistake.Key), mistake.Problem, mistake.Remedy)
	}
}

func decodeFault(r *report, at place, written map[string]any) (rule fault.Rule) {
	before := r.count
	t := openTable(r, faultSection, at, written)
	for _, name := range slices.Sorted(maps.Keys(t.values)) {
		switch value := t.values[name].(type) {
		case string, int64, bool:
			r.addMistake(at, rule.Set(name, strings.TrimSpace(fmt.Sprint(value))))
		case float64:
			// The point stays, so that 1.000 passes for neither one nor a thousand.
			text := strconv.FormatFloat(value, 'f', -1, 64)
			if !strings.Contains(text, ".") {
				text += ".0"
			}
			r.addMistake(at, rule.Set(name, text))
		default:
			t.reject(name, mismatch(value, "one value"), "write a rule for each")
		}
	}
	// What is left of a rule with a bad key would only be misjudged.
	if r.count > before {
		r.settle(string(at))
	}
	return rule
}

func decodeChance(top table, c *Config) {
	if seed, ok := top.integer("seed"); ok && seed < 0 {
		top.rejectForm("seed", "is negative")
	} else if ok {
		c.Seed = new(uint64(seed))
	}
	var written bool
	if scale, err := strconv.ParseFloat(strings.TrimSpace(fmt.Sprint(top.values["time_scale"])), 64); err == nil {
		c.TimeScale, written = scale, true
	} else {
		c.TimeScale, written = valueOf[float64](top, "time_scale", "a number")
	}
	if written && c.TimeScale == 0 {
		top.rejectForm("time_scale", "is zero")
	}
}

func decodeRecovery(t table, d *Driver) {
	policy, _ := t.text("on_crash")
	d.OnCrash = CrashPolicy(policy)
	value, written := t.values["watchdog"]
	text := strings.TrimSpace(fmt.Sprint(value))
	switch wait, ok := human.Duration(text); {
	case !written:
	case strings.EqualFold(text, "off"), value == false:
		d.Watchdog = WatchdogOff
	case !ok || wait <= 0:
		t.reject("watchdog", fmt.Sprintf("%q is not a time", text), `write one with its unit, such as "4s", or "off"`)
	default:
		d.Watchdog = wait
	}
}

func (r resolver) recovery(at place, d Driver) (CrashPolicy, time.Duration) {
	policy := CrashPolicy(strings.ToLower(string(d.OnCrash)))
	if policy != "" && policy != CrashResume && policy != CrashFatal {
		r.add(at.key("on_crash"), fmt.Sprintf("%q is not a policy", d.OnCrash), `use "resume" or "fatal"`)
	}
	if d.Watchdog != 0 && d.Watchdog != WatchdogOff && d.Watchdog < minWatchdog {
		r.add(at.key("watchdog"), fmt.Sprint(d.Watchdog, " is too short"), fmt.Sprint("use at least ", minWatchdog))
	}
	return policy, d.Watchdog
}

func (r resolver) chance(c, resolved *Config) {
	if c.Seed != nil {
		resolved.Seed = new(*c.Seed)
	}
	resolved.TimeScale = c.TimeScale
	if scale := cmp.Or(c.TimeScale, 1); !(scale >= minTimeScale && scale <= maxTimeScale) {
		r.add("time_scale", fmt.Sprint(scale, " is out of range"), "use 0.000001 to 1000")
	}
}

func (r resolver) faults(rules []fault.Rule, c *Config) []fault.Rule {
	if len(rules) > judge.MaxRules {
		r.add("fault", fmt.Sprintf("there are %d rules", len(rules)), fmt.Sprintf("keep at most %d", judge.MaxRules))
		return nil
	}
	resolved := slices.Clone(rules)
	for i, rule := range rules {
		at := faultPlace(i)
		resolved[i] = respell(rule, c)
		if rule.Length != nil {
			resolved[i].Length = new(*rule.Length)
		}
		if !r.settled[string(at)] {
			r.addMistake(at, rule.Check())
		}
		if first := slices.IndexFunc(rules, func(other fault.Rule) bool { return strings.EqualFold(other.Name, rule.Name) }); rule.Name != "" && first != i {
			r.add(at.key("name"), fmt.Sprintf("%q is also the name of %s", rule.Name, faultPlace(first)), "give each rule its own")
		}
	}
	return resolved
}
