// Package uverbs is the part of a device that keeps the records of programs'
// verbs objects, checks their commands, and has the driver carry those out.
package uverbs

import (
	"github.com/verbena-rdma/verbena/actors/internal/device/shared"
	"github.com/verbena-rdma/verbena/actors/internal/handles"
	"github.com/verbena-rdma/verbena/actors/internal/intercept"
	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/actors/internal/node"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/plugins"
	"github.com/verbena-rdma/verbena/plugins/host"
)

// Device is that part of one device.
type Device struct {
	*shared.Device
	// clients has the process behind each client that has a context.
	clients  map[node.Ref]*process
	contexts map[plugins.ContextID]*context
	events   intercept.Line
	// ruled has a bit for each abi.DataVerb that a rule is about.
	ruled uint32
	// labelsDriver is set while the driver has a rule that needs queue pairs' labels.
	labelsDriver bool

	inUse       [kinds]uint32
	nextNumber  [kinds]msg.ResourceNumber
	nextContext msg.ResourceNumber
	keys        handles.Table[region]
	qps         map[ib.QPN]*queuePair
	lastQPN     ib.QPN
	// These number ModifyQP commands and ResolveNeighbour messages.
	lastModify, lastResolution uint64
}

// New returns one without contexts.
func New(d *shared.Device) *Device {
	verbs := &Device{Device: d, clients: map[node.Ref]*process{}, contexts: map[plugins.ContextID]*context{}, qps: map[ib.QPN]*queuePair{}}
	verbs.RulesChanged()
	return verbs
}

// QPCount returns how many queue pairs there are.
func (d *Device) QPCount() int { return len(d.qps) }

// execute has the driver carry out a command, and then calls then here.
func (d *Device) execute(c plugins.Command, then func(host.Reply)) {
	d.Driver.Send(&msg.DriverCall{Request: host.Execute{Command: c}, Reply: node.Then(d.Self, then)})
}

// Release takes a client out of its context, and calls done once the driver has let go of its memory.
func (d *Device) Release(client node.Ref, done func()) {
	p := d.clients[client]
	switch delete(d.clients, client); {
	case p == nil:
		done()
	case p.isLast():
		d.Root.Send(&msg.Leftovers{Client: client, Objects: p.context.countObjects()})
		p.context.close(done)
	default:
		p.leave(done)
	}
}

// ownQP returns a queue pair if owner has its context, and otherwise nil. A
// program can put any number in a REQ, even that of another's queue pair.
func (d *Device) ownQP(qpn ib.QPN, owner msg.Process) *queuePair {
	if qp := d.qps[qpn]; qp != nil {
		for p := range d.contexts[qp.spec.Context].processes {
			if p.owner.PID == owner.PID && p.owner.Session == owner.Session {
				return qp
			}
		}
	}
	return nil
}

// FailQP moves a queue pair to the error state, if it is owner's.
func (d *Device) FailQP(qpn ib.QPN, owner msg.Process, done func()) {
	if qp := d.ownQP(qpn, owner); qp != nil {
		d.failQP(qp, done)
	} else {
		done()
	}
}

func (d *Device) failQP(qp *queuePair, done func()) {
	d.modify(qp, ib.QPAttr{State: ib.QPError}, ib.AttrState, func(host.Reply) { done() })
}
