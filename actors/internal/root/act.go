package root

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"syscall"

	"github.com/verbena-rdma/verbena/actors/internal/intercept"
	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/actors/internal/node"
	"github.com/verbena-rdma/verbena/actors/internal/paths"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/fault"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/plugins/host"
)

// deed is an aimed action that is under way.
type deed struct {
	fault.Rule
	*node.Group
	// by says who asked, for the timeline.
	by     string
	result msg.Named
}

// act carries out an aimed action, and calls then once all that follows from it
// has been done: a successor works, a device is back, a peer has been written to.
func (r *root) act(rule fault.Rule, by string, then func(msg.Named)) {
	d := &deed{Rule: rule, by: by}
	d.Group = node.NewGroup(func() {
		slices.Sort(d.result.Names)
		then(d.result)
	})
	defer d.Close()
	for _, s := range r.ordered() {
		r.actOnDevice(d, s)
	}
	if d.Do != fault.Kill {
		return
	}
	for _, name := range slices.Sorted(maps.Keys(r.drivers)) {
		if path := "driver/" + name; paths.Match(d.Target, path) && !r.drivers[name].lost {
			r.killDriver(d, name, path)
		}
	}
	for _, c := range r.clients {
		if c.releasing == nil && paths.Match(d.Target, c.path) {
			r.hit(d, c.path)
			c.killed, c.silent, c.waiting = true, d.Silent, append(c.waiting, d.Add())
			c.actor.Kill(d.Panic)
		}
	}
	if d.Target == paths.Stack {
		r.hit(d, paths.Stack)
		done := d.Add()
		// The last report should know what the drivers have counted.
		r.gather(func() { done(); r.self.Kill(d.Panic) })
	}
}

func (r *root) hit(d *deed, path string) {
	d.result.Names = append(d.result.Names, path)
	r.noteFault(path, d.Do, d.by)
}

func (r *root) killDriver(d *deed, name, path string) {
	r.hit(d, path)
	done := d.Add()
	r.drivers[name].actor.Send(&msg.Kill{Panic: d.Panic, Reply: node.Then(r.self, func([]string) {
		// If the death was fatal, the devices have been told to stop by now.
		for _, s := range r.ordered() {
			switch {
			case s.config.Driver.Name != name || !s.config.Recovery.Fatal:
			case s.device == nil:
				s.whenSettled(d.Add())
			default:
				settled := d.Add()
				s.whenGone(func() { s.whenSettled(settled) })
			}
		}
		done()
	})})
}

func (r *root) actOnDevice(d *deed, s *slot) {
	name := s.config.Spec.Name
	switch d.Do {
	case fault.Kill:
		if s.device != nil && (paths.Under(d.Target, name+"/port") || paths.Under(d.Target, name+"/cm")) {
			r.killChildren(d, s)
		}
		if paths.Match(d.Target, name) {
			s.enqueue(func(done func()) {
				if s.device != nil {
					r.hit(d, name)
				}
				r.stopDevice(s, d.Panic, done)
			})
			s.whenSettled(d.Add())
		}
	case fault.Unplug, fault.Replug:
		if paths.Match(d.Target, name) {
			s.enqueue(func(done func()) { r.plug(d, s, done) })
			s.whenSettled(d.Add())
			r.undoLater(d, s, fault.Replug, name)
		}
	default:
		for i := range s.config.Spec.Ports {
			if path := fmt.Sprintf("%s/port/%d", name, i+1); paths.Match(d.Target, path) {
				r.actOnPort(d, s, ib.PortNum(i+1), path)
			}
		}
	}
}

func (r *root) killChildren(d *deed, s *slot) {
	done := d.Add()
	askDevice(r, s, func(reply node.Reply[[]string]) node.Message {
		return &msg.Kill{Pattern: d.Target, Silent: d.Silent, Panic: d.Panic, By: d.by, Reply: reply}
	}, func(killed []string) {
		d.result.Names = append(d.result.Names, killed...)
		done()
	})
}

func (r *root) actOnPort(d *deed, s *slot, num ib.PortNum, path string) {
	s.enqueue(func(done func()) {
		r.noteFault(path, d.Do, d.by)
		r.changePort(s, num, d.Do, func(err error) {
			if d.result.Err = cmp.Or(d.result.Err, err); err == nil {
				d.result.Names = append(d.result.Names, path)
			}
			done()
		})
	})
	s.whenSettled(d.Add())
	r.undoLater(d, s, fault.Up, path)
}

// undoLater plans the end of an action that lasts only for a while.
func (r *root) undoLater(d *deed, s *slot, undo fault.Action, path string) {
	if d.For != 0 {
		s.whenSettled(func() {
			intercept.After(r.self, d.For, func() { r.act(fault.Rule{Do: undo, Target: path}, d.by, func(msg.Named) {}) })
		})
	}
}

// plug is the job of unplugging a device, or of plugging it in again.
func (r *root) plug(d *deed, s *slot, done func()) {
	if s.removed {
		done()
		return
	}
	r.hit(d, s.config.Spec.Name)
	switch s.unplugged = d.Do == fault.Unplug; {
	case s.unplugged == (s.device == nil):
		done()
	case s.unplugged && d.Silent:
		r.stopDevice(s, false, done)
	case s.unplugged:
		r.dismiss(s, done)
	default:
		r.reviveDriver(s)
		r.bringBack(s, func() { d.result.Err = cmp.Or(d.result.Err, s.failure); done() })
	}
}

// reviveDriver gives a driver that was given up on a new start, once all its
// devices have been cleared away.
func (r *root) reviveDriver(s *slot) {
	name := s.config.Driver.Name
	left := slices.AppendSeq(r.devices(), maps.Keys(r.unburied))
	if old := r.drivers[name]; old.lost && !slices.ContainsFunc(left, func(d *msg.Device) bool { return d.Driver == name }) {
		// It still answers the calls that are on their way to it.
		r.ask(old, ping, func(host.Reply) { old.actor.Stop() })
		r.spawnDriver(s.config)
	}
}

// command is act for a user who is waiting, and is told if nothing was there.
func (r *root) command(m *msg.Act) {
	r.act(m.Rule, "a command", func(result msg.Named) {
		if len(result.Names) == 0 && result.Err == nil {
			result.Err = r.nothingAt(m.Rule)
		}
		m.Reply.Send(result)
	})
}

func (r *root) nothingAt(rule fault.Rule) error {
	var live []*msg.AddDevice
	for _, s := range r.ordered() {
		if s.device != nil || rule.Do != fault.Kill {
			live = append(live, s.config)
		}
	}
	valid := paths.Fixed(rule.Do, live)
	if rule.Do == fault.Kill {
		valid = slices.Insert(valid, 0, paths.Stack)
		for _, c := range slices.SortedFunc(maps.Values(r.clients), func(a, b *clientChild) int { return cmp.Compare(a.number, b.number) }) {
			valid = append(valid, c.path)
		}
	}
	text := fmt.Sprintf("there is no %q to %s; use one of %s", rule.Target, paths.Verb(rule.Do), paths.List(valid))
	if rule.Do == fault.Kill {
		text += ", or a DEVICE/cm/ID that `verbena ps` lists"
	}
	return &abi.Failure{Errno: syscall.ENOENT, Text: text}
}
