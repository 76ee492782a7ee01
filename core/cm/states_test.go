package cm_test

import (
	"errors"
	"reflect"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/verbena-rdma/verbena/core/cm"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/mad"
)

const (
	afterREQ = "req A;"
	afterREP = afterREQ + "rep b0;"
	afterRTU = afterREP + "rtu a0;"
)

// situation is a state, how to get an id into it, and what the id does there.
type situation struct {
	state, id, script string
	// calls are the local calls that succeed.
	calls string
	// moves gives the next state for each message that changes it. MRA0 to
	// MRA2 differ in subject, and REJ10 has the reason "stale".
	moves string
	// lastMessage is what Destroy sends, and destroyed the state that it leaves.
	lastMessage string
	destroyed   cm.State
}

const (
	earlyREJ    = " REJ=IDLE REJ10=TIMEWAIT"
	lateREJ     = " REJ=TIMEWAIT REJ10=TIMEWAIT"
	timeoutREJ  = "REJ a0>0 of=other reason=4 ari=000000000000000a"
	farewellOfA = "DREQ a0>b0 qpn=176"
	farewellOfB = "DREQ b0>a0 qpn=160"
)

var situations = []situation{
	{"IDLE", "a0", afterREQ + "rej b0", "listen req sidr-req", "", "", cm.Idle},
	{"LISTEN", "a0", afterREQ + "rej b0; listen a0", "", "", "", cm.Idle},
	{"REQ_SENT", "a0", afterREQ, "rej", "MRA0=MRA_REQ_RCVD REP=REP_RCVD" + earlyREJ, timeoutREJ, cm.Idle},
	{"MRA_REQ_RCVD", "a0", afterREQ + "mra b0", "rej", "REP=REP_RCVD" + earlyREJ, timeoutREJ, cm.Idle},
	{"REQ_RCVD", "b0", afterREQ, "mra rep rej", earlyREJ, "REJ 0>a0 of=REQ reason=28", cm.Idle},
	{"MRA_REQ_SENT", "b0", afterREQ + "mra b0", "rep rej", earlyREJ, "REJ b0>a0 of=REQ reason=28", cm.Idle},
	{
		"REP_SENT", "b0", afterREP, "establish rej", "MRA1=MRA_REP_RCVD RTU=ESTABLISHED DREQ=DREQ_RCVD" + earlyREJ,
		"REJ b0>a0 of=other reason=28", cm.Timewait,
	},
	{
		"MRA_REP_RCVD", "b0", afterREP + "mra a0", "establish rej", "RTU=ESTABLISHED DREQ=DREQ_RCVD" + earlyREJ,
		"REJ b0>a0 of=other reason=28", cm.Timewait,
	},
	{"REP_RCVD", "a0", afterREP, "mra rtu rej", lateREJ, "REJ a0>b0 of=REP reason=28", cm.Idle},
	{"MRA_REP_SENT", "a0", afterREP + "mra a0", "rtu rej", lateREJ, "REJ a0>b0 of=REP reason=28", cm.Idle},
	{"ESTABLISHED", "a0", afterRTU, "dreq lap", "DREQ=DREQ_RCVD LAP=LAP_RCVD" + lateREJ, farewellOfA, cm.Timewait},
	{
		"LAP_SENT", "a0", afterRTU + "lap a0", "dreq", "DREQ=DREQ_RCVD MRA2=MRA_LAP_RCVD APR=LAP_IDLE" + lateREJ,
		farewellOfA, cm.Timewait,
	},
	{"LAP_RCVD", "b0", afterRTU + "lap a0", "dreq mra apr", "DREQ=DREQ_RCVD", farewellOfB, cm.Timewait},
	{"MRA_LAP_SENT", "b0", afterRTU + "lap a0; mra b0", "dreq apr", "DREQ=DREQ_RCVD", farewellOfB, cm.Timewait},
	{"MRA_LAP_RCVD", "a0", afterRTU + "lap a0; mra b0", "dreq", "DREQ=DREQ_RCVD APR=LAP_IDLE", farewellOfA, cm.Timewait},
	{"LAP_IDLE", "a0", afterRTU + "lap a0; apr b0", "dreq lap migrate", "DREQ=DREQ_RCVD LAP=LAP_RCVD", farewellOfA, cm.Timewait},
	{"DREQ_SENT", "a0", afterRTU + "dreq a0", "", "DREQ=DREQ_RCVD DREP=TIMEWAIT" + lateREJ, "", cm.Timewait},
	{"DREQ_RCVD", "b0", afterRTU + "dreq a0", "drep", "DREP=TIMEWAIT", "DREP b0>a0", cm.Timewait},
	{"TIMEWAIT", "b0", afterRTU + "dreq a0; drep b0", "", "", "", cm.Timewait},
	{"SIDR_REQ_SENT", "a0", "sidr-req A", "", "SIDR_REP=IDLE", "", cm.Idle},
	{"SIDR_REQ_RCVD", "b0", "sidr-req A", "sidr-rep", "", "SIDR_REP a0 status=2", cm.Idle},
}

