// Package timeline is the actor that keeps the latest steps of every
// connection, and the faults, for `verbena events`. It outlives the devices that feed it.
package timeline

import (
	"cmp"
	"fmt"

	"github.com/asynkron/protoactor-go/actor"
	"go.uber.org/zap"

	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/actors/internal/node"
	"github.com/verbena-rdma/verbena/core/abi"
)

// Kept is how many entries are kept. A connection's life makes about thirty.
const Kept = 1 << 15

type timeline struct {
	// entries is a ring, in which entry n lies at (n-1) % Kept.
	entries []msg.Entry
	count   uint64
}

// Spawn starts the actor.
func Spawn(parent actor.Context, log *zap.Logger) node.Ref {
	return node.Spawn(parent, log, func(node.Ref) actor.Actor { return new(timeline) })
}

func (t *timeline) Receive(ctx actor.Context) {
	switch m := ctx.Message().(type) {
	case *msg.Record:
		for _, entry := range m.Entries {
			if len(t.entries) < Kept {
				t.entries = append(t.entries, entry)
			} else {
				t.entries[t.count%Kept] = entry
			}
			t.count++
		}
	case *msg.ReadTimeline:
		var events []abi.Event
		for n := max(m.After, t.count-min(uint64(len(t.entries)), cmp.Or(m.Last, Kept))); n < t.count; n++ {
			events = append(events, describe(n+1, &t.entries[n%Kept]))
		}
		m.Reply.Send(events)
	}
}

// Recover implements node.Survivor. Every step leaves the ring whole.
func (*timeline) Recover(node.Message) {}

func describe(serial uint64, e *msg.Entry) abi.Event {
	if e.Words != nil {
		event := *e.Words
		event.Serial, event.Time = serial, e.Time
		return event
	}
	event := abi.Event{Serial: serial, Time: e.Time, Path: e.Device.ConnPath(e.ID), Kind: e.Kind}
	if e.ID == 0 {
		event.Path = e.Device.PortPath(e.Port)
	}
	if l := e.Labels; l != nil {
		event.Program, event.PID, event.Port = l.Program, l.PID, uint16(l.Service)
	}
	if e.Kind == abi.EventSent || e.Kind == abi.EventReceived {
		event.Transaction = fmt.Sprintf("%016x", uint64(e.TID))
	}
	if e.Kind == abi.EventState {
		event.What, event.Detail = e.To.String(), "was "+e.From.String()
		return event
	}
	event.What = e.What.String()
	if !e.Peer.IsZero() {
		event.Peer = e.Peer.Addr().String()
	}
	if e.Reason != 0 {
		event.Detail = fmt.Sprintf("reason %d, %s", uint16(e.Reason), e.Reason.Sentence())
	}
	return event
}
