package plugins

import (
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/plugins/internal/pb"
	"github.com/verbena-rdma/verbena/plugins/internal/wire"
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

// fromFaults returns nil for a command that this release does not know.
func fromFaults(request *pb.Request) Command {
	switch body := request.GetBody().(type) {
	case *pb.Request_Ping:
		return Ping{}
	case *pb.Request_Proceed:
		return Proceed{}
	case *pb.Request_SetRules:
		command := SetRules{Seed: body.SetRules.GetSeed()}
		for _, rule := range body.SetRules.GetRules() {
			command.Rules = append(command.Rules, Rule{ID: RuleID(rule.GetId()), Text: rule.GetText()})
		}
		return command
	case *pb.Request_SetPort:
		in := body.SetPort
		return SetPort{
			Device: DeviceID(in.GetDevice()), Port: ib.PortNum(in.GetPort()), State: ib.PortState(in.GetState()), GIDs: wire.FromGIDs(in.GetGids()),
		}
	}
	return fromOptional(request)
}

func toTallies(tallies []Tally) (out []*pb.Tally) {
	for _, t := range tallies {
		out = append(out, &pb.Tally{Rule: uint32(t.Rule), Matched: t.Matched, Fired: t.Fired})
	}
	return out
}

func (s *server) notify(n Notice) {
	s.out.Offer(&pb.Response{Body: &pb.Response_Notice{Notice: &pb.Notice{
		Device: uint32(n.Device), Port: uint32(n.Port), Qpn: uint32(n.QPN), Rule: uint32(n.Rule),
		Status: uint32(n.Status), Work: n.Work, Text: text(n.Text),
	}}})
}
