package network

import (
	"net"
	"net/netip"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/verbena-rdma/verbena/actors/rdma"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/must"
	"github.com/verbena-rdma/verbena/core/packet"
)

// The test's socket plays a card behind a congested switch.
func TestCongestionMarksAreAnsweredAndHeeded(t *testing.T) {
	const cardQP = 77
	h, card := startHost(t, false, ""), netip.AddrPortFrom(loopback(), packet.UDPPort)
	conn := must.Get(net.ListenUDP("udp", net.UDPAddrFromAddrPort(card)))
	defer conn.Close()
	must.Succeed(t, conn.SetDeadline(time.Now().Add(time.Minute)))
	must.Succeed(t, must.Get(conn.SyscallConn()).Control(func(fd uintptr) {
		must.Do(unix.SetsockoptInt(int(fd), unix.IPPROTO_IP, unix.IP_TOS, packet.CongestionExperienced))
		must.Do(unix.SetsockoptInt(int(fd), unix.IPPROTO_IP, unix.IP_RECVTOS, 1))
	}))
	s := &stranger{conn, packet.Envelope{Source: card, Dest: netip.AddrPortFrom(h.addr, packet.UDPPort), Flags: packet.DontFragment}}
	next := func() (b packet.Burst, ecn byte) {
		data, control := make([]byte, 8192), make([]byte, 64)
		n, controlLen, _, _, err := conn.ReadMsgUDP(data, control)
		must.Succeed(t, err)
		must.Succeed(t, packet.Decode(data[:n-packet.ICRCLen], &b))
		return b, must.Get(unix.ParseSocketControlMessage(control[:controlLen]))[0].Data[0] & packet.ECNMask
	}
	device := must.Get(h.Device(limited(t), "vb0"))
	qp := connectedTo(t, device, card.Addr(), cardQP)

	s.send(t, s.encode(t, &packet.Burst{Service: ib.RC, Op: packet.OpWrite, First: true, Last: true, AckRequest: true, PKey: ib.DefaultPKey, DestQP: qp.Number()}))
	if cnp, _ := next(); cnp.Op != packet.OpCongestion || cnp.DestQP != cardQP || cnp.Flags&packet.BECN == 0 {
		t.Errorf("the mark was answered with %+v", cnp)
	}
	if ack, ecn := next(); ack.Op != packet.OpAck || ecn != 0b10 {
		t.Errorf("then came %v, with the ECN bits %02b", ack.Op, ecn)
	}

	s.send(t, s.encode(t, &packet.Burst{Service: ib.RC, Op: packet.OpCongestion, Flags: packet.BECN, PKey: ib.DefaultPKey, DestQP: qp.Number(), Payload: make([]byte, 16)}))
	await(t, "the CNP", func() bool { return count(t, h.Session, "rx_cnps") == 1 })
	region := must.Get(device.Register(make([]byte, 1<<20), 0))
	must.Succeed(t, qp.Post(rdma.Work{Op: ib.WRWrite, Local: []ib.SGE{region.Span(0, 1<<20)}}))
	sent := ib.PSN(0)
	for b, _ := next(); b.PSN == sent; b, _ = next() {
		sent++
	}
	must.Equal(t, "packets before the first is sent again", sent, 32) // Half of a new window.
}

func connectedTo(t *testing.T, device *rdma.Device, peer netip.Addr, number ib.QPN) *rdma.QP {
	qp := must.Get(device.NewQP(rdma.QPConfig{}))
	attr := ib.QPAttr{
		Port: 1, Access: ib.AccessRemote, PathMTU: ib.MTU256, DestQPN: number, Timeout: 20, RetryCount: 7,
		Address: ib.Address{DGID: ib.GIDOf(peer), SGIDIndex: 1, Global: true, Port: 1},
	}
	for _, mask := range []ib.QPAttrMask{
		ib.AttrPKeyIndex | ib.AttrPort | ib.AttrAccess,
		ib.AttrAddress | ib.AttrPathMTU | ib.AttrDestQPN | ib.AttrRecvPSN | ib.AttrMaxServedReads | ib.AttrMinRNRTimer,
		ib.AttrSendPSN | ib.AttrTimeout | ib.AttrRetryCount | ib.AttrRNRRetry | ib.AttrMaxReads,
	} {
		attr.State++
		must.Succeed(t, qp.Modify(attr, mask|ib.AttrState))
	}
	return qp
}
