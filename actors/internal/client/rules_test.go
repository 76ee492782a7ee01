package client_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/actors/internal/node"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/cm"
	"github.com/verbena-rdma/verbena/core/fault"
	"github.com/verbena-rdma/verbena/core/fault/judge"
	"github.com/verbena-rdma/verbena/core/mad"
)

// enforce replaces the rules. The only aimed action is killing a cm_id itself.
func (w *world) enforce(texts ...string) {
	rules, tallies := &msg.Rules{Root: w.self}, map[judge.ID]*judge.Tally{}
	for i, text := range texts {
		rule, err := fault.Parse(text)
		if err != nil {
			w.t.Fatal(err)
		}
		rules.Armed, tallies[judge.ID(i)] = append(rules.Armed, judge.Arm(rule, judge.ID(i), 1)), new(judge.Tally)
	}
	w.tallies = tallies
	w.self.Send(rules)
	synctest.Wait()
}

func (w *world) judge(m *msg.Consult) {
	aimed := false
	firing := judge.Judge(w.rules.Armed, &m.Subject, func(r *judge.Rule) *judge.Tally { return w.tallies[r.ID] }, func(f judge.Firing) {
		for _, d := range w.devices {
			if aimed = f.Do.Aimed(); aimed {
				d.Actor.Send(&msg.Kill{Pattern: m.Path, Silent: f.Silent, Panic: f.Panic})
			}
		}
	})
	if !aimed {
		m.Reply.Send(firing)
	}
}

// record notes the messages that reach the wire, and loses some of them.
func (w *world) record(lost ...mad.Attribute) (take func() string) {
	var sent []string
	w.tamper(func(m mad.Message) mad.Message {
		if sent = append(sent, m.Attribute().String()); slices.Contains(lost, m.Attribute()) {
			return nil
		}
		return m
	})
	return func() string {
		defer func() { sent = nil }()
		return strings.Join(sent, " ")
	}
}

func (w *world) want(what, got, want string) {
	w.t.Helper()
	if got != want {
		w.t.Errorf("%s: got %q, want %q", what, got, want)
	}
}

func (w *world) request() {
	w.t.Helper()
	w.passive.listen(0)
	w.active.connect(cm.PortSpaceTCP)
}

func TestTimeScaleShrinksTheConnectTimeout(t *testing.T) {
	scaledScenario(t, 0.01, func(w *world, a, _ *program) {
		w.enforce("on=cm.req,do=drop")
		w.request()
		w.until(983)
		a.expect("")
		w.until(984)
		a.expect("UNREACHABLE -110")
	})
}

func TestAShortenedTimerWaitsForADriverThatIsBehind(t *testing.T) {
	scaledScenario(t, 0.01, func(w *world, a, _ *program) {
		w.driverLag = time.Second
		w.enforce("on=cm.req,do=drop")
		w.request()
		// Each of the 16 waits has become a second longer.
		w.until(16983)
		a.expect("")
		w.until(16984)
		a.expect("UNREACHABLE -110")
	})
}

func TestRulesOnMessages(t *testing.T) {
	for rule, c := range map[string]struct{ wire, active, passive string }{
		"on=cm.req,do=drop":                               {},
		"on=cm.req,direction=rx,do=drop":                  {wire: "REQ"},
		"on=cm.req,device=vb1,do=drop":                    {wire: "REQ", passive: "CONNECT_REQUEST"},
		"on=cm.req,qp=9999,do=drop":                       {wire: "REQ", passive: "CONNECT_REQUEST"},
		"on=cm.req,qp=17,port=1,do=drop":                  {},
		"on=cm,do=corrupt":                                {},
		"on=cm.req,do=duplicate":                          {wire: "REQ REQ", passive: "CONNECT_REQUEST"},
		"on=cm.req,do=reject":                             {active: "REJECTED 28"},
		"on=cm.req,direction=rx,do=reject,reason=3":       {wire: "REQ REJ", active: "REJECTED 3"},
		"on=cm.req,direction=rx,nth=2,do=reject,reason=3": {wire: "REQ", passive: "CONNECT_REQUEST"},
	} {
		t.Run(rule, func(t *testing.T) {
			scenario(t, func(w *world, a, p *program) {
				wire := w.record()
				w.enforce(rule)
				w.request()
				// A duplicate gets an MRA only if the program has seen the request by then.
				w.want("the wire", strings.TrimSuffix(wire(), " MRA"), c.wire)
				a.expect(c.active)
				p.expect(c.passive)
			})
		})
	}
}

func TestARejectedREPEndsBothEnds(t *testing.T) {
	for _, direction := range []string{"tx", "rx"} {
		scenario(t, func(w *world, a, p *program) {
			w.enforce("on=cm.rep,do=reject,reason=27,direction=" + direction)
			w.request()
			p.expect("CONNECT_REQUEST")
			p.accept()
			w.until(200_000)
			a.expect("REJECTED 27")
			p.expect("REJECTED 27")
		})
	}
}

