package cm_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/verbena-rdma/verbena/core/cm"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/mad"
)

// world is three nodes on an instant network, with a virtual clock. It keeps
// a transcript of what they do.
type world struct {
	t     testing.TB
	now   time.Time
	nodes []*node
	ids   []*endpoint

	inFlight, held, history []packet
	// lose and hold count the coming messages of each kind that get that fate.
	lose, hold map[string]int

	transcript strings.Builder
}

// endpoint is a cm_id. Its Table hears of each step at once.
type endpoint struct {
	cm.Conn
	node *node
}

func (e *endpoint) String() string { return fmt.Sprintf("%s/%x", e.node.name, uint32(e.ID())) }

type packet struct {
	cm.Send
	sender *node
}

func newWorld(t testing.TB, link ib.LinkLayer) *world {
	return &world{
		t: t, now: epoch, lose: map[string]int{}, hold: map[string]int{},
		nodes: []*node{newNode("A", link), newNode("B", link), newNode("C", link)},
	}
}

func (w *world) node(name string) *node { return w.nodes[name[0]-'A'] }

// id finds an endpoint by a name such as "a0" or, if that is ambiguous, "C/a0".
func (w *world) id(name string) *endpoint {
	for _, e := range w.ids {
		if strings.HasSuffix(e.String(), name) {
			return e
		}
	}
	w.t.Fatalf("there is no id %s", name)
	return nil
}

func (w *world) newID(n *node) *endpoint {
	conn, err := n.table.NewConn()
	if err != nil {
		w.t.Fatal(err)
	}
	e := &endpoint{Conn: conn, node: n}
	w.ids = append(w.ids, e)
	return e
}

func (w *world) remove(e *endpoint) {
	e.node.table.Remove(e.ID())
	w.ids = slices.DeleteFunc(w.ids, func(other *endpoint) bool { return other == e })
}

func (w *world) logf(format string, args ...any) {
	fmt.Fprintf(&w.transcript, "%07.3f %s\n", w.now.Sub(epoch).Seconds(), fmt.Sprintf(format, args...))
}

// step makes one call on an id and carries out its effects.
func (w *world) step(e *endpoint, call func() ([]cm.Effect, error)) {
	before := stateOf(&e.Conn)
	effects, err := call()
	e.node.table.Update(e.Conn)

	var news []string
	if after := stateOf(&e.Conn); after != before {
		news = append(news, "enters "+after)
	}
	for _, notify := range only[cm.Notify](effects) {
		news = append(news, "raises "+describeEvent(notify))
	}
	if err != nil {
		news = append(news, "fails: "+err.Error())
	}
	if len(news) > 0 {
		w.logf("%v %s", e, strings.Join(news, ", "))
	}
	w.apply(e.node, effects)
}

func (w *world) apply(n *node, effects []cm.Effect) {
	find := func(id mad.CommID) *endpoint { return w.id(fmt.Sprintf("%s/%x", n.name, uint32(id))) }
	for _, effect := range effects {
		switch effect := effect.(type) {
		case cm.Send:
			w.send(packet{Send: effect, sender: n}, "")
		case cm.Count:
			n.counters.Add(effect)
			if effect.Group == cm.RxDuplicates {
				w.logf("%s counts a duplicate %v", n.name, effect.Message)
			}
		case cm.Deliver:
			e := find(effect.ID)
			w.step(e, func() ([]cm.Effect, error) { return e.Receive(w.now, effect.Inbound, nil), nil })
		case cm.DisconnectStale:
			e := find(effect.ID)
			w.step(e, func() ([]cm.Effect, error) { return e.DisconnectStale(w.now, nil), nil })
		case cm.Start:
			e := &endpoint{Conn: effect.Conn, node: n}
			w.ids = append(w.ids, e)
			w.logf("%v starts in %v, raises %s", e, e.State(), describeEvent(effect.Notify))
		}
	}
}

func (w *world) send(p packet, note string) {
	kind := p.MAD.Attribute().String()
	if note == "" && slices.ContainsFunc(w.history, func(old packet) bool { return old.MAD == p.MAD }) {
		note = " (same bytes)"
	}
	w.history = append(w.history, p)
	switch {
	case w.lose[kind] > 0:
		w.lose[kind]--
		note += " LOST"
	case w.hold[kind] > 0:
		w.hold[kind]--
		w.held = append(w.held, p)
		note += " HELD"
	default:
		w.inFlight = append(w.inFlight, p)
	}
	receiver := "nowhere"
	if n, _ := arrival(w.nodes, p.To); n != nil {
		receiver = n.name
	}
	if p.To.Port != 1 {
		receiver += fmt.Sprintf(" port %d", p.To.Port)
	}
	w.logf("%s -> %s %s%s", p.sender.name, receiver, describeMessage(decode(p.MAD)), note)
}