var localCalls = strings.Fields("listen req mra rej rep rtu establish dreq drep sidr-req sidr-rep lap apr migrate")

func (s situation) reach(t testing.TB) (*world, *endpoint) {
	w := newWorld(t, ib.LinkInfiniBand)
	w.run(s.script)
	e := w.id(s.id)
	if got := stateOf(&e.Conn); got != s.state {
		t.Fatalf("%q leads to %s, want %s", s.script, got, s.state)
	}
	return w, e
}

func inEachState(t *testing.T, test func(t *testing.T, s situation)) {
	for _, s := range situations {
		t.Run(s.state, func(t *testing.T) { test(t, s) })
	}
}

// messagesFor returns one message of each kind that e's peer could address to
// it, and the address that they would come from.
func (w *world) messagesFor(e *endpoint) (map[string]mad.Message, cm.Addr) {
	peer := w.node("A")
	if e.node == peer {
		peer = w.node("B")
	}
	from, to := e.RemoteID(), e.ID()
	spare := peer.pathTo(e.node, 2)
	return map[string]mad.Message{
		"MRA0":     &mad.MRA{LocalID: from, RemoteID: to, Subject: mad.SubjectREQ},
		"MRA1":     &mad.MRA{LocalID: from, RemoteID: to, Subject: mad.SubjectREP},
		"MRA2":     &mad.MRA{LocalID: from, RemoteID: to, Subject: mad.SubjectOther},
		"MRA3":     &mad.MRA{LocalID: from, RemoteID: to, Subject: 3},
		"REJ":      &mad.REJ{LocalID: from, RemoteID: to, Subject: mad.SubjectOther, Reason: mad.RejectConsumer},
		"REJ10":    &mad.REJ{LocalID: from, RemoteID: to, Subject: mad.SubjectOther, Reason: mad.RejectStale},
		"REP":      &mad.REP{LocalID: 0xb0, RemoteID: to, LocalGUID: peer.GUID, LocalQPN: 0xb0},
		"RTU":      &mad.RTU{LocalID: from, RemoteID: to},
		"DREQ":     &mad.DREQ{LocalID: from, RemoteID: to, RemoteQPN: e.LocalQPN()},
		"DREP":     &mad.DREP{LocalID: from, RemoteID: to},
		"SIDR_REP": &mad.SIDRREP{RequestID: to},
		"APR":      &mad.APR{LocalID: from, RemoteID: to},
		"LAP": &mad.LAP{LocalID: from, RemoteID: to, Path: mad.Path{
			LocalGID: spare.LocalGID, RemoteGID: spare.RemoteGID, LocalLID: spare.LocalLID, RemoteLID: spare.RemoteLID,
		}},
	}, e.node.pathTo(peer, 1).Addr
}

// route passes msg through e's Table to e, and returns e's effects.
func (w *world) route(e *endpoint, from cm.Addr, msg mad.Message) []cm.Effect {
	var effects []cm.Effect
	for _, d := range only[cm.Deliver](e.node.receive(from, msg)) {
		effects = e.Receive(w.now, d.Inbound, effects)
	}
	return effects
}

func TestCallsInEachState(t *testing.T) {
	inEachState(t, func(t *testing.T, s situation) {
		for _, call := range localCalls {
			w, e := s.reach(t)
			before := e.Conn
			effects, err := w.invoke(e, command{verb: call})
			want := syscall.EINVAL
			if call == "establish" && before.State() == cm.Established {
				want = syscall.EISCONN
			}
			switch {
			case slices.Contains(strings.Fields(s.calls), call):
				if err != nil || e.Conn == before {
					t.Errorf("%s did nothing: %v", call, err)
				}
			case !errors.Is(err, want):
				t.Errorf("%s gives %v, want %v", call, err, want)
			case e.Conn != before || len(effects) > 0:
				t.Errorf("%s failed, but changed the id or had effects %v", call, effects)
			}
		}
	})
}

