package tid_test

import (
	"encoding/binary"
	"errors"
	"testing"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/packet"
	"github.com/verbena-rdma/verbena/core/qp"
	"github.com/verbena-rdma/verbena/core/queue"
	"github.com/verbena-rdma/verbena/core/tid"
)

const (
	kib, mib = 1 << 10, 1 << 20
	page     = tid.PageBytes
	// base is the address of a node's first byte, on a huge page's boundary.
	base = 2 * mib

	keyAll      ib.Key = 0x100
	keyReadOnly ib.Key = 0x200
	keyUnknown  ib.Key = 0x300
)

var (
	errUnmapped = errors.New("the pages are not mapped")
	capacity    = ib.QPCap{SendWRs: 63, RecvWRs: 63, SendSGEs: 4, RecvSGEs: 1}
)

// node is an adapter with two ports and one context, and a program's memory.
type node struct {
	t       testing.TB
	config  tid.Config
	context *tid.Context
	profile qp.Profile
	ends    []*end
	// plain is set on an adapter without OPFN.
	plain bool

	memory   []byte
	regions  map[ib.Key]qp.Region
	unmapped bool
	loaded   []byte

	counters  [tid.Counters]int
	transport [qp.Counters]int
}

func newNode(t testing.TB, lid ib.LID, s *setup) *node {
	n := &node{t: t, config: s.config, memory: make([]byte, s.memory), regions: map[ib.Key]qp.Region{
		keyAll:      {Start: base, Length: uint64(s.memory), Access: ib.AccessLocalWrite | ib.AccessRemote},
		keyReadOnly: {Start: base, Length: uint64(s.memory), Access: ib.AccessRemoteRead},
	}}
	n.config.Seed += uint64(lid)
	n.context = tid.NewContext(n.config)
	n.profile = qp.Profile{Tuning: s.tuning, Device: &ib.DeviceAttr{Limits: ib.Limits{MessageBytes: 1 << 30, ReadDepth: qp.MaxReadDepth}}}
	for port := range ib.LID(2) {
		n.profile.Device.Ports = append(n.profile.Device.Ports, ib.PortAttr{
			LinkLayer: ib.LinkInfiniBand, MTU: ib.MTU4096, LID: lid + port, PKeys: []ib.PKey{ib.DefaultPKey}, GIDs: []ib.GID{ib.GUID(lid + port).LinkLocal()},
		})
	}
	return n
}

func (n *node) lid(port ib.PortNum) ib.LID { return n.profile.Device.Port(port).LID }

func (n *node) bytes(s ib.SGE) []byte { return n.memory[s.Addr-base:][:s.Length] }

// stamp marks both ends of each page of s with its place in s and with mark.
func (n *node) stamp(s ib.SGE, mark uint32) ib.SGE {
	data := n.bytes(s)
	for at := 0; at+16 <= len(data); at += page {
		word := uint64(mark)<<32 | uint64(at+1)
		binary.LittleEndian.PutUint64(data[at:], word)
		binary.LittleEndian.PutUint64(data[min(at+page, len(data))-8:], ^word)
	}
	return s
}

// crash hands the saved state, and nothing else, to a new adapter.
func (n *node) crash() {
	n.config.Seed += 1000
	n.context = tid.NewContext(n.config)
	for _, e := range n.ends {
		e.staged = outcome{}
		e.QP = qp.QP{
			Config: e.Config, Settings: e.saved.settings, Progress: e.saved.progress, History: e.History,
			SendRing: e.SendRing, RecvRing: e.RecvRing, Host: e, Profile: &n.profile,
		}
		e.extend()
		e.conn.State = e.saved.tid
		e.Resume()
		e.commit()
		e.awake = true
	}
}

// outcome is what a queue pair has told its program.
type outcome struct {
	sends, recvs []queue.Completion
	events       []ib.AsyncEvent
}

// end is a queue pair and its host. Like a real host, it shows the effects of a
// step only once that is committed, and calls Next only when there is a reason.
type end struct {
	qp.QP
	outcome
	node    *node
	peer    *end
	conn    *tid.Conn
	awake   bool
	failure error

	staged outcome
	saved  struct {
		settings qp.Settings
		progress qp.Progress
		tid      tid.State
	}
}

