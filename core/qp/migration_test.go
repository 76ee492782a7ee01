package qp_test

import (
	"errors"
	"syscall"
	"testing"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/packet"
	"github.com/verbena-rdma/verbena/core/qp"
)

func lidOf(n *node, port ib.PortNum) ib.LID { return ib.LID(n.QPN)<<4 | ib.LID(port) }

// subnetPair connects two nodes by the first of their two InfiniBand ports.
func subnetPair(t *testing.T) *pair {
	p := newPair(t)
	for _, n := range p.nodes() {
		n.Profile.Device.Ports = nil
		for port := ib.PortNum(1); port <= 2; port++ {
			n.Profile.Device.Ports = append(n.Profile.Device.Ports, ib.PortAttr{
				LinkLayer: ib.LinkInfiniBand, MTU: p.attr.PathMTU, LID: lidOf(n, port), PKeys: []ib.PKey{ib.DefaultPKey},
			})
		}
		for n.moveTo(ib.QPReset); n.Progress.State < ib.QPReadyToSend; {
			attr := p.attrFor(n, n.Progress.State+1)
			attr.Address = ib.Address{Port: 1, DLID: lidOf(n.peer, 1)}
			masks, _ := transition(p.service, n.Progress.State, attr.State)
			n.modify(attr, ib.AttrState|masks.required)
		}
	}
	return p
}

func (n *node) loadPath(port ib.PortNum) {
	alternate := ib.AlternatePath{Address: ib.Address{Port: port, DLID: lidOf(n.peer, port)}, Timeout: 12}
	n.modify(ib.QPAttr{Alternate: alternate, Migration: ib.Rearm}, ib.AttrAltPath|ib.AttrMigrationState)
}

func (p *pair) arm(port ib.PortNum) {
	p.t.Helper()
	p.a.loadPath(port)
	p.b.loadPath(port)
	p.a.post(work(0, ib.WRWrite, span(0, 8)))
	p.settle()
	for _, n := range p.nodes() {
		equal(p.t, "migration state", n.Query().Migration, ib.Armed)
		n.clear()
	}
}

func (p *pair) cutPort(port ib.PortNum) {
	p.lose = func(f *frame) bool { return f.SLID == lidOf(f.from, port) }
}

func (p *pair) wantMigratedTo(port ib.PortNum) {
	p.t.Helper()
	for _, n := range p.nodes() {
		n.wantEvents(ib.EventPathMigrated)
		attr := n.Query()
		equal(p.t, "path", attr.Address, ib.Address{Port: port, DLID: lidOf(n.peer, port)})
		equal(p.t, "port", attr.Port, port)
		equal(p.t, "timeout", attr.Timeout, 12)
		equal(p.t, "migration state", attr.Migration, ib.Migrated)
	}
}

func TestExhaustedRetriesMigrateThereAndBack(t *testing.T) {
	p := subnetPair(t)
	for _, port := range []ib.PortNum{2, 1} {
		p.lose = nil
		p.arm(port)
		out, in := p.a.fill(span(int(port)*20000, 9000)), p.b.fill(span(int(port)*20000+10000, 5000))
		p.a.post(work(1, ib.WRWrite, out), work(2, ib.WRRead, in))
		p.deliver(p.emit(p.a)[:3]...)
		p.cutPort(3 - port)
		p.run(9 * timeout)
		p.a.wantSends(succeeded(2)...)
		p.wantCopied(out)
		p.wantCopied(in)
		p.wantMigratedTo(port)
	}
}

func TestAProgramCanForceMigration(t *testing.T) {
	p := subnetPair(t)
	p.arm(2)
	data := p.a.fill(span(0, 5000))
	p.a.post(work(1, ib.WRWrite, data))
	p.emit(p.a)
	p.a.modify(ib.QPAttr{Migration: ib.Migrated}, ib.AttrMigrationState)
	p.settle()
	p.a.wantSends(ib.WCSuccess)
	p.wantCopied(data)
	p.wantMigratedTo(2)
}

func TestNoMigrationUntilThePeerHasAPath(t *testing.T) {
	p := subnetPair(t)
	p.a.loadPath(2)
	p.a.post(work(1, ib.WRWrite, span(0, 8)))
	p.settle()
	equal(t, "migration state", p.a.Query().Migration, ib.Rearm)
	p.cutPort(1)
	p.a.post(work(2, ib.WRWrite, span(0, 8)))
	p.run(9 * timeout)
	p.a.wantSends(ib.WCSuccess, ib.WCRetryExceeded)
	p.a.wantEvents()
}

func TestMigrationRequestOnAnUnknownPath(t *testing.T) {
	p := subnetPair(t)
	p.arm(2)
	stray := forge(p.a, packet.OpWrite, firstPSN+1, func(b *packet.Burst) { b.Migrated, b.SLID = true, 0x999 })
	p.deliver(stray, stray)
	p.b.wantEvents(ib.EventPathMigrationError)
	p.b.wantCount(qp.DropStranger, 2)
	equal(t, "migration state", p.b.Query().Migration, ib.Armed)
}

func TestBadAlternatePathsAreRefused(t *testing.T) {
	p := subnetPair(t)
	refuse := func(attr ib.QPAttr, mask ib.QPAttrMask) {
		t.Helper()
		before := p.a.Query()
		if err := p.a.Modify(&attr, mask); !errors.Is(err, syscall.EINVAL) {
			t.Fatalf("%+v: got %v, want EINVAL", attr, err)
		}
		equal(t, "attributes", p.a.Query(), before)
	}
	refuse(ib.QPAttr{Migration: ib.Rearm}, ib.AttrMigrationState)
	refuse(ib.QPAttr{Migration: ib.Armed}, ib.AttrMigrationState)
	refuse(ib.QPAttr{Alternate: ib.AlternatePath{Address: ib.Address{Port: 3}}}, ib.AttrAltPath)
	refuse(ib.QPAttr{Alternate: ib.AlternatePath{Address: ib.Address{Port: 2}, PKeyIndex: 1}}, ib.AttrAltPath)
	p.a.loadPath(2)
	refuse(ib.QPAttr{Migration: ib.Migrated}, ib.AttrMigrationState)
	p.arm(2)
	refuse(ib.QPAttr{Migration: ib.Rearm}, ib.AttrMigrationState)
}
