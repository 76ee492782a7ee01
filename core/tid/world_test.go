package tid_test

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"sort"
	"testing"
	"time"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/opa"
	"github.com/verbena-rdma/verbena/core/packet"
	"github.com/verbena-rdma/verbena/core/qp"
	"github.com/verbena-rdma/verbena/core/tid"
)

const (
	// timeout is what code 14 stands for.
	timeout = 4096 * time.Nanosecond << 14
	epoch   = qp.Time(time.Second)
)

// setup describes a world. Both nodes get the same.
type setup struct {
	config tid.Config
	tuning qp.Tuning
	attr   ib.QPAttr
	memory int
	// whole carries bursts as they are, not as encoded packets.
	whole bool
}

type option func(*setup)

func memory(size int) option { return func(s *setup) { s.memory = size } }

// frame is a packet on the wire, or a whole burst, with its own payload.
type frame struct {
	packet.Burst
	from *end
	at   qp.Time
}

func (f *frame) header() tid.Header { return tid.HeaderOf(&f.Burst) }

func (f *frame) opcode() packet.Opcode {
	if opcode, plain := f.Opcode(); plain {
		return opcode
	}
	return f.VendorOpcode
}

func (f *frame) sequence() int { return int(f.PSN & 0x7FF) }

// world is two nodes, the wire between them and a clock that only it moves.
type world struct {
	setup
	t    testing.TB
	a, b *node
	now  qp.Time
	// flying is ordered by time of arrival.
	flying []frame
	// log has every frame that was sent, lost or not, unless quiet is set.
	log   []frame
	quiet bool
	// carry, if set, returns the delay of each copy of a frame that arrives.
	carry func(*frame) []time.Duration
	// arriving, if set, sees each frame just before its receiver does, and
	// reports whether that is to commit the step.
	arriving func(*frame) bool
}

func newWorld(t testing.TB, options ...option) *world {
	w := &world{t: t, now: epoch, setup: setup{
		config: tid.DefaultConfig(), memory: 2 * mib,
		tuning: qp.Tuning{PSNSpace: ib.PSN31, Window: 8192, AckInterval: 2048, BurstBytes: 64 * kib},
		attr: ib.QPAttr{
			Access: ib.AccessRemoteRead | ib.AccessRemoteWrite, Port: 1, PathMTU: ib.MTU4096, SendPSN: 100, RecvPSN: 100,
			Timeout: 14, RetryCount: 7, RNRRetry: ib.RetryForever, MinRNRTimer: 14, MaxReads: 16, MaxServedReads: 16,
		},
	}}
	for _, apply := range options {
		apply(&w.setup)
	}
	w.a, w.b = newNode(t, 0x10, &w.setup), newNode(t, 0x20, &w.setup)
	return w
}

// newPair returns a world with one connection that has negotiated.
func newPair(t testing.TB, options ...option) (w *world, a, b *end) {
	t.Helper()
	w = newWorld(t, options...)
	a, b = w.negotiated()
	return w, a, b
}

func (w *world) link(from, to *node) (a, b *end) {
	a, b = from.newEnd(), to.newEnd()
	a.peer, b.peer = b, a
	return a, b
}

func (w *world) connect() (a, b *end) {
	a, b = w.link(w.a, w.b)
	w.bringUp(a, ib.QPReadyToSend)
	w.bringUp(b, ib.QPReadyToSend)
	return a, b
}

func (w *world) negotiated() (a, b *end) {
	w.t.Helper()
	a, b = w.connect()
	w.greet(a)
	equal(w.t, "agreed", a.conn.Agreed && b.conn.Agreed, true)
	return a, b
}

// greet sends the empty WRITE that starts negotiation, and forgets all about it.
func (w *world) greet(e *end) {
	w.t.Helper()
	e.post(work(ib.WRWrite, span(0, 0)))
	w.settle()
	e.wantSends(ib.WCSuccess)
	e.outcome, w.log = outcome{}, nil
}

func (w *world) bringUp(e *end, goal ib.QPState) {
	attr := w.attr
	attr.DestQPN, attr.Address.Port, attr.Address.DLID = e.peer.QPN, 1, e.peer.node.lid(1)
	if attr.Address.Global {
		attr.Address.DGID = e.peer.Profile.Device.Ports[0].GIDs[0]
	}
	masks := [...]ib.QPAttrMask{
		ib.QPInit:           ib.AttrPKeyIndex | ib.AttrPort | ib.AttrAccess,
		ib.QPReadyToReceive: ib.AttrAddress | ib.AttrPathMTU | ib.AttrDestQPN | ib.AttrRecvPSN | ib.AttrMaxServedReads | ib.AttrMinRNRTimer,
		ib.QPReadyToSend:    ib.AttrSendPSN | ib.AttrTimeout | ib.AttrRetryCount | ib.AttrRNRRetry | ib.AttrMaxReads,
	}
	for attr.State = e.Progress.State + 1; attr.State <= goal; attr.State++ {
		e.modify(attr, ib.AttrState|masks[attr.State])
	}
}

