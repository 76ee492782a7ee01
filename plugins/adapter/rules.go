package adapter

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"syscall"

	"github.com/verbena-rdma/verbena/core/fault"
	"github.com/verbena-rdma/verbena/core/fault/judge"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/packet"
	"github.com/verbena-rdma/verbena/core/qp"
	"github.com/verbena-rdma/verbena/core/queue"
	"github.com/verbena-rdma/verbena/plugins"
	"github.com/verbena-rdma/verbena/plugins/adapter/internal/saved"
)

// This file keeps the rules on packets and completions, and decides which fire.

// notedFirings is how many of a rule's firings the stack is told of. A rule can
// fire for every packet, and its tally has the rest.
const notedFirings = judge.MaxRules

type ruleBook struct {
	// live are the rules that can still fire.
	live    []*judge.Rule
	tallies map[judge.ID]*judge.Tally
	// inStep says that each packet must have had its effect before the next is judged.
	inStep bool
}

func (e *engine) setRules(cmd plugins.SetRules) error {
	if len(cmd.Rules) > judge.MaxRules {
		return fmt.Errorf("%d rules, of at most %d: %w", len(cmd.Rules), judge.MaxRules, syscall.EINVAL)
	}
	book := ruleBook{tallies: map[judge.ID]*judge.Tally{}}
	for _, given := range cmd.Rules {
		rule, err := fault.Parse(given.Text)
		if err != nil {
			return err
		}
		book.live, book.tallies[judge.ID(given.ID)] = append(book.live, judge.Arm(rule, judge.ID(given.ID), cmd.Seed)), nil
		book.inStep = book.inStep || rule.Do.Aimed() || rule.Direction == fault.RX && (rule.Do == fault.RNR || rule.Do == fault.Fail)
	}
	records := e.state.Tallies[:]
	for i := range records {
		if _, stays := book.tallies[records[i].ID]; stays {
			book.tallies[records[i].ID] = &records[i].Tally
		} else {
			records[i].ID = 0
		}
	}
	for _, rule := range book.live {
		if book.tallies[rule.ID] == nil {
			free := &records[slices.IndexFunc(records, func(r saved.Tally) bool { return r.ID == 0 })]
			free.Tally = judge.Tally{}
			free.ID, book.tallies[rule.ID] = rule.ID, &free.Tally
		}
	}
	e.rules = book
	e.retireRules()
	return nil
}

// retireRules gives the data path its speed back as rules are spent.
func (e *engine) retireRules() {
	e.rules.live = slices.DeleteFunc(slices.Clone(e.rules.live), func(r *judge.Rule) bool { return r.Spent(*e.rules.tallies[r.ID]) })
	e.chooseFiltered()
}

func (e *engine) chooseFiltered() {
	for _, d := range e.devices {
		for _, p := range d.ports {
			p.chooseFiltered()
		}
	}
}

func (p *Port) chooseFiltered() {
	e, attr := p.engine, p.device.attr.Port(p.num)
	p.filtered = e.hold.pauses > 0 || len(p.overtaken) > 0 || attr.State == ib.PortDown || slices.Contains(attr.GIDs, ib.GID{}) ||
		slices.ContainsFunc(e.rules.live, func(r *judge.Rule) bool {
			return cmp.Or(r.Device, p.device.name) == p.device.name && cmp.Or(r.Port, p.num) == p.num
		})
}

func (e *engine) tallies() (tallies []plugins.Tally) {
	for id, t := range e.rules.tallies {
		tallies = append(tallies, plugins.Tally{Rule: plugins.RuleID(id), Matched: t.Matched, Fired: t.Fired})
	}
	return tallies
}

func (e *engine) setPort(cmd plugins.SetPort) error {
	p := e.devices[cmd.Device].port(cmd.Port)
	if p == nil {
		return fmt.Errorf("device %d has no port %d: %w", cmd.Device, cmd.Port, syscall.ENODEV)
	}
	attr := p.device.attr.Port(p.num)
	attr.State, attr.GIDs = cmd.State, cmd.GIDs
	p.chooseFiltered()
	return nil
}

// The actions that a packet can be beyond.
var (
	beyondNothing = []fault.Action{}
	beyondRNR     = []fault.Action{fault.RNR}
	beyondRefusal = []fault.Action{fault.RNR, fault.Fail}
	beyondQueues  = []fault.Action{fault.RNR, fault.Fail, fault.Overrun}
)