func (n *node) newEnd() *end {
	e := &end{node: n}
	e.QP = qp.QP{
		Config:  qp.Config{QPN: ib.QPN(n.lid(1))<<8 + ib.QPN(len(n.ends)), Cap: capacity, Type: ib.RC},
		History: new(qp.History), Host: e, Profile: &n.profile,
	}
	send, recv := queue.SendShape(capacity), queue.RecvShape(capacity)
	recv.Offset = send.Size()
	rings := make([]byte, send.Size()+recv.Size())
	var sendErr, recvErr error
	e.SendRing, sendErr = queue.OpenSend(rings, send)
	e.RecvRing, recvErr = queue.OpenRecv(rings, recv)
	if err := errors.Join(sendErr, recvErr); err != nil {
		n.t.Fatal(err)
	}
	e.extend()
	n.ends = append(n.ends, e)
	return e
}

func (e *end) extend() {
	if e.conn = tid.NewConn(&e.QP, e.node.context, connHost{e}); !e.node.plain {
		e.Extension, e.Carrier = e.conn, e.conn
	}
}

type connHost struct{ *end }

func (h connHost) Wake()                            { h.awake = true }
func (h connHost) Count(counter tid.Counter, n int) { h.node.counters[counter] += n }

func (e *end) Region(key ib.Key) (qp.Region, bool) {
	region, ok := e.node.regions[key]
	return region, ok
}

func (e *end) Load(spans []ib.SGE) ([]byte, error) {
	n := e.node
	if n.unmapped {
		return nil, errUnmapped
	}
	if len(spans) == 1 {
		return n.bytes(spans[0]), nil
	}
	n.loaded = n.loaded[:0]
	for _, span := range spans {
		n.loaded = append(n.loaded, n.bytes(span)...)
	}
	return n.loaded, nil
}

func (e *end) Gather(spans []ib.SGE) ([]byte, error) { return e.Load(spans) }

func (e *end) Store(spans []ib.SGE, data []byte) error {
	if e.node.unmapped {
		return errUnmapped
	}
	for _, span := range spans {
		if e.node.regions[span.Key].Access&ib.AccessLocalWrite == 0 {
			e.node.t.Fatalf("a store to %+v, which its key does not allow", span)
		}
		data = data[copy(e.node.bytes(span), data[:span.Length]):]
	}
	if len(data) > 0 {
		e.node.t.Fatalf("%d bytes more than the spans hold", len(data))
	}
	return nil
}

func (e *end) Exchange(span ib.SGE, _, updated uint64) {
	binary.NativeEndian.PutUint64(e.node.bytes(span), updated)
}

func (e *end) Complete(side qp.Side, c *queue.Completion, _ bool) bool {
	if side == qp.SendSide {
		e.staged.sends = append(e.staged.sends, *c)
	} else {
		e.staged.recvs = append(e.staged.recvs, *c)
	}
	return true
}

func (e *end) Route(queue.AddressHandle) (packet.Route, bool) { return packet.Route{}, false }
func (e *end) Raise(event ib.AsyncEvent)                      { e.staged.events = append(e.staged.events, event) }
func (e *end) Failed(cause error)                             { e.failure = cause }
func (e *end) Count(counter qp.Counter, n int)                { e.node.transport[counter] += n }

func (e *end) commit() {
	e.saved.settings, e.saved.progress, e.saved.tid = e.Settings, e.Progress, e.conn.State
	e.SendRing.SetConsumer(e.Progress.SendIndex)
	e.RecvRing.SetConsumer(e.Progress.RecvIndex)
	e.sends, e.recvs, e.events = append(e.sends, e.staged.sends...), append(e.recvs, e.staged.recvs...), append(e.events, e.staged.events...)
	e.staged = outcome{e.staged.sends[:0], e.staged.recvs[:0], e.staged.events[:0]}
}

func (e *end) modify(attr ib.QPAttr, mask ib.QPAttrMask) {
	e.node.t.Helper()
	if err := e.Modify(&attr, mask); err != nil {
		e.node.t.Fatal(err)
	}
	e.commit()
	e.awake = true
}

func (e *end) moveTo(state ib.QPState) {
	e.node.t.Helper()
	e.modify(ib.QPAttr{State: state}, ib.AttrState)
}

func (e *end) post(requests ...queue.SendWR) {
	for i := range requests {
		at, _ := e.SendRing.Producer()
		if e.SendRing.Full(at) {
			e.node.t.Fatal("the send ring is full")
		}
		e.SendRing.Write(at, &requests[i])
		e.SendRing.SetProducer(e.SendRing.Next(at))
	}
	e.awake = true
}

func (e *end) postRecv(id uint64, into ib.SGE) {
	at, _ := e.RecvRing.Producer()
	e.RecvRing.Write(at, &queue.RecvWR{ID: id, SGEs: []ib.SGE{into}})
	e.RecvRing.SetProducer(e.RecvRing.Next(at))
	e.awake = true
}
