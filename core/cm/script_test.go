package cm_test

import (
	"encoding/hex"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/datadriven"

	"github.com/verbena-rdma/verbena/core/cm"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/mad"
	"github.com/verbena-rdma/verbena/core/must"
)

// TestScripts runs the files in testdata. Each "run" holds commands, one to a
// line, and the transcript that they must produce; "setup" keeps none. After
// a deliberate change, run with -rewrite and read the difference.
//
//	req NODE [to=NODE] [qpn= psn=] [alternate]   sidr-req NODE [to=NODE]
//	rep ID [qpn= psn= failover=]                 sidr-rep ID [status=]
//	mra ID [delay]    rej ID [reason=]           lap ID    apr ID [status=]
//	rtu ID    dreq ID    drep ID    establish ID    migrate ID    destroy ID
//
// All that send take data=TEXT. The rest work on the world:
//
//	connect NODE [qpn=]      a whole handshake with B
//	infiniband               start again with InfiniBand ports
//	verdict NODE [reject=] [drop]
//	restart NODE [seed= max-ids= time-scale=]    unplug NODE
//	lose KIND [n=]    hold KIND    release       the fate of coming messages
//	replay KIND [at=OFFSET hex=BYTES]            send the last one again, with its payload patched
//	advance DURATION    ids    qp ID    counters NODE [only=SUFFIX]
func TestScripts(t *testing.T) {
	datadriven.Walk(t, "testdata/scripts", func(t *testing.T, path string) {
		w := newWorld(t, ib.LinkEthernet)
		datadriven.RunTest(t, path, func(t *testing.T, d *datadriven.TestData) string {
			w.transcript.Reset()
			w.run(d.Input)
			switch d.Cmd {
			case "setup":
				return ""
			case "run":
				return w.transcript.String()
			}
			t.Fatalf("%s: unknown directive %q", d.Pos, d.Cmd)
			return ""
		})
	})
}

type command struct {
	verb, subject string
	options       map[string]string
}

func parseCommand(line string) command {
	words := strings.Fields(line)
	c := command{verb: words[0], options: map[string]string{}}
	if len(words) > 1 {
		c.subject = words[1]
		for _, word := range words[2:] {
			key, value, _ := strings.Cut(word, "=")
			c.options[key] = value
		}
	}
	return c
}

func (c command) has(key string) bool {
	_, ok := c.options[key]
	return ok
}

func (c command) number(key string, otherwise int) int {
	if !c.has(key) {
		return otherwise
	}
	return int(must.Get(strconv.ParseInt(c.options[key], 0, 64)))
}

// run carries out commands that are separated by newlines or semicolons.
func (w *world) run(script string) {
	for line := range strings.FieldsFuncSeq(script, func(r rune) bool { return r == '\n' || r == ';' }) {
		w.do(parseCommand(line))
		w.settle()
	}
}

func (w *world) do(c command) {
	switch c.verb {
	case "connect":
		active := w.newID(w.node(c.subject))
		w.call(active, command{verb: "req", options: c.options})
		w.settle()
		w.run("rep " + w.ids[len(w.ids)-1].String() + "; rtu " + active.String())
	case "req", "sidr-req":
		w.call(w.newID(w.node(c.subject)), c)
	case "infiniband":
		w.nodes = newWorld(w.t, ib.LinkInfiniBand).nodes
	case "verdict":
		w.node(c.subject).verdict = cm.Verdict{Reject: mad.RejectReason(c.number("reject", 0)), Drop: c.has("drop")}
	case "restart":
		n := w.node(c.subject)
		w.ids = slices.DeleteFunc(w.ids, func(e *endpoint) bool { return e.node == n })
		n.boot(cm.Config{
			Seed: uint32(c.number("seed", int(n.GUID)<<4)), MaxIDs: c.number("max-ids", 0),
			TimeScale: float64(c.number("time-scale", 0)),
		})
	case "unplug":
		w.node(c.subject).table.Close()
		for _, e := range w.ids {
			if e.node.name == c.subject {
				e.Detach()
			}
		}
	case "lose":
		w.lose[c.subject] = c.number("n", 1)
	case "hold":
		w.hold[c.subject] = c.number("n", 1)
	case "release":
		w.inFlight, w.held = w.held, nil
	case "replay":
		p := w.last(c.subject)
		copy(p.MAD.Payload()[c.number("at", 0):], must.Get(hex.DecodeString(c.options["hex"])))
		w.send(p, " (replayed)")
	case "advance":
		w.advance(must.Get(time.ParseDuration(c.subject)))
	case "ids", "qp", "counters":
		w.show(c)
	default:
		w.call(w.id(c.subject), c)
	}
}

