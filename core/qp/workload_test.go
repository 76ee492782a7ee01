package qp_test

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/qp"
	"github.com/verbena-rdma/verbena/core/queue"
)

const (
	simRequests = 40
	simMaxBytes = 24 * 256
	simMemory   = 4 * simRequests * (simMaxBytes + 64)

	// Fetch-adds all go to one word, and compare-and-swaps to another.
	sumAddr, chainAddr = base, base + 8
)

// job is a request and all that must be true once it has completed.
type job struct {
	queue.SendWR
	// data must end up in target, which is the sender's for a READ or an atomic.
	data   []byte
	target []ib.SGE
	// recv is the list of the receive that it consumes, if it takes one.
	recv []ib.SGE
}

func (j *job) isSend() bool {
	return j.Opcode == ib.WRSend || j.Opcode == ib.WRSendImm || j.Opcode == ib.WRSendInvalidate
}

func (j *job) fetches() bool   { return j.Opcode >= ib.WRRead && j.Opcode <= ib.WRFetchAdd }
func (j *job) takesRecv() bool { return j.isSend() || j.Opcode == ib.WRWriteImm }

// program plans one node's requests in advance, posts them bit by bit, and
// checks each completion at the moment that it appears.
type program struct {
	*node
	random *rand.Rand
	used   int
	// jobs are its own. signalled and inbound are the completions still to come.
	jobs, signalled, inbound []*job
	unposted, unreceived     []*job
	sum, chain               uint64
	// bound says what the jobs so far leave the program's window as.
	bound bool
}

func (g *program) allocate(length int) ib.SGE {
	s := span(16+g.used, length)
	g.used += length + 1
	return s
}

// scatter returns a list with room for length bytes, in pieces that may be empty.
func (g *program) scatter(length int) (list []ib.SGE) {
	for range g.random.IntN(int(capacity.SendSGEs)) {
		piece := g.random.IntN(length + 1)
		list, length = append(list, g.allocate(piece)), length-piece
	}
	return append(list, g.allocate(length))
}

func (n *node) gathered(list []ib.SGE) (data []byte) {
	for _, s := range list {
		data = append(data, n.bytes(s)...)
	}
	return data
}

func (g *program) plan(peer *program, ops []ib.WROpcode) {
	for id := range uint64(simRequests) {
		j := &job{SendWR: queue.SendWR{
			ID: id, Opcode: ops[g.random.IntN(len(ops))], RKey: keyAll, Immediate: ib.Immediate{byte(id), 1, 2, 3},
			Flags: ib.SendFlags(g.random.Uint32()) & (ib.SendSignaled | ib.SendSolicited),
		}}
		if id == simRequests-1 {
			j.Flags |= ib.SendSignaled
		}
		length := []int{0, g.random.IntN(300), 256 * g.random.IntN(5), g.random.IntN(simMaxBytes)}[g.random.IntN(4)]
		switch j.Opcode {
		case ib.WRFetchAdd, ib.WRCompareSwap:
			g.planAtomic(j)
		case ib.WRBindWindow:
			g.planLocal(j)
		case ib.WRAtomicWrite:
			j.target = []ib.SGE{peer.allocate(15)}
			j.target[0].Addr = (j.target[0].Addr + 7) &^ 7
			j.RemoteAddr, j.data = j.target[0].Addr, binary.NativeEndian.AppendUint64(nil, g.random.Uint64())
			j.Flags, j.Inline, j.target[0].Length = j.Flags|ib.SendInline, j.data, 8
		case ib.WRRead:
			source := peer.fill(peer.allocate(length))
			j.RemoteAddr, j.data, j.SGEs = source.Addr, bytes.Clone(peer.bytes(source)), g.scatter(length)
			j.target = j.SGEs
		default:
			g.planData(j, peer, length)
		}
		g.jobs = append(g.jobs, j)
		if j.Flags&ib.SendSignaled != 0 {
			g.signalled = append(g.signalled, j)
		}
		if j.takesRecv() {
			peer.inbound = append(peer.inbound, j)
		}
	}
	g.unposted, peer.unreceived = g.jobs, peer.inbound
}

// planLocal binds and invalidates in turn. A bind that ran twice would fail.
func (g *program) planLocal(j *job) {
	if g.bound = !g.bound; g.bound {
		j.Bind = binding(0).Bind
	} else {
		j.Opcode, j.Invalidate = ib.WRLocalInvalidate, keyBound
	}
}