// settle delivers packets until none is left.
func (w *world) settle() {
	for len(w.inFlight) > 0 {
		p := w.inFlight[0]
		w.inFlight = w.inFlight[1:]
		if n, from := arrival(w.nodes, p.To); n != nil {
			w.apply(n, n.table.Receive(from, &p.MAD, n, nil))
		}
	}
}

// advance moves the clock, stopping at each deadline on the way.
func (w *world) advance(d time.Duration) {
	for end := w.now.Add(d); ; {
		var first *endpoint
		next := end
		for _, e := range slices.Backward(w.ids) {
			if deadline, ok := e.Deadline(); ok && !deadline.After(next) {
				first, next = e, deadline
			}
		}
		w.now = next
		if first == nil {
			return
		}
		w.step(first, func() ([]cm.Effect, error) { return first.Expire(w.now, nil), nil })
		w.settle()
	}
}

// last returns the latest message of a kind that was sent.
func (w *world) last(kind string) packet {
	for _, p := range slices.Backward(w.history) {
		if p.MAD.Attribute().String() == kind {
			return p
		}
	}
	w.t.Fatalf("no %s has been sent", kind)
	return packet{}
}

func stateOf(c *cm.Conn) string {
	if c.State() == cm.Established && c.LAPState() != cm.LAPUninit {
		return c.LAPState().String()
	}
	return c.State().String()
}

func describePrivate(data []byte) string {
	if text := strings.TrimRight(string(data), "\x00"); text != "" {
		return fmt.Sprintf(" data=%q", text)
	}
	return ""
}

func describeEvent(n cm.Notify) string {
	text := n.Event.String()
	switch n.Event {
	case cm.REJReceived:
		text += fmt.Sprintf(" reason=%d", n.Reason)
	case cm.SIDRREPReceived:
		text += fmt.Sprintf(" status=%d qpn=%d qkey=%#x", n.Status, n.Peer.QPN, n.QKey)
	}
	return text + describePrivate(n.PrivateData)
}

// describeMessage shows the ids as sender>receiver.
func describeMessage(msg mad.Message) string {
	ids := func(local, remote mad.CommID) string { return fmt.Sprintf("%x>%x", uint32(local), uint32(remote)) }
	var text string
	switch m := msg.(type) {
	case *mad.REQ:
		text = fmt.Sprintf("%x qpn=%d", uint32(m.LocalID), m.LocalQPN)
	case *mad.MRA:
		text = fmt.Sprintf("%s of=%v timeout=%d", ids(m.LocalID, m.RemoteID), m.Subject, m.ServiceTimeout)
	case *mad.REJ:
		text = fmt.Sprintf("%s of=%v reason=%d", ids(m.LocalID, m.RemoteID), m.Subject, m.Reason)
		if m.ARI.Len > 0 {
			text += fmt.Sprintf(" ari=%x", m.ARI.Bytes())
		}
	case *mad.REP:
		text = fmt.Sprintf("%s qpn=%d", ids(m.LocalID, m.RemoteID), m.LocalQPN)
	case *mad.RTU:
		text = ids(m.LocalID, m.RemoteID)
	case *mad.DREQ:
		text = fmt.Sprintf("%s qpn=%d", ids(m.LocalID, m.RemoteID), m.RemoteQPN)
	case *mad.DREP:
		text = ids(m.LocalID, m.RemoteID)
	case *mad.SIDRREQ:
		text = fmt.Sprintf("%x", uint32(m.RequestID))
	case *mad.SIDRREP:
		text = fmt.Sprintf("%x status=%d", uint32(m.RequestID), m.Status)
	case *mad.LAP:
		text = ids(m.LocalID, m.RemoteID)
	case *mad.APR:
		text = fmt.Sprintf("%s status=%d", ids(m.LocalID, m.RemoteID), m.Status)
	}
	return msg.Attribute().String() + " " + text + describePrivate(msg.Private())
}

func describeSends(effects []cm.Effect) string {
	var sends []string
	for _, send := range only[cm.Send](effects) {
		sends = append(sends, describeMessage(decode(send.MAD)))
	}
	return strings.Join(sends, "; ")
}
