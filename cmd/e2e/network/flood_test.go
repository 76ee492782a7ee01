package network

import (
	"math/rand/v2"
	"net"
	"net/netip"
	"runtime"
	"slices"
	"testing"

	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/cm"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/mad"
	"github.com/verbena-rdma/verbena/core/must"
	"github.com/verbena-rdma/verbena/core/packet"
)

// stranger is a bare UDP socket that sends to a stack of the test's own.
type stranger struct {
	conn     *net.UDPConn
	envelope packet.Envelope
}

func newStranger(t *testing.T, target netip.Addr) *stranger {
	t.Helper()
	conn, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.AddrPortFrom(loopback(), 0)))
	must.Succeed(t, err)
	t.Cleanup(func() { conn.Close() })
	return &stranger{conn, packet.Envelope{
		Source: conn.LocalAddr().(*net.UDPAddr).AddrPort(), Dest: netip.AddrPortFrom(target, packet.UDPPort), Flags: packet.DontFragment,
	}}
}

func (s *stranger) send(t *testing.T, datagram []byte) {
	if _, err := s.conn.WriteToUDPAddrPort(datagram, s.envelope.Dest); err != nil {
		t.Fatal(err)
	}
}

func (s *stranger) encode(t *testing.T, b *packet.Burst) []byte {
	encoded, err := packet.Append(nil, b)
	must.Succeed(t, err)
	return s.envelope.AppendICRC(encoded, encoded)
}

func madBurst(m mad.MAD) *packet.Burst {
	return &packet.Burst{
		Service: ib.UD, Op: packet.OpSend, First: true, Last: true, PKey: ib.DefaultPKey,
		DestQP: ib.GSIQPN, QKey: ib.GSIQKey, SourceQP: ib.GSIQPN, Payload: m[:],
	}
}

func TestAMillionBadDatagramsDisturbNoConnection(t *testing.T) {
	const datagrams, between = 1_000_000, 2000
	a, b := startHost(t, true, ""), startHost(t, true, "")
	p := newPair(t, a.Session, listen(t, b.Session, b.addr), 20000)
	s, ctx := newStranger(t, b.addr), limited(t)
	source := rand.NewChaCha8([32]byte{1})
	random, noise := rand.New(source), make([]byte, 1<<16)
	_, _ = source.Read(noise)
	attr, err := p.server.QP().Query()
	must.Succeed(t, err)
	// This one lacks only the right source address.
	forged := s.encode(t, &packet.Burst{
		Service: ib.RC, Op: packet.OpWrite, First: true, Last: true, PKey: ib.DefaultPKey, DestQP: p.server.QP().Number(),
		PSN: attr.RecvPSN, Addr: p.far.Remote(0).Addr, RKey: p.far.Remote(0).Key, Length: 64, Payload: noise[:64],
	})

	for i := range datagrams {
		datagram := slices.Clone(noise[random.IntN(len(noise)-300):][:12+random.IntN(288)])
		switch i % 8 {
		case 0:
			datagram = forged[:random.IntN(len(forged)+1)]
		case 1, 2:
			// With a good ICRC and version, the noise gets as far as the live QP.
			datagram = datagram[:len(datagram)&^3]
			datagram[0], datagram[1] = datagram[0]%0x18, datagram[1]&0xF0
			copy(datagram[2:8], forged[2:8])
			datagram = s.envelope.AppendICRC(datagram, datagram)
		case 3:
			datagram = datagram[:random.IntN(len(datagram))]
		}
		s.send(t, datagram)
		if i%between == 0 {
			p.transfer(ctx, t, 20000)
		}
	}
	p.transfer(ctx, t, 20000)

	if dropped := count(t, b.Session, "drops/"); dropped < datagrams {
		t.Errorf("only %d drops are counted", dropped)
	}
	if count(t, b.Session, "drops/not_the_peer") == 0 {
		t.Error("nothing reached the queue pair's own checks")
	}
	status, err := b.Status(ctx)
	must.Succeed(t, err)
	for _, actor := range status.Actors {
		if actor.Restarts > 0 {
			t.Errorf("%s was restarted", actor.Path)
		}
	}
	must.Succeed(t, p.client.Disconnect(ctx))
}

func heapInUse() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // The second frees what the first only finalised.
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestAFloodOfREQsIsHeldToTheBacklog(t *testing.T) {
	const backlog, batch = 1024, 256
	b := startHost(t, true, "")
	listener, s := listen(t, b.Session, b.addr), newStranger(t, b.addr)
	header, err := cm.AppendIPHeader(nil, s.envelope.Source, listener.Addr())
	must.Succeed(t, err)

	// Each REQ is a new connection's. Batches keep any from being lost on the way.
	sent := uint64(0)
	flood := func(requests uint64) {
		for end := sent + requests; sent < end; {
			sent++
			req := &mad.REQ{
				LocalID: mad.CommID(sent), ServiceID: cm.PortSpaceTCP.ServiceID(listener.Addr().Port()), LocalGUID: 99,
				LocalQPN: ib.QPN(sent), PKey: ib.DefaultPKey, PathMTU: ib.MTU1024,
				Primary: mad.Path{LocalGID: ib.GIDOf(s.envelope.Source.Addr()), RemoteGID: ib.GIDOf(b.addr), HopLimit: 64},
			}
			copy(req.Private(), header)
			if s.send(t, s.encode(t, madBurst(mad.Encode(req)))); sent%batch == 0 {
				await(t, "the batch arrive", func() bool { return count(t, b.Session, "cm_rx_msgs/req") == sent })
			}
		}
		await(t, "only the backlog left", func() bool { return actors(t, b.Session, abi.KindCMID) == backlog })
	}
	// The first flood also fills the timeline, which then grows no more.
	flood(32 << 10)
	before := heapInUse()
	flood(32 << 10)
	if grown := heapInUse() - before; grown > 1<<20 {
		t.Errorf("32768 more requests left the heap %d bytes larger", grown)
	}
	if answers := count(t, b.Session, "cm_tx_msgs/"); answers != 0 {
		t.Errorf("%d messages were sent; a full backlog must drop silently", answers)
	}

	must.Succeed(t, listener.Close())
	await(t, "the backlog go", func() bool { return actors(t, b.Session, abi.KindCMID) == 0 })
	await(t, "a REJ for each", func() bool { return count(t, b.Session, "cm_tx_msgs/rej") == backlog })
	newPair(t, startHost(t, true, "").Session, listen(t, b.Session, b.addr), 100).transfer(limited(t), t, 100)
}
