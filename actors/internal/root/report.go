package root

import (
	"cmp"
	"maps"
	"slices"

	"go.uber.org/zap"

	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/actors/internal/node"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/fault"
	"github.com/verbena-rdma/verbena/core/fault/judge"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/plugins"
	"github.com/verbena-rdma/verbena/plugins/host"
)

// reporter collects what `verbena run --report` writes.
type reporter struct {
	root *root
	// ended has what is over: errors, leaks, and the traffic of dead devices.
	ended abi.Report
}

// maxListed bounds a report's errors, and its leaks.
const maxListed = 1024

var ping = host.Execute{Command: plugins.Ping{}}

func (p *reporter) note(path string, kind abi.EventKind, what, detail string) {
	p.root.timeline.Offer(msg.Note(path, kind, what, detail))
}

// statusName is empty for a failure that has no completion.
func statusName(n plugins.Notice) string {
	if n.Status == ib.WCSuccess {
		return ""
	}
	return n.Status.String()
}

func (p *reporter) workFailed(d *msg.Device, n plugins.Notice) {
	e := abi.WorkError{Device: d.Name, QP: n.QPN, Status: statusName(n), WorkID: n.Work, Cause: n.Text}
	if len(p.ended.Errors) < maxListed {
		p.ended.Errors = append(p.ended.Errors, e)
	} else {
		p.ended.Omitted++
	}
}

// leftovers records a leak, unless it was not the program that ended its client.
func (p *reporter) leftovers(m *msg.Leftovers) {
	switch c := p.root.clients.byID[m.Client.ID()]; {
	case c == nil || c.killed || !c.hungUp || len(m.Objects) == 0:
	case len(p.ended.Leaks) == maxListed:
		p.ended.Omitted++
	default:
		leak := abi.Leak{PID: c.process.PID, Program: c.process.Program, Objects: m.Objects}
		if c.device != nil {
			leak.Device = c.device.Name
		}
		p.ended.Leaks = append(p.ended.Leaks, leak)
	}
}

func trafficOf(id plugins.DeviceID, counters []plugins.PortCounters) (t abi.Traffic) {
	for _, port := range counters {
		if v := port.Values; port.Device == id {
			addTraffic(&t, abi.Traffic{
				TxPackets: v["tx_packets"], TxBytes: v["tx_payload_bytes"],
				RxPackets: v["rx_packets"] - min(v["rx_packets"], v["drops/no_such_qp"]), RxBytes: v["rx_payload_bytes"],
			})
		}
	}
	return t
}

func addTraffic(sum *abi.Traffic, t abi.Traffic) {
	sum.TxPackets, sum.TxBytes = sum.TxPackets+t.TxPackets, sum.TxBytes+t.TxBytes
	sum.RxPackets, sum.RxBytes = sum.RxPackets+t.RxPackets, sum.RxBytes+t.RxBytes
}

// gather brings what the drivers count up to date.
func (p *reporter) gather(then func()) {
	r := p.root
	waiting := node.NewGroup(then)
	for _, d := range r.devices.drivers {
		r.devices.ask(d, host.Counters{}, func(reply host.Reply) {
			for _, s := range r.devices.present() {
				if reply.Err == nil && r.devices.driverOf(s) == d {
					s.traffic = trafficOf(s.device.ID, reply.Counters)
					r.troubles.noteDrops(s, reply.Counters)
				}
			}
		})
		done := waiting.Add()
		r.devices.ask(d, ping, func(reply host.Reply) {
			for _, t := range reply.Result.Tallies {
				if f := r.rules.byID[judge.ID(t.Rule)]; f != nil {
					f.inDrivers[d] = judge.Tally{Matched: t.Matched, Fired: t.Fired}
				}
			}
			done()
		})
	}
	waiting.Close()
}

func (p *reporter) read(m *msg.ReadReport) {
	waiting := node.NewGroup(func() { p.gather(func() { p.answer(m) }) })
	for _, c := range p.root.clients.byID {
		if c.hungUp {
			c.waiting = append(c.waiting, waiting.Add())
		}
	}
	waiting.Close()
}

func (p *reporter) answer(m *msg.ReadReport) {
	const lastSteps = 100
	p.root.timeline.Send(&msg.ReadTimeline{Last: lastSteps, Reply: node.Then(p.root.self, func(steps []abi.Event) {
		report := p.current()
		report.Timeline = append(report.Timeline, steps...)
		m.Reply.Send(report)
	})})
}

func (p *reporter) current() *abi.Report {
	report := p.ended
	report.Errors, report.Leaks = append([]abi.WorkError{}, report.Errors...), append([]abi.Leak{}, report.Leaks...)
	report.Rules, report.Failures, report.Timeline = []abi.RuleReport{}, p.root.troubles.all(), []abi.Event{}
	all := slices.AppendSeq(slices.Clone(p.root.rules.retired), maps.Values(p.root.rules.byID))
	slices.SortFunc(all, func(a, b *rule) int { return cmp.Compare(a.ID, b.ID) })
	for _, each := range all {
		report.Rules = append(report.Rules, each.report())
	}
	for _, s := range p.root.devices.ordered() {
		addTraffic(&report.Traffic, s.traffic)
	}
	return &report
}

func (p *reporter) noteFault(path string, do fault.Action, cause msg.Cause) {
	p.root.Log.Info("fault", zap.String("path", path), zap.String("do", string(do)), zap.String("by", cause.By))
	p.root.timeline.Offer(msg.NoteFault(path, do, cause))
	if cause.Firing.Rule == "" && do != fault.Up && do != fault.Replug {
		p.root.troubles.count(abi.Trouble{Kind: abi.FailedOnPurpose, What: string(do), Path: path, Cause: cause.By + " asked for it"})
	}
}

// noteFiring records the firing of a rule that has no target.
func (p *reporter) noteFiring(on *msg.Consult, do fault.Action, cause msg.Cause) {
	if do != fault.Note {
		p.noteFault(on.Path, do, cause)
		return
	}
	record := msg.Note(on.Path, abi.EventNote, on.What, "")
	record.Entries[0].Words.Firing = cause.Firing
	p.root.timeline.Offer(record)
}
