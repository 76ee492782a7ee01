// Package paths says which actors a path or a pattern can name.
package paths

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/core/fault"
	"github.com/verbena-rdma/verbena/core/fault/judge"
)

// Stack is the root's path. No pattern matches it, so "*" means every device.
const Stack = "stack"

// Match reports whether a pattern names the actor with that path.
func Match(pattern, actor string) bool {
	matched, _ := path.Match(strings.ToLower(pattern), strings.ToLower(actor)) // A rule's pattern has been checked.
	return matched
}

// MatchAny is Match for something that has several paths.
func MatchAny(pattern string, paths ...string) bool {
	return slices.ContainsFunc(paths, func(path string) bool { return Match(pattern, path) })
}

// ProgramPrefix starts the path of a program. No wildcard stands for it, so
// that "*/*" kills none.
const ProgramPrefix = "program/"

// IsProgram reports whether a pattern is of the form program/NAME.
func IsProgram(pattern string) bool {
	return strings.HasPrefix(pattern, ProgramPrefix) && strings.Count(pattern, "/") == 1
}

// MatchProgram reports whether a pattern names the processes of that name.
func MatchProgram(pattern, name string) bool {
	return IsProgram(pattern) && judge.NamesProgram(pattern, name)
}

// Respell returns a rule that names devices as they are configured, and all else in lower case.
func Respell(r fault.Rule, devices []*msg.AddDevice) fault.Rule {
	r.Device, r.Target = RespellPath(r.Device, devices), RespellPath(r.Target, devices)
	return r
}

// RespellPath is Respell for one path. What it does not know stays as it is, to be reported.
func RespellPath(pattern string, devices []*msg.AddDevice) string {
	first, _, _ := strings.Cut(pattern, "/")
	rest := strings.ToLower(pattern[len(first):])
	for _, d := range devices {
		if strings.EqualFold(d.Spec.Name, first) {
			return d.Spec.Name + rest
		}
	}
	if lower := strings.ToLower(first); slices.Contains([]string{Stack, "driver", "client", "program"}, lower) {
		first = lower
	}
	return first + rest
}

// Under reports whether a pattern can name an actor directly under parent.
func Under(pattern, parent string) bool { return Match(path.Dir(pattern), parent) }

// Fixed returns the paths that the configuration fixes, of the actors that an
// action can be aimed at.
func Fixed(action fault.Action, devices []*msg.AddDevice) (fixed []string) {
	onPorts := action == fault.Down || action == fault.Up || action == fault.MoveGID
	for _, d := range devices {
		if !onPorts && action != fault.Stop {
			fixed = append(fixed, d.Spec.Name)
		}
		for i := range d.Spec.Ports {
			if onPorts || action == fault.Kill || action == fault.Raise {
				fixed = append(fixed, fmt.Sprintf("%s/port/%d", d.Spec.Name, i+1))
			}
		}
	}
	for _, d := range devices {
		if driver := "driver/" + d.Driver.Name; action == fault.Kill && !slices.Contains(fixed, driver) {
			fixed = append(fixed, driver)
		}
	}
	return fixed
}

// List puts paths in a sentence, which stays short however many they are.
func List(paths []string) string {
	const most = 24
	if len(paths) > most {
		return fmt.Sprintf("%s, and %d more", strings.Join(paths[:most], ", "), len(paths)-most)
	}
	return strings.Join(paths, ", ")
}

// Check returns a [*fault.Error] if a rule names what the stack can never have.
func Check(r fault.Rule, devices []*msg.AddDevice) error {
	ports := 0
	for _, d := range devices {
		if r.Device == "" || r.Device == d.Spec.Name {
			ports = max(ports, len(d.Spec.Ports))
		}
	}
	switch {
	case ports == 0:
		return &fault.Error{Key: "device", Problem: fmt.Sprintf("there is no device %q", r.Device), Remedy: "use one of " + List(Fixed(fault.Unplug, devices))}
	case int(r.Port) > ports:
		return &fault.Error{Key: "port", Problem: fmt.Sprint("there is no port ", r.Port), Remedy: fmt.Sprint("use one up to ", ports)}
	case r.Target == "" || possible(r, devices):
		return nil
	}
	valid := List(Fixed(r.Do, devices))
	switch r.Do {
	case fault.Kill:
		valid += ", DEVICE/cm/ID, client/N, program/NAME, " + Stack
	case fault.Raise:
		valid += ", DEVICE/cm/ID, DEVICE/qp/N, client/N, client/N/listen/PORT, program/NAME"
	case fault.Stop:
		valid = "program/NAME"
	}
	return &fault.Error{Key: "target", Problem: fmt.Sprintf("there is no %q to %s", r.Target, Verb(r.Do)), Remedy: "use one of " + valid}
}

func possible(r fault.Rule, devices []*msg.AddDevice) bool {
	if slices.ContainsFunc(Fixed(r.Do, devices), func(actor string) bool { return Match(r.Target, actor) }) {
		return true
	}
	under := func(kind string) bool {
		return slices.ContainsFunc(devices, func(d *msg.AddDevice) bool { return Under(r.Target, d.Spec.Name+kind) })
	}
	switch r.Do {
	case fault.Kill:
		return r.Target == Stack || Under(r.Target, "client") || under("/cm") || IsProgram(r.Target)
	case fault.Raise:
		return Under(r.Target, "client") || Match("client/*/*/*", r.Target) || under("/cm") || under("/qp") || IsProgram(r.Target)
	}
	return r.Do == fault.Stop && IsProgram(r.Target)
}

// Verb returns an action as a sentence has it after "to".
func Verb(action fault.Action) string {
	switch action {
	case fault.Down:
		return "take down"
	case fault.Up:
		return "bring up"
	case fault.MoveGID:
		return "move the GID of"
	case fault.Raise:
		return "raise that event on"
	}
	return string(action)
}
