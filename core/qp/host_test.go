package qp_test

import (
	"encoding/binary"
	"errors"
	"maps"
	"net/netip"
	"testing"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/packet"
	"github.com/verbena-rdma/verbena/core/qp"
	"github.com/verbena-rdma/verbena/core/queue"
)

// A node's addresses are offsets in its memory. The guards at either end are
// never registered.
const (
	guardBytes = 4096
	base       = guardBytes

	keyAll      ib.Key = 0x100
	keyReadOnly ib.Key = 0x200
	keyLocal    ib.Key = 0x300
	// keyUnknown is also how a host shows the key of another protection domain.
	keyUnknown ib.Key = 0x400

	peerHandle queue.AddressHandle = 1
	qkey       ib.QKey             = 0x1234
	allRights                      = ib.AccessLocalWrite | ib.AccessRemote
)

var (
	errUnmapped = errors.New("the pages are not mapped")
	capacity    = ib.QPCap{SendWRs: 255, RecvWRs: 63, SendSGEs: 3, RecvSGEs: 3, InlineBytes: 300}
)

// outcome is what a queue pair has told its program.
type outcome struct {
	// completions are by qp.Side.
	completions [2][]queue.Completion
	solicited   []bool
	events      []ib.AsyncEvent
}

func (o *outcome) clear() {
	*o = outcome{[2][]queue.Completion{o.completions[0][:0], o.completions[1][:0]}, o.solicited[:0], o.events[:0]}
}

// node is a queue pair with its host and its program. Like a real host, it
// shows the effects of a step only when that step is committed.
type node struct {
	qp.QP
	outcome
	t    testing.TB
	gid  ib.GID
	peer *node
	// peerWindow is nil unless the node has joined one.
	peerWindow *qp.PeerWindow

	memory, rings []byte
	regions       map[ib.Key]qp.Region
	unmapped      bool
	beforeStore   func()
	// recvRoom is how many receive completions the queue can hold.
	recvRoom int
	counters [qp.Counters]int
	failure  error

	saved    qp.Progress
	staged   outcome
	exchange struct {
		span    ib.SGE
		updated uint64
	}
	loaded []byte

	// windows are by index. The saved ones are as of the last commit.
	windows, savedWindows map[uint32]qp.MemoryWindow
	savedShared           qp.SharedProgress
}

func newNode(t testing.TB, number byte, s *setup) *node {
	size := uint64(s.memory)
	n := &node{
		t: t, gid: ib.GIDOf(netip.AddrFrom4([4]byte{192, 0, 2, number})), recvRoom: 1 << 30,
		memory: make([]byte, size+2*guardBytes),
		regions: map[ib.Key]qp.Region{
			keyAll:      {Start: base, Length: size, Access: allRights},
			keyReadOnly: {Start: base, Length: size, Access: ib.AccessRemoteRead},
			keyLocal:    {Start: base, Length: size, Access: ib.AccessLocalWrite},
		},
	}
	n.QP = qp.QP{
		Config:  qp.Config{QPN: ib.FirstQPN + ib.QPN(number), Cap: capacity, Type: s.service},
		History: new(qp.History), Host: n,
		Profile: &qp.Profile{Tuning: s.tuning, Device: &ib.DeviceAttr{
			Limits: ib.Limits{MessageBytes: 8 << 20, ReadDepth: qp.MaxReadDepth},
			Ports: []ib.PortAttr{{
				LinkLayer: ib.LinkEthernet, MTU: s.attr.PathMTU, GIDs: []ib.GID{n.gid, {}}, PKeys: []ib.PKey{ib.DefaultPKey},
			}},
		}},
	}
	send, recv := queue.SendShape(capacity), queue.RecvShape(capacity)
	recv.Offset = send.Size()
	n.rings = make([]byte, send.Size()+recv.Size())
	var sendErr, recvErr error
	n.SendRing, sendErr = queue.OpenSend(n.rings, send)
	n.RecvRing, recvErr = queue.OpenRecv(n.rings, recv)
	if err := errors.Join(sendErr, recvErr); err != nil {
		t.Fatal(err)
	}
	return n
}

func (n *node) Region(key ib.Key) (qp.Region, bool) {
	region, ok := n.regions[key]
	return region, ok
}

// reach holds the queue pair to its promise that spans have been checked.
func (n *node) reach(span ib.SGE, anyOf ib.Access) []byte {
	region, ok := n.regions[span.Key]
	end := span.Addr + uint64(span.Length)
	if !ok || span.Addr < region.Start || end <= span.Addr || end > region.Start+region.Length || region.Access&anyOf == 0 {
		n.t.Fatalf("access to %+v, which region %+v does not allow", span, region)
	}
	return n.memory[span.Addr:end]
}

func (n *node) Load(spans []ib.SGE) ([]byte, error) {
	if n.unmapped {
		return nil, errUnmapped
	}
	n.loaded = n.loaded[:0]
	for _, span := range spans {
		n.loaded = append(n.loaded, n.reach(span, allRights)...)
	}
	return n.loaded, nil
}

func (n *node) Gather(spans []ib.SGE) ([]byte, error) { return n.Load(spans) }

