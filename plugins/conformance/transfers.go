package conformance

import (
	"bytes"
	"encoding/binary"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/queue"
	"github.com/verbena-rdma/verbena/plugins"
)

var transferChecks = []Check{
	{Name: "rc/transfers", NeedsVerbs: true, run: checkTransfers, Promise: "SEND, WRITE and READ move exactly their bytes, at any size."},
	{Name: "rc/lists", NeedsVerbs: true, run: checkLists, Promise: "Scatter/gather lists, inline data and immediates arrive."},
	{Name: "rc/atomics", NeedsVerbs: true, run: checkAtomics, Promise: "An atomic returns the old value and stores the new one."},
	{Name: "rc/order", NeedsVerbs: true, run: checkOrder, Promise: "A full queue of SENDs waits for its receives, and completes in order."},
	{Name: "rc/protection", NeedsVerbs: true, run: checkProtection, Promise: "A WRITE that its key does not allow fails, and changes no byte."},
	{Name: "rc/loopback", NeedsVerbs: true, run: checkRCLoopback, Promise: "Two queue pairs on one port can talk to each other."},
	{Name: "uc/transfers", NeedsVerbs: true, run: checkUC, Promise: "A UC message of several packets arrives."},
	{Name: "ud/transfers", NeedsVerbs: true, run: checkUD, Promise: "A datagram arrives after 40 bytes of room for its header, and names its sender."},
}

const large = 300_001

// transfer moves the first size bytes, and makes sure that the next is left alone.
func transfer(near, far *program, op ib.WROpcode, local, remote buffer, size int) {
	from, to := local.bytes, remote.bytes
	if op == ib.WRRead {
		from, to = to, from
	}
	fill(from[:size])
	want := append(bytes.Clone(from[:size]), to[size])
	var receive work
	if op == ib.WRSend {
		receive = far.postRecv(remote)
	}
	w := near.post(queue.SendWR{Opcode: op}, remote, local.slice(0, size))
	near.complete(w, ib.WCSuccess)
	if op == ib.WRSend {
		if c := far.complete(receive, ib.WCSuccess); c.Opcode != ib.WCRecv || int(c.Bytes) != size {
			failf("the %s arrived as a %v of %d bytes", w.what, c.Opcode, c.Bytes)
		}
	}
	sameBytes(w, want, to[:size+1])
}

// exchange shows that two programs can still talk.
func exchange(near, far *program) {
	const size = 10_000
	local, remote := near.register(size+1, mapped, allAccess), far.register(size+1, copied, allAccess)
	for _, op := range []ib.WROpcode{ib.WRSend, ib.WRWrite, ib.WRRead} {
		transfer(near, far, op, local, remote, size)
	}
}

func checkTransfers(b *bench) {
	near, far := b.pair(ib.RC)
	mtu := b.mtu().Bytes()
	for _, how := range []reach{mapped, copied} {
		local, remote := near.register(large+1, how, allAccess), far.register(large+1, how, allAccess)
		for _, size := range []int{0, 1, mtu - 1, mtu, mtu + 1, 3 * mtu, large} {
			for _, op := range []ib.WROpcode{ib.WRSend, ib.WRWrite, ib.WRRead} {
				transfer(near, far, op, local, remote, size)
			}
		}
	}
}

func checkLists(b *bench) {
	near, far := b.pair(ib.RC)
	local, remote := near.register(9000, copied, allAccess), far.register(9000, mapped, allAccess)
	immediate := ib.Immediate{1, 2, 3, 4}
	arrives := func(w, receive work, as ib.WCOpcode) {
		near.complete(w, ib.WCSuccess)
		if c := far.complete(receive, ib.WCSuccess); c.Opcode != as || c.Flags&ib.WCWithImm == 0 || c.Immediate != immediate {
			failf("the %s with the immediate %x arrived as a %v with flags %#x and %x", w.what, immediate, c.Opcode, c.Flags, c.Immediate)
		}
	}

	receive := far.postRecv(remote.slice(0, 7), remote.slice(7, 9000))
	w := near.post(queue.SendWR{Opcode: ib.WRSendImm, Immediate: immediate}, buffer{}, local.slice(4000, 9000), local.slice(0, 4000))
	arrives(w, receive, ib.WCRecv)
	sameBytes(w, append(bytes.Clone(local.bytes[4000:]), local.bytes[:4000]...), remote.bytes)

	receive, inline := far.postRecv(), local.bytes[:queue.MinInline]
	w = near.post(queue.SendWR{Opcode: ib.WRWriteImm, Immediate: immediate, Flags: ib.SendInline, Inline: inline}, remote)
	arrives(w, receive, ib.WCRecvWriteImm)
	sameBytes(w, inline, remote.bytes[:len(inline)])
}