func TestMessagesInEachState(t *testing.T) {
	inEachState(t, func(t *testing.T, s situation) {
		w, e := s.reach(t)
		before := e.Conn
		moves := parseCommand("_ _ " + s.moves).options
		messages, from := w.messagesFor(e)
		for name, msg := range messages {
			e.Conn = before
			events := only[cm.Notify](w.route(e, from, msg))
			want, moved := moves[name]
			switch {
			case !moved && (e.Conn != before || len(events) > 0):
				t.Errorf("%s should be dropped, but leads to %s and %v", name, stateOf(&e.Conn), events)
			case moved && stateOf(&e.Conn) != want:
				t.Errorf("%s leads to %s, want %s", name, stateOf(&e.Conn), want)
			case moved && (len(events) != 1 || events[0].Event.String() != msg.Attribute().String()+"_RECEIVED"):
				t.Errorf("%s raises %v", name, events)
			}
		}
	})
}

func TestConnChecksIDsItself(t *testing.T) {
	inEachState(t, func(t *testing.T, s situation) {
		w, e := s.reach(t)
		before := e.Conn
		messages, from := w.messagesFor(e)
		for name, msg := range messages {
			for _, offset := range []int{0, 4} {
				// An id that waits on its REQ cannot know the sender's, and a SIDR_REP has one id.
				if offset == 0 && (name == "REP" || name == "MRA0") || offset == 4 && name == "SIDR_REP" {
					continue
				}
				m := mad.Encode(msg)
				m.Payload()[offset] ^= 1
				effects := e.Receive(w.now, cm.Inbound{From: from, Message: decode(m)}, nil)
				effects = append(effects, w.route(e, from, decode(m))...)
				if e.Conn != before || name != "DREQ" && len(effects) > 0 {
					t.Fatalf("%s with a wrong id at %d leads to %s and %v", name, offset, stateOf(&e.Conn), effects)
				}
			}
		}
	})
}

func TestDestroyInEachState(t *testing.T) {
	inEachState(t, func(t *testing.T, s situation) {
		w, e := s.reach(t)
		// This is the Table's copy, which is all that is left of a killed id.
		destroyed, _ := e.node.table.Conn(e.ID())
		effects := destroyed.Destroy(w.now, nil)
		if got := describeSends(effects); got != s.lastMessage || len(only[cm.Notify](effects)) > 0 {
			t.Errorf("sends %q, want %q and no event", got, s.lastMessage)
		}
		if destroyed.State() != s.destroyed {
			t.Errorf("ends in %v, want %v", destroyed.State(), s.destroyed)
		}
		if again := destroyed.Destroy(w.now, nil); len(again) > 0 {
			t.Errorf("a second Destroy has effects %v", again)
		}

		discarded := e.Conn
		if discarded.Discard(w.now); discarded != destroyed {
			t.Errorf("Discard leaves %+v, but Destroy %+v", discarded, destroyed)
		}
		e.Detach()
		if effects := e.Destroy(w.now, nil); len(effects) > 0 {
			t.Errorf("Destroy after Detach has effects %v", effects)
		}

		var want []cm.Effect
		if s.destroyed == cm.Timewait {
			want = append(want, cm.Notify{Event: cm.TimewaitExit})
		}
		if got := destroyed.Expire(w.now.Add(time.Hour), nil); !reflect.DeepEqual(got, want) {
			t.Errorf("later has effects %v, want %v", got, want)
		}
		if e.node.table.Remove(e.ID()); !e.node.table.Empty() {
			t.Error("Remove leaves something in the Table")
		}
	})
}

func TestEarlyWakeUpDoesNothing(t *testing.T) {
	inEachState(t, func(t *testing.T, s situation) {
		w, e := s.reach(t)
		before, early := e.Conn, w.now.Add(time.Hour)
		if deadline, ok := e.Deadline(); ok {
			early = deadline.Add(-1)
		}
		if effects := e.Expire(early, nil); len(effects) > 0 || e.Conn != before {
			t.Errorf("has effects %v or changes the id", effects)
		}
	})
}

func TestDetachedIDIsInert(t *testing.T) {
	inEachState(t, func(t *testing.T, s situation) {
		w, e := s.reach(t)
		e.Detach()
		messages, from := w.messagesFor(e)
		effects := e.DisconnectStale(w.now, nil)
		for _, msg := range messages {
			effects = append(effects, w.route(e, from, msg)...)
		}
		for _, call := range localCalls {
			more, _ := w.invoke(e, command{verb: call})
			effects = append(effects, more...)
		}
		if _, running := e.Deadline(); running || len(effects) > 0 {
			t.Errorf("timer running: %v, effects: %v", running, effects)
		}
	})
}

func TestOnlyEstablishedIDIsDisconnectedAsStale(t *testing.T) {
	inEachState(t, func(t *testing.T, s situation) {
		w, e := s.reach(t)
		want := ""
		if e.State() == cm.Established {
			want = s.lastMessage
		}
		if got := describeSends(e.DisconnectStale(w.now, nil)); got != want {
			t.Errorf("sends %q, want %q", got, want)
		}
	})
}
