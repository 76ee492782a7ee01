package cm_test

import (
	"errors"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/verbena-rdma/verbena/core/cm"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/mad"
	"github.com/verbena-rdma/verbena/core/must"
)

func TestIDsAreNeverZeroOrInUse(t *testing.T) {
	table := cm.NewTable(cm.Config{Seed: 1})
	next := func() mad.CommID {
		conn := must.Get(table.NewConn())
		return conn.ID()
	}
	got := []mad.CommID{next(), next()}
	table.Remove(got[1])
	got = append(got, next())
	table.WindTo(1<<32 - 1)
	got = append(got, next(), next())
	if want := []mad.CommID{1, 3, 2, 0xfffffffe, 3}; !slices.Equal(got, want) {
		t.Errorf("ids are %v, want %v", got, want)
	}
}

func TestNewConnErrors(t *testing.T) {
	const most = 262_144
	table := cm.NewTable(cm.Config{MaxIDs: most})
	conn := must.Get(table.NewConn())
	for range most - 1 {
		must.Get(table.NewConn())
	}
	if _, err := table.NewConn(); !errors.Is(err, syscall.ENOMEM) || table.Len() != most || table.Empty() {
		t.Errorf("at the cap: %v with %d ids", err, table.Len())
	}
	table.Remove(conn.ID())
	table.Close()
	if _, err := table.NewConn(); !errors.Is(err, syscall.ENODEV) {
		t.Errorf("after Close: %v", err)
	}
}

// lostREQ returns a world whose A has sent a REQ, that REQ, and how B would get it.
func lostREQ(t *testing.T, link ib.LinkLayer) (*world, *mad.REQ, cm.Addr) {
	w := newWorld(t, link)
	w.run("lose REQ n=99; req A")
	_, from := arrival(w.nodes, w.last("REQ").To)
	return w, decode(w.last("REQ").MAD).(*mad.REQ), from
}

func TestMADsThatNeverReachTheCM(t *testing.T) {
	w, req, from := lostREQ(t, ib.LinkEthernet)
	b := w.node("B")
	for _, offset := range []int{0, 1, 2, 3, 16} {
		m := mad.Encode(req)
		m[offset]++
		if effects := b.table.Receive(from, &m, b, nil); len(effects) > 0 {
			t.Errorf("a wrong byte %d has effects %v", offset, effects)
		}
	}
	if effects := b.receive(cm.Addr{Port: 3}, req); len(effects) > 0 {
		t.Errorf("a wrong port has effects %v", effects)
	}
	from.LocalGID = b.gid(2)
	if effects := b.receive(from, req); len(effects) != 1 || one[cm.Count](t, effects).Group != cm.RxMsgs {
		t.Errorf("a REQ to a GID that the port lacks has effects %v", effects)
	}
}

func TestUnusablePaths(t *testing.T) {
	const (
		badPrimary   = "REJ 0>a0 of=REQ reason=12 ari=fe8000000000000000000000000000b1"
		badAlternate = "REJ 0>a0 of=REQ reason=18 ari=fe8000000000000000000000000000b1"
	)
	for name, tc := range map[string]struct {
		spoil func(*mad.REQ, *node)
		want  string
	}{
		"P_Key":     {func(req *mad.REQ, _ *node) { req.PKey = 0x8001 }, badPrimary},
		"GID":       {func(req *mad.REQ, _ *node) { req.Primary.RemoteGID[0]++ }, badPrimary},
		"route":     {func(_ *mad.REQ, b *node) { b.verdict.Reject = mad.RejectBadGID }, badPrimary},
		"alternate": {func(req *mad.REQ, _ *node) { req.Alternate.LocalLID = 1 }, badAlternate},
		"no listener either": {
			func(req *mad.REQ, b *node) { req.PKey, b.verdict.Reject = 0x8001, mad.RejectBadServiceID },
			"REJ 0>a0 of=REQ reason=8",
		},
	} {
		w, req, from := lostREQ(t, ib.LinkInfiniBand)
		b := w.node("B")
		tc.spoil(req, b)
		if got := describeSends(b.receive(from, req)); got != tc.want || !b.table.Empty() {
			t.Errorf("%s: sends %q and keeps %d ids, want %q", name, got, b.table.Len(), tc.want)
		}
	}
}

func TestRepliesGoToTheSourceOrThePath(t *testing.T) {
	w, req, from := lostREQ(t, ib.LinkEthernet)
	b := w.node("B")
	from.RemoteGID = w.node("C").gid(1)
	conn := one[cm.Start](t, b.receive(from, req)).Conn
	if to := one[cm.Send](t, must.Get(conn.SendMRA(cm.MRAParams{}, nil))).To; to.RemoteGID != req.Primary.LocalGID {
		t.Errorf("an MRA goes to %v, not the GID in the REQ", to.RemoteGID)
	}
	repeat := one[cm.Deliver](t, b.receive(from, req)).Inbound
	if to := one[cm.Send](t, conn.Receive(w.now, repeat, nil)).To; to != from {
		t.Errorf("the answer to a duplicate goes to %+v, not its source", to)
	}
}

func TestRoCEDropsLAPAndAPR(t *testing.T) {
	w := newWorld(t, ib.LinkEthernet)
	w.run("connect A")
	messages, from := w.messagesFor(w.id("a0"))
	for _, kind := range []string{"LAP", "APR"} {
		if effects := w.node("A").receive(from, messages[kind]); len(effects) != 1 || one[cm.Count](t, effects).Group != cm.RxMsgs {
			t.Errorf("%s has effects %v", kind, effects)
		}
	}
}

