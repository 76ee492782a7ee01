package packet

import "github.com/verbena-rdma/verbena/core/ib"

// Joiner puts received packets back together into bursts, so that a run of them
// is placed with one copy. It undoes [Burst.Packet].
type Joiner struct {
	space   ib.PSNSpace
	deliver func(*Burst)
	// held is the run so far, if its Op is set. Its payload is in buffer.
	held   Burst
	buffer []byte
}

// NewJoiner returns a Joiner that makes bursts of up to size bytes.
func NewJoiner(space ib.PSNSpace, size int, deliver func(*Burst)) *Joiner {
	return &Joiner{space: space, deliver: deliver, buffer: make([]byte, 0, size)}
}

// Add takes one packet, which it may deliver at once or hold a copy of.
func (j *Joiner) Add(p *Burst) {
	h := &j.held
	switch {
	case j.continues(p):
		h.Payload = append(h.Payload, p.Payload...)
		h.Last, h.Solicited, h.AckRequest = p.Last, p.Solicited, h.AckRequest || p.AckRequest
		h.HasImmediate, h.Immediate, h.HasInvalidate, h.Invalidate = p.HasImmediate, p.Immediate, p.HasInvalidate, p.Invalidate
		h.VendorOpcode = p.VendorOpcode
		if p.Last || len(p.Payload) < h.MTU {
			j.Flush()
		}
	case p.Last || len(p.Payload) == 0 || 2*len(p.Payload) > cap(j.buffer):
		j.Flush()
		j.deliver(p)
	default:
		j.Flush()
		*h = *p
		h.MTU, h.Payload = len(p.Payload), j.buffer[:len(p.Payload)]
		copy(h.Payload, p.Payload)
	}
}

func (j *Joiner) continues(p *Burst) bool {
	h := &j.held
	return h.Op != 0 && !p.First && p.Op == h.Op && p.DestQP == h.DestQP && p.Service == h.Service &&
		p.PKey == h.PKey && p.Route == h.Route && p.PSN == j.space.Add(h.PSN, h.Packets()) &&
		len(p.Payload) > 0 && len(p.Payload) <= min(h.MTU, cap(j.buffer)-len(h.Payload)) &&
		(p.Op != OpVendor || p.VendorEarlier == h.VendorOpcode && p.VendorHeader == h.VendorHeader &&
			p.VendorOffset == h.VendorOffset+uint32(len(h.Payload)))
}

// Flush delivers the run that is held, if any. Call it when no more packets
// are waiting.
func (j *Joiner) Flush() {
	if j.held.Op != 0 {
		j.deliver(&j.held)
		j.held.Op = 0
	}
}
