package ib_test

import (
	"testing"

	"pgregory.net/rapid"

	"github.com/verbena-rdma/verbena/core/ib"
)

func TestPSNArithmetic(t *testing.T) {
	for _, tt := range []struct {
		space    ib.PSNSpace
		from     ib.PSN
		distance int
		to       ib.PSN
	}{
		{ib.PSN24, 5, 0, 5},
		{ib.PSN24, 0xFFFFFE, 1, 0xFFFFFF},
		{ib.PSN24, 0xFFFFFE, 3, 1},
		{ib.PSN24, 0, -1, 0xFFFFFF},
		{ib.PSN24, 0, 1<<23 - 1, 0x7FFFFF},
		{ib.PSN24, 0, -1 << 23, 0x800000}, // Half way round counts as behind.
		{ib.PSN31, 0xFFFFFF, 1, 0x1000000},
		{ib.PSN31, 0x7FFFFFFE, 3, 1},
		{ib.PSN31, 0, -1, 0x7FFFFFFF},
		{ib.PSN31, 0, 1<<30 - 1, 0x3FFFFFFF},
		{ib.PSN31, 0, -1 << 30, 0x40000000},
	} {
		if got := tt.space.Add(tt.from, tt.distance); got != tt.to {
			t.Errorf("space %#x: %#x + %d = %#x, want %#x", tt.space, tt.from, tt.distance, got, tt.to)
		}
		if got := tt.space.Sub(tt.to, tt.from); got != tt.distance {
			t.Errorf("space %#x: %#x - %#x = %d, want %d", tt.space, tt.to, tt.from, got, tt.distance)
		}
	}
}

func TestPSNSubUndoesAdd(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		space := rapid.SampledFrom([]ib.PSNSpace{ib.PSN24, ib.PSN31}).Draw(t, "space")
		from := ib.PSN(rapid.Uint32Max(uint32(space)).Draw(t, "from"))
		distance := rapid.IntRange(-int(space/2), int(space/2)).Draw(t, "distance")

		to := space.Add(from, distance)
		if to > ib.PSN(space) || space.Sub(to, from) != distance || space.Sub(from, to) != -distance {
			t.Fatalf("reached %#x, which is %d ahead and %d behind", to, space.Sub(to, from), space.Sub(from, to))
		}
	})
}
