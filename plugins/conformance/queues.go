package conformance

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/queue"
	"github.com/verbena-rdma/verbena/plugins"
	"github.com/verbena-rdma/verbena/plugins/host"
)

var queueChecks = []Check{
	{Name: "queue/states", NeedsVerbs: true, run: checkStates, Promise: "A queue pair refuses a step out of order, and shows its state and attributes."},
	{Name: "queue/events", NeedsVerbs: true, run: checkEvents, Promise: "Each arming gives one completion event, and DestroyCQ counts them exactly."},
	{Name: "queue/flush", NeedsVerbs: true, run: checkFlush, Promise: "Pending work is flushed when its queue pair fails, or its context or device goes."},
	{Name: "queue/scribble", NeedsVerbs: true, run: checkScribble, Promise: "A scribbled ring fails its own queue pair, and no other."},
	{Name: "queue/shared", NeedsVerbs: true, run: checkShared, Promise: "A shared receive queue supplies its queue pair, and says when it runs low."},
	{Name: "command/repeat", NeedsVerbs: true, run: checkCommandsRepeat, Promise: "Repeating any command is harmless."},
	{Name: "command/refusal", NeedsVerbs: true, run: checkRefusals, Promise: "A command about something that does not exist fails."},
	{Name: "command/files", NeedsVerbs: true, run: checkFiles, Promise: "A context that has been closed leaves no descriptor open."},
}

func checkStates(b *bench) {
	near, far := b.newProgram(&b.near, ib.RC, ownReceives), b.newProgram(&b.far, ib.RC, ownReceives)
	if err := b.try(host.Execute{Command: near.modification(ib.QPAttr{State: ib.QPReadyToSend}, 0)}).Err; !errors.Is(err, syscall.EINVAL) {
		failf("going from RESET to RTS gave %s, not EINVAL", outcome(err))
	}
	shows := func(want ib.QPState) {
		const rights = queue.MaySend | queue.MayReceive
		if state, word := near.query().State, near.control.QP(queue.Slot(only))&rights; state != want || word != queue.WordOf(want) {
			failf("a queue pair in %v is said to be in %v, with the posting rights %#x", want, state, word)
		}
	}
	shows(ib.QPReset)
	near.connect(far)
	shows(ib.QPReadyToSend)
	if attr := near.query(); attr.DestQPN != far.qp.QPN || attr.PathMTU != b.mtu() {
		failf("QueryQP does not give what ModifyQP set: %+v", attr)
	}
	b.do(near.modification(ib.QPAttr{State: ib.QPReset}, 0))
	shows(ib.QPReset)
}

func outcome(err error) string {
	if err == nil {
		return "success"
	}
	return fmt.Sprintf("%q", err)
}

// takeNotice reads a completion event, if there is one.
func (p *program) takeNotice() bool {
	var record [16]byte
	n, _, err := unix.Recvfrom(int(p.notices.Fd()), record[:], unix.MSG_DONTWAIT)
	if err == nil && (n != 8 || binary.NativeEndian.Uint64(record[:]) != cookie) {
		failf("a completion event is %x, and not the queue's cookie", record[:n])
	}
	return err == nil
}

func checkEvents(b *bench) {
	const armings = 3
	near, _ := b.pair(ib.RC)
	write := func() { near.complete(near.post(queue.SendWR{Opcode: ib.WRWrite}, buffer{}), ib.WCSuccess) }
	for range armings {
		near.control.Arm(queue.Slot(only), queue.ArmAll)
		write()
		b.await("a completion event", near.takeNotice)
		write()
		near.query() // The driver looks at the arming after it has shown the completion.
	}
	b.do(plugins.DestroyQP{Context: near.id, QP: only})
	sent := b.do(plugins.DestroyCQ{Context: near.id, CQ: only}).EventsSent
	if near.takeNotice() {
		failf("a completion queue that was not armed sent an event")
	}
	if sent != armings {
		failf("DestroyCQ says that %d events were sent, but there were %d; a program would hang", sent, armings)
	}
}

