package cm

import (
	"fmt"
	"time"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/mad"
)

// ECE holds the options of enhanced connection establishment, which the CM
// carries without reading.
type ECE struct {
	VendorID mad.VendorID
	Options  uint32
}

// QPParams is what one end tells the other about its queue pair.
type QPParams struct {
	QPN ib.QPN
	// StartingPSN is the first PSN that this end expects to receive.
	StartingPSN ib.PSN
	// ResponderResources is how many READs and atomics this end serves at
	// once, and InitiatorDepth how many it has outstanding.
	ResponderResources, InitiatorDepth uint8
	// RetryCount is for both QPs and only a REQ has it. RNRRetryCount is for
	// the peer's QP. Each is capped at 7.
	RetryCount, RNRRetryCount uint8
	FlowControl, SRQ          bool
	ECE                       ECE
}

// The largest values that fit their fields.
const (
	maxQPRetries = 7
	maxCMRetries = 15
)

// REQParams describes a connection to ask for.
type REQParams struct {
	ServiceID mad.ServiceID
	// QPType is RC or UC.
	QPType ib.QPType
	QP     QPParams
	Path   Path
	// Alternate is optional, and an error on RoCE. It gets Path's P_Key and MTU.
	Alternate *Path
	// RemoteResponseTimeout is how long the peer may take to answer a CM
	// message, and LocalResponseTimeout how long this end may.
	RemoteResponseTimeout, LocalResponseTimeout ib.TimeCode
	// MaxCMRetries is how often either end repeats a message. It is capped at 15.
	MaxCMRetries uint8
	PrivateData  []byte
}

// SendREQ starts a connection from IDLE.
func (c *Conn) SendREQ(now time.Time, p REQParams, ports Ports, out []Effect) ([]Effect, error) {
	req := &mad.REQ{
		LocalID: c.id, ServiceID: p.ServiceID, LocalGUID: c.device.guid,
		VendorID: p.QP.ECE.VendorID, LocalQPN: p.QP.QPN, StartingPSN: ib.PSN24.Add(p.QP.StartingPSN, 0),
		ResponderResources: p.QP.ResponderResources, InitiatorDepth: p.QP.InitiatorDepth,
		RetryCount: min(p.QP.RetryCount, maxQPRetries), RNRRetryCount: min(p.QP.RNRRetryCount, maxQPRetries),
		FlowControl: p.QP.FlowControl, SRQ: p.QP.SRQ,
		RemoteResponseTimeout: min(p.RemoteResponseTimeout, ib.MaxTimeCode),
		LocalResponseTimeout:  min(p.LocalResponseTimeout, ib.MaxTimeCode),
		MaxCMRetries:          min(p.MaxCMRetries, maxCMRetries),
		PKey:                  p.Path.PKey, PathMTU: p.Path.MTU,
	}
	if err := c.prepare(req, c.state == Idle, p.PrivateData); err != nil {
		return out, err
	}
	switch {
	case p.QPType == ib.UC:
		req.Transport = mad.TransportUC
	case p.QPType != ib.RC:
		return out, c.invalid(req, "QP type %v; use RC or UC", p.QPType)
	}
	if !p.Path.MTU.Valid() {
		return out, c.invalid(req, "MTU code %d", p.Path.MTU)
	}
	path, err := p.Path.bind(ports)
	var alternate boundPath
	if err == nil && p.Alternate != nil {
		alternate, err = path.bindAlternate(*p.Alternate, ports)
	}
	if err != nil {
		return out, fmt.Errorf("cm_id %v: REQ: %w", c.id, err)
	}

	*c = Conn{
		device: c.device, id: c.id, state: REQSent, serviceID: p.ServiceID,
		path: path, alternate: alternate,
		replyWait:       2*coarse(path.PacketLifetime) + coarse(req.RemoteResponseTimeout),
		responseTimeout: req.RemoteResponseTimeout, maxRetries: req.MaxCMRetries,
		qp: qpSettings{
			kind: p.QPType, localQPN: req.LocalQPN, recvPSN: req.StartingPSN,
			maxRdAtomic: req.InitiatorDepth, maxDestRdAtomic: req.ResponderResources,
			retryCount: req.RetryCount, timeout: roundTrip(path.PacketLifetime),
		},
	}
	c.tid = c.newTID()
	req.Header = mad.Header{TID: c.tid, Modifier: p.QP.ECE.Options}
	req.Primary = path.offer(c.device.ackDelay)
	if alternate.present() {
		req.Alternate = alternate.offer(c.device.ackDelay)
		c.qp.alternateTimeout = roundTrip(alternate.PacketLifetime)
	}
	return c.request(now, req, out), nil
}

// receiveREP follows Linux's cm_rep_handler.
func (c *Conn) receiveREP(in *Inbound, rep *mad.REP, out []Effect) []Effect {
	switch {
	case rep.RemoteID != c.id:
		return out
	case c.state.awaitsREP():
		return append(out, c.acceptREP(rep))
	case rep.LocalID != c.remoteID:
		return out
	}
	out = append(out, in.duplicate())
	switch c.state {
	case Established:
		return answerDuplicate(in.From, mad.Encode(c.rtu()), out)
	case MRAREPSent:
		return answerDuplicate(in.From, c.heldMAD(), out)
	default:
		return out
	}
}

func (c *Conn) acceptREP(rep *mad.REP) Notify {
	c.enter(REPRcvd)
	c.remoteID, c.remoteGUID = rep.LocalID, rep.LocalGUID
	c.qp.remoteQPN, c.qp.sendPSN = rep.LocalQPN, rep.StartingPSN
	c.qp.maxRdAtomic, c.qp.maxDestRdAtomic = rep.ResponderResources, rep.InitiatorDepth
	c.qp.rnrRetry = rep.RNRRetryCount
	c.qp.timeout = ackTimeout(rep.TargetAckDelay, c.path.PacketLifetime)
	c.qp.alternateTimeout = ackTimeout(rep.TargetAckDelay, c.alternate.PacketLifetime)
	c.qp.peerAckDelay = rep.TargetAckDelay
	if rep.Failover != mad.FailoverAccepted {
		c.alternate = boundPath{}
	}

	notify := received(REPReceived, rep)
	notify.Peer = QPParams{
		QPN: rep.LocalQPN, StartingPSN: rep.StartingPSN,
		ResponderResources: rep.InitiatorDepth, InitiatorDepth: rep.ResponderResources,
		RNRRetryCount: rep.RNRRetryCount, FlowControl: rep.FlowControl, SRQ: rep.SRQ,
		ECE: ECE{VendorID: rep.VendorID, Options: rep.Modifier},
	}
	return notify
}

// SendRTU answers a REP and establishes the connection.
func (c *Conn) SendRTU(private []byte, out []Effect) ([]Effect, error) {
	rtu := c.rtu()
	if err := c.prepare(rtu, c.state.owesRTU(), private); err != nil {
		return out, err
	}
	c.enter(Established)
	c.replyData = pack(rtu.PrivateData[:])
	return c.send(rtu, out), nil
}

func (c *Conn) rtu() *mad.RTU {
	rtu := &mad.RTU{Header: c.header(), LocalID: c.id, RemoteID: c.remoteID}
	copy(rtu.PrivateData[:], c.replyData)
	return rtu
}
