package wires

import (
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/packet"
)

// Recorder puts a port's packets in the capture.
type Recorder struct {
	Port           Port
	encoded, frame []byte
}

// Burst records the packets that the UDP wire would send along route.
func (r *Recorder) Burst(b *packet.Burst, route *packet.Route) {
	envelope := packet.EnvelopeOf(route)
	for i := range b.Packets() {
		one := b.Packet(ib.PSN24, i)
		if encoded, err := packet.Append(r.encoded[:0], &one); err == nil {
			r.encoded = envelope.AppendICRC(encoded, encoded)
			r.record(&envelope, route, r.encoded)
		}
	}
}

func (r *Recorder) record(e *packet.Envelope, route *packet.Route, datagram []byte) {
	if r.Port.Capturing() {
		r.frame = e.AppendFrame(r.frame[:0], route, datagram)
		r.Port.Capture(r.frame)
	}
}