// subject describes one packet to the rules.
func (c portFilter) subject(one *packet.Burst) judge.Subject {
	opcode, standard := one.Opcode()
	if !standard {
		opcode = one.VendorOpcode
	}
	s := judge.Subject{
		Class: fault.Packet, Name: opcode.String(), Device: c.port.device.name, Port: c.port.num,
		QP: one.DestQP, Direction: c.direction, Length: uint64(len(one.Payload)), Unable: beyondRefusal,
	}
	if one.Op == packet.OpReadRequest || opcode == packet.TIDReadRequest || opcode == packet.TIDWriteRequest {
		s.Length = uint64(one.Length)
	}
	peer := one.Source
	if c.sender != nil {
		s.QP, peer = c.sender.QPN, one.Dest
	}
	own := c.queuePair(one)
	if own != nil {
		s.Labels = own.labels()
	}
	s.Peer = cmp.Or(s.Peer, peer.Addr())
	switch {
	case own == nil:
		s.Unable = beyondQueues
	case c.sender == nil && own.Expects(one), c.sender != nil && own.Type == ib.RC && own.Owns(one):
		s.Unable = beyondNothing
	case c.sender != nil && own.Owns(one):
		s.Unable = beyondRNR
	}
	return s
}

func (c *context) label(cmd plugins.LabelQP) {
	labels := judge.Labels{Program: cmd.Program, Service: cmd.Service}
	if !cmd.Peer.IsZero() {
		labels.Peer = cmd.Peer.Addr()
	}
	c.labels[cmd.QP] = labels
}

func (p *queuePair) labels() judge.Labels { return p.context.labels[p.record.Spec.QP] }

// judge returns the fate of one packet.
func (c portFilter) judge(one *packet.Burst) judge.Firing {
	if len(c.port.engine.rules.live) == 0 {
		return judge.Firing{}
	}
	subject := c.subject(one)
	return c.port.judge(&subject, func() string {
		return fmt.Sprintf("%s %s of QP %d, PSN %d, %d bytes", c.direction, subject.Name, subject.QP, one.PSN, subject.Length)
	})
}

// judge returns a subject's fate. An aimed rule pauses the data path until the
// stack has carried it out.
func (p *Port) judge(s *judge.Subject, describe func() string) judge.Firing {
	e := p.engine
	return judge.Judge(e.rules.live, s, func(r *judge.Rule) *judge.Tally { return e.rules.tallies[r.ID] }, func(f judge.Firing) {
		if f.Do.Aimed() {
			e.pause()
		}
		if f.Do.Aimed() || f.Number <= notedFirings || f.Do == fault.Note {
			e.notify(plugins.Notice{
				Device: p.device.id, Port: p.num, QPN: s.QP, Rule: plugins.RuleID(f.ID), Match: f.Match, Name: cmp.Or(s.Alias, s.Name), Text: describe(),
			})
		}
		if f.Spent(*e.rules.tallies[f.ID]) {
			e.retireRules()
		}
	})
}

// applyRules gives a completion its fate, just before it is added to its queue.
func (p *queuePair) applyRules(side qp.Side, c *queue.Completion) {
	e := p.context.engine
	// The queue pair has failed already, as far as its program will know.
	if p.failedBy != nil {
		*c = queue.Completion{ID: c.ID, Status: ib.WCFlushed, Opcode: c.Opcode, QP: c.QP, Port: c.Port}
	}
	s := judge.Subject{
		Class: fault.Completion, Name: "send", Device: p.port.device.name, Port: p.port.num, QP: p.QPN, Length: uint64(c.Bytes), Labels: p.labels(),
	}
	if side == qp.RecvSide {
		s.Name = "recv"
	}
	if c.Status == ib.WCFlushed {
		s.Alias, s.Unable = "flush", beyondRefusal
	} else if c.Status != ib.WCSuccess {
		s.Alias, s.Unable = "error", beyondRefusal
	}
	pauses := e.hold.pauses
	firing := p.port.judge(&s, func() string {
		return fmt.Sprintf("%s completion of QP %d, wr_id %d, %v", s.Name, s.QP, c.ID, c.Status)
	})
	switch {
	case firing.Does(fault.Delay):
		e.tx.showAt = e.now.Add(firing.Delay)
	case e.hold.pauses > pauses:
		e.tx.showAt = e.now
	}
	if firing.Does(fault.Fail) {
		*c = queue.Completion{ID: c.ID, Status: firing.Status, Opcode: c.Opcode, QP: c.QP, Port: c.Port}
		p.failedBy = causeOf(firing)
		p.Count(qp.ErrorCompletions, 1)
	}
}

var errGIDGone = errors.New("the queue pair's source GID has left its index")

func causeOf(f judge.Firing) error { return fmt.Errorf("rule %s has fired", f.Name) }

func (e *engine) notify(n plugins.Notice) {
	if e.notices != nil {
		e.notices(n)
	}
}
