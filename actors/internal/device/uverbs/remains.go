package uverbs

import (
	"maps"

	"golang.org/x/sys/unix"

	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/queue"
	"github.com/verbena-rdma/verbena/plugins"
	"github.com/verbena-rdma/verbena/plugins/fdpass"
)

// Remains is what a device leaves to its parent, which may use it only once
// the actor has stopped. The files stay open until the driver has let go, since
// a successor of the driver needs them to flush the work.
type Remains struct{ device *Device }

// Remains returns them.
func (d *Device) Remains() Remains { return Remains{d} }

// Announce tells every program that the device has failed.
func (r Remains) Announce() {
	for _, c := range r.device.contexts {
		if c.async != nil {
			c.async.Post(abi.Append(nil, abi.AsyncRecord{Event: ib.EventDeviceFatal}))
		}
	}
}

// Flush completes all work as flushed, in place of a driver that has been given
// up on. Programs that only poll would otherwise wait for ever.
func (r Remains) Flush() {
	for _, c := range r.device.contexts {
		if memory, err := fdpass.Map(c.queues, queue.ContextBytes); err == nil {
			for qp := range c.qps.All() {
				c.flush(memory, &qp.spec)
			}
			_ = unix.Munmap(memory) // It fails only for memory that Map did not return.
		}
	}
}

// Release closes every file.
func (r Remains) Release() {
	for _, c := range r.device.contexts {
		c.closing = true // This leaves the rings whole, for the program to read.
		c.release()
	}
}

func (c *context) flush(memory []byte, qp *plugins.CreateQP) {
	queue.OpenControl(memory).SetQP(queue.Slot(qp.QP), 0)
	if sends, err := queue.OpenSend(memory, qp.SendRing); err == nil {
		c.flushRing(memory, &sends.Ring, qp.SendCQ, func(i queue.Index) queue.Completion {
			var w queue.SendWR
			_ = sends.Read(i, &w) // Only the ID matters.
			return queue.Completion{ID: w.ID, Opcode: ib.WCSend, QP: qp.QPN}
		})
	}
	if receives, err := queue.OpenRecv(memory, qp.RecvRing); err == nil {
		c.flushRing(memory, &receives.Ring, qp.RecvCQ, func(i queue.Index) queue.Completion {
			var w queue.RecvWR
			_ = receives.Read(i, &w)
			return queue.Completion{ID: w.ID, Opcode: ib.WCRecv, QP: qp.QPN}
		})
	}
}

func (c *context) flushRing(memory []byte, work *queue.Ring, to plugins.Handle, read func(queue.Index) queue.Completion) {
	cq := c.cqs.Get(abi.Handle(to))
	completions, err := queue.OpenCompletion(memory, cq.ring)
	from, _ := work.Consumer()
	end, _ := work.Producer()
	if err != nil || from == end {
		return
	}
	next, _ := completions.Producer()
	for i := from; i != end && !completions.Full(next); i, next = work.Next(i), completions.Next(next) {
		flushed := read(i)
		flushed.Status = ib.WCFlushed
		completions.Write(next, &flushed)
	}
	work.SetConsumer(end)
	completions.SetProducer(next)
	if control := queue.OpenControl(memory); cq.channel != nil && control.Armed(queue.Slot(to)) != 0 {
		control.Disarm(queue.Slot(to))
		cq.channel.pipe.Post(abi.Append(nil, cq.userHandle))
	}
}

// countObjects counts the context's objects, by what programs call them.
func (c *context) countObjects() map[string]int {
	counts := map[string]int{
		"pd": c.pds.Len(), "mr": c.mrs.Len(), "mw": c.mws.Len(), "ah": c.ahs.Len(), "comp_channel": c.channels.Len(),
		"cq": c.cqs.Len(), "qp": c.qps.Len(), "srq": c.srqs.Len(),
	}
	maps.DeleteFunc(counts, func(_ string, n int) bool { return n == 0 })
	return counts
}
