package root

import (
	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/plugins/host"
)

// readTables answers with none for a device that has gone, or a driver that fails.
func (r *root) readTables(m *msg.ReadTables) {
	s := r.slots[m.Device]
	if s == nil || s.device == nil {
		m.Reply.Send(nil)
		return
	}
	r.ask(r.driverOf(s), host.List{Device: s.device.ID}, func(listed host.Reply) {
		var tables []abi.Table
		for _, t := range listed.Tables {
			tables = append(tables, abi.Table{Device: m.Device, Name: t.Name, Columns: t.Columns, Rows: t.Rows, Omitted: t.Omitted})
		}
		m.Reply.Send(tables)
	})
}