func TestARejectedLookup(t *testing.T) {
	scenario(t, func(w *world, a, _ *program) {
		w.enforce("on=cm.sidr_req,do=reject")
		a.connect(cm.PortSpaceUDP)
		a.expect(fmt.Sprint("UNREACHABLE ", int(mad.SIDRReject)))
	})
}

func TestDelayedAndReorderedMessages(t *testing.T) {
	scenario(t, func(w *world, _, p *program) {
		w.enforce("on=cm.req,do=delay,delay=2s")
		w.request()
		w.until(1999)
		p.expect("")
		w.until(2000)
		p.expect("CONNECT_REQUEST")
	})
	scenario(t, func(w *world, a, p *program) {
		wire := w.record()
		w.enforce("on=cm.rtu,do=reorder")
		w.handshake()
		a.do(&abi.Disconnect{ID: a.id})
		w.want("the wire", wire(), "REQ REP DREQ RTU")
		p.expect("DISCONNECTED")
	})
	// With nothing to overtake it, a message goes on in the end.
	scenario(t, func(w *world, _, p *program) {
		w.enforce("on=cm.rtu,do=reorder")
		w.handshake()
		w.until(99)
		p.expect("")
		w.until(100)
		p.expect("ESTABLISHED")
	})
}

func TestSilentCorruptionFlipsOneBit(t *testing.T) {
	var seen []mad.MAD
	scenario(t, func(w *world, _, _ *program) {
		w.tamper(func(m mad.Message) mad.Message { seen = append(seen, mad.Encode(m)); return nil })
		w.enforce("on=cm.req,nth=2,do=corrupt,silent")
		w.request()
		w.until(7000)
	})
	differing := 0
	for i := range seen[0] {
		if seen[0][i] != seen[1][i] {
			differing++
		}
	}
	if differing != 1 {
		t.Errorf("the repeated REQ differs in %d bytes", differing)
	}
}

func TestRulesOnCommandsAndEvents(t *testing.T) {
	scenario(t, func(w *world, a, _ *program) {
		w.enforce("on=verb.resolve_route,nth=1,do=fail,errno=ENOMEM", "on=event.route_resolved,nth=1,do=fail,errno=ETIMEDOUT",
			"on=event.addr_resolved,nth=1,do=fail,errno=ENODEV")
		a.create(cm.PortSpaceTCP)
		for _, want := range []string{"ADDR_ERROR -19", "ADDR_RESOLVED"} {
			a.do(&abi.ResolveAddr{ID: a.id, Source: abi.SockaddrOf(activeAddr), Dest: abi.SockaddrOf(passiveAddr)})
			a.expect(want)
		}
		if err := a.try(&abi.ResolveRoute{ID: a.id}, nil); !errors.Is(err, syscall.ENOMEM) {
			t.Errorf("the first route: %v", err)
		}
		for _, want := range []string{"ROUTE_ERROR -110", "ROUTE_RESOLVED"} {
			a.do(&abi.ResolveRoute{ID: a.id})
			a.expect(want)
		}
	})
}

func TestADelayedEventIsNotOvertaken(t *testing.T) {
	scenario(t, func(w *world, a, p *program) {
		w.enforce("on=event.established,device=vb1,do=delay,delay=1s", "on=event.timewait_exit,device=vb0,do=drop")
		w.handshake()
		a.do(&abi.Disconnect{ID: a.id})
		w.until(999)
		p.expect("")
		w.until(1000)
		p.expect("ESTABLISHED DISCONNECTED")
		p.do(&abi.Disconnect{ID: p.id})
		w.until(60_000)
		a.expect("DISCONNECTED")
		p.expect("TIMEWAIT_EXIT")
	})
}

func TestAHeldEventDiesWithItsID(t *testing.T) {
	scenario(t, func(w *world, a, p *program) {
		w.enforce("on=event.connect_request,do=delay,delay=1s")
		w.request()
		p.do(&abi.DestroyID{ID: p.id})
		w.until(2000)
		p.expect("")
		a.expect("REJECTED 28")
	})
}

// A case drives one end into a state, where a rule kills its cm_id.
type deathCase struct {
	owner string
	reach func(w *world, a, p *program)
	// wire ends with what the device sends for the dead id. The owner gets now
	// at once, and later within a minute.
	wire, now, later string
}

func acceptRequest(w *world, _, p *program) { w.request(); p.expect("CONNECT_REQUEST"); p.accept() }

func disconnect(w *world, a, p *program) {
	w.handshake()
	p.expect("ESTABLISHED")
	a.do(&abi.Disconnect{ID: a.id})
}

func lookUp(_ *world, a, p *program) {
	p.create(cm.PortSpaceUDP)
	p.do(&abi.Bind{ID: p.id, Addr: abi.SockaddrOf(passiveAddr)})
	p.do(&abi.Listen{ID: p.id})
	a.connect(cm.PortSpaceUDP)
}

const aborted = "CONNECT_ERROR -103"