// planAtomic makes each result depend on every earlier atomic having run once.
func (g *program) planAtomic(j *job) {
	j.SGEs = g.scatter(8)
	j.target = j.SGEs
	if j.Opcode == ib.WRFetchAdd {
		j.RemoteAddr, j.CompareAdd, j.data = sumAddr, g.random.Uint64(), binary.NativeEndian.AppendUint64(nil, g.sum)
		g.sum += j.CompareAdd
		return
	}
	j.RemoteAddr, j.Swap, j.data = chainAddr, g.random.Uint64(), binary.NativeEndian.AppendUint64(nil, g.chain)
	if j.CompareAdd = g.chain + g.random.Uint64N(2); j.CompareAdd == g.chain {
		g.chain = j.Swap
	}
}

func (g *program) planData(j *job, peer *program, length int) {
	j.SGEs = each(g.scatter(length), g.fill)
	j.data = g.gathered(j.SGEs)
	var previous *job
	if len(g.jobs) > 0 {
		previous = g.jobs[len(g.jobs)-1]
	}
	switch {
	case previous != nil && previous.fetches() && g.random.IntN(2) == 0:
		// Only the fence makes it safe to send on what the last request fetches.
		j.Flags, j.SGEs, j.data = j.Flags|ib.SendFence, previous.SGEs, previous.data
	case length <= int(capacity.InlineBytes) && g.random.IntN(2) == 0:
		j.Flags, j.SGEs, j.Inline = j.Flags|ib.SendInline, nil, j.data
	}
	if j.Invalidate = keySpare; j.isSend() {
		j.recv = peer.scatter(len(j.data) + g.random.IntN(9))
		j.target = j.recv
	} else {
		j.target = []ib.SGE{peer.allocate(len(j.data))}
		j.RemoteAddr = j.target[0].Addr
	}
}

// act posts a few sends and receives. Receives often come too late.
func (g *program) act() {
	for range min(len(g.unposted), g.random.IntN(8)) {
		g.post(g.unposted[0].SendWR)
		g.unposted = g.unposted[1:]
	}
	for range min(len(g.unreceived), g.random.IntN(3)) {
		if j := g.unreceived[0]; g.Shared != nil {
			postShared(g.Shared, j.ID, j.recv...)
		} else {
			g.postRecv(j.ID, j.recv...)
		}
		g.unreceived = g.unreceived[1:]
	}
}

func (g *program) done() bool { return len(g.signalled) == 0 && len(g.inbound) == 0 }

func (j *job) wantPlaced(sender *node) {
	holder := sender.peer
	if j.fetches() {
		holder = sender
	}
	if !bytes.HasPrefix(holder.gathered(j.target), j.data) {
		sender.t.Fatalf("%v %d of QP %d has completed without its data", j.Opcode, j.ID, sender.QPN)
	}
}

func (g *program) poll() {
	sendOpcodes := [...]ib.WCOpcode{
		ib.WCWrite, ib.WCWrite, ib.WCSend, ib.WCSend, ib.WCRead, ib.WCCompareSwap, ib.WCFetchAdd,
		ib.WCLocalInvalidate, ib.WCBindWindow, ib.WCSend, ib.WRAtomicWrite: ib.WCAtomicWrite,
	}
	if g.failure != nil || len(g.completions[qp.SendSide]) > len(g.signalled) || len(g.completions[qp.RecvSide]) > len(g.inbound) {
		g.t.Fatalf("QP %d: failure %v, completions %+v", g.QPN, g.failure, g.completions)
	}
	for _, got := range g.completions[qp.SendSide] {
		j := g.signalled[0]
		g.signalled = g.signalled[1:]
		equal(g.t, "send completion", got, queue.Completion{ID: j.ID, Opcode: sendOpcodes[j.Opcode], Bytes: uint32(len(j.data)), QP: g.QPN, Port: 1})
		j.wantPlaced(g.node)
	}
	for i, got := range g.completions[qp.RecvSide] {
		j := g.inbound[0]
		g.inbound = g.inbound[1:]
		want := queue.Completion{ID: j.ID, Opcode: ib.WCRecv, Bytes: uint32(len(j.data)), QP: g.QPN, Port: 1}
		if j.Opcode == ib.WRSendInvalidate {
			want.Flags, want.Invalidated = ib.WCWithInvalidate, keySpare
		} else if j.Opcode != ib.WRSend {
			want.Flags, want.Immediate = ib.WCWithImm, j.Immediate
		}
		if j.Opcode == ib.WRWriteImm {
			want.Opcode = ib.WCRecvWriteImm
		}
		equal(g.t, "receive completion", got, want)
		equal(g.t, "solicited", g.solicited[i], j.Flags&ib.SendSolicited != 0)
		j.wantPlaced(g.peer)
		// A buffer is the program's again, so a duplicate must not refill it.
		for _, s := range j.target {
			clear(g.bytes(s))
		}
		j.data = make([]byte, len(j.data))
	}
	g.clear()
}
