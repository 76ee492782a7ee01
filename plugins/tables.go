package plugins

import (
	"github.com/verbena-rdma/verbena/plugins/internal/pb"
	"github.com/verbena-rdma/verbena/plugins/internal/wire"
)

// Listing is implemented by a driver with tables for `verbena tables` to show.
type Listing interface {
	// List returns the tables of one device.
	List(DeviceID) []Table
}

// Table is some of a driver's state, as text.
type Table struct {
	Name    string
	Columns []string
	// Rows have one cell for each column.
	Rows [][]string
	// Omitted counts the rows that were left out, as too many to send.
	Omitted int
}

// tableBytes is how much of a device's tables one reply holds.
const tableBytes = 3 << 20

func toTables(tables []Table) (out []*pb.Table) {
	const cellOverhead = 4
	room := tableBytes
	for _, t := range tables {
		table := &pb.Table{Name: wire.ValidText(t.Name), Omitted: uint32(t.Omitted)}
		for _, column := range t.Columns {
			table.Columns = append(table.Columns, wire.ValidText(column))
		}
		for _, row := range t.Rows {
			cells := make([]string, len(t.Columns))
			copy(cells, row)
			for i := range cells {
				cells[i] = wire.ValidText(cells[i])
				room -= len(cells[i]) + cellOverhead
			}
			if room >= 0 {
				table.Cells = append(table.Cells, cells...)
			} else {
				table.Omitted++
			}
		}
		out = append(out, table)
	}
	return out
}