// The passive owner of a request that it has not accepted is owed no event. One
// that it has not even read is taken back.
var deaths = map[cm.State]deathCase{
	cm.REQSent:    {"vb0", func(w *world, _, _ *program) { w.request() }, "REQ REJ", aborted, ""},
	cm.REQRcvd:    {"vb1", func(w *world, _, _ *program) { w.request() }, "REQ REJ", "", ""},
	cm.MRAREQSent: {"vb1", func(w *world, _, _ *program) { w.request() }, "REQ REJ", "", ""},
	cm.MRAREQRcvd: {"vb0", func(w *world, _, _ *program) { w.request(); w.until(7000) }, "MRA REJ", aborted, ""},
	cm.REPSent:    {"vb1", acceptRequest, "REP REJ", aborted, ""},
	cm.REPRcvd:    {"vb0", acceptRequest, "REP REJ", "CONNECT_RESPONSE " + aborted, ""},
	cm.MRAREPSent: {"vb0", acceptRequest, "REP REJ", "CONNECT_RESPONSE " + aborted, ""},
	cm.MRAREPRcvd: {"vb1", func(w *world, a, p *program) { acceptRequest(w, a, p); w.until(7000) }, "MRA REJ", aborted, ""},
	cm.Established: {
		"vb1", func(w *world, _, _ *program) { w.handshake() }, "RTU DREQ", "ESTABLISHED DISCONNECTED -103", "TIMEWAIT_EXIT",
	},
	cm.DREQSent: {"vb0", disconnect, "RTU DREQ", "DISCONNECTED -103", "TIMEWAIT_EXIT"},
	cm.DREQRcvd: {"vb1", disconnect, "DREQ DREP", "DISCONNECTED", "TIMEWAIT_EXIT"},
	cm.Timewait: {
		"vb1", func(w *world, a, p *program) { disconnect(w, a, p); p.do(&abi.Disconnect{ID: p.id}) }, "DREQ DREP", "DISCONNECTED", "TIMEWAIT_EXIT",
	},
	cm.Idle:        {"vb0", func(_ *world, a, _ *program) { a.connect(cm.PortSpaceTCP) }, "REQ REJ", "REJECTED 8", ""},
	cm.SIDRREQSent: {"vb0", lookUp, "SIDR_REQ", aborted, ""},
	cm.SIDRREQRcvd: {"vb1", lookUp, "SIDR_REQ SIDR_REP", "", ""},
}

func (w *world) cmIDs(device string) int {
	d := w.devices[passiveAddr.Addr()]
	if device == "vb0" {
		d = w.devices[activeAddr.Addr()]
	}
	report, err := node.Ask(w.t.Context(), d.Actor, func(r node.Reply[msg.Report]) node.Message { return &msg.Inspect{Reply: r} })
	if err != nil {
		w.t.Fatal(err)
	}
	return len(report.Actors) - 1
}

// LISTEN is left out, since a listener has no cm_id.
func TestACMIDIsKilledInEachState(t *testing.T) {
	for state := range cm.SIDRREQRcvd + 1 {
		c, listed := deaths[state]
		if listed == (state == cm.Listen) {
			t.Fatalf("the cases are wrong about %v", state)
		} else if !listed {
			continue
		}
		var told, silent string
		for _, how := range []string{"", "panic", "silent"} {
			t.Run(state.String()+" "+how, func(t *testing.T) {
				scenario(t, func(w *world, a, p *program) {
					wire, owner := w.record(), map[string]*program{"vb0": a, "vb1": p}[c.owner]
					w.enforce(fmt.Sprintf("on=state.%v,device=%s,nth=1,do=kill,%s", state, c.owner, how))
					c.reach(w, a, p)
					if sent := wire(); how == "silent" {
						silent = sent
					} else if told = sent; !strings.HasSuffix(sent, c.wire) {
						t.Errorf("the wire had %q, want it to end with %q", sent, c.wire)
					}
					if fired, left := w.tallies[0].Fired, w.cmIDs(c.owner); fired != 1 || left != 0 {
						t.Errorf("the rule fired %d times, and left %d cm_ids", fired, left)
					}
					owner.expect(c.now)
					w.record(mad.AttrREQ, mad.AttrSIDRREQ) // A peer that was not told asks again.
					w.until(60_000)
					owner.expect(c.later)
				})
			})
		}
		farewells := 1
		if slices.Contains([]cm.State{cm.Idle, cm.DREQSent, cm.Timewait, cm.SIDRREQSent}, state) {
			farewells = 0
		}
		if len(strings.Fields(told))-len(strings.Fields(silent)) != farewells {
			t.Errorf("%v: the wire had %q, and %q for a silent kill", state, told, silent)
		}
	}
}

func TestADeadIDAnswersFromTimewait(t *testing.T) {
	scenario(t, func(w *world, a, p *program) {
		w.enforce("on=state.established,device=vb1,do=kill,silent")
		w.handshake()
		p.expect("ESTABLISHED DISCONNECTED -103")
		p.do(&abi.Disconnect{ID: p.id})
		a.do(&abi.Disconnect{ID: a.id})
		a.expect("DISCONNECTED")
		w.until(2047)
		p.expect("")
		w.until(2048)
		p.expect("TIMEWAIT_EXIT")
	})
}
