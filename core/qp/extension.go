package qp

import (
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/packet"
	"github.com/verbena-rdma/verbena/core/queue"
)

// Extension adds a driver's own opcodes, requests and timers to one queue
// pair. It is consulted only from RTR on, and not in the error state.
type Extension interface {
	// Receive sees each burst that passed the address and key checks, and
	// reports whether it has consumed it.
	Receive(now Time, b *packet.Burst) bool
	// Next offers a burst of the extension's own when the transport has none.
	Next(now Time, b *packet.Burst) bool
	// Mark may set vendor bits in an ordinary burst before it leaves.
	Mark(b *packet.Burst)
	// Serve may answer an atomic request in place of memory. It is asked once
	// for each, in order; duplicates get the same answer from the History.
	Serve(b *packet.Burst) (original uint64, served bool)
	// Answered gives the result of [QP.PostHidden], or 0 if its retries ran out.
	Answered(original uint64)
	// Deadline and Expire are as for the QP itself.
	Deadline() Time
	Expire(now Time)
}

// Hidden is a compare-and-swap that the driver, not the program, has posted.
type Hidden struct {
	Addr, Compare, Swap uint64
	// Before is the entry of the send ring that it goes ahead of.
	Before queue.Index
	Posted bool
}

// PostHidden queues a compare-and-swap behind the work that has been taken up,
// and ahead of the rest. It takes a PSN and is retried like any request, but needs no slot
// or read depth and yields no completion. PostHidden reports false unless the
// queue pair is an extended RC one in RTS with no such request pending.
func (q *QP) PostHidden(addr, compare, swap uint64) bool {
	if q.Extension == nil || !q.service().reliable || q.Progress.State != ib.QPReadyToSend || q.Progress.Hidden.Posted {
		return false
	}
	q.Progress.Hidden = Hidden{Addr: addr, Compare: compare, Swap: swap, Before: q.sendQueue.tailIndex, Posted: true}
	return true
}

// giveUpHidden ends a hidden request that nobody answers. Its PSN stays used.
func (c *completer) giveUpHidden() {
	c.retire()
	c.restoreRetries()
	c.rewind()
	c.qp.Extension.Answered(0)
}
