package uverbs

import (
	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/actors/internal/node"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/plugins"
	"github.com/verbena-rdma/verbena/plugins/host"
)

// ListResources answers for the objects as they are now. A queue pair that is
// destroyed meanwhile has no attributes.
func (d *Device) ListResources(m *msg.ListResources) {
	var rows []msg.Resource
	queries := node.NewGroup(func() { m.Reply.Send(msg.Resources{Rows: rows}) })
	for _, c := range d.contexts {
		rows = c.appendResources(rows)
		for qp := range c.qps.All() {
			i, row := len(rows), c.resource(msg.ResourceQP, &qp.record)
			row.Number, row.QPType = msg.ResourceNumber(qp.spec.QPN), qp.spec.Type
			if rows = append(rows, row); !m.QueryQPs {
				continue
			}
			done := queries.Add()
			d.execute(plugins.QueryQP{Context: c.id, QP: qp.name()}, func(r host.Reply) {
				if r.Err == nil {
					rows[i].Attr, rows[i].Port = &r.Result.Attr, r.Result.Attr.Port
				}
				done()
			})
		}
	}
	queries.Close()
}

func (c *context) resource(kind msg.ResourceKind, r *record) msg.Resource {
	row := msg.Resource{Kind: kind, Number: r.number, Context: c.number, PID: r.creator.owner.PID, Users: len(r.dependents)}
	if len(r.needs) > 0 && r.needs[0].kind == pdKind {
		row.PD = r.needs[0].number
	}
	return row
}

// appendResources leaves out the queue pairs.
func (c *context) appendResources(rows []msg.Resource) []msg.Resource {
	rows = append(rows, msg.Resource{Kind: msg.ResourceContext, Number: c.number, PID: c.opener.owner.PID})
	for pd := range c.pds.All() {
		rows = append(rows, c.resource(msg.ResourcePD, pd))
	}
	// Linux counts a queue pair once for each of its sides.
	sides := map[abi.Handle]int{}
	for qp := range c.qps.All() {
		sides[abi.Handle(qp.spec.SendCQ)]++
		sides[abi.Handle(qp.spec.RecvCQ)]++
	}
	for cq := range c.cqs.All() {
		row := c.resource(msg.ResourceCQ, &cq.record)
		row.Size, row.Users = uint64(c.cqCapacity(cq)), sides[cq.handle]
		rows = append(rows, row)
	}
	for mr := range c.mrs.All() {
		row := c.resource(msg.ResourceMR, &mr.record)
		row.Size, row.LKey, row.RKey = mr.length, mr.key, mr.remoteKey
		rows = append(rows, row)
	}
	for srq := range c.srqs.All() {
		row := c.resource(msg.ResourceSRQ, &srq.record)
		for user := range srq.dependents {
			row.QPs = append(row.QPs, c.qps.Get(user.handle).spec.QPN)
		}
		rows = append(rows, row)
	}
	return rows
}
