package conformance

import (
	"bytes"
	"fmt"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/queue"
	"github.com/verbena-rdma/verbena/plugins"
	"github.com/verbena-rdma/verbena/plugins/fdpass"
)

// A program has one object of each kind, with this handle.
const only plugins.Handle = 1

const (
	allAccess = ib.AccessLocalWrite | ib.AccessRemote
	cookie    = 0xC00C1E
	qkey      = 0x11111111
	// depth is how many requests each of a program's work queues holds.
	depth = 63
)

// program plays a user of the verbs: a context with a channel, a completion
// queue and a queue pair.
type program struct {
	*bench
	device   *device
	id       plugins.ContextID
	qp       plugins.CreateQP
	doorbell *os.File
	notices  *os.File

	control     queue.Control
	completions queue.CompletionRing
	sends       queue.SendRing
	receives    queue.RecvRing
	// receiveSlot is the place of the receive queue's word and doorbell.
	receiveSlot queue.Slot
}

// mapMemory returns memory that lasts until the driver has ended.
func (b *bench) mapMemory(mem []byte, err error) []byte {
	must(mem, err)
	b.cleanups = append(b.cleanups, func() { _ = unix.Munmap(mem) })
	return mem
}

func (b *bench) privateMemory(size int) []byte {
	return b.mapMemory(unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS))
}

func (b *bench) sharedMemory(size int64) (*os.File, []byte) {
	f := b.keep(must(fdpass.NewMemory("conformance", size)))
	return f, b.mapMemory(fdpass.Map(f, size))
}

func addressOf(data []byte) uint64 { return uint64(uintptr(unsafe.Pointer(unsafe.SliceData(data)))) }

// receiveQueue says whose receives a queue pair takes.
type receiveQueue bool

const (
	ownReceives    receiveQueue = false
	sharedReceives receiveQueue = true
)

func (b *bench) newProgram(d *device, kind ib.QPType, receives receiveQueue) *program {
	p := &program{bench: b, device: d, id: plugins.ContextID(b.serial()), receiveSlot: queue.Slot(only)}
	queues, mem := b.sharedMemory(queue.ContextBytes)
	p.doorbell = b.keep(os.NewFile(uintptr(must(unix.Eventfd(0, unix.EFD_CLOEXEC))), "doorbell"))
	b.do(plugins.OpenContext{
		Context: p.id, Device: d.ID, Queues: queues, Doorbell: p.doorbell,
		PID: ownPID, Guard: addressOf(b.privateMemory(1)), Memory: b.keep(must(os.OpenFile("/proc/self/mem", os.O_RDWR, 0))),
	})
	events, notices, err := fdpass.Pair("channel")
	p.notices = b.keep(must(notices, err))
	b.do(plugins.OpenChannel{Context: p.id, Channel: only, Events: b.keep(events)})

	capacity := ib.QPCap{SendWRs: depth, RecvWRs: depth, SendSGEs: 2, RecvSGEs: 2, InlineBytes: queue.MinInline}
	cq, send, recv := queue.CompletionShape(2*depth), queue.SendShape(capacity), queue.RecvShape(capacity)
	var space queue.Space
	for _, ring := range []*queue.Geometry{&cq, &send, &recv} {
		space.Place(ring)
	}
	p.control, p.completions = queue.OpenControl(mem), must(queue.OpenCompletion(mem, cq))
	p.sends, p.receives = must(queue.OpenSend(mem, send)), must(queue.OpenRecv(mem, recv))
	b.do(plugins.CreateCQ{Context: p.id, CQ: only, Ring: cq, Channel: only, Cookie: cookie})
	p.qp = plugins.CreateQP{
		Context: p.id, QP: only, PD: only, SendCQ: only, RecvCQ: only, QPN: ib.FirstQPN + ib.QPN(p.id), Type: kind,
		Cap: capacity, SignalAll: true, SendRing: send, RecvRing: recv,
	}
	if receives == sharedReceives {
		b.do(plugins.CreateSRQ{Context: p.id, SRQ: only, Ring: recv, SGEs: capacity.RecvSGEs})
		p.qp.Cap.RecvWRs, p.qp.Cap.RecvSGEs = 0, 0
		p.qp.SRQ, p.qp.RecvRing, p.receiveSlot = only, queue.RecvShape(p.qp.Cap), queue.SharedSlot
		space.Place(&p.qp.RecvRing)
	}
	b.do(p.qp)
	return p
}

// pair returns two programs whose queue pairs are ready to talk to each other.
func (b *bench) pair(kind ib.QPType) (near, far *program) {
	near, far = b.newProgram(&b.near, kind, ownReceives), b.newProgram(&b.far, kind, ownReceives)
	near.connect(far)
	far.connect(near)
	return near, far
}

