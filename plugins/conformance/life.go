package conformance

import (
	"encoding/binary"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/queue"
	"github.com/verbena-rdma/verbena/plugins"
	"github.com/verbena-rdma/verbena/plugins/host"
	"github.com/verbena-rdma/verbena/plugins/internal/wire"
)

var lifeChecks = []Check{
	{Name: "life/replug", run: checkReplug, Promise: "A device that has been removed can be added again, under a new ID."},
	{Name: "life/stop", run: checkStop, Promise: "When its stack ends, the driver exits at once, with status 0."},
	{Name: "life/successor", run: checkSuccessor, Promise: "After SIGKILL, a new process brings the same devices up."},
	{Name: "life/resume", NeedsVerbs: true, run: checkResume, Promise: "A new process finishes the work of one that was killed, exactly once."},
	{Name: "life/flush", NeedsVerbs: true, run: checkFlushAfterCrash, Promise: "A new process flushes that work instead, if it is told to."},
}

func checkReplug(b *bench) {
	b.start()
	b.addDevices()
	b.exchangeMADs()
	for i := range b.Devices {
		b.call(host.RemoveDevice{Device: b.Devices[i].ID})
		b.Devices[i].ID += plugins.DeviceID(len(b.Devices))
	}
	b.addDevices()
	b.exchangeMADs()
}

func checkStop(b *bench) {
	b.start()
	b.addDevices()
	b.exchangeMADs()
	process := b.process
	b.process = nil
	if process.Stop(); !process.Succeeded() {
		failf("%w; it has %v to return from Close", process.Err(), wire.StopGrace)
	}
}

func checkSuccessor(b *bench) {
	b.start()
	b.addDevices()
	b.exchangeMADs()
	b.crash()
	b.exchangeMADs()
}

// checkResume kills the driver under a queue of additions, whose sum shows one
// that was lost or done twice.
func checkResume(b *bench) {
	const crashes, batch = 2, depth - 1
	needs(!b.CrashIsFatal, "to resume after a crash")
	near, far := b.pair(ib.RC)
	result, sum := near.register(8, mapped, allAccess), far.register(8, copied, allAccess)
	clear(sum.bytes)
	for range crashes {
		// The SEND cannot finish before its receive is posted, after the crash.
		var posted []work
		for i := range batch + 1 {
			wr := queue.SendWR{Opcode: ib.WRFetchAdd, CompareAdd: 1}
			if i == batch/2 {
				wr.Opcode = ib.WRSend
			}
			w := near.post(wr, sum, result)
			w.what += " that was posted before the driver was killed"
			posted = append(posted, w)
		}
		near.complete(posted[0], ib.WCSuccess)
		b.crash()
		receive := far.postRecv(far.register(8, copied, allAccess))
		for _, w := range posted[1:] {
			near.complete(w, ib.WCSuccess)
		}
		far.complete(receive, ib.WCSuccess)
	}
	if got := binary.NativeEndian.Uint64(sum.bytes); got != crashes*batch {
		failf("%d additions of 1 came to %d", crashes*batch, got)
	}
	exchange(near, far)
}

func checkFlushAfterCrash(b *bench) {
	near, _ := b.pair(ib.RC)
	w := near.postRecv()
	w.what += " that was posted before the driver was killed"
	b.flush = true
	b.crash()
	near.complete(w, ib.WCFlushed)
}
