package cm_test

import (
	"errors"
	"slices"
	"syscall"
	"testing"

	"github.com/verbena-rdma/verbena/core/cm"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/mad"
	"github.com/verbena-rdma/verbena/core/must"
)

func checkAttr(t *testing.T, e *endpoint, want ib.QPAttr, wantMask ib.QPAttrMask) {
	t.Helper()
	if got, mask, err := e.QPAttr(want.State); err != nil || got != want || mask != wantMask|ib.AttrState {
		t.Errorf("%v for %v:\n got %+v, %#x, %v\nwant %+v, %#x", e, want.State, got, mask, err, want, wantMask|ib.AttrState)
	}
}

const (
	initMask  = ib.AttrAccess | ib.AttrPKeyIndex | ib.AttrPort
	ucRTRMask = ib.AttrAddress | ib.AttrPathMTU | ib.AttrDestQPN | ib.AttrRecvPSN
	rcRTRMask = ucRTRMask | ib.AttrMaxServedReads | ib.AttrMinRNRTimer
	rcRTSMask = ib.AttrSendPSN | ib.AttrTimeout | ib.AttrRetryCount | ib.AttrRNRRetry | ib.AttrMaxReads
)

var (
	activeQP = cm.QPParams{
		QPN: 17, StartingPSN: 100, ResponderResources: 8, InitiatorDepth: 9, RetryCount: 5, RNRRetryCount: 6,
		FlowControl: true, ECE: cm.ECE{VendorID: 0x0002c9, Options: 1},
	}
	passiveQP = cm.QPParams{
		QPN: 18, StartingPSN: 200, ResponderResources: 3, RNRRetryCount: 2,
		SRQ: true, ECE: cm.ECE{VendorID: 0x123456, Options: 2},
	}
)

func TestRCAttributesOnRoCE(t *testing.T) {
	w := newWorld(t, ib.LinkEthernet)
	w.node("B").AckDelay = 22
	w.node("B").Ports[0].PKeys = []ib.PKey{0x8001, 0x7fff, 0xffff}
	w.run("restart B")
	req := w.node("A").reqTo(w.node("B"), activeQP)
	req.Path.HopLimit, req.Path.TrafficClass, req.Path.SL, req.Path.FlowLabel, req.Path.Rate = 9, 32, 3, 0x12345, 4
	a, b := w.handshake(req, cm.REPParams{QP: passiveQP})

	address := ib.Address{
		Global: true, Port: 1, SGIDIndex: 1, DGID: b.node.gid(1),
		HopLimit: 9, TrafficClass: 32, SL: 3, FlowLabel: 0x12345, StaticRate: 4,
	}
	checkAttr(t, a, ib.QPAttr{State: ib.QPInit, Port: 1, Access: ib.AccessRemoteWrite}, initMask)
	checkAttr(t, a, ib.QPAttr{
		State: ib.QPReadyToReceive, Address: address, PathMTU: ib.MTU1024, DestQPN: 18, RecvPSN: 100,
	}, rcRTRMask)
	checkAttr(t, a, ib.QPAttr{
		State: ib.QPReadyToSend, SendPSN: 200, Timeout: 22, RetryCount: 5, RNRRetry: 2, MaxReads: 3,
	}, rcRTSMask)

	address.DGID = a.node.gid(1)
	checkAttr(t, b, ib.QPAttr{State: ib.QPInit, Port: 1, PKeyIndex: 2, Access: ib.AccessRemote}, initMask)
	checkAttr(t, b, ib.QPAttr{
		State: ib.QPReadyToReceive, Address: address, PathMTU: ib.MTU1024, DestQPN: 17, RecvPSN: 200, MaxServedReads: 3,
	}, rcRTRMask)
	checkAttr(t, b, ib.QPAttr{State: ib.QPReadyToSend, SendPSN: 100, Timeout: 19, RetryCount: 5, RNRRetry: 6}, rcRTSMask)
	if got, err := b.Path().Address(b.node); got != address || err != nil {
		t.Errorf("the passive path's address is %+v, %v", got, err)
	}
}

func TestUCAttributesOnInfiniBand(t *testing.T) {
	w := newWorld(t, ib.LinkInfiniBand)
	req := w.node("A").reqTo(w.node("B"), activeQP)
	req.QPType = ib.UC
	_, b := w.handshake(req, cm.REPParams{QP: passiveQP})
	checkAttr(t, b, ib.QPAttr{
		State: ib.QPReadyToReceive, Address: ib.Address{Port: 1, DLID: 0xa1}, PathMTU: ib.MTU1024, DestQPN: 17, RecvPSN: 200,
	}, ucRTRMask)
	checkAttr(t, b, ib.QPAttr{State: ib.QPReadyToSend, SendPSN: 100}, ib.AttrSendPSN)
}

