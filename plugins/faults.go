package plugins

import (
	"github.com/verbena-rdma/verbena/core/fault"
	"github.com/verbena-rdma/verbena/core/ib"
)

// This file has what lets users break a driver's data path. Package adapter
// does all of it; another driver may answer EOPNOTSUPP.

// Ping asks whether the driver's data path is alive. Any answer will do, and a
// driver that gives none is killed.
type Ping struct{}

// SetRules replaces the rules on packets and completions. A rule that stays keeps its tally, even
// across a restart.
type SetRules struct {
	Seed  uint64
	Rules []Rule
}

// RuleID names a rule for as long as its stack runs. It is never zero.
type RuleID uint32

// Rule is one of them. Package fault parses its text.
type Rule struct {
	ID   RuleID
	Text string
}

// Tally says how many packets a rule has matched, and how often it has fired.
type Tally struct {
	Rule           RuleID
	Matched, Fired uint64
}

// Proceed says that the stack has carried out the action of a rule that is
// aimed at a target, so the packets that waited for it may go on.
type Proceed struct{}

// SetPort overrides a port's state and GID table.
type SetPort struct {
	Device DeviceID
	Port   ib.PortNum
	State  ib.PortState
	GIDs   []ib.GID
}

// LabelQP says whose a queue pair is, for rules that have the keys program, peer
// or service. It comes only while there is such a rule.
type LabelQP struct {
	Context ContextID `wire:"QP.Context"`
	QP      Handle    `wire:"QP.Handle"`
	Program string
	// Peer is zero if the queue pair has none.
	Peer    ib.GID
	Service fault.Service
}

func (LabelQP) command()  {}
func (Ping) command()     {}
func (SetRules) command() {}
func (Proceed) command()  {}
func (SetPort) command()  {}

// Notice tells the stack that a rule has fired, or why a queue pair has failed.
type Notice struct {
	Device DeviceID
	Port   ib.PortNum
	QPN    ib.QPN
	// Rule is zero for a failure.
	Rule RuleID
	// Status is that of the failure's completion, if it has one, and Work is
	// then the work request's id.
	Status ib.WCStatus
	Work   uint64
	// Text describes the packet, or gives the cause.
	Text string
	// Match is the number of the rule's match, and Name what follows the class
	// in its trigger, such as "send_only".
	Match uint64
	Name  string
}
