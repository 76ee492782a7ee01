package qp_test

import (
	"errors"
	"slices"
	"syscall"
	"testing"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/packet"
	"github.com/verbena-rdma/verbena/core/qp"
)

type masks struct{ required, optional ib.QPAttrMask }

// transition is Linux's table of states, spelt out for each service.
func transition(kind ib.QPType, from, to ib.QPState) (masks, bool) {
	const (
		path      = ib.AttrAltPath | ib.AttrMigrationState
		place     = ib.AttrPKeyIndex | ib.AttrPort
		peer      = ib.AttrAddress | ib.AttrPathMTU | ib.AttrDestQPN | ib.AttrRecvPSN
		rcRunning = ib.AttrCurrentState | ib.AttrAccess | path | ib.AttrMinRNRTimer
		ucRunning = ib.AttrCurrentState | ib.AttrAccess | path
		udRunning = ib.AttrCurrentState | ib.AttrQKey
		retries   = ib.AttrTimeout | ib.AttrRetryCount | ib.AttrRNRRetry

		reset, initial, rtr, rts, sqd = ib.QPReset, ib.QPInit, ib.QPReadyToReceive, ib.QPReadyToSend, ib.QPSendDrain
	)
	if to == reset || to == ib.QPError && from != reset {
		return masks{}, true
	}
	row, ok := map[[2]ib.QPState]struct{ rc, uc, ud masks }{
		{reset, initial}:   {masks{place | ib.AttrAccess, 0}, masks{place | ib.AttrAccess, 0}, masks{place | ib.AttrQKey, 0}},
		{initial, initial}: {masks{0, place | ib.AttrAccess}, masks{0, place | ib.AttrAccess}, masks{0, place | ib.AttrQKey}},
		{initial, rtr}: {
			masks{peer | ib.AttrMaxServedReads | ib.AttrMinRNRTimer, ib.AttrPKeyIndex | ib.AttrAltPath | ib.AttrAccess},
			masks{peer, ib.AttrPKeyIndex | ib.AttrAltPath | ib.AttrAccess},
			masks{0, ib.AttrPKeyIndex | ib.AttrQKey},
		},
		{rtr, rts}: {masks{ib.AttrSendPSN | retries | ib.AttrMaxReads, rcRunning}, masks{ib.AttrSendPSN, ucRunning}, masks{ib.AttrSendPSN, udRunning}},
		{rts, rts}: {masks{0, rcRunning}, masks{0, ucRunning}, masks{0, udRunning}},
		{sqd, rts}: {masks{0, rcRunning}, masks{0, ucRunning}, masks{0, udRunning}},
		{rts, sqd}: {masks{0, ib.AttrNotifyDrained}, masks{0, ib.AttrNotifyDrained}, masks{0, ib.AttrNotifyDrained}},
		{sqd, sqd}: {
			masks{0, place | ib.AttrAddress | ib.AttrAccess | path | retries | ib.AttrMinRNRTimer | ib.AttrMaxReads | ib.AttrMaxServedReads},
			masks{0, ib.AttrPKeyIndex | ib.AttrAddress | ib.AttrAccess | path},
			masks{0, ib.AttrPKeyIndex | ib.AttrQKey},
		},
	}[[2]ib.QPState{from, to}]
	return map[ib.QPType]masks{ib.RC: row.rc, ib.UC: row.uc, ib.UD: row.ud}[kind], ok
}

// tryModify checks one modification, and undoes it.
func tryModify(t *testing.T, n *node, attr ib.QPAttr, mask ib.QPAttrMask, want error) {
	t.Helper()
	settings, progress := n.Settings, n.Progress
	switch err := n.Modify(&attr, mask); {
	case !errors.Is(err, want):
		t.Errorf("%v %v to %v with %v: got %v, want %v", n.Type, progress.State, attr.State, mask, err, want)
	case err == nil:
		n.wantState(attr.State)
	case n.Settings != settings || n.Progress != progress:
		t.Errorf("%v: the failure changed the queue pair", err)
	}
	n.Settings, n.Progress = settings, progress
	n.Resume()
}

func TestTransitionTable(t *testing.T) {
	reachable := []ib.QPState{ib.QPReset, ib.QPInit, ib.QPReadyToReceive, ib.QPReadyToSend, ib.QPSendDrain, ib.QPError}
	for _, kind := range []ib.QPType{ib.RC, ib.UC, ib.UD} {
		for _, from := range reachable {
			p := newPair(t, service(kind), func(s *setup) { s.state = from })
			for to := range ib.QPError + 2 {
				rule, exists := transition(kind, from, to)
				// Each attribute in turn is left out or added. Bit 0 is the state.
				for bit := range 32 {
					mask, want := rule.required^1<<bit|ib.AttrState, error(nil)
					switch changed := (mask ^ rule.required) &^ ib.AttrState; {
					case !exists || changed&^rule.optional != 0:
						want = syscall.EINVAL
					case changed == ib.AttrAltPath:
						want = syscall.EOPNOTSUPP
					}
					tryModify(t, p.b, p.attrFor(p.b, to), mask, want)
				}
				if exists {
					tryModify(t, p.b, p.attrFor(p.b, to), ib.AttrState|rule.required|rule.optional&^ib.AttrAltPath, nil)
				}
			}
		}
	}
}

