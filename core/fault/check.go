package fault

import (
	"cmp"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/mad"
)

const (
	// minEvery keeps a repeating rule from taking all of the stack's time.
	minEvery      = time.Millisecond
	namePattern   = `[A-Za-z0-9_][A-Za-z0-9_.-]{0,62}`
	maxTargetLen  = 256
	programPrefix = "program/"
	triggerRemedy = "use cm, cm.MESSAGE, packet, packet.OPCODE, completion, verb.COMMAND, event.EVENT, state.STATE or time"
)

var (
	aimedActions = []Action{Kill, Down, Up, MoveGID, Unplug, Replug, Raise, Stop}
	allActions   = append([]Action{Drop, Delay, Duplicate, Reorder, Corrupt, Reject, RNR, Fail, Overrun, Note}, aimedActions...)
	validName    = regexp.MustCompile(`^(` + namePattern + `/)?` + namePattern + `$`).MatchString
	validDevice  = regexp.MustCompile(`^` + namePattern + `(/` + namePattern + `|/\*)?$`).MatchString
	validTarget  = regexp.MustCompile(`^[A-Za-z0-9_./*?^\[\]-]+$`).MatchString
)

// Check returns an [*Error] for the first thing about r that makes no sense.
// Whether its device and its target exist is for a stack to say.
func (r Rule) Check() error {
	if err := cmp.Or(r.checkTrigger(), r.checkAction(), r.checkValues(), r.checkKeys(), r.checkOutcome()); err != nil {
		return err
	}
	return nil
}

func (r Rule) checkTrigger() *Error {
	class, name := r.On.Split()
	valid, known := names[class]
	switch {
	case r.On == "":
		return &Error{"on", "is missing", triggerRemedy}
	case !known, class == Time && r.On != Trigger(Time):
		return &Error{"on", quote(r.On) + " is not a trigger", triggerRemedy}
	case r.On == Trigger(CM), r.On == Trigger(Packet), r.On == Trigger(Completion), class == Time, slices.Contains(valid, name):
		return nil
	case r.On == Trigger(class) && r.Do == Note:
		return nil
	case r.On == "verb.poll_cq":
		return &Error{"on", "polling never reaches the stack", "aim at what it would find, as in on=completion"}
	}
	return &Error{"on", quote(r.On) + " is not a trigger", fmt.Sprintf("follow %q with one of %s", class+".", list(valid))}
}

// actions returns what can be done on r's trigger.
func (r Rule) actions() []Action {
	var own []Action
	switch class, name := r.On.Split(); class {
	case CM:
		own = []Action{Drop, Delay, Duplicate, Reorder, Corrupt}
		if slices.Contains([]string{"req", "rep", "sidr_req", "lap"}, name) {
			own = append(own, Reject)
		}
	case Packet:
		own = []Action{Drop, Delay, Duplicate, Reorder, Corrupt, Overrun}
		if !strings.HasSuffix(name, "ack") && !strings.Contains(name, "response") && (!strings.HasPrefix(name, "tid_") || strings.HasSuffix(name, "_req")) {
			own = append(own, RNR, Fail)
		}
	case Verb:
		own = []Action{Delay, Fail}
	case Completion:
		own = []Action{Delay}
		if name != "flush" && name != "error" {
			own = append(own, Fail)
		}
	case Event:
		own = []Action{Drop}
		// The descriptor that a device's last event goes to closes with it.
		if name != "device_fatal" {
			own = append(own, Delay)
		}
		if name == "addr_resolved" || name == "route_resolved" {
			own = append(own, Fail)
		}
	}
	return append(append(own, aimedActions...), Note)
}

func (r Rule) checkAction() *Error {
	remedy := fmt.Sprintf("for %s use one of %s", r.On, list(r.actions()))
	switch {
	case r.Do == "":
		return &Error{"do", "is missing", remedy}
	case !slices.Contains(allActions, r.Do):
		return &Error{"do", quote(r.Do) + " is not an action", remedy}
	case !slices.Contains(r.actions(), r.Do):
		return &Error{"do", fmt.Sprintf("%s makes no sense on %s", r.Do, r.On), "use one of " + list(r.actions())}
	}
	return nil
}

// checkValues holds a rule that was built in Go to what its text could say.
func (r Rule) checkValues() *Error {
	for _, k := range keys {
		if text := k.get(&r); text != "" && !k.set(new(Rule), text) {
			return &Error{k.name, quote(text) + " is not valid", k.hint}
		}
	}
	const nameRemedy = "use 1 to 63 letters, digits, '_', '-' and '.'"
	_, patternErr := path.Match(r.Target, "")
	program, aimsAtProgram := r.targetProgram()
	switch {
	case r.Name != "" && !validName(r.Name):
		return &Error{"name", quote(r.Name) + " is not a valid name", nameRemedy}
	case r.Device != "" && !validDevice(r.Device):
		return &Error{"device", quote(r.Device) + " is not a device's name", "name one device, or leave the key out for all"}
	case r.Direction != "" && r.Direction != TX && r.Direction != RX:
		return &Error{"direction", quote(r.Direction) + " is not a direction", "use tx or rx"}
	case r.Length != nil && r.Length.Min > r.Length.Max:
		return &Error{"length", "the range is empty", "put the smaller number first"}
	case r.Every != 0 && r.Every < minEvery:
		return &Error{"every", fmt.Sprint(r.Every, " is too often"), fmt.Sprint("use at least ", minEvery)}
	case aimsAtProgram && !validProgram(program):
		return &Error{"target", quote(r.Target) + " names no program", "write one such as program/rping"}
	case r.Do == Stop && r.Target != "" && !strings.Contains(strings.ToLower(r.Target), programPrefix):
		return &Error{"target", "only a program can be stopped", "write one such as program/rping"}
	case r.Target != "" && (!aimsAtProgram && !validTarget(r.Target) || len(r.Target) > maxTargetLen || patternErr != nil):
		return &Error{"target", quote(r.Target) + " is not a path", "write one such as vb0, vb0/port/1, vb0/cm/* or driver/roce"}
	}
	return nil
}