func TestRoutedInfiniBandPathTakesLIDsFromThePacket(t *testing.T) {
	w := newWorld(t, ib.LinkInfiniBand)
	req := w.node("A").reqTo(w.node("B"), activeQP)
	req.Path.HopLimit = 2
	_, b := w.handshake(req, cm.REPParams{})
	offer := decode(w.last("REQ").MAD).(*mad.REQ).Primary
	if offer.LocalLID != ib.PermissiveLID || offer.RemoteLID != ib.PermissiveLID || offer.SubnetLocal {
		t.Errorf("the REQ offers %+v", offer)
	}
	if path := b.Path(); path.LocalLID != 0xb1 || path.RemoteLID != 0xa1 {
		t.Errorf("the passive path is %+v", path)
	}
}

func TestMigrationBringsTheAlternateTimeout(t *testing.T) {
	w := newWorld(t, ib.LinkInfiniBand)
	req, alternate := w.node("A").reqTo(w.node("B"), activeQP), w.node("A").pathTo(w.node("B"), 2)
	alternate.PacketLifetime, req.Alternate = 20, &alternate
	a, b := w.handshake(req, cm.REPParams{})
	if got, ok := a.AlternatePath(); !ok || got != alternate {
		t.Errorf("the alternate path is %+v, want %+v", got, alternate)
	}
	for _, e := range []*endpoint{a, b} {
		rtr, rtrMask, _ := e.QPAttr(ib.QPReadyToReceive)
		rts, rtsMask, _ := e.QPAttr(ib.QPReadyToSend)
		if rtrMask&ib.AttrAltPath == 0 || rtr.Alternate.Address.Port != 2 || rtr.Alternate.Timeout != 21 ||
			rtsMask&ib.AttrMigrationState == 0 || rts.Migration != ib.Rearm {
			t.Errorf("%v loads %+v with %v, and then %v with %v", e, rtr.Alternate, rtrMask, rts.Migration, rtsMask)
		}
	}
	w.run("migrate a0; migrate b0")
	for _, e := range []*endpoint{a, b} {
		if attr, _, err := e.QPAttr(ib.QPReadyToSend); err != nil || attr.Timeout != 21 {
			t.Errorf("%v has timeout %d, %v", e, attr.Timeout, err)
		}
	}
}

func TestEventsCarryThePeersParameters(t *testing.T) {
	w := newWorld(t, ib.LinkEthernet)
	a, b := w.newID(w.node("A")), w.node("B")
	swapped := func(qp cm.QPParams) cm.QPParams {
		qp.ResponderResources, qp.InitiatorDepth = qp.InitiatorDepth, qp.ResponderResources
		return qp
	}
	b.verdict.Listener = 42
	req := sent(t, must.Get(a.SendREQ(w.now, a.node.reqTo(b, activeQP), a.node, nil)))
	a.node.table.Update(a.Conn)
	start := one[cm.Start](t, b.receive(b.pathTo(a.node, 1).Addr, req))
	if start.Notify.Peer != swapped(activeQP) || start.Listener != 42 || start.Conn.ServiceID() != service {
		t.Errorf("the REQ starts %+v", start)
	}

	// Until the REP, the passive side has the depths that the REQ asked for.
	rtr, _, _ := start.Conn.QPAttr(ib.QPReadyToReceive)
	rts, _, _ := start.Conn.QPAttr(ib.QPReadyToSend)
	if rtr.MaxServedReads != 9 || rts.MaxReads != 8 {
		t.Errorf("serves %d reads and issues %d, want 9 and 8", rtr.MaxServedReads, rts.MaxReads)
	}

	rep := sent(t, must.Get(start.Conn.SendREP(w.now, cm.REPParams{QP: passiveQP}, nil)))
	if got := one[cm.Notify](t, w.route(a, a.Path().Addr, rep)).Peer; got != swapped(passiveQP) {
		t.Errorf("the REP reports %+v", got)
	}
}

func TestStatesThatHaveAttributes(t *testing.T) {
	inEachState(t, func(t *testing.T, s situation) {
		_, e := s.reach(t)
		var want []ib.QPState
		switch e.State() {
		case cm.REQSent, cm.MRAREQRcvd:
			want = []ib.QPState{ib.QPInit}
		case cm.REQRcvd, cm.MRAREQSent, cm.REPSent, cm.MRAREPRcvd, cm.REPRcvd, cm.MRAREPSent, cm.Established:
			want = []ib.QPState{ib.QPInit, ib.QPReadyToReceive, ib.QPReadyToSend}
		}
		for state := ib.QPReset; state <= ib.QPError; state++ {
			_, _, err := e.QPAttr(state)
			if ok := slices.Contains(want, state); ok && err != nil || !ok && !errors.Is(err, syscall.EINVAL) {
				t.Errorf("%v gives %v", state, err)
			}
		}
	})
}
