package client

import (
	"container/list"
	"net/netip"
	"slices"
	"syscall"

	"github.com/verbena-rdma/verbena/actors/internal/eventpipe"
	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/core/abi"
)

// maxUnread bounds the events that one id can pile up. Its connection causes
// only a few, so this stops only a program that retries without reading.
const maxUnread = 64

// channel is an RDMA-CM event channel. The events stay here, where they can be
// counted and taken back, and the pipe holds a token while there are any.
type channel struct {
	handle   abi.Handle
	pipe     *eventpipe.Pipe
	readable bool
	// ids counts those that are on it. A program usually leaves none.
	ids int
	// events holds *event, oldest first.
	events list.List
}

type event struct {
	abi.CMEvent
	// subject is the id that the event is about. For a request that is the new
	// id, and the event is counted as its listener's.
	subject *rdmaID
	// membership is set for a multicast event, which counts as its own too.
	membership *membership
	place      *list.Element
	// cause, unless it is nil, is why the event is a failure, and asked what could not be resolved.
	cause error
	asked netip.AddrPort
	// raised says that it is there only because someone asked for it.
	raised bool
}

func (c *cmClient) openChannel(r *request) (err error) {
	if c.channels.Len() == maxChannels {
		return msg.Errorf(syscall.EMFILE, "a process can have %d event channels", maxChannels)
	}
	ch := new(channel)
	ch.pipe, err = eventpipe.New("event channel")
	if err != nil {
		return err
	}
	ch.handle = c.channels.Add(ch)
	r.okWith(nil, ch.handle, ch.pipe.Reader)
	return nil
}

func (c *cmClient) closeChannel(ch *channel) {
	for id := range c.ids.All() {
		if ch.ids == 0 {
			break
		}
		if id.channel == ch {
			id.destroy()
		}
	}
	ch.pipe.Close()
	c.channels.Remove(ch.handle)
}

func (ch *channel) push(e *event) {
	e.place = ch.events.PushBack(e)
	ch.signal()
}

func (ch *channel) remove(e *event) {
	ch.events.Remove(e.place)
	ch.signal()
}

// signal replaces the token after every change, new one first. Each change thus
// wakes one more waiting thread, and an edge-triggered poll too.
func (ch *channel) signal() {
	had := ch.readable
	ch.readable = ch.events.Len() > 0
	if ch.readable {
		ch.pipe.Post([]byte{1})
	}
	if had {
		ch.pipe.Take()
	}
}

func (ch *channel) getEvent(r *request) error {
	if ch.events.Len() == 0 {
		return syscall.EAGAIN
	}
	e := ch.events.Front().Value.(*event)
	ch.remove(e)
	owner := e.subject
	owner.unread = slices.Delete(owner.unread, 0, 1)
	if e.Type == abi.ConnectRequest {
		owner = e.subject.listener
		e.subject.leaveBacklog()
	}
	owner.reported++
	if e.membership != nil {
		e.membership.reported++
	}
	answers := owner.client.prepare(e, r.frame)
	r.answer(msg.Answer{Frame: append(r.AppendReply(nil, abi.Handle(len(answers)), &e.CMEvent), answers...)})
	return nil
}

// migrate moves an id to another channel, with its unread events in order. Compare Linux's ucma_migrate_id.
func (c *cmClient) migrate(h abi.Handle, from, to *channel, r *request) error {
	if from == nil {
		return msg.Errorf(syscall.EINVAL, "the descriptor is not an event channel")
	}
	id, err := c.find(from, h)
	if err != nil {
		return err
	}
	moving := id.unread
	if len(id.requests) > 0 {
		moving = nil
		for place := from.events.Front(); place != nil; place = place.Next() {
			if e := place.Value.(*event); e.subject == id || e.subject.listener == id {
				moving = append(moving, e)
			}
		}
	}
	id.moveTo(to)
	for _, e := range moving {
		from.remove(e)
		to.push(e)
		e.subject.moveTo(to)
	}
	r.ok(&abi.EventsResponse{Events: id.reported})
	return nil
}
