package mux_test

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/verbena-rdma/verbena/core/cm"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/mad"
	"github.com/verbena-rdma/verbena/core/mux"
)

const (
	simulatedFunctions   = 64
	simulatedPeers       = 3
	simulatedConnections = 250
)

// TestSimulationSoak runs a real connection manager on each of 64 functions and on
// three peers. All of them count comm ids from the same value. The network
// loses, repeats and reorders, and the multiplexer restarts now and then. A
// failure replays from the seed in its name.
func TestSimulationSoak(t *testing.T) {
	seeds := uint64(20)
	if os.Getenv("VERBENA_SOAK") != "" {
		seeds = 2000
	}
	seen, ran := map[string]bool{}, uint64(0)
	for seed := range seeds {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			ran++
			newSimulation(t, seed, seen).run()
		})
	}
	want := []string{"collision", "reboot", mux.AnsweredDREQs.String(), mux.Abandoned.String(), mux.DropNoMapping.String()}
	for attr := mad.AttrREQ; attr <= mad.AttrAPR; attr++ {
		want = append(want, "to a function: "+attr.String(), "from a function: "+attr.String())
	}
	for stage := mux.REQReceived; stage <= mux.SIDRREQSent; stage++ {
		want = append(want, stage.String())
	}
	for _, name := range want {
		if !seen[name] && ran == seeds {
			t.Errorf("no seed reached %s", name)
		}
	}
}

type simulation struct {
	*testing.T
	*adapter
	rand  *rand.Rand
	now   time.Time
	queue []task
	nodes []*node
	loss  float64
	seen  map[string]bool
	// lastQPN makes every queue pair's number unique.
	lastQPN ib.QPN
	// lastEnd is when the last id was destroyed or the last packet arrived.
	lastEnd time.Time
}

type task struct {
	at time.Time
	do func()
}

// node is a station with its connection manager.
type node struct {
	*station
	table *cm.Table
	ends  map[mad.CommID]*end
}

func (*node) Lookup(cm.Request) cm.Verdict { return cm.Verdict{} }

// isConnected reports whether the node has an established id whose other end is e.
func (n *node) isConnected(e *end) bool {
	for _, ours := range n.ends {
		if ours.State() == cm.Established && ours.qpn == e.RemoteQPN() && ours.RemoteQPN() == e.qpn {
			return true
		}
	}
	return false
}

// end is one end of a connection, with its owner.
type end struct {
	cm.Conn
	node, peer *node
	qpn        ib.QPN
	// token is the same at both ends. The active one puts it in its request.
	token uint64
	// patient ends stay connected for longer than any timer of the multiplexer.
	patient, dead bool
}

var epoch = time.Unix(1e9, 0)

func newSimulation(t *testing.T, seed uint64, seen map[string]bool) *simulation {
	link := bothLinks[seed%2]
	s := &simulation{
		T: t, adapter: newAdapter(mux.Config{Link: link}), rand: rand.New(rand.NewPCG(seed, 0)), now: epoch,
		loss: float64(seed%5) * 0.1, seen: seen, lastQPN: ib.FirstQPN,
	}
	for i := range byte(simulatedFunctions + simulatedPeers) {
		n := &node{station: newStation(link, 1, mux.Function(i))}
		if i >= simulatedFunctions {
			n.station = newStation(link, i, mux.Nobody)
		}
		s.nodes = append(s.nodes, n)
		s.boot(n)
	}
	s.hasQP = func(fn mux.Function, qpn ib.QPN) bool {
		for _, e := range s.nodes[fn].ends {
			if e.qpn == qpn {
				return true
			}
		}
		return false
	}
	return s
}

func (s *simulation) boot(n *node) {
	n.table, n.ends = cm.NewTable(cm.Config{GUID: n.GUID, AckDelay: n.AckDelay}), map[mad.CommID]*end{}
	if n.fn != mux.Nobody {
		s.attach(n.station, 1000, 1)
	}
}

func (s *simulation) clock() mux.Time           { return mux.Time(s.now.Sub(epoch)) }
func (s *simulation) chance(p float64) bool     { return s.rand.Float64() < p }
func (s *simulation) anyOf(nodes []*node) *node { return nodes[s.rand.IntN(len(nodes))] }

// within schedules do for a random time in the next d.
func (s *simulation) within(d time.Duration, do func()) {
	s.at(s.now.Add(time.Duration(s.rand.Int64N(int64(d)))), do)
}

func (s *simulation) at(when time.Time, do func()) {
	i, _ := slices.BinarySearchFunc(s.queue, when.Add(1), func(t task, when time.Time) int { return t.at.Compare(when) })
	s.queue = slices.Insert(s.queue, i, task{when, do})
}

