package cm_test

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/verbena-rdma/verbena/core/cm"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/mad"
	"github.com/verbena-rdma/verbena/core/must"
)

// TestSimulation runs three nodes whose ids and devices are separate parties
// with slow mailboxes, on a network that loses, repeats, delays and reorders.
// A failure replays from the seed in its name.
func TestSimulation(t *testing.T) {
	const seeds = 150
	seen, ran := map[string]bool{}, 0
	for seed := range uint64(seeds) {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			ran++
			newSimulation(t, seed, seen).run()
		})
	}
	if ran < seeds {
		return // Only the whole set is expected to reach everything.
	}
	want := []string{"stale", "lagging copy", "agreed"}
	for event := cm.REQError; event <= cm.SIDRREPReceived; event++ {
		want = append(want, event.String())
	}
	for _, s := range situations {
		if s.state != "LISTEN" {
			want = append(want, s.state)
		}
	}
	for _, name := range want {
		if !seen[name] {
			t.Errorf("no seed reached %s", name)
		}
	}
}

// lifeStory matches the events of one id, or the first part of them, as its
// owner may destroy it at any point.
var lifeStory = func() *regexp.Regexp {
	const (
		exit     = `(TIMEWAIT_EXIT )?`
		rejected = `REJ_RECEIVED ` + exit
		closing  = `(DREQ_RECEIVED (DREP_RECEIVED )?|DREP_RECEIVED |DREQ_ERROR |REJ_RECEIVED )?` + exit
		open     = `(LAP_RECEIVED |(MRA_RECEIVED )?(APR_RECEIVED |LAP_ERROR ))*(MRA_RECEIVED )?` + closing
		active   = `(MRA_RECEIVED )?(REQ_ERROR |` + rejected + `|REP_RECEIVED ` + open + `)?`
		passive  = `REQ_RECEIVED (MRA_RECEIVED )?(REP_ERROR |(RTU_RECEIVED |USER_ESTABLISHED )` + open +
			`|` + rejected + `|(DREQ_RECEIVED (DREP_RECEIVED )?)?` + exit + `)`
		datagram = `SIDR_REQ_RECEIVED |SIDR_REP_RECEIVED |SIDR_REQ_ERROR `
	)
	return regexp.MustCompile(`^(` + active + `|` + passive + `|` + datagram + `)$`)
}()

type simulation struct {
	*testing.T
	rand  *rand.Rand
	now   time.Time
	queue []task
	nodes []*node
	// actors holds every id that has ever existed.
	actors []*actor
	loss   float64
	// packets is how many were sent and arrivals how many were received.
	packets, arrivals uint64
	seen              map[string]bool
}

type task struct {
	at time.Time
	do func()
}

// actor is an id together with its owner.
type actor struct {
	cm.Conn
	node, peer *node
	qp         cm.QPParams
	story      string
	dead       bool
	// inbox and outbox are when the last message to and from it arrives.
	inbox, outbox time.Time
}

func newSimulation(t *testing.T, seed uint64, seen map[string]bool) *simulation {
	link := []ib.LinkLayer{ib.LinkEthernet, ib.LinkInfiniBand}[seed%2]
	return &simulation{
		T: t, rand: rand.New(rand.NewPCG(seed, 0)), now: epoch, seen: seen, loss: float64(seed%5) * 0.15,
		nodes: []*node{newNode("A", link), newNode("B", link), newNode("C", link)},
	}
}

func (s *simulation) run() {
	for range 30 {
		s.at(s.now.Add(s.upTo(2*time.Minute)), s.connect)
	}
	for steps := 0; len(s.queue) > 0; steps++ {
		if steps > 1e5 {
			s.Fatal("the nodes never come to rest")
		}
		next := s.queue[0]
		s.queue, s.now = s.queue[1:], next.at
		next.do()
	}

	for _, a := range s.actors {
		if !lifeStory.MatchString(a.story) {
			s.Errorf("%s/%v had events %s", a.node.name, a.ID(), a.story)
		}
	}
	var counted [cm.RxDuplicates + 1]uint64
	for _, n := range s.nodes {
		if !n.table.Empty() {
			s.Errorf("%s's Table is not empty: %d ids", n.name, n.table.Len())
		}
		for group := range counted {
			for attr := mad.AttrREQ; attr <= mad.AttrAPR; attr++ {
				counted[group] += n.counters.Get(cm.CounterGroup(group), attr)
			}
		}
	}
	// Only the answer to a duplicate counts twice, and it counts as a retry too.
	if tx := counted[cm.TxMsgs]; counted[cm.RxMsgs] != s.arrivals || tx < s.packets || tx-counted[cm.TxRetries] > s.packets {
		s.Errorf("counters total %v for %d packets and %d arrivals", counted, s.packets, s.arrivals)
	}
}

