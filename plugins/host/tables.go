package host

import (
	"slices"

	"github.com/verbena-rdma/verbena/plugins"
	"github.com/verbena-rdma/verbena/plugins/internal/pb"
)

// fromTables leaves out a table whose cells do not make whole rows.
func fromTables(in []*pb.Table) (tables []plugins.Table) {
	shown := func(cells []string) (out []string) {
		for _, cell := range cells {
			out = append(out, printable(cell, maxMessage))
		}
		return out
	}
	for _, t := range in {
		if width := len(t.GetColumns()); width > 0 && len(t.GetCells())%width == 0 {
			tables = append(tables, plugins.Table{
				Name: printable(t.GetName(), maxMessage), Columns: shown(t.GetColumns()),
				Rows: slices.Collect(slices.Chunk(shown(t.GetCells()), width)), Omitted: int(t.GetOmitted()),
			})
		}
	}
	return tables
}