func TestLagTwoREQsMakeOneID(t *testing.T) {
	w, req, from := lostREQ(t, ib.LinkEthernet)
	b := w.node("B")
	conn := one[cm.Start](t, b.receive(from, req)).Conn
	repeat := one[cm.Deliver](t, b.receive(from, req))
	if repeat.ID != conn.ID() || b.table.Len() != 1 {
		t.Fatalf("the repeat goes to %v of %d ids", repeat.ID, b.table.Len())
	}
	// The id may end before the repeat reaches it.
	conn.Discard(w.now)
	if effects := conn.Receive(w.now, repeat.Inbound, nil); len(effects) != 1 || conn.State() != cm.Idle {
		t.Errorf("the repeat has effects %v and leads to %v", effects, conn.State())
	}
}

// twoWaitingIDs returns two ids that have sent a REQ, and a REP for each from the same peer QP.
func twoWaitingIDs(t *testing.T) (w *world, first, second *mad.REP, from cm.Addr) {
	w, _, _ = lostREQ(t, ib.LinkEthernet)
	w.run("req A")
	return w, &mad.REP{LocalID: 0xb0, RemoteID: 0xa0, LocalGUID: 0xb, LocalQPN: 17},
		&mad.REP{LocalID: 0xb1, RemoteID: 0xa1, LocalGUID: 0xb, LocalQPN: 17}, w.id("a0").Path().Addr
}

func TestLagTwoREPsRaiseOneEvent(t *testing.T) {
	w, rep, _, from := twoWaitingIDs(t)
	e := w.id("a0")
	effects := append(w.route(e, from, rep), w.route(e, from, rep)...)
	if one[cm.Notify](t, effects).Event != cm.REPReceived || one[cm.Count](t, effects).Group != cm.RxDuplicates {
		t.Errorf("effects are %v", effects)
	}
}

func TestLagDREQFindsAnIDWhoseCopyIsBehind(t *testing.T) {
	w, rep, _, from := twoWaitingIDs(t)
	e := w.id("a0")
	w.route(e, from, rep)
	must.Get(e.SendRTU(nil, nil))
	if w.route(e, from, &mad.DREQ{LocalID: 0xb0, RemoteID: 0xa0, RemoteQPN: e.LocalQPN()}); e.State() != cm.DREQRcvd {
		t.Errorf("the id is in %v", e.State())
	}
}

func TestLagREPReservesItsPeer(t *testing.T) {
	w, first, second, from := twoWaitingIDs(t)
	a, e := w.node("A"), w.id("a0")
	one[cm.Deliver](t, a.receive(from, first))

	// The id repeated its REQ just before the REP reached it.
	e.Expire(w.now.Add(time.Minute), nil)
	a.table.Update(e.Conn)
	if stale := one[cm.DisconnectStale](t, a.receive(from, second)); stale.ID != e.ID() {
		t.Errorf("the stale id is %v", stale.ID)
	}
	for name, rep := range map[string]*mad.REP{
		"another peer for the same id": {LocalID: 0xb2, RemoteID: 0xa0, LocalGUID: 0xb, LocalQPN: 18},
		"the same peer for another id": {LocalID: 0xb0, RemoteID: 0xa1, LocalGUID: 0xb, LocalQPN: 17},
	} {
		if effects := a.receive(from, rep); len(effects) != 1 {
			t.Errorf("a REP from %s has effects %v", name, effects)
		}
	}

	// It then gave up, so it will never take the REP.
	e.Discard(w.now)
	a.table.Update(e.Conn)
	one[cm.Deliver](t, a.receive(from, second))
}

func TestLagUpdateLeavesOtherIDsAlone(t *testing.T) {
	w, req, from := lostREQ(t, ib.LinkEthernet)
	b := w.node("B")
	for _, request := range []mad.Message{req, &mad.SIDRREQ{RequestID: 7}} {
		old := one[cm.Start](t, b.receive(from, request)).Conn
		ended := old
		ended.Discard(w.now)
		b.table.Update(ended)
		successor := one[cm.Start](t, b.receive(from, request)).Conn

		b.table.Update(old)
		b.table.Update(ended)
		b.table.Remove(old.ID())
		b.table.Update(old)
		if _, back := b.table.Conn(old.ID()); back {
			t.Errorf("%v: Update brought back a removed id", request.Attribute())
		}
		if starts := only[cm.Start](b.receive(from, request)); len(starts) > 0 {
			t.Errorf("%v: the successor lost its entries", request.Attribute())
		}
		if b.table.Remove(successor.ID()); !b.table.Empty() {
			t.Errorf("%v: the Table is not empty", request.Attribute())
		}
	}
}

func TestServiceIDAssigner(t *testing.T) {
	var assigner cm.ServiceIDAssigner
	for _, tc := range [][2]mad.ServiceID{
		{cm.AssignServiceID, 0x0200000000000000}, {service, service}, {cm.AssignServiceID, 0x0200000000000001},
	} {
		if got, err := assigner.Resolve(tc[0]); got != tc[1] || err != nil {
			t.Errorf("Resolve(%v) = %v, %v, want %v", tc[0], got, err, tc[1])
		}
	}
	if _, err := assigner.Resolve(cm.AssignServiceID + 5); !errors.Is(err, syscall.EINVAL) {
		t.Errorf("an id in the assigned range gives %v", err)
	}
}
