package host

import (
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/plugins"
	"github.com/verbena-rdma/verbena/plugins/internal/pb"
	"github.com/verbena-rdma/verbena/plugins/internal/wire"
)

func encodeFaults(command plugins.Command, out *pb.Request) {
	switch c := command.(type) {
	case plugins.Ping:
		out.Body = &pb.Request_Ping{Ping: &pb.Nothing{}}
	case plugins.Proceed:
		out.Body = &pb.Request_Proceed{Proceed: &pb.Nothing{}}
	case plugins.SetRules:
		rules := &pb.SetRules{Seed: c.Seed}
		for _, rule := range c.Rules {
			rules.Rules = append(rules.Rules, &pb.Rule{Id: uint32(rule.ID), Text: rule.Text})
		}
		out.Body = &pb.Request_SetRules{SetRules: rules}
	case plugins.SetPort:
		out.Body = &pb.Request_SetPort{SetPort: &pb.SetPort{
			Device: uint32(c.Device), Port: uint32(c.Port), State: uint32(c.State), Gids: wire.ToGIDs(c.GIDs),
		}}
	default:
		encodeOptional(c, out)
	}
}

func fromTallies(in []*pb.Tally) (tallies []plugins.Tally) {
	for _, t := range in {
		tallies = append(tallies, plugins.Tally{Rule: plugins.RuleID(t.GetRule()), Matched: t.GetMatched(), Fired: t.GetFired()})
	}
	return tallies
}

func fromNotice(in *pb.Notice) plugins.Notice {
	return plugins.Notice{
		Device: plugins.DeviceID(in.GetDevice()), Port: ib.PortNum(in.GetPort()), QPN: ib.QPN(in.GetQpn()), Rule: plugins.RuleID(in.GetRule()),
		Status: ib.WCStatus(in.GetStatus()), Work: in.GetWork(), Text: printable(in.GetText(), maxMessage),
	}
}
