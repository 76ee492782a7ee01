package umad

import (
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"syscall"

	"github.com/verbena-rdma/verbena/core/cm"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/mad"
	"github.com/verbena-rdma/verbena/core/packet"
	"github.com/verbena-rdma/verbena/core/umad"
	"github.com/verbena-rdma/verbena/plugins"
)

// port is the QP 1 of one port.
type port struct {
	device *device
	num    ib.PortNum
	// attr is replaced, never changed.
	attr atomic.Pointer[ib.PortAttr]
	// listener holds the CM class. It is never written to, since a write can hold
	// up the reads of its file for a second.
	listener file
	sender   sender
	counters counters
}

type counters struct {
	sent, received                               atomic.Uint64
	badAddress, unreachable, sendBacklog, unread atomic.Uint64
}

func (c *counters) snapshot() map[string]uint64 {
	return map[string]uint64{
		"tx_mads": c.sent.Load(), "rx_mads": c.received.Load(),
		"drops/no_such_gid_or_pkey": c.badAddress.Load(), "drops/no_route": c.unreachable.Load(),
		"drops/send_backlog": c.sendBacklog.Load(), "drops/mad_backlog": c.unread.Load(),
	}
}

func openPort(d *device, num ib.PortNum) (_ *port, err error) {
	p := &port{device: d, num: num}
	p.attr.Store(d.attr.Port(num))
	p.sender.port, p.sender.queues = p, map[peer][][]byte{}
	p.listener, err = p.openAgent(umad.Registration{
		Class: mad.ClassCM, ClassVersion: mad.ClassVersionCM, Methods: umad.Methods{1 << mad.MethodSend},
	})
	if errors.Is(err, syscall.EINVAL) {
		err = d.classTaken(num)
	}
	return p, err
}

// openAgent opens a file with one agent.
func (p *port) openAgent(r umad.Registration) (file, error) {
	f, err := p.device.openPort(p.num)
	if err != nil {
		return nil, err
	}
	r.QPN = ib.GSIQPN
	if err := f.register(r); err != nil {
		f.Close()
		return nil, fmt.Errorf("registering an agent on port %d of %s: %w", p.num, p.device.name, err)
	}
	return f, nil
}

func (p *port) close() {
	p.listener.Close()
	p.sender.close()
}

// receive passes on what arrives, until the file is closed or the device gone.
func (p *port) receive() {
	// The longest MAD without RMPP is Omni-Path's. One that did not fit would stay
	// at the head of the queue.
	buffer := make([]byte, umad.HeaderLen+2048)
	for {
		n, err := p.listener.Read(buffer)
		if err != nil {
			p.device.lost()
			return
		}
		p.deliver(buffer[:n])
	}
}

func (p *port) deliver(record []byte) {
	var in umad.Datagram
	attr := p.attr.Load()
	header, data, err := umad.Split(record, umad.HeaderLen)
	if err == nil {
		in, err = header.Datagram(p.num, attr, data)
	}
	switch {
	case err != nil || int(in.PKeyIndex) >= len(attr.PKeys):
		p.counters.badAddress.Add(1)
	case p.device.stack.ReceiveMAD(plugins.Datagram{
		Device: p.device.spec.ID, Port: p.num, RemoteQP: in.RemoteQP, MAD: in.MAD,
		// The kernel says only which entry has matched.
		PKey: attr.PKeys[in.PKeyIndex] | ib.FullMember,
		Route: packet.Route{
			Source: in.RemoteGID, Dest: in.LocalGID, FlowLabel: in.FlowLabel, SLID: in.RemoteLID, DLID: in.LocalLID,
			TrafficClass: in.TrafficClass, HopLimit: in.HopLimit, SL: in.SL,
		},
	}):
		p.counters.received.Add(1)
	default:
		p.counters.unread.Add(1)
	}
}

// send asks the kernel for no timeout: it would take no CM message for a
// response, and the stack has its own timers.
func (p *port) send(d *plugins.Datagram) {
	attr, r := p.attr.Load(), &d.Route
	pkeyIndex := slices.Index(attr.PKeys, d.PKey)
	out := umad.Datagram{RemoteQP: d.RemoteQP, Addr: cm.Addr{
		LocalGID: r.Source, RemoteGID: r.Dest, FlowLabel: r.FlowLabel, RemoteLID: r.DLID,
		PKeyIndex: uint16(pkeyIndex), SL: r.SL, TrafficClass: r.TrafficClass, HopLimit: r.HopLimit,
	}}
	header, err := out.Header(attr)
	if err != nil || pkeyIndex < 0 {
		p.counters.badAddress.Add(1)
		return
	}
	p.sender.enqueue(peer{r.Dest, r.DLID}, umad.Join(header, umad.HeaderLen, d.MAD[:]))
}
