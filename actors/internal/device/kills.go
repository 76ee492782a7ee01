package device

import (
	"path"

	"github.com/verbena-rdma/verbena/actors/internal/device/shared"
	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/actors/internal/node"
	"github.com/verbena-rdma/verbena/actors/internal/paths"
	"github.com/verbena-rdma/verbena/core/fault"
	"github.com/verbena-rdma/verbena/core/ib"
)

// pendingKill is a kill that has been asked for, of a child that has yet to stop.
type pendingKill struct {
	silent bool
	then   []func()
}

func (d *device) kill(m *msg.Kill) {
	var killed []string
	stopped := node.NewGroup(func() { m.Reply.Send(killed) })
	try := func(path string, child node.Ref) {
		if !paths.Match(m.Pattern, path) {
			return
		}
		killed = append(killed, path)
		d.Timeline.Offer(msg.NoteFault(path, fault.Kill, m.Cause))
		d.awaitStop(child, m.Silent, stopped.Add())
		child.Kill(m.Panic)
	}
	for i := range d.Ports {
		try(d.Info.PortPath(ib.PortNum(i+1)), d.Ports[i].Actor)
	}
	for id, child := range d.cm.ActorsLike(path.Base(m.Pattern)) {
		try(d.Info.ConnPath(id), child)
	}
	stopped.Close()
}

// disconnectPorts kills the cm_ids on some ports, and answers once their last
// messages have gone on to the driver.
func (d *device) disconnectPorts(m *msg.DisconnectPorts) {
	stopped := node.NewGroup(func() { d.afterPorts(func() { m.Reply.Send(msg.Done{}) }) })
	for _, child := range d.cm.ActorsOn(m.Ports) {
		d.awaitStop(child, false, stopped.Add())
		child.Stop()
	}
	stopped.Close()
}

// awaitStop has then called once a child has stopped, and all that follows is done.
func (d *device) awaitStop(child node.Ref, silent bool, then func()) {
	k := d.kills[child.ID()]
	d.kills[child.ID()] = pendingKill{k.silent || silent, append(k.then, then)}
}

func (d *device) childGone(child node.ID) {
	k := d.kills[child]
	delete(d.kills, child)
	cleanedUp := node.NewGroup(func() {
		for _, then := range k.then {
			then()
		}
	})
	d.cm.ChildGone(child, k.silent, func(qpn ib.QPN, owner msg.Process) { d.verbs.FailQP(qpn, owner, cleanedUp.Add()) })
	for i := range d.Ports {
		if d.Ports[i].Actor.ID() == child {
			d.restartPort(ib.PortNum(i + 1))
		}
	}
	cleanedUp.Close()
}

func (d *device) restartPort(num ib.PortNum) {
	*d.Port(num) = shared.Port{Restarts: d.Port(num).Restarts + 1}
	d.spawnPort(num)
	if d.Attr.Port(num).State == ib.PortActive {
		d.verbs.Broadcast(ib.EventPortError, num)
		d.verbs.Broadcast(ib.EventPortActive, num)
	}
}
