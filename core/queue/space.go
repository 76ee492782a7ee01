package queue

import "math/bits"

// Space hands out places for rings in a context's memory. The memory is
// sparse, so rounding each ring up to a power of two costs only addresses.
// The zero value is an empty context.
type Space struct {
	used uint64
	free map[uint64][]uint64 // Offsets by extent.
}

// Extent returns the bytes that a Space sets aside for the ring.
func (g Geometry) Extent() uint64 { return max(Align, uint64(1)<<bits.Len64(g.Size()-1)) }

// Place sets g.Offset to a free place. It reports false if there is none.
func (s *Space) Place(g *Geometry) bool {
	extent := g.Extent()
	if free := s.free[extent]; len(free) > 0 {
		g.Offset, s.free[extent] = free[len(free)-1], free[:len(free)-1]
		return true
	}
	if extent > ContextBytes-ControlBytes-s.used {
		return false
	}
	g.Offset = ControlBytes + s.used
	s.used += extent
	return true
}

// Release gives back a place that Place chose.
func (s *Space) Release(g Geometry) {
	if s.free == nil {
		s.free = make(map[uint64][]uint64)
	}
	s.free[g.Extent()] = append(s.free[g.Extent()], g.Offset)
}
