package qp

// window is how many packets a requester may have unacknowledged. RoCE relies
// on a lossless network, which a socket buffer is not, so it halves on loss
// and grows by one packet for each window's worth that gets through.
type window struct {
	size int
	// acked counts packets towards the next growth.
	acked int
}

func (w *window) reset(p *Profile) { *w = window{size: p.Window} }

// sign is how a loss came to light.
type sign uint8

const (
	// gap is a later packet's arrival, so the path is still passing some.
	gap sign = iota
	silence
)

func (w *window) shrink(p *Profile, by sign) {
	floor := p.MinWindow
	if by == gap {
		floor = max(floor, p.GapWindow)
	}
	if p.MinWindow > 0 {
		*w = window{size: min(max(w.size/2, floor), w.size)}
	}
}

func (w *window) grow(p *Profile, acked int) {
	if w.size == p.Window {
		return
	}
	for w.acked += acked; w.acked >= w.size && w.size < p.Window; w.size++ {
		w.acked -= w.size
	}
}
