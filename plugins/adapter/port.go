package adapter

import (
	"slices"

	"github.com/verbena-rdma/verbena/core/fault"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/packet"
	"github.com/verbena-rdma/verbena/core/qp"
	"github.com/verbena-rdma/verbena/plugins"
	"github.com/verbena-rdma/verbena/plugins/adapter/internal/saved"
)

// Counter is a count that `verbena counters` shows and that survives a crash.
type Counter uint64

// Port is the adapter's end of a [Link]. Use it only on the engine: inside a
// call from the adapter, or a function given to Watch.
type Port struct {
	engine *engine
	device *device
	num    ib.PortNum
	record *saved.Port

	link      Link
	flusher   Flusher
	unflushed bool
	watching  []int
	// madPSN numbers what QP 1 sends. Nothing checks it, so it is not saved.
	madPSN ib.PSN
	// filtered is set while packets must go through [portFilter.filter].
	filtered bool
	// overtaken holds the packet, each way, that waits for the next to pass.
	overtaken map[fault.Direction]*heldPacket

	counterNames                             []string
	txPackets, txBytes, rxPackets, rxBytes   *Counter
	txMADs, rxMADs, noQP, badMAD, madsUnread *Counter
	lostToRules, linkDown, badCRC            *Counter
	congestionMarks, txCNPs, rxCNPs          *Counter
	// These two count for the whole device, on its first port.
	registeredBytes, mappedBytes *Counter
}

func (p *Port) declareCounters() {
	p.txPackets, p.txBytes = p.Counter("tx_packets"), p.Counter("tx_payload_bytes")
	p.rxPackets, p.rxBytes = p.Counter("rx_packets"), p.Counter("rx_payload_bytes")
	p.txMADs, p.rxMADs = p.Counter("tx_mads"), p.Counter("rx_mads")
	p.noQP, p.badMAD, p.madsUnread = p.Counter("drops/no_such_qp"), p.Counter("drops/not_a_mad"), p.Counter("drops/mad_backlog")
	p.lostToRules, p.linkDown, p.badCRC = p.Counter("drops/fault"), p.Counter("drops/link_down"), p.Counter("drops/icrc")
}

// declareLateCounters comes after the link's, whose places a predecessor from an earlier release has fixed.
func (p *Port) declareLateCounters() {
	p.congestionMarks, p.txCNPs, p.rxCNPs = p.Counter("rx_congestion_marks"), p.Counter("tx_cnps"), p.Counter("rx_cnps")
	p.registeredBytes, p.mappedBytes = p.Counter("registered_bytes"), p.Counter("mapped_bytes")
}

// Num returns the port's number on its device.
func (p *Port) Num() ib.PortNum { return p.num }

// Attr returns what Describe said of the port, as users have since changed it.
func (p *Port) Attr() ib.PortAttr { return *p.device.attr.Port(p.num) }

// Counter returns the port's counter of that name, such as "drops/bad_crc".
// Declare them in Connect, always in the same order, and no more than 32.
func (p *Port) Counter(name string) *Counter {
	i := slices.Index(p.counterNames, name)
	if i < 0 {
		i, p.counterNames = len(p.counterNames), append(p.counterNames, name)
	}
	return (*Counter)(&p.record.Named[i])
}

// Watch has the engine call readable while fd has input, until just before the
// link is closed. It should read a bounded amount, without blocking.
func (p *Port) Watch(fd int, readable func()) error {
	err := p.engine.poller.Add(fd, 0, readable)
	if err == nil {
		p.watching = append(p.watching, fd)
		p.engine.links++
	}
	return err
}

// Capturing reports whether the user wants the port's packets recorded.
func (p *Port) Capturing() bool { return p.engine.capture.IsOpen() }

// Capture records one IP packet that the link has sent or received.
func (p *Port) Capture(frame []byte) { p.engine.capture.Add(frame) }

// Do runs task on the engine and waits for it, which lets a link's own
// goroutines use the port. It is the one method that may be called from
// outside the engine, and it must not be called from inside. Once the link has
// been closed it does nothing, so Close need not wait for those goroutines.
func (p *Port) Do(task func()) {
	p.engine.inbox.call(func() {
		if p.engine.devices[p.device.id] == p.device {
			task()
		}
	})
}

// Deliver hands over a burst that has arrived, with its Route filled in. It
// may change b, and keeps nothing of it.
func (p *Port) Deliver(b *packet.Burst) {
	switch {
	case b.DestQP == ib.GSIQPN:
		p.deliverMAD(b)
	case p.filtered:
		p.engine.placer.flush()
		portFilter{port: p, direction: fault.RX}.filter(b)
	default:
		p.deliver(b)
	}
}

func (p *Port) deliver(b *packet.Burst) {
	packets := Counter(b.Packets())
	if p.exceedsMTU(b) {
		p.record.Transport[qp.DropTooLong] += uint64(packets)
		return
	}
	*p.rxPackets += packets
	*p.rxBytes += Counter(len(b.Payload))
	if target := p.device.qps[b.DestQP]; target != nil && target.listensOn(p) {
		if target.peer == nil || !target.takeCongestion(b) {
			target.receive(b)
		}
	} else if b.DestQP != ib.MulticastQPN || !p.deliverToGroup(b) {
		*p.noQP += packets
	}
}

// exceedsMTU leaves a vendor's packets to the rules of that vendor's link.
func (p *Port) exceedsMTU(b *packet.Burst) bool {
	limit := p.device.attr.Port(p.num).MTU.Bytes()
	return len(b.Payload) > limit && (b.MTU == 0 || b.MTU > limit) && b.Op != packet.OpVendor
}

func (p *Port) deliverMAD(b *packet.Burst) {
	switch {
	case b.Service != ib.UD || b.Op != packet.OpSend || len(b.Payload) != plugins.MADLen:
		*p.badMAD++
	case b.QKey != ib.GSIQKey:
		p.record.Transport[qp.DropQKey]++
	case !slices.ContainsFunc(p.device.attr.Port(p.num).PKeys, b.PKey.Matches):
		p.record.Transport[qp.DropPKey]++
	case p.engine.stack.ReceiveMAD(plugins.Datagram{
		Device: p.device.id, Port: p.num, Route: b.Route, RemoteQP: b.SourceQP, PKey: b.PKey,
		MAD: [plugins.MADLen]byte(b.Payload),
	}):
		*p.rxMADs++
	default:
		*p.madsUnread++
	}
}

// transmit sends a queue pair's burst.
func (p *Port) transmit(b *packet.Burst) {
	*p.txPackets += Counter(b.Packets())
	*p.txBytes += Counter(len(b.Payload))
	p.send(b)
}

func (p *Port) send(b *packet.Burst) {
	p.needFlush()
	p.link.Send(b)
}

func (p *Port) needFlush() {
	if p.flusher != nil && !p.unflushed {
		p.unflushed, p.engine.unflushed = true, append(p.engine.unflushed, p)
	}
}

func (e *engine) sendMAD(d *plugins.Datagram) {
	p := e.devices[d.Device].port(d.Port)
	if p == nil {
		return // The device went while the MAD was on its way here.
	}
	e.burst = packet.Burst{
		Route: d.Route, Service: ib.UD, Op: packet.OpSend, First: true, Last: true,
		PKey: d.PKey, DestQP: d.RemoteQP, PSN: p.madPSN, QKey: ib.GSIQKey, SourceQP: ib.GSIQPN, Payload: d.MAD[:],
	}
	p.madPSN = p.device.profile.PSNSpace.Add(p.madPSN, 1)
	*p.txMADs++
	p.send(&e.burst)
}