func TestModifyChecksValues(t *testing.T) {
	for from, spoilers := range map[ib.QPState][]func(*ib.QPAttr){
		ib.QPReset: {
			func(a *ib.QPAttr) { a.Port = 0 },
			func(a *ib.QPAttr) { a.Port = 2 },
			func(a *ib.QPAttr) { a.PKeyIndex = 1 },
		},
		ib.QPInit: {
			func(a *ib.QPAttr) { a.PathMTU = 0 },
			func(a *ib.QPAttr) { a.PathMTU = ib.MTU4096 + 1 },
			func(a *ib.QPAttr) { a.DestQPN = 1 << 24 },
			func(a *ib.QPAttr) { a.MaxServedReads = qp.MaxReadDepth + 1 },
			func(a *ib.QPAttr) { a.Address = ib.Address{} },
			func(a *ib.QPAttr) { a.Address.Global = false },
			func(a *ib.QPAttr) { a.Address.SGIDIndex = 1 },
			func(a *ib.QPAttr) { a.Address.SGIDIndex = 2 },
			func(a *ib.QPAttr) { a.Address.DGID = ib.GID{} },
		},
		ib.QPReadyToReceive: {
			func(a *ib.QPAttr) { a.Timeout = 32 },
			func(a *ib.QPAttr) { a.MaxReads = qp.MaxReadDepth + 1 },
			func(a *ib.QPAttr) { a.CurrentState = ib.QPInit },
		},
	} {
		p := newPair(t, func(s *setup) { s.state = from })
		rule, _ := transition(ib.RC, from, from+1)
		for _, spoil := range spoilers {
			attr := p.attrFor(p.b, from+1)
			spoil(&attr)
			tryModify(t, p.b, attr, ib.AttrState|rule.required|rule.optional&ib.AttrCurrentState, syscall.EINVAL)
		}
	}
}

func TestRouteOnInfiniBandNeedsNoGID(t *testing.T) {
	device := ib.DeviceAttr{Ports: []ib.PortAttr{{LinkLayer: ib.LinkInfiniBand, LID: 3}}}
	route, err := qp.RouteOf(&device, &ib.Address{Port: 1, DLID: 4, SL: 5})
	equal(t, "error", err, nil)
	equal(t, "route", route, packet.Route{SLID: 3, DLID: 4, SL: 5})
	_, err = qp.RouteOf(&device, &ib.Address{Port: 2})
	equal(t, "a missing port is invalid", errors.Is(err, syscall.EINVAL), true)
}

func TestQueryReturnsWhatWasSet(t *testing.T) {
	p := newPair(t, func(s *setup) { s.attr.SendPSN, s.attr.RecvPSN = 0xFF000001, 0xFF000002 })
	want := p.attrFor(p.a, ib.QPReadyToSend)
	want.QKey, want.SendPSN, want.RecvPSN = 0, 1, 2
	equal(t, "attributes", p.a.Query(), want)
}

func TestCommEstablishedIsRaisedOnceInRTR(t *testing.T) {
	for kind, want := range map[ib.QPType][]ib.AsyncEvent{
		ib.RC: {ib.EventCommEstablished}, ib.UC: {ib.EventCommEstablished}, ib.UD: nil,
	} {
		p := newPair(t, service(kind), func(s *setup) { s.state = ib.QPReadyToReceive })
		for id := range uint64(2) {
			p.b.postRecv(id, span(0, 64))
			p.a.post(work(id, ib.WRSend, span(0, 8)))
			p.settle()
			p.b.crash()
		}
		p.b.wantRecvs(succeeded(2)...)
		p.b.wantEvents(want...)
	}
}

func TestDrainFinishesOnlyStartedSends(t *testing.T) {
	p := newPair(t, func(s *setup) { s.tuning.Window = 4 })
	p.a.post(work(1, ib.WRWrite, p.a.fill(span(0, 10*mtu))), work(2, ib.WRWrite, span(0, 8)))
	p.emit(p.a) // These are lost, so draining has to retry as well.
	p.a.modify(ib.QPAttr{State: ib.QPSendDrain, NotifyDrained: true}, ib.AttrState|ib.AttrNotifyDrained)
	p.a.wantEvents()
	p.b.post(work(1, ib.WRRead, span(20*mtu, 8)))
	p.run(10 * timeout)
	p.a.wantSends(ib.WCSuccess)
	p.b.wantSends(ib.WCSuccess)
	p.a.wantEvents(ib.EventSQDrained)
	p.wantCopied(span(0, 10*mtu))

	p.a.moveTo(ib.QPReadyToSend)
	p.settle()
	p.a.wantSends(succeeded(2)...)
}

func TestEachDrainAsksForItsOwnEvent(t *testing.T) {
	p := newPair(t)
	p.a.modify(ib.QPAttr{State: ib.QPSendDrain, NotifyDrained: true}, ib.AttrState|ib.AttrNotifyDrained)
	p.a.wantEvents(ib.EventSQDrained)
	p.a.moveTo(ib.QPSendDrain)
	p.a.moveTo(ib.QPReadyToSend)
	p.a.moveTo(ib.QPSendDrain)
	p.a.wantEvents(ib.EventSQDrained)
}

func TestCountersHaveDistinctNames(t *testing.T) {
	names := []string{""}
	for c := range qp.Counters {
		if slices.Contains(names, c.String()) {
			t.Errorf("counter %d is named %q", c, c)
		}
		names = append(names, c.String())
	}
	equal(t, "name", qp.Probes.String(), "probes")
}
