package client

import (
	"fmt"
	"slices"
	"strings"

	"github.com/verbena-rdma/verbena/actors/internal/intercept"
	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/fault"
	"github.com/verbena-rdma/verbena/core/fault/judge"
)

// This file applies the rules on RDMA-CM's commands and events.

func (c *cmClient) admitCommand(ch *channel, other abi.Handle, r *request) {
	if len(c.Rules.Of(fault.Verb)) == 0 {
		c.start(ch, other, r)
		return
	}
	line := new(intercept.Line)
	line.Ask(c.self, c.Rules, fault.Verb, func() *msg.Consult {
		word := abi.Word(r.Command)
		q := c.question(c.ids.Get(abi.HandleIn(r.Command, "ID")), word, word)
		// These calls bring the address that the id is about to have.
		switch cmd := r.Command.(type) {
		case *abi.Bind:
			source, _ := cmd.Addr.Value()
			q.Subject.Service = fault.Service(source.Port())
		case *abi.ResolveAddr:
			dest, _ := cmd.Dest.Value()
			q.Subject.Peer, q.Subject.Service = dest.Addr(), fault.Service(dest.Port())
		}
		return q
	}, func(firing judge.Firing) {
		if firing.Does(fault.Fail) {
			r.fail(msg.Errorf(firing.Errno, "rule %s has fired", firing.Name))
			return
		}
		line.Delayed(c.self, firing, func() { c.start(ch, other, r) })
	})
}

func (c *cmClient) start(ch *channel, other abi.Handle, r *request) {
	if err := c.command(ch, other, r); err != nil {
		r.fail(err)
	}
}

// question describes something that happens to an id, which may be nil.
func (c *cmClient) question(id *rdmaID, name, what string) *msg.Consult {
	q := &msg.Consult{Subject: judge.Subject{Name: name, Labels: c.Process.Labels()}, Path: c.path, What: what}
	if id == nil {
		return q
	}
	q.ID, q.Subject.QP = id.ownPath(), id.qpn
	q.Subject.Peer, q.Subject.Service = id.dest.Addr(), fault.Service(id.source.Port())
	if id.dest.IsValid() && !id.passive {
		q.Subject.Service = fault.Service(id.dest.Port())
	}
	if id.device != nil {
		q.Subject.Device, q.Subject.Port = id.device.Name, id.path.Port
	}
	return q
}

// admitEvent puts an event on the id's channel, unless a rule drops it. The
// id's events keep their order, even behind a delayed one.
func (id *rdmaID) admitEvent(e *event) {
	c := id.client
	id.line.Ask(c.self, c.Rules, fault.Event, func() *msg.Consult {
		q := c.question(id, strings.ToLower(e.Type.String()), e.Type.String())
		if e.Type == abi.ConnectResponse {
			q.Subject.Alias = "established" // That is what librdmacm makes of it.
		}
		return q
	}, func(firing judge.Firing) {
		if firing.Does(fault.Drop) {
			return
		}
		if firing.Does(fault.Fail) {
			id.unresolve(e, firing)
		}
		id.line.Delayed(c.self, firing, func() { id.deliver(e) })
	})
}

func (id *rdmaID) deliver(e *event) {
	if id.listener != nil {
		id.moveTo(id.listener.channel) // The listener may have moved meanwhile.
	}
	if !id.destroyed && (e.membership == nil || slices.Contains(id.memberships, e.membership)) {
		id.unread = append(id.unread, e)
		id.channel.push(e)
		id.tellFailure(e)
	}
}

// unresolve turns a resolution into its failure, after which it can be tried again.
func (id *rdmaID) unresolve(e *event, firing judge.Firing) {
	reached, before, failure := addrResolved, bound, abi.AddrError
	if e.Type == abi.RouteResolved {
		reached, before, failure = routeResolved, addrResolved, abi.RouteError
	}
	e.Type, e.Status, e.cause = failure, -int32(firing.Errno), fmt.Errorf("rule %s has fired", firing.Name)
	if id.state == reached {
		id.state = before
	}
}

// census counts the ids that the program knows of and has not destroyed. Channels
// are left out: one stays open, though closed, while a thread still waits on it.
func (c *cmClient) census() map[string]int {
	counts := map[string]int{}
	for id := range c.ids.All() {
		if id.listener == nil {
			counts["cm_id"]++
		}
	}
	return counts
}