// targetProgram returns the name in a target of the form program/NAME.
func (r Rule) targetProgram() (name string, ok bool) {
	return strings.CutPrefix(strings.ToLower(r.Target), programPrefix)
}

// usable returns the keys that mean something with r's trigger and action.
func (r Rule) usable() []string {
	class, name := r.On.Split()
	usable := []string{"name", "on", "do", "optional"}
	add := func(applies bool, keys ...string) {
		if applies {
			usable = append(usable, keys...)
		}
	}
	onPort := class == Event && (slices.Contains(portEvents, name) || slices.Contains(cmEvents, name))
	onQP := class == Event && !onPort &&
		!slices.ContainsFunc([]string{"cq_", "srq_", "device_"}, func(kind string) bool { return strings.HasPrefix(name, kind) })

	add(class == Time, "after", "every")
	add(class != Time || r.Every != 0, "nth", "count", "probability")
	add(class != Time, "device")
	add(class == CM || class == Packet, "direction")
	add(class == CM || class == Packet || class == Completion || class == State || onPort, "port")
	// A port does not know which connection an arriving message is for.
	ofQP := class == Packet || class == Completion || class == State || onQP ||
		class == Verb && slices.Contains([]string{"modify_qp", "query_qp", "destroy_qp", "post_send", "post_recv"}, name)
	add(ofQP || class == CM && r.Direction != RX, "qp")
	add(class == Packet || class == Completion || r.On == "verb.reg_mr", "length")
	add(ofQP || class == CM || name == "" && class != Time || class == Event && slices.Contains(cmEvents, name) ||
		class == Verb && abi.NamesID(name), "peer", "service")
	// An event of a port or a device goes to every program.
	add(class != Time && (class != Event || !slices.Contains(portEvents, name) && name != "device_fatal") ||
		class == Time && r.Target == "" && (r.Do == Kill || r.Do == Stop), "program")

	add(r.Do == Delay || r.Do == Reorder, "delay")
	add(r.Do == Reject, "reason")
	add(r.Do == Fail && !class.completesWork(), "errno")
	add(r.Do == Fail && class.completesWork(), "status")
	add(r.Do == Raise, "event")
	add(r.Do.Aimed(), "target")
	add(r.Do == Kill || r.Do == Unplug || r.Do == Corrupt, "silent")
	add(r.Do == Kill, "panic")
	add(r.Do == Down || r.Do == Unplug || r.Do == Stop || class != Time || r.Every != 0, "for")
	return usable
}

// completesWork reports whether Fail gives a status, and not an errno.
func (c Class) completesWork() bool { return c == Packet || c == Completion }

func (r Rule) checkKeys() *Error {
	usable := r.usable()
	for _, k := range keys {
		if k.get(&r) != "" && !slices.Contains(usable, k.name) {
			return &Error{k.name, fmt.Sprintf("makes no sense with on=%s and do=%s", r.On, r.Do), "remove it; these can have " + list(usable)}
		}
	}
	return nil
}

// checkOutcome makes sure that the action has what it needs.
func (r Rule) checkOutcome() *Error {
	class, name := r.On.Split()
	switch {
	case class == Time && r.After == 0 && r.Every == 0:
		return &Error{"after", "is missing", "say when, as in after=2s, or how often, as in every=2s"}
	case r.Do == Delay && r.Delay == 0:
		return &Error{"delay", "is missing", "say how long, as in delay=50ms"}
	case r.Do == Fail && !class.completesWork() && r.Errno == 0:
		return &Error{"errno", "is missing", "say how it fails, as in errno=ENOMEM"}
	case r.Do == Fail && class.completesWork() && r.Status == ib.WCSuccess:
		return &Error{"status", "is missing", "use one of " + list(statusNames())}
	case r.Do == Raise && r.Event == "":
		return &Error{"event", "is missing", "use one of " + list(allEvents)}
	case r.Do == Stop && r.For == 0:
		return &Error{"for", "is missing", "say how long the program stops, as in for=2s"}
	case mad.RejectReason(r.Reason) == mad.RejectTimeout:
		return &Error{"reason", "4 is how a sender gives up, and never an answer", "use another, or do=drop to cause a timeout"}
	case name == "lap" && r.Reason > uint16(mad.APRBadSL):
		return &Error{"reason", "a LAP is refused with an APR status", fmt.Sprintf("use 1 to %d", mad.APRBadSL)}
	case r.Do.Aimed() && r.Target == "" && !r.hasDefaultTarget():
		return &Error{"target", "is missing", "say what to act on, as in target=" + exampleTarget(r.Do)}
	}
	return nil
}

// hasDefaultTarget reports whether the trigger, or the program key, says what to act on.
func (r Rule) hasDefaultTarget() bool {
	switch class, _ := r.On.Split(); r.Do {
	case Kill:
		return class == State || r.Program != ""
	case Stop:
		return r.Program != "" || class != Time && slices.Contains(r.usable(), "program")
	case Raise:
		return class != Time
	}
	return false
}

func exampleTarget(a Action) string {
	switch a {
	case Down, Up, MoveGID:
		return "vb0/port/1"
	case Stop:
		return "program/rping"
	}
	return "vb0"
}
