package root

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"syscall"

	"github.com/verbena-rdma/verbena/actors/internal/intercept"
	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/actors/internal/node"
	"github.com/verbena-rdma/verbena/actors/internal/paths"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/fault"
	"github.com/verbena-rdma/verbena/core/fault/judge"
	"github.com/verbena-rdma/verbena/core/ib"
)

// injector carries out the actions that are aimed at a target.
type injector struct{ root *root }

// aimed is a rule with its target. If pid is set, only that process is meant.
type aimed struct {
	fault.Rule
	pid int
}

// aim finds the target of a rule that names none, in what has triggered it.
func aim(r *judge.Rule, on *msg.Consult) aimed {
	a, s := aimed{Rule: r.Rule}, &on.Subject
	switch {
	case r.Target != "":
	case r.Do == fault.Raise:
		a.Target = targetOfEvent(r.Event, on)
	case r.Do == fault.Kill && r.Class == fault.State:
		a.Target = on.Path
	case r.Class == fault.Time:
		a.Target = paths.ProgramPrefix + path.Base(r.Program)
	case s.PID != 0:
		a.Target, a.pid = paths.ProgramPrefix+"*", s.PID
	}
	return a
}

// action is an aimed action that is under way.
type action struct {
	aimed
	*node.Group
	cause  msg.Cause
	result msg.Named
}

// act carries out an aimed action, and calls then once all that follows from it
// has been done: a successor works, a device is back, a peer has been written to.
func (j *injector) act(rule aimed, cause msg.Cause, then func(msg.Named)) {
	a := &action{aimed: rule, cause: cause}
	a.Group = node.NewGroup(func() {
		slices.Sort(a.result.Names)
		then(a.result)
	})
	defer a.Close()
	switch {
	case a.Do == fault.Raise:
		j.raise(a)
	case paths.IsProgram(a.Target) || a.Do == fault.Stop:
		j.root.programs.act(a)
	default:
		for _, s := range j.root.devices.ordered() {
			j.actOnDevice(a, s)
		}
		if a.Do == fault.Kill {
			j.killOthers(a)
		}
	}
}

// killOthers kills the actors that are no part of a device.
func (j *injector) killOthers(a *action) {
	r := j.root
	for _, name := range slices.Sorted(maps.Keys(r.devices.drivers)) {
		if path := "driver/" + name; paths.Match(a.Target, path) && !r.devices.drivers[name].lost {
			j.killDriver(a, name, path)
		}
	}
	for _, c := range r.clients.byID {
		if !c.stopped && paths.Match(a.Target, c.path) {
			j.noteTarget(a, c.path)
			c.killed, c.silent, c.waiting = true, a.Silent, append(c.waiting, a.Add())
			c.actor.Kill(a.Panic)
		}
	}
	if a.Target == paths.Stack {
		j.noteTarget(a, paths.Stack)
		done := a.Add()
		// The last report should know what the drivers have counted.
		r.reporter.gather(func() { done(); r.self.Kill(a.Panic) })
	}
}

func (j *injector) noteTarget(a *action, path string) {
	a.result.Names = append(a.result.Names, path)
	j.root.reporter.noteFault(path, a.Do, a.cause)
}

func (j *injector) killDriver(a *action, name, path string) {
	j.noteTarget(a, path)
	done := a.Add()
	j.root.devices.drivers[name].actor.Send(&msg.Kill{Panic: a.Panic, Reply: node.Then(j.root.self, func([]string) {
		// If the death was fatal, the devices have been told to stop by now.
		for _, s := range j.root.devices.ordered() {
			switch {
			case s.config.Driver.Name != name || !s.config.Recovery.Fatal:
			case s.device == nil:
				s.whenSettled(a.Add())
			default:
				settled := a.Add()
				s.whenStopped(func() { s.whenSettled(settled) })
			}
		}
		done()
	})})
}

func (j *injector) actOnDevice(a *action, s *slot) {
	name := s.config.Spec.Name
	switch a.Do {
	case fault.Kill:
		if s.device != nil && (paths.Under(a.Target, name+"/port") || paths.Under(a.Target, name+"/cm")) {
			j.killChildren(a, s)
		}
		if paths.Match(a.Target, name) {
			s.enqueue(func(done func()) {
				if s.device != nil {
					j.noteTarget(a, name)
				}
				j.root.devices.stopDevice(s, a.Panic, done)
			})
			s.whenSettled(a.Add())
		}
	case fault.Unplug, fault.Replug:
		if paths.Match(a.Target, name) {
			s.enqueue(func(done func()) { j.plug(a, s, done) })
			s.whenSettled(a.Add())
			j.undoLater(a, s, fault.Replug, name)
		}
	default:
		for i := range s.config.Spec.Ports {
			if path := fmt.Sprintf("%s/port/%d", name, i+1); paths.Match(a.Target, path) {
				j.actOnPort(a, s, ib.PortNum(i+1), path)
			}
		}
	}
}

