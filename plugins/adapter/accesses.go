package adapter

import (
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/packet"
	"github.com/verbena-rdma/verbena/core/queue"
)

// accessLog tells the sanitizer where the engine touches a program's memory.
type accessLog struct {
	queue.Accesses
	// arriving is the operation of the burst that is being received.
	arriving packet.Op
}

func (c *context) logStore(spans []ib.SGE) {
	switch c.accesses.arriving {
	case packet.OpSend, packet.OpReadResponse, packet.OpAtomicAck:
		c.logAccess(queue.Placed, spans)
	default:
		c.logAccess(queue.PeersWrite, spans)
	}
}

// logRead keeps reads from crowding out stores, until a read could be of pages that have gone.
func (c *context) logRead(spans []ib.SGE) {
	if c.accesses.Unmappings() != 0 {
		c.logAccess(queue.Read, spans)
	}
}

func (c *context) logAccess(kind queue.AccessKind, spans []ib.SGE) {
	for _, span := range spans {
		c.accesses.Add(queue.Access{Kind: kind, Addr: c.region(span.Key).address(span), Length: span.Length, Key: span.Key})
	}
}
