package mux

import "slices"

func (f *function) hasRoom() bool { return len(f.queue) < f.MaxQueued }

func (m *Mux) enqueue(f *function, p *Packet) {
	if len(f.queue) == 0 {
		m.waiting = append(m.waiting, f)
	}
	f.queue = append(f.queue, *p)
}

// Drain offers the queued MADs to deliver, which must not call the Mux, until
// it refuses one. Functions take turns, so a flood for one delays another's MAD
// by one turn. It reports whether any is left.
func (m *Mux) Drain(deliver func(Function, *Packet) bool) (left bool) {
	for len(m.waiting) > 0 {
		f := m.waiting[0]
		if !deliver(f.num, &f.queue[0]) {
			return true
		}
		m.waiting, f.queue = slices.Delete(m.waiting, 0, 1), f.queue[1:]
		if len(f.queue) > 0 {
			m.waiting = append(m.waiting, f)
		}
	}
	return false
}
