package uverbs

import (
	"fmt"
	"strings"

	"github.com/verbena-rdma/verbena/actors/internal/intercept"
	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/fault"
	"github.com/verbena-rdma/verbena/core/fault/judge"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/plugins/fdpass"
)

// This file applies the rules on verbs and on asynchronous events.

// maxHeldEvents bounds the events that wait behind a delayed one.
const maxHeldEvents = 1 << 16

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
			subject.QP = qp.spec.QPN
		}
	}
	return &msg.Consult{Subject: subject, Path: d.Info.Name, What: subject.Name}
}

// admitEvent calls raise in its turn, unless a rule drops the event.
func (d *Device) admitEvent(event ib.AsyncEvent, port ib.PortNum, qp ib.QPN, raise func()) {
	if d.events.Waiting() == maxHeldEvents {
		return
	}
	d.events.Ask(d.Self, d.Rules, fault.Event, func() *msg.Consult {
		return &msg.Consult{
			Subject: judge.Subject{Name: strings.ToLower(event.String()), Device: d.Info.Name, Port: port, QP: qp},
			Path:    d.eventPath(port), What: event.String(),
		}
	}, func(firing judge.Firing) {
		if !firing.Does(fault.Drop) {
			d.events.Delayed(d.Self, firing, func() { d.noteEvent(event, port, qp); raise() })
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