func (n *node) Store(spans []ib.SGE, data []byte) error {
	if n.beforeStore != nil {
		n.beforeStore()
	}
	if n.unmapped {
		return errUnmapped
	}
	room := 0
	for _, span := range spans {
		copy(n.reach(span, ib.AccessLocalWrite|ib.AccessRemoteWrite), data[min(room, len(data)):])
		room += int(span.Length)
	}
	if room != len(data) {
		n.t.Fatalf("%d bytes stored into spans of %d", len(data), room)
	}
	return nil
}

func (n *node) Exchange(span ib.SGE, _, updated uint64) {
	n.exchange.span, n.exchange.updated = span, updated
}

func (n *node) Route(handle queue.AddressHandle) (packet.Route, bool) {
	return packet.Route{Source: n.gid, Dest: n.peer.gid}, handle == peerHandle
}

func (n *node) Complete(side qp.Side, c *queue.Completion, solicited bool) bool {
	if side == qp.RecvSide {
		if len(n.completions[side])+len(n.staged.completions[side]) >= n.recvRoom {
			return false
		}
		n.staged.solicited = append(n.staged.solicited, solicited)
	}
	n.staged.completions[side] = append(n.staged.completions[side], *c)
	return true
}

func (n *node) Raise(event ib.AsyncEvent)        { n.staged.events = append(n.staged.events, event) }
func (n *node) Failed(cause error)               { n.failure = cause }
func (n *node) Count(counter qp.Counter, by int) { n.counters[counter] += by }

func (n *node) commit() {
	n.saved = n.Progress
	maps.Copy(n.savedWindows, n.windows)
	if n.Shared != nil {
		n.savedShared = n.Shared.Progress
		n.Shared.Ring.SetConsumer(n.savedShared.Index)
	}
	if n.exchange.span.Length != 0 {
		binary.NativeEndian.PutUint64(n.reach(n.exchange.span, ib.AccessLocalWrite), n.exchange.updated)
	}
	n.SendRing.SetConsumer(n.Progress.SendIndex)
	n.RecvRing.SetConsumer(n.Progress.RecvIndex)
	for side := range n.completions {
		n.completions[side] = append(n.completions[side], n.staged.completions[side]...)
	}
	n.solicited, n.events = append(n.solicited, n.staged.solicited...), append(n.events, n.staged.events...)
	n.staged.clear()
	n.exchange.span = ib.SGE{}
}

// crash hands the saved state, and nothing else, to a new queue pair.
func (n *node) crash() {
	n.staged.clear()
	n.exchange.span = ib.SGE{}
	n.QP = qp.QP{
		Config: n.Config, Settings: n.Settings, Progress: n.saved, History: n.History,
		SendRing: n.SendRing, RecvRing: n.RecvRing, Host: n, Extension: n.Extension,
		Shared: n.Shared, Taken: n.Taken, Windows: n.Windows,
		Profile: &qp.Profile{Tuning: n.Profile.Tuning, Device: n.Profile.Device},
	}
	maps.Copy(n.windows, n.savedWindows)
	if n.Shared != nil {
		n.Shared.Progress = n.savedShared
	}
	if n.peerWindow != nil {
		n.joinWindow()
	}
	n.Resume()
	n.commit()
}

func (n *node) joinWindow() {
	n.peerWindow = qp.NewPeerWindow(&n.Profile.Tuning)
	n.peerWindow.Join(&n.QP)
}

func (n *node) post(requests ...queue.SendWR) {
	for i := range requests {
		at, _ := n.SendRing.Producer()
		if n.SendRing.Full(at) {
			n.t.Fatal("the send ring is full")
		}
		n.SendRing.Write(at, &requests[i])
		n.SendRing.SetProducer(n.SendRing.Next(at))
	}
}

func (n *node) postRecv(id uint64, list ...ib.SGE) {
	at, _ := n.RecvRing.Producer()
	if n.RecvRing.Full(at) {
		n.t.Fatal("the receive ring is full")
	}
	n.RecvRing.Write(at, &queue.RecvWR{ID: id, SGEs: list})
	n.RecvRing.SetProducer(n.RecvRing.Next(at))
}

func (n *node) modify(attr ib.QPAttr, mask ib.QPAttrMask) {
	n.t.Helper()
	if err := n.Modify(&attr, mask); err != nil {
		n.t.Fatal(err)
	}
	n.commit()
}

func (n *node) moveTo(state ib.QPState) {
	n.t.Helper()
	n.modify(ib.QPAttr{State: state}, ib.AttrState)
}

func (n *node) bytes(span ib.SGE) []byte { return n.memory[span.Addr:][:span.Length] }

func (n *node) word(addr uint64) uint64 { return binary.NativeEndian.Uint64(n.memory[addr:]) }

// fill puts bytes in span that do not repeat from one packet to the next.
func (n *node) fill(span ib.SGE) ib.SGE {
	state := uint32(span.Addr)*31 + uint32(n.QPN)
	for i, data := 0, n.bytes(span); i < len(data); i++ {
		state = state*1664525 + 1013904223
		data[i] = byte(state >> 24)
	}
	return span
}