func (s *simulation) run() {
	for range simulatedConnections {
		s.within(2*time.Minute, s.connect)
	}
	for range 4 {
		s.within(5*time.Minute, s.restart)
		s.within(2*time.Minute, s.reboot)
		s.within(10*time.Minute, s.survey)
		s.within(time.Minute, s.survey)
	}
	for len(s.queue) > 0 {
		next := s.queue[0]
		s.queue = s.queue[1:]
		s.expireUntil(next.at)
		next.do()
	}

	// What saw its connection end goes after the delay. A handshake that just
	// stopped is first given every retry that its REQ and an MRA allow.
	s.expireUntil(s.lastEnd.Add(mux.CleanupDelay))
	for _, e := range s.saved {
		if e.Dying && e.Stage != mux.Presumed || e.Stage == mux.Established {
			s.Errorf("after the clean-up delay there is still %+v", e)
		}
	}
	retries := (1 + cm.DefaultMaxCMRetries) * (cm.DefaultResponseTimeout.Duration() + ib.TimeCode(19).Duration() + serviceTimeout.Duration())
	if s.expireUntil(s.lastEnd.Add(retries + mux.CleanupDelay)); !s.Empty() || len(s.saved) > 0 {
		s.Errorf("the tables are not empty: %+v", s.saved)
	}
	for _, counts := range s.counts {
		for c, n := range counts {
			s.seen[mux.Counter(c).String()] = s.seen[mux.Counter(c).String()] || n > 0
		}
	}
}

// expireUntil moves the clock, and fires the multiplexer's timers on the way.
func (s *simulation) expireUntil(when time.Time) {
	for deadline, ok := s.Mux.Deadline(); ok && deadline <= mux.Time(when.Sub(epoch)); deadline, ok = s.Mux.Deadline() {
		s.Expire(deadline)
	}
	if when.After(s.now) {
		s.now = when
	}
}

// survey notes what the tables hold.
func (s *simulation) survey() {
	owners := map[mad.CommID]mux.Function{}
	for _, e := range s.saved {
		s.seen[e.Stage.String()] = true
		if owner, taken := owners[e.LocalID]; taken && owner != e.Function && e.LocalID != 0 {
			s.seen["collision"] = true
		}
		owners[e.LocalID] = e.Function
	}
}

// reboot kills a function, which then uses the same comm ids again.
func (s *simulation) reboot() {
	n := s.anyOf(s.nodes[:simulatedFunctions])
	for _, e := range n.ends {
		e.dead, s.seen["reboot"] = true, true
	}
	s.detach(n.fn)
	s.boot(n)
}

// transmit is the adapter's way out, and then the network. from is nil for an
// answer that no id made.
func (s *simulation) transmit(n, to *node, from *end, send cm.Send) {
	p := n.packetTo(to.station, send.MAD)
	// Nothing else routes these on InfiniBand, or checks a neighbour's source.
	if attr := send.MAD.Attribute(); attr == mad.AttrSIDRREQ || attr == mad.AttrSIDRREP || s.chance(0.3) {
		p.Source, p.Dest = n.gid(), to.gid()
	}
	if n.fn != mux.Nobody {
		s.seen["from a function: "+p.MAD.Attribute().String()] = true
		if !s.Send(s.clock(), n.fn, &p) {
			if from != nil && from.State() == cm.DREQSent && to.isConnected(from) {
				s.Errorf("function %d lost the mapping of its live id %v", n.fn, from.ID())
			}
			s.drain(to, n)
			return
		}
	}
	s.carry(n, to, p)
}

func (s *simulation) carry(from, to *node, p mux.Packet) {
	for more := true; more; more = s.chance(0.15) {
		delay := 10 * time.Millisecond
		if s.chance(0.1) {
			delay = 10 * time.Second
		}
		if !s.chance(s.loss) {
			s.within(delay, func() { s.arrive(from, to, p) })
		}
	}
}

func (s *simulation) arrive(from, to *node, p mux.Packet) {
	switch s.lastEnd = s.now; {
	case to.fn == mux.Nobody:
		s.deliver(from, to, &p.MAD)
	case s.Receive(s.clock(), &p):
		s.carry(to, from, p)
	default:
		s.drain(from, to)
	}
}

func (s *simulation) drain(from, to *node) {
	var got []mad.MAD
	s.Drain(func(fn mux.Function, p *mux.Packet) bool {
		if got = append(got, p.MAD); fn != to.fn {
			s.Fatalf("a %v for function %d reached function %d", p.MAD.Attribute(), to.fn, fn)
		}
		return true
	})
	for _, m := range got {
		s.seen["to a function: "+m.Attribute().String()] = true
		s.deliver(from, to, &m)
	}
}

func (s *simulation) deliver(from, to *node, m *mad.MAD) {
	for _, effect := range to.table.Receive(to.pathTo(from.station).Addr, m, to, nil) {
		switch effect := effect.(type) {
		case cm.Send:
			s.transmit(to, from, nil, effect)
		case cm.Start:
			s.spawn(to, from, effect.Conn).token = binary.BigEndian.Uint64(effect.Notify.PrivateData)
		case cm.Deliver:
			e := to.ends[effect.ID]
			s.step(e, e.Receive(s.now, effect.Inbound, nil))
		case cm.DisconnectStale:
			e := to.ends[effect.ID]
			s.step(e, e.DisconnectStale(s.now, nil))
		}
	}
}
