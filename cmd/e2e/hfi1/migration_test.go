package hfi1

import (
	"testing"

	"github.com/verbena-rdma/verbena/actors/rdma"
	"github.com/verbena-rdma/verbena/conf"
	"github.com/verbena-rdma/verbena/core/cm"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/mad"
	"github.com/verbena-rdma/verbena/core/must"
)

// ibcmEnd is one end of a connection that the InfiniBand CM has made.
type ibcmEnd struct {
	*host
	id *rdma.CMID
	qp *rdma.QP
}

func (h *host) pathTo(peer *host, port ib.PortNum) cm.Path {
	as := func(h *host) ib.Peer { return h.device().Attr().Port(port).AsPeer(h.Ports[port-1].Address) }
	path := cm.SubnetPath(port, as(h), as(peer), ib.MTU4096)
	path.PacketLifetime = 10
	return path
}

func (e *ibcmEnd) expect(id *rdma.CMID, want cm.Event) rdma.CMEvent {
	e.t.Helper()
	event := must.Get(id.Next(e.ctx))
	if event.Type != want {
		e.t.Fatalf("%s got %v, want %v", e.Name, event.Type, want)
	}
	return event
}

// follow applies what the id says about each of the states.
func (e *ibcmEnd) follow(states ...ib.QPState) {
	for _, state := range states {
		attr, mask, err := e.id.QPAttr(state)
		must.Do(err)
		must.Do(e.qp.Modify(attr, mask))
	}
}

func connectByIBCM(a, b *host, alternate *cm.Path) (active, passive *ibcmEnd, c *connection) {
	const service mad.ServiceID = 0x1122334455
	active = &ibcmEnd{a, must.Get(a.device().NewCMID(a.ctx)), must.Get(a.device().NewQP(rdma.QPConfig{}))}
	passive = &ibcmEnd{host: b, qp: must.Get(b.device().NewQP(rdma.QPConfig{}))}
	listener := must.Get(b.device().NewCMID(b.ctx))
	must.Get(listener.Listen(service))
	params := func(e *ibcmEnd) cm.QPParams {
		return cm.QPParams{QPN: e.qp.Number(), ResponderResources: 16, InitiatorDepth: 16, RetryCount: 7, RNRRetryCount: 7}
	}
	must.Do(active.id.SendREQ(cm.REQParams{
		ServiceID: service, QPType: ib.RC, QP: params(active), Path: a.pathTo(b, 1), Alternate: alternate,
		RemoteResponseTimeout: 25, LocalResponseTimeout: 25, MaxCMRetries: 15,
	}))
	passive.id = passive.expect(listener, cm.REQReceived).Request
	passive.follow(ib.QPInit, ib.QPReadyToReceive, ib.QPReadyToSend)
	must.Do(passive.id.SendREP(cm.REPParams{QP: params(passive)}))
	active.expect(active.id, cm.REPReceived)
	active.follow(ib.QPInit, ib.QPReadyToReceive, ib.QPReadyToSend)
	must.Do(active.id.SendRTU(nil))
	passive.expect(passive.id, cm.RTUReceived)
	c = &connection{ctx: a.ctx, qp: active.qp, peer: passive.qp, near: a.buffer(4 * mib), far: b.buffer(4 * mib)}
	c.greet()
	return active, passive, c
}

// load agrees on the path between two ports with LAP and APR, and arms both ends.
func load(active, passive *ibcmEnd, c *connection, port ib.PortNum) {
	must.Do(active.id.SendLAP(active.pathTo(passive.host, port), nil))
	passive.expect(passive.id, cm.LAPReceived)
	passive.follow(ib.QPReadyToSend)
	must.Do(passive.id.SendAPR(cm.APRParams{}))
	active.expect(active.id, cm.APRReceived)
	active.follow(ib.QPReadyToSend)
	c.greet()
}

func (e *ibcmEnd) wantMigrated(port ib.PortNum, peer *ibcmEnd) {
	e.t.Helper()
	event := must.Get(e.device().NextEvent(e.ctx))
	for event.Port != 0 {
		event = must.Get(e.device().NextEvent(e.ctx))
	}
	attr := must.Get(e.qp.Query())
	if event.Type != ib.EventPathMigrated || event.QP != e.qp || attr.State != ib.QPReadyToSend || attr.Migration != ib.Migrated ||
		attr.Port != port || attr.Address.DLID != peer.Ports[port-1].LID {
		e.t.Fatalf("%s got %v, and has %+v", e.Name, event.Type, attr)
	}
	if err := e.id.Migrate(); err != nil {
		e.t.Fatal(err)
	}
}

func TestLinksFailUnderATransfer(t *testing.T) {
	// A READ waits one timeout for each page of a segment, so these are short.
	onBothLayouts(t, conf.Options{"max_len": 16 * kib}, func(t *testing.T, a, b *host) {
		active, passive, c := connectByIBCM(a, b, nil)
		for i, step := range []struct {
			to   ib.PortNum
			rule string
		}{
			{2, "on=packet.tid_write_data,nth=300,do=down,target=hfi0/port/1"},
			{1, "on=packet.tid_read_resp,direction=rx,nth=300,do=down,target=hfi0/port/2"},
		} {
			load(active, passive, c, step.to)
			if attr := must.Get(c.qp.Query()); attr.Migration != ib.Armed || attr.Alternate.Address.Port != step.to {
				t.Fatalf("the queue pair has %+v", attr)
			}
			a.Fault(step.rule)
			if err := c.start(bothWays[i], mib)(); err != nil {
				t.Fatal(err)
			}
			active.wantMigrated(step.to, passive)
			passive.wantMigrated(step.to, active)
			if i == 0 {
				a.LinkUp("hfi0/port/1")
			}
		}
		b.wantCount("tid_write_segments", 256)
		a.wantCount("tid_read_segments", 256)

		must.Do(active.id.SendDREQ(nil))
		passive.expect(passive.id, cm.DREQReceived)
	})
}

func TestAProgramMovesToThePathOfItsREQ(t *testing.T) {
	a, b := startHosts(t, localWire, nil, nil)
	active, passive, c := connectByIBCM(a, b, new(a.pathTo(b, 2)))
	// A successor must find the loaded path, and after the move the new one.
	a.Kill("driver/hfi1")
	finish := c.start(ib.WRWrite, mib)
	must.Do(c.qp.Modify(ib.QPAttr{Migration: ib.Migrated}, ib.AttrMigrationState))
	must.Do(finish())
	a.Kill("driver/hfi1")
	c.transfer(t, mib)
	active.wantMigrated(2, passive)
	passive.wantMigrated(2, active)
	if moved := a.Status().Counters["hfi0/port/2"]["tid_read_segments"]; moved != 16 {
		t.Errorf("%d segments came by the second port", moved)
	}
}
