package fair

import (
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestLinesTakeTurnsAndKeepTheirOrder(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var (
			queue   Queue[int]
			lines   [3]Line[int]
			waiting [3][]int
			turns   []int
		)
		for item, line := range rapid.SliceOf(rapid.IntRange(-1, 2)).Draw(t, "pushes, and -1 for a pop") {
			switch {
			case line >= 0:
				queue.Push(&lines[line], item)
				if waiting[line] = append(waiting[line], item); !slices.Contains(turns, line) {
					turns = append(turns, line)
				}
			case len(turns) > 0:
				line, turns = turns[0], turns[1:]
				if got := queue.Pop(); got != waiting[line][0] {
					t.Fatalf("got %d, want %d", got, waiting[line][0])
				}
				if waiting[line] = waiting[line][1:]; len(waiting[line]) > 0 {
					turns = append(turns, line)
				}
			}
			if want := len(slices.Concat(waiting[:]...)); queue.Len() != want {
				t.Fatalf("it holds %d, want %d", queue.Len(), want)
			}
		}
	})
}
