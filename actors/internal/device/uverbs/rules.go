package uverbs

import (
	"fmt"
	"slices"
	"strings"

	"go.uber.org/zap"

	"github.com/verbena-rdma/verbena/actors/internal/intercept"
	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/fault"
	"github.com/verbena-rdma/verbena/core/fault/judge"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/queue"
	"github.com/verbena-rdma/verbena/plugins/fdpass"
)

// This file applies the rules on verbs and on asynchronous events.

// maxHeldEvents bounds the events that wait behind a delayed one.
const maxHeldEvents = 1 << 16

// RulesChanged has programs ask before the data verbs that rules are about.
func (d *Device) RulesChanged() {
	d.tellAllLabels()
	before := d.ruled
	d.ruled = 0
	for verb := range abi.DataVerbs {
		if slices.ContainsFunc(d.Rules.Of(fault.Verb), func(r *judge.Rule) bool { return r.MayMeet(verb.String(), d.Info.Name) }) {
			d.ruled |= 1 << verb
		}
	}
	if d.ruled != before {
		for _, c := range d.contexts {
			c.publishRuled()
		}
	}
}

func (c *context) publishRuled() {
	if _, err := c.queues.WriteAt(abi.Append(nil, c.device.ruled), queue.RuledOffset); err != nil {
		c.device.Log.Warn("rules on posting cannot reach a program", zap.Error(err))
	}
}

// Verb starts a command, unless a rule fails it. It needs no shared line: a
// client has one command under way at most.
func (d *Device) Verb(m *msg.Verb) {
	if len(d.Rules.Of(fault.Verb)) == 0 {
		d.verb(m)
		return
	}
	line := new(intercept.Line)
	line.Ask(d.Self, d.Rules, fault.Verb, func() *msg.Consult { return d.describeVerb(m) }, func(firing judge.Firing) {
		if firing.Does(fault.Fail) {
			fdpass.CloseAll(m.File)
			reply(m.Reply).fail(msg.Errorf(firing.Errno, "rule %s has fired", firing.Name))
			return
		}
		line.Delayed(d.Self, firing, func() { d.verb(m) })
	})
}

func (d *Device) describeVerb(m *msg.Verb) *msg.Consult {
	subject := judge.Subject{Name: abi.Word(m.Command), Device: d.Info.Name}
	if reg, ok := m.Command.(*abi.RegMR); ok {
		subject.Length = reg.Length
	}
	if p, err := d.callerOf(m.Client); err == nil {
		if qp := p.context.qps.Get(abi.HandleIn(m.Command, "QP")); qp != nil {
			qp.describe(&subject)
		}
		subject.Program, subject.PID = p.owner.Program, p.owner.PID
	}
	what := subject.Name
	if modify, ok := m.Command.(*abi.ModifyQP); ok && modify.Mask&ib.AttrState != 0 {
		what = abi.MoveTo(modify.Settings.State)
	}
	return &msg.Consult{Subject: subject, Path: d.Info.Name, What: what}
}

// admitEvent calls raise in its turn, unless a rule drops the event. The subject
// says what it is about.
func (d *Device) admitEvent(event ib.AsyncEvent, about judge.Subject, raise func()) {
	if d.events.Waiting() == maxHeldEvents {
		return
	}
	d.events.Ask(d.Self, d.Rules, fault.Event, func() *msg.Consult {
		about.Name, about.Device = strings.ToLower(event.String()), d.Info.Name
		return &msg.Consult{Subject: about, Path: d.eventPath(about.Port), What: event.String()}
	}, func(firing judge.Firing) {
		if !firing.Does(fault.Drop) {
			d.events.Delayed(d.Self, firing, func() { d.noteEvent(event, about.Port, about.QP); raise() })
		}
	})
}

func (d *Device) eventPath(port ib.PortNum) string {
	if port != 0 {
		return d.Info.PortPath(port)
	}
	return d.Info.Name
}

func (d *Device) noteEvent(event ib.AsyncEvent, port ib.PortNum, qp ib.QPN) {
	var detail string
	if qp != 0 {
		detail = fmt.Sprint("QP ", qp)
	}
	d.Timeline.Offer(msg.Note(d.eventPath(port), abi.EventRaised, event.String(), detail))
}
