package handles_test

import (
	"slices"
	"testing"

	"github.com/verbena-rdma/verbena/actors/internal/handles"
	"github.com/verbena-rdma/verbena/core/abi"
)

func TestHandlesStaySmall(t *testing.T) {
	var table handles.Table[string]
	a, b, c := new("a"), new("b"), new("c")
	first, second := table.Add(a), table.Add(b)
	for _, h := range []abi.Handle{first, first, 0, 1 << 31} {
		if table.Remove(h); table.Get(h) != nil || table.Len() != 1 {
			t.Errorf("after removing %d, the table holds %d", h, table.Len())
		}
	}
	if got := []abi.Handle{first, second, table.Add(c), table.Add(a)}; !slices.Equal(got, []abi.Handle{1, 2, 1, 3}) || table.Get(1) != c {
		t.Errorf("handles %v", got)
	}

	var seen []*string
	for object := range table.All() {
		seen = append(seen, object)
		table.Remove(second)
	}
	if !slices.Equal(seen, []*string{c, a}) {
		t.Errorf("a loop that removes one object of three saw %d", len(seen))
	}
}