// at schedules do, after anything else that is due at the same time.
func (s *simulation) at(when time.Time, do func()) {
	i := len(s.queue)
	for i > 0 && s.queue[i-1].at.After(when) {
		i--
	}
	s.queue = slices.Insert(s.queue, i, task{when, do})
}

func (s *simulation) chance(p float64) bool { return s.rand.Float64() < p }

func (s *simulation) upTo(d time.Duration) time.Duration {
	return time.Duration(s.rand.Int64N(int64(d)))
}

// delay is mostly short, and sometimes longer than a resend timer.
func (s *simulation) delay() time.Duration {
	if s.chance(0.15) {
		return s.upTo(10 * time.Second)
	}
	return s.upTo(10 * time.Millisecond)
}

// post schedules do through a mailbox, which is slow but keeps order.
func (s *simulation) post(mailbox *time.Time, do func()) {
	if when := s.now.Add(s.delay()); when.After(*mailbox) {
		*mailbox = when
	}
	s.at(*mailbox, do)
}

func (s *simulation) spawn(n *node, conn cm.Conn) *actor {
	// Few QPNs, so that some requests look stale.
	a := &actor{Conn: conn, node: n, qp: cm.QPParams{QPN: ib.QPN(16 + s.rand.IntN(12)), StartingPSN: ib.PSN(s.rand.IntN(1 << 24))}}
	s.actors = append(s.actors, a)
	s.at(s.now.Add(s.delay()), func() { s.act(a) })
	return a
}

func (s *simulation) connect() {
	n := s.nodes[s.rand.IntN(len(s.nodes))]
	a := s.spawn(n, must.Get(n.table.NewConn()))
	a.peer = s.nodes[s.rand.IntN(len(s.nodes))]
	req, sidr := n.reqTo(a.peer, a.qp), n.sidrTo(a.peer)
	if s.chance(0.5) {
		req.MaxCMRetries, sidr.MaxCMRetries = 2, 2
	}
	if s.chance(0.15) {
		s.report(a, must.Get(a.SendSIDRREQ(s.now, sidr, n, nil)))
	} else {
		s.report(a, must.Get(a.SendREQ(s.now, req, n, nil)))
	}
}

// act is the owner, who looks at the id now and then until it has ended.
func (s *simulation) act(a *actor) {
	if a.State() == cm.Idle || s.chance(0.02) {
		s.kill(a)
		return
	}
	s.report(a, must.Get(s.call(a)))
	s.at(s.now.Add(s.upTo(8*time.Second)), func() { s.act(a) })
}

// call makes one of the calls that the id's state allows, or none.
func (s *simulation) call(a *actor) ([]cm.Effect, error) {
	switch state := stateOf(&a.Conn); {
	case (state == "REQ_RCVD" || state == "REP_RCVD" || state == "LAP_RCVD") && s.chance(0.4):
		return a.SendMRA(cm.MRAParams{ServiceTimeout: 21, Delay: s.chance(0.5)}, nil)
	case a.State() >= cm.REQSent && a.State() < cm.Established && s.chance(0.04):
		return a.SendREJ(s.now, cm.REJParams{Reason: mad.RejectConsumer}, nil)
	case state == "REQ_RCVD", state == "MRA_REQ_SENT":
		return a.SendREP(s.now, cm.REPParams{QP: a.qp}, nil)
	case state == "REP_RCVD", state == "MRA_REP_SENT":
		return a.SendRTU(nil, nil)
	case state == "REP_SENT" && s.chance(0.1):
		return a.Establish(nil)
	case a.State() == cm.Established && s.chance(0.15):
		return a.SendDREQ(s.now, nil, nil)
	case (state == "ESTABLISHED" || state == "LAP_IDLE") && a.node.Port(2).LID != 0 && s.chance(0.3):
		return a.SendLAP(s.now, a.node.pathTo(a.peer, 2), nil, a.node, nil)
	case state == "LAP_RCVD", state == "MRA_LAP_SENT":
		return a.SendAPR(cm.APRParams{}, nil)
	case state == "DREQ_RCVD":
		return a.SendDREP(s.now, nil, nil)
	case state == "SIDR_REQ_RCVD":
		return a.SendSIDRREP(cm.SIDRREPParams{QPN: a.qp.QPN}, nil)
	}
	return nil, nil
}

