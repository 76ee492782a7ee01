package uverbs

import (
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/queue"
)

// This file decides how large a queue is, and how large a program is told that it is.

// capacity is all the room that rounding up has made, as on Linux, but no more than could be asked for.
func capacity(ring queue.Geometry, limit uint32) uint32 { return min(ring.Mask, limit) }

// granted is what a program is told of a ring. A card may grant just what was asked, and so the sanitizer does.
func (c *context) granted(asked uint32, ring queue.Geometry, limit uint32) uint32 {
	if c.device.Sanitized {
		return asked
	}
	return capacity(ring, limit)
}

// roomFor is how many entries a ring needs. The sanitizer can only report one too many if that fits.
func (c *context) roomFor(asked uint32) uint32 {
	if c.device.Sanitized && asked > 0 {
		return asked + 1
	}
	return asked
}

func (c *context) workRings(asked ib.QPCap) (send, recv queue.Geometry) {
	asked.SendWRs = c.roomFor(asked.SendWRs)
	return queue.SendShape(asked), queue.RecvShape(asked)
}
