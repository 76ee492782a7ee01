package client

import (
	"github.com/verbena-rdma/verbena/actors/internal/msg"
)

// maxBacklog is Linux's bound on a listener's unread requests.
const maxBacklog = 1024

// gate is the devices that have been told that a listener's backlog is full.
// They then drop requests themselves, so a flood starts no actors. Unanswered,
// a peer asks again, and there may be room by then.
type gate map[*msg.Device]struct{}

// shut refuses a request for lack of room, and stops more from coming.
func (g *gate) shut(b *base, m *msg.ConnRequest) {
	b.refuse(m, true)
	if _, told := (*g)[m.Device]; told {
		return
	}
	if *g == nil {
		*g = gate{}
	}
	(*g)[m.Device] = struct{}{}
	m.Device.Actor.Send(&msg.Backlog{Owner: m.Listener, Full: true})
}

// open says that the listener has room again.
func (g *gate) open(listener msg.Owner) {
	for device := range *g {
		device.Actor.Send(&msg.Backlog{Owner: listener})
	}
	*g = nil
}
