package plugins

import (
	"github.com/verbena-rdma/verbena/core/ib"
)

// This file has what lets users break a driver's data path. Package adapter
// does all of it; another driver may answer EOPNOTSUPP.

// Ping asks whether the driver's data path is alive. Any answer will do, and a
// driver that gives none is killed.
type Ping struct{}

// SetRules replaces the packet rules. A rule that stays keeps its tally, even
// across a restart.
type SetRules struct {
	Seed  uint64
	Rules []Rule
}

// RuleID names a rule for as long as its stack runs. It is never zero.
type RuleID uint32

// Rule is a packet rule. Package fault parses its text.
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
}
