package root

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/actors/internal/node"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/fault/judge"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/plugins"
	"github.com/verbena-rdma/verbena/plugins/host"
)

// This file collects what `verbena run --report` writes.

// maxListed bounds a report's errors, and its leaks.
const maxListed = 1024

var ping = host.Execute{Command: plugins.Ping{}}

func (r *root) note(path string, kind abi.EventKind, what, detail string) {
	r.timeline.Offer(msg.Note(path, kind, what, detail))
}

func (r *root) workFailed(d *msg.Device, n plugins.Notice) {
	e := abi.WorkError{Device: d.Name, QP: n.QPN, WorkID: n.Work, Cause: n.Text}
	if n.Status != ib.WCSuccess {
		e.Status = n.Status.String()
	}
	r.note(d.Name, abi.EventFailed, cmp.Or(e.Status, "QP_ERROR"), fmt.Sprintf("QP %d: %s", e.QP, e.Cause))
	if len(r.report.Errors) < maxListed {
		r.report.Errors = append(r.report.Errors, e)
	} else {
		r.report.Omitted++
	}
}

// leftovers records a leak, unless it was not the program that ended its client.
func (r *root) leftovers(m *msg.Leftovers) {
	switch c := r.clients[m.Client.ID()]; {
	case c == nil || c.killed || !c.hungUp || len(m.Objects) == 0:
	case len(r.report.Leaks) == maxListed:
		r.report.Omitted++
	default:
		leak := abi.Leak{PID: c.pid, Program: c.program, Objects: m.Objects}
		if c.device != nil {
			leak.Device = c.device.Name
		}
		r.report.Leaks = append(r.report.Leaks, leak)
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
func (r *root) gather(then func()) {
	waiting := node.NewGroup(then)
	for _, d := range r.drivers {
		r.ask(d, host.Counters{}, func(reply host.Reply) {
			for _, s := range r.present() {
				if reply.Err == nil && r.driverOf(s) == d {
					s.traffic = trafficOf(s.device.ID, reply.Counters)
				}
			}
		})
		done := waiting.Add()
		r.ask(d, ping, func(reply host.Reply) {
			for _, t := range reply.Result.Tallies {
				if f := r.rules[judge.ID(t.Rule)]; f != nil {
					f.inDrivers[d] = judge.Tally{Matched: t.Matched, Fired: t.Fired}
				}
			}
			done()
		})
	}
	waiting.Close()
}

func (r *root) readReport(m *msg.ReadReport) {
	waiting := node.NewGroup(func() { r.gather(func() { m.Reply.Send(r.currentReport()) }) })
	for _, c := range r.clients {
		if c.hungUp {
			c.waiting = append(c.waiting, waiting.Add())
		}
	}
	waiting.Close()
}

func (r *root) currentReport() *abi.Report {
	report := r.report
	report.Errors, report.Leaks = append([]abi.WorkError{}, report.Errors...), append([]abi.Leak{}, report.Leaks...)
	report.Rules = []abi.RuleReport{}
	all := slices.AppendSeq(slices.Clone(r.retired), maps.Values(r.rules))
	slices.SortFunc(all, func(a, b *rule) int { return cmp.Compare(a.ID, b.ID) })
	for _, each := range all {
		report.Rules = append(report.Rules, each.report())
	}
	for _, s := range r.ordered() {
		addTraffic(&report.Traffic, s.traffic)
	}
	return &report
}