func checkAtomics(b *bench) {
	near, far := b.pair(ib.RC)
	result, word := near.register(8, copied, allAccess), far.register(8, copied, allAccess)
	binary.NativeEndian.PutUint64(word.bytes, 5)
	for _, step := range []struct {
		wr            queue.SendWR
		before, after uint64
	}{
		{queue.SendWR{Opcode: ib.WRFetchAdd, CompareAdd: 1 << 40}, 5, 5 + 1<<40},
		{queue.SendWR{Opcode: ib.WRCompareSwap, CompareAdd: 5, Swap: 9}, 5 + 1<<40, 5 + 1<<40},
		{queue.SendWR{Opcode: ib.WRCompareSwap, CompareAdd: 5 + 1<<40, Swap: 9}, 5 + 1<<40, 9},
	} {
		w := near.post(step.wr, word, result)
		near.complete(w, ib.WCSuccess)
		if before, after := binary.NativeEndian.Uint64(result.bytes), binary.NativeEndian.Uint64(word.bytes); before != step.before || after != step.after {
			failf("the %s returned %#x and left %#x, not %#x and %#x", w.what, before, after, step.before, step.after)
		}
	}
}

func checkOrder(b *bench) {
	const size = 5000
	near, far := b.pair(ib.RC)
	local, remote := near.register(depth*size, mapped, allAccess), far.register(depth*size, mapped, allAccess)
	var sends, receives []work
	for i := range depth {
		sends = append(sends, near.post(queue.SendWR{Opcode: ib.WRSend}, buffer{}, local.slice(i*size, (i+1)*size)))
	}
	// By now the first has most likely been told that the receiver is not ready.
	b.exchangeMADs()
	for i := range depth {
		receives = append(receives, far.postRecv(remote.slice(i*size, (i+1)*size)))
	}
	for i := range depth {
		near.complete(sends[i], ib.WCSuccess)
		far.complete(receives[i], ib.WCSuccess)
	}
	sameBytes(sends[0], local.bytes, remote.bytes)
}

func checkProtection(b *bench) {
	for _, c := range []struct {
		target string
		make   func(*program) buffer
	}{
		{"a region that allows only READ", func(far *program) buffer { return far.register(64, copied, ib.AccessRemoteRead) }},
		{"a range that leaves its region", func(far *program) buffer { return far.register(64, mapped, allAccess).slice(1, 64) }},
		{"a region that has been deregistered", func(far *program) buffer {
			region := far.register(64, copied, allAccess)
			b.do(plugins.DeregisterMR{Context: far.id, Key: region.key})
			return region
		}},
	} {
		near, far := b.pair(ib.RC)
		target := c.make(far)
		before := bytes.Clone(target.bytes)
		w := near.post(queue.SendWR{Opcode: ib.WRWrite}, target, near.register(64, copied, 0))
		w.what += " to " + c.target
		near.complete(w, ib.WCRemoteAccessError)
		sameBytes(w, before, target.bytes)
	}
}

func checkRCLoopback(b *bench) {
	b.far = b.near
	exchange(b.pair(ib.RC))
}

// An unreliable message may be lost, but not on a quiet link that has just
// carried a MAD.
func checkUC(b *bench) {
	b.exchangeMADs()
	near, far := b.pair(ib.UC)
	size := 2*b.mtu().Bytes() + 1
	transfer(near, far, ib.WRSend, near.register(size+1, copied, allAccess), far.register(size+1, copied, allAccess), size)
}

func checkUD(b *bench) {
	const headerRoom = 40
	b.exchangeMADs()
	near, far := b.pair(ib.UD)
	size := b.mtu().Bytes()
	local, remote := near.register(size, copied, allAccess), far.register(headerRoom+size, copied, allAccess)
	receive := far.postRecv(remote)
	w := near.post(queue.SendWR{Opcode: ib.WRSend, DestQP: far.qp.QPN, QKey: qkey, Address: queue.AddressHandle(only)}, buffer{}, local)
	near.complete(w, ib.WCSuccess)
	if c := far.complete(receive, ib.WCSuccess); int(c.Bytes) != headerRoom+size || c.SourceQP != near.qp.QPN {
		failf("the %s from QP %d arrived as %d bytes from QP %d", w.what, near.qp.QPN, c.Bytes, c.SourceQP)
	}
	sameBytes(w, local.bytes, remote.bytes[headerRoom:])
}
