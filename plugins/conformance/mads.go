package conformance

import (
	"bytes"
	"math/rand/v2"
	"time"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/mad"
	"github.com/verbena-rdma/verbena/core/packet"
	"github.com/verbena-rdma/verbena/plugins"
)

var madChecks = []Check{
	{Name: "mad/delivery", run: checkDelivery, Promise: "A MAD arrives whole at the port that it was sent to, with the route that it took."},
	{Name: "mad/loopback", run: checkLoopback, Promise: "A port can send a MAD to itself."},
	{Name: "mad/strays", run: checkStrays, Promise: "A MAD that is nonsense, or from a port that does not exist, harms nothing."},
}

func (d *device) port() *ib.PortAttr { return d.attr.Port(1) }

// gidIndex is the slot of the port's configured address or, with none, the first.
func (d *device) gidIndex() uint8 {
	index, _ := d.port().GIDIndex(ib.GIDOf(d.Ports[0].Address))
	return index
}

func (d *device) gid() ib.GID { return d.port().GIDs[d.gidIndex()] }

// addressOf returns the way from d to peer, as the connection manager gives it.
func (d *device) addressOf(peer *device) ib.Address {
	if d.port().LinkLayer == ib.LinkInfiniBand {
		return ib.Address{DLID: peer.port().LID, Port: 1}
	}
	return ib.Address{Global: true, DGID: peer.gid(), SGIDIndex: d.gidIndex(), HopLimit: 64, Port: 1}
}

func (d *device) routeTo(peer *device) packet.Route {
	if d.port().LinkLayer == ib.LinkInfiniBand {
		return packet.Route{SLID: d.port().LID, DLID: peer.port().LID}
	}
	return packet.Route{Source: d.gid(), Dest: peer.gid(), HopLimit: 64}
}

// request returns a connection request, which is the one MAD that every driver
// must carry. Its private data is unique.
func (b *bench) request(from, to *device) (plugins.Datagram, []byte) {
	id := b.serial()
	req := &mad.REQ{
		Header: mad.Header{TID: mad.TID(id)}, LocalID: mad.CommID(id), ServiceID: 1, LocalGUID: from.attr.GUID, LocalQPN: ib.FirstQPN,
		PKey: from.port().PKeys[0], PathMTU: from.port().MTU,
		Primary: mad.Path{LocalLID: from.port().LID, RemoteLID: to.port().LID, LocalGID: from.gid(), RemoteGID: to.gid()},
	}
	fill(req.Private())
	return plugins.Datagram{
		Device: from.ID, Port: 1, Route: from.routeTo(to), RemoteQP: ib.GSIQPN, PKey: req.PKey, MAD: mad.Encode(req),
	}, req.Private()
}

func fill(data []byte) {
	for i := range data {
		data[i] = byte(rand.Uint32())
	}
}

// sendMAD sends a request until it arrives, since a wire may lose it.
func (b *bench) sendMAD(from, to *device) {
	const resendAfter = 200 * time.Millisecond
	var (
		sent, private = b.request(from, to)
		got           plugins.Datagram
		lastSent      time.Time
	)
	b.await("a MAD from "+from.Name+" to reach "+to.Name, func() (arrived bool) {
		// Part of it is enough to know it by, so that damage can be told from loss.
		got, arrived = b.mads.find(func(d plugins.Datagram) bool { return bytes.Contains(d.MAD[:], private[:16]) })
		if !arrived && time.Since(lastSent) > resendAfter {
			b.process.SendMAD(sent)
			lastSent = time.Now()
		}
		return arrived
	})

	// A kernel rewrites half of the transaction id, and a multiplexer the local id.
	const highTID, localID = 8, mad.HeaderLen
	copy(sent.MAD[highTID:], got.MAD[highTID:][:4])
	copy(sent.MAD[localID:], got.MAD[localID:][:4])
	want, r := sent.Route, got.Route
	switch {
	case got.Device != to.ID || got.Port != 1:
		failf("a MAD for port 1 of device %d arrived at port %d of device %d", to.ID, got.Port, got.Device)
	case got.MAD != sent.MAD:
		failf("a MAD was changed on the way, from byte %d on", firstDifference(sent.MAD[:], got.MAD[:]))
	case got.RemoteQP != ib.GSIQPN || !got.PKey.Matches(sent.PKey):
		failf("a MAD from QP 1 with P_Key %#x arrived from QP %d with P_Key %#x", sent.PKey, got.RemoteQP, got.PKey)
	case to.port().LinkLayer == ib.LinkInfiniBand && (r.SLID != want.SLID || r.DLID != want.DLID):
		failf("a MAD from LID %d to %d arrived with the route %d to %d", want.SLID, want.DLID, r.SLID, r.DLID)
	case to.port().LinkLayer == ib.LinkEthernet && (r.Source != want.Source || r.Dest != want.Dest):
		failf("a MAD from %v to %v arrived with the route %v to %v", want.Source.Addr(), want.Dest.Addr(), r.Source.Addr(), r.Dest.Addr())
	}
}

func firstDifference(a, b []byte) (at int) {
	for at < len(a) && a[at] == b[at] {
		at++
	}
	return at
}

func (b *bench) exchangeMADs() {
	b.sendMAD(&b.near, &b.far)
	b.sendMAD(&b.far, &b.near)
}

func checkDelivery(b *bench) {
	b.start()
	b.addDevices()
	for range 8 {
		b.exchangeMADs()
	}
}

func checkLoopback(b *bench) {
	b.start()
	b.addDevices()
	b.sendMAD(&b.near, &b.near)
}

func checkStrays(b *bench) {
	b.start()
	b.addDevices()
	for _, spoil := range []func(*plugins.Datagram){
		func(d *plugins.Datagram) { d.Device = noDevice },
		func(d *plugins.Datagram) { d.Port = 0 },
		func(d *plugins.Datagram) { d.Port = 255 },
		func(d *plugins.Datagram) { d.PKey = 0 },
		func(d *plugins.Datagram) { d.RemoteQP = ib.MulticastQPN - 1 },
		func(d *plugins.Datagram) { clear(d.MAD[:]) },
		func(d *plugins.Datagram) { fill(d.MAD[mad.HeaderLen:]) },
	} {
		stray, _ := b.request(&b.near, &b.far)
		spoil(&stray)
		b.process.SendMAD(stray)
	}
	b.exchangeMADs()
}
