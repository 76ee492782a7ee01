package plugins

import (
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"
)

func TestTablesFitOneReply(t *testing.T) {
	columns, rows := []string{"a", "b"}, slices.Repeat([][]string{{strings.Repeat("x", 1000), "y"}}, 5000)
	out := toTables([]Table{{Columns: columns, Rows: [][]string{{"short"}, {"\xff", "2", "long"}}}, {Columns: columns, Rows: rows}})
	if want := []string{"short", "", "\uFFFD", "2"}; !slices.Equal(out[0].GetCells(), want) {
		t.Errorf("uneven rows became %q", out[0].GetCells())
	}
	sent, omitted := len(out[1].GetCells())/2, int(out[1].GetOmitted())
	if size := proto.Size(out[1]); size > tableBytes || sent < 3000 || sent+omitted != len(rows) {
		t.Errorf("%d rows in %d bytes, and %d omitted", sent, size, omitted)
	}
}
