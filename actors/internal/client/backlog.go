package client

import (
	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/core/cm"
)

// maxBacklog is Linux's bound on a listener's unread requests.
const maxBacklog = 1024

// fullBacklog is the devices that have been told that a listener's backlog is full.
// They then drop requests themselves, so a flood starts no actors. Unanswered,
// a peer asks again, and there may be room by then. A SIDR request is rejected
// instead, as in Linux.
type fullBacklog map[*msg.Device]struct{}

// refuse refuses a request for lack of room, and stops more from coming.
func (g *fullBacklog) refuse(b *base, m *msg.ConnRequest) {
	b.refuse(m, m.Conn.State() != cm.SIDRREQRcvd)
	if _, told := (*g)[m.Device]; told {
		return
	}
	if *g == nil {
		*g = fullBacklog{}
	}
	(*g)[m.Device] = struct{}{}
	m.Device.Actor.Send(&msg.Backlog{Owner: m.Listener, Full: true})
}

// clear says that the listener has room again.
func (g *fullBacklog) clear(listener msg.Owner) {
	for device := range *g {
		device.Actor.Send(&msg.Backlog{Owner: listener})
	}
	*g = nil
}
