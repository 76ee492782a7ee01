package uverbs

import (
	"go.uber.org/zap"

	"github.com/verbena-rdma/verbena/actors/internal/eventpipe"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/fault/judge"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/plugins"
)

// eventSource is the part of a queue that asynchronous events need.
type eventSource struct {
	// userHandle is the program's own pointer to the queue.
	userHandle uint64
	posted     uint32
}

// subjectOf returns the kind of queue that an event is about, or else kinds.
func subjectOf(event ib.AsyncEvent) kind {
	switch {
	case event == ib.EventCQError:
		return cqKind
	case event == ib.EventSRQLimit, event == ib.EventSRQError:
		return srqKind
	case event < ib.EventDeviceFatal || event == ib.EventLastWQE:
		return qpKind
	}
	return kinds
}

// sourceOf returns the queue that an event is about, or nil. The library
// follows its user handle, so it must be the right one.
func (d *Device) sourceOf(e plugins.Event) (_ *eventSource, subject judge.Subject) {
	c, about, h := d.contexts[e.Context], subjectOf(e.Type), abi.Handle(e.Handle)
	if c == nil {
		return nil, subject
	}
	if cq := c.cqs.Get(h); cq != nil && about == cqKind {
		return &cq.eventSource, judge.Subject{Labels: cq.creator.owner.Labels()}
	} else if qp := c.qps.Get(h); qp != nil && about == qpKind {
		qp.describe(&subject)
		return &qp.eventSource, subject
	} else if srq := c.srqs.Get(h); srq != nil && about == srqKind {
		return &srq.eventSource, judge.Subject{Labels: srq.creator.owner.Labels()}
	}
	return nil, subject
}

// DriverEvent passes on an event of a queue.
func (d *Device) DriverEvent(e plugins.Event) {
	source, subject := d.sourceOf(e)
	if source == nil {
		return
	}
	d.Log.Debug("event", zap.Stringer("type", e.Type), zap.Uint64("context", uint64(e.Context)))
	d.admitEvent(e.Type, subject, func() { d.postFrom(source, e) })
}

// postFrom looks again, since a rule can hold an event until its queue has been destroyed.
func (d *Device) postFrom(source *eventSource, e plugins.Event) {
	if still, _ := d.sourceOf(e); still == source && d.contexts[e.Context].post(abi.AsyncRecord{Element: source.userHandle, Event: e.Type}) {
		source.posted++
	}
}

// Broadcast tells every context of an event of a port.
func (d *Device) Broadcast(event ib.AsyncEvent, port ib.PortNum) {
	d.admitEvent(event, judge.Subject{Port: port}, func() {
		for _, c := range d.contexts {
			c.post(abi.AsyncRecord{Element: uint64(port), Event: event})
		}
	})
}

func (c *context) post(record abi.AsyncRecord) bool {
	if c.async == nil || !c.async.Post(abi.Append(nil, record)) {
		return false
	}
	c.device.Pipes.Watch(c.device.Self, c.async)
	return true
}

// settleEvents takes back the unread events of a queue that is being
// destroyed, and returns how many the program did read.
func (c *context) settleEvents(source *eventSource, k kind) uint32 {
	if source.posted == 0 {
		return 0
	}
	unread := c.async.Withdraw(eventpipe.Subject{UserHandle: source.userHandle, Kind: uint8(k)})
	c.device.Pipes.Watch(c.device.Self, c.async)
	return source.posted - min(source.posted, uint32(unread))
}

func subjectOfAsync(record []byte) eventpipe.Subject {
	var r abi.AsyncRecord
	_, _ = abi.Split(record, &r) // The stack wrote it.
	return eventpipe.Subject{UserHandle: r.Element, Kind: uint8(subjectOf(r.Event))}
}

func subjectOfCompletion(record []byte) eventpipe.Subject {
	return eventpipe.Subject{UserHandle: abi.UserHandleOf(record)}
}