// arm loads the path between the second ports.
func (w *world) arm(a *end) {
	for _, e := range []*end{a, a.peer} {
		alternate := ib.AlternatePath{Address: ib.Address{Port: 2, DLID: e.peer.node.lid(2)}, Timeout: w.attr.Timeout}
		e.modify(ib.QPAttr{Alternate: alternate, Migration: ib.Rearm}, ib.AttrAltPath|ib.AttrMigrationState)
	}
	w.greet(a)
}

// startAt moves the sequence numbers from an idle end. Modify cannot, above 24 bits.
func (w *world) startAt(e *end, psn ib.PSN) {
	from, to := &e.saved.progress, &e.peer.saved.progress
	from.HeadPSN, from.UnackedPSN, from.UnsentPSN = psn, psn, psn
	to.ExpectedPSN, to.AckPSN, to.HistoryLen = psn, ib.PSN31.Add(psn, -1), 0
	e.saved.tid.PagesBefore = e.saved.tid.Pages
	w.a.crash()
	w.b.crash()
}

func (w *world) ends() []*end { return slices.Concat(w.a.ends, w.b.ends) }

// transmit puts a burst on the wire.
func (w *world) transmit(from *end, b *packet.Burst) {
	if w.whole {
		f := frame{Burst: *b, from: from, at: w.now}
		f.Payload = bytes.Clone(b.Payload)
		w.launch(&f)
		return
	}
	for i := range b.Packets() {
		one, f := b.Packet(ib.PSN31, i), frame{from: from, at: w.now}
		encoded, err := opa.Append(make([]byte, 0, len(one.Payload)+128), &one)
		if err == nil {
			err = opa.Decode(encoded, &f.Burst)
		}
		if err != nil {
			w.t.Fatalf("%+v does not pass the codec: %v", one, err)
		}
		w.launch(&f)
	}
}

func (w *world) launch(f *frame) {
	if !w.quiet {
		w.log = append(w.log, *f)
	}
	delays := []time.Duration{0}
	if w.carry != nil {
		delays = w.carry(f)
	}
	for _, delay := range delays {
		f.at = w.now.Add(delay)
		w.flying = slices.Insert(w.flying, sort.Search(len(w.flying), func(i int) bool { return w.flying[i].at > f.at }), *f)
	}
}

// emit has an end send all that it can.
func (w *world) emit(e *end) {
	var b packet.Burst
	for e.awake = false; e.Next(w.now, &b); e.Sent() {
		e.commit()
		w.transmit(e, &b)
	}
	e.commit()
}

func (w *world) deliver(f frame) {
	to := f.from.peer
	commit := w.arriving == nil || w.arriving(&f)
	if to.Receive(w.now, &f.Burst); commit {
		to.commit()
	} else {
		to.node.crash()
	}
	to.awake = true
}

// round gives each end that is awake a turn, and delivers what is due. It
// reports whether there was anything to do.
func (w *world) round() (busy bool) {
	for _, e := range w.ends() {
		if e.awake {
			busy = true
			w.emit(e)
		}
	}
	for len(w.flying) > 0 && w.flying[0].at <= w.now {
		f := w.flying[0]
		busy, w.flying = true, w.flying[1:]
		w.deliver(f)
	}
	return busy
}

// settle goes on, in no time, until there is nothing to do.
func (w *world) settle() {
	for rounds := 0; w.round(); rounds++ {
		if rounds > 100_000 {
			w.t.Fatal("the world never falls silent")
		}
	}
}

// advance moves the clock to the next thing that happens, or to limit.
func (w *world) advance(limit qp.Time) {
	if len(w.flying) > 0 {
		limit = min(limit, w.flying[0].at)
	}
	ends := w.ends()
	for _, e := range ends {
		if deadline := e.Deadline(); deadline != 0 {
			limit = min(limit, deadline)
		}
	}
	w.now = max(w.now, limit)
	for _, e := range ends {
		if deadline := e.Deadline(); deadline != 0 && deadline <= w.now {
			e.Expire(w.now)
			e.commit()
			e.awake = true
		}
	}
}

// run lets d pass.
func (w *world) run(d time.Duration) {
	end := w.now.Add(d)
	for w.settle(); w.now < end; w.settle() {
		w.advance(end)
	}
}

// lose drops the frames that match, but no more than count of them.
func (w *world) lose(count int, match func(*frame) bool) {
	w.carry = func(f *frame) []time.Duration {
		if count > 0 && match(f) {
			count--
			return nil
		}
		return []time.Duration{0}
	}
}

const all = 1 << 30

func is(opcodes ...packet.Opcode) func(*frame) bool {
	return func(f *frame) bool { return slices.Contains(opcodes, f.opcode()) }
}

var isWriteData = is(packet.TIDWriteData, packet.TIDWriteDataLast)

// sent returns the logged frames that have one of the opcodes.
func (w *world) sent(opcodes ...packet.Opcode) (out []frame) {
	for _, f := range w.log {
		if is(opcodes...)(&f) {
			out = append(out, f)
		}
	}
	return out
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }
