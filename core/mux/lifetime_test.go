package mux_test

import (
	"testing"
	"time"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/mad"
	"github.com/verbena-rdma/verbena/core/mux"
)

func TestAnUnfinishedHandshakeLastsAsLongAsItsRetries(t *testing.T) {
	// RDMA-CM gives up after 98.3 s or, after an MRA, at most 1,081.3 s.
	for name, c := range map[string]struct {
		begin       func(*rig)
		until, gone float64
	}{
		"REQ":      {func(r *rig) { r.arrives(r.vf1, r.peer, r.vf1.req(r.peer, 5)) }, 98.3 + 30, 140},
		"SIDR_REQ": {func(r *rig) { r.arrives(r.vf1, r.peer, &mad.SIDRREQ{RequestID: 5}) }, 65.5 + 30, 140},
		"REP":      {func(r *rig) { r.arrives(r.vf1, r.peer, r.vf1.rep(5, 90)) }, 65.5 + 30, 140},
		"REQ with an MRA": {func(r *rig) {
			wire := senderID(r.arrives(r.vf1, r.peer, r.vf1.req(r.peer, 5)))
			r.arrives(r.peer, r.vf1, &mad.MRA{LocalID: 90, RemoteID: wire, ServiceTimeout: 24})
		}, 1081.3 + 30, 1240},
	} {
		t.Run(name, func(t *testing.T) {
			on(t, bothLinks, func(r *rig) {
				c.begin(r)
				r.at(c.until)
				r.holds(r.vf1, 1, 0)
				if r.at(c.gone); !r.Empty() || r.counts[r.vf1.fn][mux.Abandoned] != 1 {
					r.Errorf("left over: %+v", r.saved)
				}
			})
		})
	}
}

func TestAConnectionThatDataEstablishedKeepsItsMapping(t *testing.T) {
	on(t, bothLinks, func(r *rig) {
		exists := true
		r.hasQP = func(fn mux.Function, n ib.QPN) bool { return exists && fn == r.vf1.fn && n == qpn }
		r.arrives(r.peer, r.vf1, r.peer.req(r.vf1, 90))
		r.arrives(r.vf1, r.peer, r.vf1.rep(5, 90))
		r.at(3600)
		r.holds(r.vf1, 1, 0)
		exists = false
		r.at(3631)
		r.arrives(r.vf1, r.peer, dreq(5, 90))
		r.at(3662)
		r.holds(r.vf1, 0, 0)
	})
}

func TestAnRTUThatComesTooLateLeavesNoMapping(t *testing.T) {
	on(t, bothLinks, func(r *rig) {
		wire := senderID(r.arrives(r.vf1, r.peer, r.vf1.rep(5, 90)))
		r.at(66) // The function gave up at 65.5 s.
		r.arrives(r.peer, r.vf1, &mad.RTU{LocalID: 90, RemoteID: wire})
		r.at(140)
		r.holds(r.vf1, 0, 0)
	})
}

func TestMessagesThatCrossTheEnd(t *testing.T) {
	on(t, bothLinks, func(r *rig) {
		// A repeated REP crosses the DREQ. The DREP still needs the first wire id.
		wire := senderID(r.arrives(r.vf1, r.peer, r.vf1.rep(5, 90)))
		r.arrives(r.peer, r.vf1, dreq(90, wire))
		r.equal("the repeat's id", senderID(r.arrives(r.vf1, r.peer, r.vf1.rep(5, 90))), wire)

		// An RTU crosses the REJ, and must not make the mapping immortal.
		wire = senderID(r.arrives(r.vf2, r.peer, r.vf2.req(r.peer, 5)))
		r.arrives(r.peer, r.vf2, r.peer.rep(91, wire))
		r.arrives(r.peer, r.vf2, &mad.REJ{LocalID: 91, RemoteID: wire, Subject: mad.SubjectOther})
		r.arrives(r.vf2, r.peer, &mad.RTU{LocalID: 5, RemoteID: 91})

		// The function never sees this REJ, and a duplicate of its REQ is accepted.
		wire = senderID(r.arrives(r.vf3, r.peer, r.vf3.req(r.peer, 5)))
		r.arrives(r.peer, r.vf3, &mad.REJ{RemoteID: wire})
		r.arrives(r.peer, r.vf3, r.peer.rep(92, wire))
		r.arrives(r.vf3, r.peer, &mad.RTU{LocalID: 5, RemoteID: 92})

		r.at(31)
		r.holds(r.vf1, 0, 0)
		r.holds(r.vf2, 0, 0)
		r.holds(r.vf3, 1, 0)
	})
}

func TestWireIDsSkipThoseInUse(t *testing.T) {
	r := newRig(t, ib.LinkEthernet)
	first := r.connect(r.vf1, r.peer, 5, 90)
	r.LastID = first - 1
	r.equal("the next wire id", r.connect(r.vf2, r.peer, 5, 91), first+1)
}

func TestTheTimeScaleHasAFloor(t *testing.T) {
	for scale, want := range map[float64]time.Duration{2: time.Minute, 0.1: 3 * time.Second, 1e-6: time.Second} {
		r := newRig(t, ib.LinkEthernet)
		r.TimeScale = scale
		r.connect(r.vf1, r.peer, 5, 90)
		r.arrives(r.vf1, r.peer, dreq(5, 90))
		if deadline, _ := r.Mux.Deadline(); time.Duration(deadline) != want {
			t.Errorf("scale %v: the delay is %v, want %v", scale, time.Duration(deadline), want)
		}
	}
}
