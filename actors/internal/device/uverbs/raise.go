package uverbs

import (
	"fmt"
	"slices"

	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/actors/internal/paths"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/plugins"
)

// This file raises asynchronous events on demand. They keep their place among
// the device's others, and meet no rule, so none can lead to itself.

// Raise returns the paths of what it has raised the event on.
func (d *Device) Raise(m *msg.Raise) (raised []string) {
	for _, c := range d.contexts {
		if c.async != nil && !c.closing && d.events.Waiting() < maxHeldEvents {
			raised = append(raised, c.raise(m.Async, m.Pattern)...)
		}
	}
	slices.Sort(raised)
	return slices.Compact(raised)
}

func (c *context) raise(event ib.AsyncEvent, pattern string) (raised []string) {
	d := c.device
	whole := paths.MatchAny(pattern, d.Info.Name, fmt.Sprint("client/", c.id))
	for p := range c.processes {
		whole = whole || paths.MatchProgram(pattern, p.owner.Program)
	}
	post := func(port ib.PortNum) {
		raised = append(raised, d.eventPath(port))
		d.events.Do(func() {
			if !c.closing {
				c.post(abi.AsyncRecord{Element: uint64(port), Event: event})
			}
		})
	}
	switch {
	case event == ib.EventDeviceFatal && whole:
		post(0)
	case event.OfPort():
		for i := range d.Ports {
			if port := ib.PortNum(i + 1); whole || paths.Match(pattern, d.Info.PortPath(port)) {
				post(port)
			}
		}
	case subjectOf(event) != kinds:
		for _, queue := range c.queuesAt(pattern, subjectOf(event), whole) {
			raised = append(raised, c.raiseOn(queue, event))
		}
	}
	return raised
}

// queuesAt returns the queues of one kind that a pattern names. A queue pair's
// path stands for the queues that it uses too.
func (c *context) queuesAt(pattern string, k kind, whole bool) (queues []abi.Handle) {
	info := c.device.Info
	for qp := range c.qps.All() {
		if whole || paths.MatchAny(pattern, info.QPPath(qp.spec.QPN), info.PortPath(qp.port)) || qp.conn != 0 && paths.Match(pattern, info.ConnPath(qp.conn)) {
			for _, r := range append([]*record{&qp.record}, qp.needs...) {
				queues = appendOfKind(queues, r, k)
			}
		}
	}
	if whole {
		for cq := range c.cqs.All() {
			queues = appendOfKind(queues, &cq.record, k)
		}
		for srq := range c.srqs.All() {
			queues = appendOfKind(queues, &srq.record, k)
		}
	}
	slices.Sort(queues)
	return slices.Compact(queues)
}

func appendOfKind(handles []abi.Handle, r *record, k kind) []abi.Handle {
	if r.kind == k {
		return append(handles, r.handle)
	}
	return handles
}

// raiseOn returns the queue's path, or its device's if it has none.
func (c *context) raiseOn(queue abi.Handle, event ib.AsyncEvent) string {
	d, e := c.device, plugins.Event{Type: event, Context: c.id, Handle: plugins.Handle(queue)}
	source, subject := d.sourceOf(e)
	post := func() { d.events.Do(func() { d.postFrom(source, e) }) }
	// A card reports these only of a queue pair that has failed.
	if event == ib.EventQPFatal || event == ib.EventQPRequestError || event == ib.EventQPAccessError {
		d.failQP(c.qps.Get(queue), post)
	} else {
		post()
	}
	if subject.QP == 0 {
		return d.Info.Name
	}
	return d.Info.QPPath(subject.QP)
}
