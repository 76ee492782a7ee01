package device

import (
	"slices"

	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/actors/internal/node"
)

// vacate kills the cm_ids on some ports, and answers once their farewells have
// gone on to the driver.
func (d *device) vacate(m *msg.Vacate) {
	dead := node.NewGroup(func() { d.afterPorts(func() { m.Reply.Send(msg.Done{}) }) })
	for id, c := range d.conns {
		if state, _ := d.table.Conn(id); !c.dead && slices.Contains(m.Ports, state.Path().Port) {
			d.condemn(c.actor, false, dead.Add())
			c.actor.Stop()
		}
	}
	dead.Close()
}
