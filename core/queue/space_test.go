package queue

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/verbena-rdma/verbena/core/must"
)

func TestPlacesNeverOverlap(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var space Space
		var live []Geometry
		for _, log2 := range rapid.SliceOf(rapid.IntRange(-12, 24)).Draw(t, "steps") {
			if log2 < 0 && len(live) > 0 {
				i := -log2 % len(live)
				space.Release(live[i])
				live = slices.Delete(live, i, i+1)
				continue
			}
			g := CompletionShape(1<<max(log2, 0) - 1)
			if !space.Place(&g) {
				continue
			}
			overlaps := func(o Geometry) bool { return g.Offset < o.Offset+o.Size() && o.Offset < g.Offset+g.Size() }
			if g.Offset%Align != 0 || g.Offset < ControlBytes || g.Offset+g.Size() > ContextBytes || slices.ContainsFunc(live, overlaps) {
				t.Fatalf("placed %+v among %+v", g, live)
			}
			live = append(live, g)
		}
	})
}

func TestFullSpaceReusesWhatIsReleased(t *testing.T) {
	var space Space
	g := CompletionShape(1<<23 - 1)
	must.Equal(t, "extent", g.Extent(), 1<<30)
	placed := 0
	for space.Place(&g) {
		placed++
	}
	must.Equal(t, "rings beside the control page", placed, 15)
	space.Release(g)
	again := CompletionShape(1<<23 - 1)
	must.Equal(t, "placed", []bool{space.Place(&again), space.Place(&again)}, []bool{true, false})
	must.Equal(t, "place", again, g)
}