// kill stops the actor and leaves its device to clean up from the last copy.
func (s *simulation) kill(a *actor) {
	a.dead = true
	s.post(&a.outbox, func() {
		last, ok := a.node.table.Conn(a.ID())
		if !ok || last != a.Conn {
			s.Fatalf("the last copy of %v is not its last state", a.ID())
		}
		if s.chance(0.7) {
			s.apply(a.node, last.Destroy(s.now, nil))
		}
		a.node.table.Remove(a.ID())
	})
}

// report checks an actor after a step, and sends the step to its device.
func (s *simulation) report(a *actor, effects []cm.Effect) {
	s.seen[stateOf(&a.Conn)] = true
	for _, notify := range only[cm.Notify](effects) {
		s.record(a, notify)
	}
	for _, other := range s.actors {
		if other != a && other.node == a.node && !other.dead && a.SharesPeerWith(&other.Conn) {
			s.Fatalf("%v and %v are bound to the same peer", a.ID(), other.ID())
		}
	}
	if deadline, ok := a.Deadline(); ok {
		s.at(deadline, func() {
			if current, ok := a.Deadline(); ok && !a.dead && current.Equal(deadline) {
				s.report(a, a.Expire(s.now, nil))
			}
		})
	}
	snapshot := a.Conn
	s.post(&a.outbox, func() {
		a.node.table.Update(snapshot)
		s.apply(a.node, effects)
	})
}

func (s *simulation) record(a *actor, notify cm.Notify) {
	a.story += notify.Event.String() + " "
	s.seen[notify.Event.String()] = true
	if notify.Event != cm.RTUReceived {
		return
	}
	// An RTU proves that the two ends chose each other and agree on the QPs.
	peer := s.find(a.peer, a.RemoteID())
	rts, _, err := a.QPAttr(ib.QPReadyToSend)
	if err != nil || rts.SendPSN != peer.qp.StartingPSN ||
		peer.RemoteID() != a.ID() || peer.RemoteQPN() != a.qp.QPN || a.RemoteQPN() != peer.qp.QPN {
		s.Fatalf("%v and %v disagree about their connection (%v)", a.ID(), peer.ID(), err)
	}
	s.seen["agreed"] = true
}

func (s *simulation) find(n *node, id mad.CommID) *actor {
	return s.actors[slices.IndexFunc(s.actors, func(a *actor) bool { return a.node == n && a.ID() == id })]
}

// tell has a live actor take a step when its mailbox gets to it.
func (s *simulation) tell(a *actor, step func() []cm.Effect) {
	if known, _ := a.node.table.Conn(a.ID()); known.State() != a.State() {
		s.seen["lagging copy"] = true
	}
	s.post(&a.inbox, func() {
		if !a.dead {
			s.report(a, step())
		}
	})
}

// apply is the device.
func (s *simulation) apply(n *node, effects []cm.Effect) {
	if err := n.table.CheckIndexes(); err != nil {
		s.Fatal(err)
	}
	for _, effect := range effects {
		switch effect := effect.(type) {
		case cm.Count:
			n.counters.Add(effect)
		case cm.Send:
			s.transmit(effect)
		case cm.Deliver:
			a := s.find(n, effect.ID)
			s.tell(a, func() []cm.Effect { return a.Receive(s.now, effect.Inbound, nil) })
		case cm.DisconnectStale:
			s.seen["stale"] = true
			a := s.find(n, effect.ID)
			s.tell(a, func() []cm.Effect { return a.DisconnectStale(s.now, nil) })
		case cm.Start:
			a := s.spawn(n, effect.Conn)
			a.peer, _ = arrival(s.nodes, a.Path().Addr)
			s.report(a, []cm.Effect{effect.Notify})
		}
	}
}

// transmit is the network.
func (s *simulation) transmit(send cm.Send) {
	s.packets++
	n, from := arrival(s.nodes, send.To)
	for more := true; more; more = s.chance(0.2) {
		if s.chance(s.loss) {
			continue
		}
		s.at(s.now.Add(s.delay()), func() {
			s.arrivals++
			n.verdict = cm.Verdict{Drop: s.chance(0.05)}
			s.apply(n, n.table.Receive(from, &send.MAD, n, nil))
		})
	}
}