func (w *world) call(e *endpoint, c command) {
	w.step(e, func() ([]cm.Effect, error) { return w.invoke(e, c) })
	if c.verb == "destroy" {
		w.remove(e)
	}
}

// invoke makes the local call that c names. By default a QP has its id's number.
func (w *world) invoke(e *endpoint, c command) ([]cm.Effect, error) {
	data := []byte(c.options["data"])
	qp := cm.QPParams{QPN: ib.QPN(c.number("qpn", int(e.ID()))), StartingPSN: ib.PSN(c.number("psn", 0))}
	peer := w.node("B")
	if c.has("to") {
		peer = w.node(c.options["to"])
	} else if e.node == peer {
		peer = w.node("A")
	}
	alternate := e.node.pathTo(peer, 2)

	switch c.verb {
	case "listen":
		return nil, e.Listen(service)
	case "req":
		p := e.node.reqTo(peer, qp)
		p.PrivateData = data
		if c.has("alternate") {
			p.Alternate = &alternate
		}
		return e.SendREQ(w.now, p, e.node, nil)
	case "mra":
		return e.SendMRA(cm.MRAParams{ServiceTimeout: cm.DefaultMRATimeout, Delay: c.has("delay"), PrivateData: data}, nil)
	case "rej":
		return e.SendREJ(w.now, cm.REJParams{Reason: mad.RejectReason(c.number("reason", 28)), PrivateData: data}, nil)
	case "rep":
		return e.SendREP(w.now, cm.REPParams{QP: qp, Failover: mad.Failover(c.number("failover", 0)), PrivateData: data}, nil)
	case "rtu":
		return e.SendRTU(data, nil)
	case "establish":
		return e.Establish(nil)
	case "dreq":
		return e.SendDREQ(w.now, data, nil)
	case "drep":
		return e.SendDREP(w.now, data, nil)
	case "sidr-req":
		p := e.node.sidrTo(peer)
		p.PrivateData = data
		return e.SendSIDRREQ(w.now, p, e.node, nil)
	case "sidr-rep":
		return e.SendSIDRREP(cm.SIDRREPParams{
			Status: mad.SIDRStatus(c.number("status", 0)), QPN: qp.QPN, QKey: cm.DefaultUDPQKey, PrivateData: data,
		}, nil)
	case "lap":
		return e.SendLAP(w.now, alternate, data, e.node, nil)
	case "apr":
		return e.SendAPR(cm.APRParams{Status: mad.APRStatus(c.number("status", 0)), PrivateData: data}, nil)
	case "migrate":
		return nil, e.Migrate()
	case "destroy":
		return e.Destroy(w.now, nil), nil
	}
	w.t.Fatalf("unknown command %q", c.verb)
	return nil, nil
}

func (w *world) show(c command) {
	switch c.verb {
	case "ids":
		for _, e := range w.ids {
			w.logf("%v is in %s", e, stateOf(&e.Conn))
		}
	case "qp":
		e := w.id(c.subject)
		rtr, _, err := e.QPAttr(ib.QPReadyToReceive)
		if err != nil {
			w.t.Fatal(err)
		}
		rts, _, err := e.QPAttr(ib.QPReadyToSend)
		if err != nil {
			w.t.Fatal(err)
		}
		w.logf("%v sends from PSN %d to QP %d on port %d and expects PSN %d",
			e, rts.SendPSN, rtr.DestQPN, rtr.Address.Port, rtr.RecvPSN)
	case "counters":
		for name, value := range w.node(c.subject).counters.All() {
			if value > 0 && strings.HasSuffix(name, c.options["only"]) {
				w.logf("%s has %s %d", c.subject, name, value)
			}
		}
	}
}