func checkFlush(b *bench) {
	for _, end := range []func(*program) host.Request{
		func(p *program) host.Request {
			return host.Execute{Command: p.modification(ib.QPAttr{State: ib.QPError}, 0)}
		},
		func(p *program) host.Request { return host.Execute{Command: plugins.CloseContext{Context: p.id}} },
		func(p *program) host.Request { return host.RemoveDevice{Device: p.device.ID} },
	} {
		near, _ := b.pair(ib.RC)
		request, w := end(near), near.postRecv()
		w.what += " after " + nameOf(request)
		b.call(request)
		near.complete(w, ib.WCFlushed)
	}
}

func checkScribble(b *bench) {
	near, far := b.pair(ib.RC)
	vandal, _ := b.pair(ib.RC)
	vandal.sends.SetProducer(1 << 30)
	vandal.ring(queue.Slot(only))
	vandal.awaitEvent(ib.EventQPFatal, "a send ring whose producer index lies outside it")
	exchange(near, far)
}

func (p *program) awaitEvent(event ib.AsyncEvent, cause string) {
	p.await(fmt.Sprintf("%v for %s", event, cause), func() bool {
		_, raised := p.events.find(func(e plugins.Event) bool {
			return e.Type == event && e.Device == p.device.ID && e.Context == p.id && e.Handle == only
		})
		return raised
	})
}

func checkShared(b *bench) {
	needs(b.far.attr.Limits.SRQs > 0, "shared receive queues")
	near, far := b.newProgram(&b.near, ib.RC, ownReceives), b.newProgram(&b.far, ib.RC, sharedReceives)
	near.connect(far)
	far.connect(near)
	exchange(near, far)
	receive := far.postRecv()
	b.do(plugins.ModifySRQ{Context: far.id, SRQ: only, SetLimit: true, Limit: 1, Serial: uint64(b.serial())})
	near.complete(near.post(queue.SendWR{Opcode: ib.WRSend}, buffer{}), ib.WCSuccess)
	far.complete(receive, ib.WCSuccess)
	far.awaitEvent(ib.EventSRQLimit, "a shared receive queue that has run below its limit")
}

func checkCommandsRepeat(b *bench) {
	b.twice = true
	near, far := b.pair(ib.RC)
	exchange(near, far)
	datagrams, _ := b.pair(ib.UD)
	for _, command := range []plugins.Command{
		plugins.DestroyAH{Context: datagrams.id, AH: only},
		plugins.DeregisterMR{Context: near.id, Key: near.register(1, mapped, 0).key},
		plugins.DestroyQP{Context: near.id, QP: only},
		plugins.DestroyCQ{Context: near.id, CQ: only},
		plugins.CloseChannel{Context: near.id, Channel: only},
		plugins.CloseContext{Context: near.id},
	} {
		b.do(command)
	}
}

func checkRefusals(b *bench) {
	const noContext, noHandle = 1 << 40, 99
	near, far := b.pair(ib.RC)
	noCQ, outside := near.qp, near.qp
	noCQ.QP, noCQ.QPN, noCQ.RecvCQ = 2, 1000, noHandle
	outside.QP, outside.QPN, outside.SendRing.Offset = 2, 1000, queue.ContextBytes
	for _, c := range []struct {
		what    string
		command plugins.Command
	}{
		{"a context that is not open", plugins.RegisterMR{Context: noContext, PD: only, Key: 1 << 8, Length: 1}},
		{"a queue pair that does not exist", plugins.QueryQP{Context: near.id, QP: noHandle}},
		{"a completion queue that does not exist", noCQ},
		{"a ring outside the context's memory", outside},
	} {
		if request := (host.Execute{Command: c.command}); b.try(request).Err == nil {
			failf("%s with %s succeeded", nameOf(request), c.what)
		}
	}
	exchange(near, far)
}

func checkFiles(b *bench) {
	const rounds = 4
	descriptors := func() int { return len(must(os.ReadDir(fmt.Sprintf("/proc/%d/fd", b.process.PID())))) }
	round := func() {
		near, far := b.pair(ib.RC)
		exchange(near, far)
		b.do(plugins.CloseContext{Context: near.id})
		b.do(plugins.CloseContext{Context: far.id})
	}
	round() // It opens whatever the driver keeps for good.
	before := descriptors()
	for range rounds {
		round()
	}
	// A leak costs one or more for each of a round's two contexts.
	if gained := descriptors() - before; gained >= rounds {
		failf("the driver has %d more descriptors after %d more contexts have been closed", gained, 2*rounds)
	}
}