func (j *injector) killChildren(a *action, s *slot) {
	done := a.Add()
	node.Request(j.root.self, s.device.Actor, func(reply node.Reply[[]string]) node.Message {
		return &msg.Kill{Pattern: a.Target, Silent: a.Silent, Panic: a.Panic, Cause: a.cause, Reply: reply}
	}, func(killed []string, _ error) {
		a.result.Names = append(a.result.Names, killed...)
		done()
	})
}

func (j *injector) actOnPort(a *action, s *slot, num ib.PortNum, path string) {
	s.enqueue(func(done func()) {
		j.root.reporter.noteFault(path, a.Do, a.cause)
		j.root.links.changePort(s, num, a.Do, func(err error) {
			a.result.Err = cmp.Or(a.result.Err, err)
			if err == nil {
				a.result.Names = append(a.result.Names, path)
			}
			done()
		})
	})
	s.whenSettled(a.Add())
	j.undoLater(a, s, fault.Up, path)
}

// undoLater plans the end of an action that lasts only for a while.
func (j *injector) undoLater(a *action, s *slot, undo fault.Action, path string) {
	if a.For != 0 {
		s.whenSettled(func() {
			intercept.After(j.root.self, a.For, func() { j.act(aimed{Rule: fault.Rule{Do: undo, Target: path}}, a.cause, func(msg.Named) {}) })
		})
	}
}

// plug is the job of unplugging a device, or of plugging it in again.
func (j *injector) plug(a *action, s *slot, done func()) {
	r := j.root
	if s.removed {
		done()
		return
	}
	j.noteTarget(a, s.config.Spec.Name)
	s.unplugged = a.Do == fault.Unplug
	switch {
	case s.unplugged == (s.device == nil):
		done()
	case s.unplugged && a.Silent:
		r.devices.stopDevice(s, false, done)
	case s.unplugged:
		r.devices.disconnectAndStop(s, done)
	default:
		r.devices.reviveDriver(s)
		r.devices.bringBack(s, func() { a.result.Err = cmp.Or(a.result.Err, s.failure); done() })
	}
}

// command is act for a user who is waiting, and is told if nothing was there.
func (j *injector) command(m *msg.Act) {
	rule := judge.Arm(paths.Respell(m.Rule, j.root.devices.configured()), 0, 0)
	j.act(aim(rule, new(msg.Consult)), msg.Cause{By: "a command"}, func(result msg.Named) {
		if len(result.Names) == 0 && result.Err == nil {
			result.Err = j.nothingAt(m.Rule)
		}
		m.Reply.Send(result)
	})
}

func (j *injector) nothingAt(rule fault.Rule) error {
	switch {
	case rule.Do == fault.Raise:
		text := fmt.Sprintf("no program holds anything at %q that can have the event %s; `verbena ps` lists what there is", rule.Target, rule.Event)
		return &abi.Failure{Errno: syscall.ENOENT, Text: text}
	case rule.Target == "" || paths.IsProgram(strings.ToLower(rule.Target)):
		return j.root.programs.noSuchProgram(cmp.Or(rule.Target, rule.Program))
	}
	var live []*msg.AddDevice
	for _, s := range j.root.devices.ordered() {
		if s.device != nil || rule.Do != fault.Kill {
			live = append(live, s.config)
		}
	}
	valid := paths.Fixed(rule.Do, live)
	if rule.Do == fault.Kill {
		valid = slices.Insert(valid, 0, paths.Stack)
		for _, c := range slices.SortedFunc(maps.Values(j.root.clients.byID), func(a, b *clientChild) int { return cmp.Compare(a.number, b.number) }) {
			valid = append(valid, c.path)
		}
	}
	text := fmt.Sprintf("there is no %q to %s; use one of %s", rule.Target, paths.Verb(rule.Do), paths.List(valid))
	if rule.Do == fault.Kill {
		text += ", or a DEVICE/cm/ID that `verbena ps` lists"
	}
	return &abi.Failure{Errno: syscall.ENOENT, Text: text}
}