func (p *program) connect(peer *program) {
	const (
		basics = ib.AttrPKeyIndex | ib.AttrPort
		path   = ib.AttrAddress | ib.AttrPathMTU | ib.AttrDestQPN | ib.AttrRecvPSN
		retry  = ib.AttrTimeout | ib.AttrRetryCount | ib.AttrRNRRetry | ib.AttrMaxReads
		// Sequence numbers wrap around early in every check.
		firstPSN = 1<<24 - 3
	)
	attr := ib.QPAttr{
		Port: 1, Access: allAccess, QKey: qkey, PathMTU: p.mtu(), DestQPN: peer.qp.QPN, Address: p.device.addressOf(peer.device),
		SendPSN: firstPSN, RecvPSN: firstPSN, MaxReads: 1, MaxServedReads: 1,
		MinRNRTimer: 1, Timeout: 16, RetryCount: 7, RNRRetry: ib.RetryForever,
	}
	for _, mask := range map[ib.QPType][]ib.QPAttrMask{
		ib.RC: {basics | ib.AttrAccess, path | ib.AttrMaxServedReads | ib.AttrMinRNRTimer, ib.AttrSendPSN | retry},
		ib.UC: {basics | ib.AttrAccess, path, ib.AttrSendPSN},
		ib.UD: {basics | ib.AttrQKey, 0, ib.AttrSendPSN},
	}[p.qp.Type] {
		attr.State++
		p.do(p.modification(attr, mask))
	}
	if p.qp.Type == ib.UD {
		p.do(plugins.CreateAH{Context: p.id, PD: only, AH: only, Address: attr.Address})
	}
}

func (p *program) modification(attr ib.QPAttr, mask ib.QPAttrMask) plugins.ModifyQP {
	return plugins.ModifyQP{Context: p.id, QP: only, Attr: attr, Mask: mask | ib.AttrState, Serial: uint64(p.serial())}
}

func (p *program) query() ib.QPAttr { return p.do(plugins.QueryQP{Context: p.id, QP: only}).Attr }

func (b *bench) mtu() ib.MTU { return min(b.near.port().MTU, b.far.port().MTU) }

// buffer is part of a registered region.
type buffer struct {
	bytes []byte
	key   ib.Key
}

func (b buffer) slice(from, to int) buffer { return buffer{b.bytes[from:to], b.key} }

func (b buffer) sge() ib.SGE {
	return ib.SGE{Addr: addressOf(b.bytes), Length: uint32(len(b.bytes)), Key: b.key}
}

// reach is how a driver gets at a region.
type reach bool

const (
	copied reach = false
	mapped reach = true
)

// register returns a region of random bytes.
func (p *program) register(size int, how reach, access ib.Access) buffer {
	cmd := plugins.RegisterMR{Context: p.id, PD: only, Key: ib.Key(p.serial() << 8), Access: access, Length: uint64(size)}
	data := p.privateMemory(size)
	if how == mapped {
		cmd.Backing, data = p.sharedMemory(int64(size))
	}
	cmd.Addr, cmd.IOVA = addressOf(data), addressOf(data)
	fill(data)
	p.do(cmd)
	return buffer{data, cmd.Key}
}

func (p *program) ring(slot queue.Slot) {
	if p.control.Ring(slot) {
		must(p.doorbell.Write([]byte{1, 0, 0, 0, 0, 0, 0, 0}))
	}
}

// work is a request that has been posted.
type work struct {
	id   uint64
	what string
}

func list(parts []buffer) (sges []ib.SGE, size int) {
	for _, part := range parts {
		if len(part.bytes) > 0 {
			sges, size = append(sges, part.sge()), size+len(part.bytes)
		}
	}
	return sges, size
}

func (p *program) post(wr queue.SendWR, remote buffer, local ...buffer) work {
	sges, size := list(local)
	wr.ID, wr.SGEs, wr.RemoteAddr, wr.RKey = uint64(p.serial()), sges, addressOf(remote.bytes), remote.key
	at, _ := p.sends.Producer()
	p.sends.Write(at, &wr)
	p.sends.SetProducer(p.sends.Next(at))
	p.ring(queue.Slot(only))
	return work{wr.ID, fmt.Sprintf("%v %v of %d bytes", p.qp.Type, wr.Opcode, size+len(wr.Inline))}
}

func (p *program) postRecv(into ...buffer) work {
	sges, size := list(into)
	wr := queue.RecvWR{ID: uint64(p.serial()), SGEs: sges}
	at, _ := p.receives.Producer()
	p.receives.Write(at, &wr)
	p.receives.SetProducer(p.receives.Next(at))
	if p.control.QP(p.receiveSlot)&queue.AwaitsReceive != 0 {
		p.ring(p.receiveSlot)
	}
	return work{wr.ID, fmt.Sprintf("%v receive of %d bytes", p.qp.Type, size)}
}

func (p *program) hasCompletion() bool {
	at, _ := p.completions.Consumer()
	end, _ := p.completions.Producer()
	return at != end
}

// complete waits for the next completion, which must be w's, with that status.
func (p *program) complete(w work, want ib.WCStatus) queue.Completion {
	p.await("the completion of the "+w.what, p.hasCompletion)
	at, _ := p.completions.Consumer()
	c := p.completions.Read(at)
	p.completions.SetConsumer(p.completions.Next(at))
	switch {
	case c.ID != w.id || c.QP != p.qp.QPN:
		failf("the %s is request %d of QP %d, but the next completion is of request %d of QP %d", w.what, w.id, p.qp.QPN, c.ID, c.QP)
	case c.Status != want:
		failf("the %s completed with %v, not %v", w.what, c.Status, want)
	}
	return c
}

func sameBytes(w work, want, got []byte) {
	if !bytes.Equal(want, got) {
		failf("after the %s, byte %d of the destination is wrong", w.what, firstDifference(want, got))
	}
}
