package cm

import (
	"fmt"
	"syscall"
	"time"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/mad"
)

// acceptREQ makes a new id the passive side of req, and returns its first event.
func (c *Conn) acceptREQ(req *mad.REQ, path, alternate boundPath) Notify {
	*c = Conn{
		device: c.device, id: c.id, state: REQRcvd, serviceID: req.ServiceID, tid: req.TID,
		remoteID: req.LocalID, remoteGUID: req.LocalGUID,
		path: path, alternate: alternate,
		replyWait:       coarse(req.LocalResponseTimeout),
		responseTimeout: req.LocalResponseTimeout, maxRetries: req.MaxCMRetries,
		qp: qpSettings{
			kind: qpType(req), xrcTarget: req.IsXRC(),
			remoteQPN: req.LocalQPN, sendPSN: req.StartingPSN,
			maxRdAtomic: req.ResponderResources, maxDestRdAtomic: req.InitiatorDepth,
			retryCount: req.RetryCount, rnrRetry: req.RNRRetryCount,
			timeout: roundTrip(path.PacketLifetime), alternateTimeout: roundTrip(alternate.PacketLifetime),
			// A REQ does not state the sender's delay, so assume a like device.
			peerAckDelay: c.device.ackDelay,
		},
	}
	notify := received(REQReceived, req)
	notify.Peer = QPParams{
		QPN: req.LocalQPN, StartingPSN: req.StartingPSN,
		ResponderResources: req.InitiatorDepth, InitiatorDepth: req.ResponderResources,
		RetryCount: req.RetryCount, RNRRetryCount: req.RNRRetryCount,
		FlowControl: req.FlowControl, SRQ: req.SRQ,
		ECE: ECE{VendorID: req.VendorID, Options: req.Modifier},
	}
	return notify
}

func qpType(req *mad.REQ) ib.QPType {
	switch req.Transport {
	case mad.TransportRC:
		return ib.RC
	case mad.TransportUC:
		return ib.UC
	default:
		return 0
	}
}

// receiveRepeatedREQ handles a copy of the REQ that made this id. If the id has
// ended since the Table last heard, the next copy will count as a new request. Compare Linux's cm_dup_req_handler.
func (c *Conn) receiveRepeatedREQ(in *Inbound, req *mad.REQ, out []Effect) []Effect {
	if req.LocalID != c.remoteID || req.LocalGUID != c.remoteGUID {
		return out
	}
	out = append(out, in.duplicate())
	if c.state == MRAREQSent {
		return answerDuplicate(in.From, c.heldMAD(), out)
	}
	return out
}

// REPParams describes the passive side of a connection.
type REPParams struct {
	QP QPParams
	// Failover answers the REQ's alternate path, if it had one.
	Failover    mad.Failover
	PrivateData []byte
}

// SendREP accepts a REQ.
func (c *Conn) SendREP(now time.Time, p REPParams, out []Effect) ([]Effect, error) {
	rep := &mad.REP{
		Header:  mad.Header{TID: c.tid, Modifier: p.QP.ECE.Options},
		LocalID: c.id, RemoteID: c.remoteID, LocalGUID: c.device.guid,
		VendorID: p.QP.ECE.VendorID, LocalQPN: p.QP.QPN, StartingPSN: ib.PSN24.Add(p.QP.StartingPSN, 0),
		ResponderResources: p.QP.ResponderResources, InitiatorDepth: p.QP.InitiatorDepth,
		RNRRetryCount: min(p.QP.RNRRetryCount, maxQPRetries), FlowControl: p.QP.FlowControl, SRQ: p.QP.SRQ,
		TargetAckDelay: c.device.ackDelay, Failover: p.Failover,
	}
	if err := c.prepare(rep, c.state.owesREP(), p.PrivateData); err != nil {
		return out, err
	}
	if c.qp.xrcTarget {
		rep.LocalQPN, rep.LocalEECN, rep.SRQ = 0, mad.EECN(p.QP.QPN), true
	}
	if p.Failover != mad.FailoverAccepted {
		c.alternate = boundPath{}
	}
	c.state = REPSent
	c.qp.localQPN, c.qp.recvPSN = p.QP.QPN, rep.StartingPSN
	c.qp.maxRdAtomic, c.qp.maxDestRdAtomic = rep.InitiatorDepth, rep.ResponderResources
	return c.request(now, rep, out), nil
}

// receiveRTU follows Linux's cm_rtu_handler.
func (c *Conn) receiveRTU(in *Inbound, rtu *mad.RTU, out []Effect) []Effect {
	switch {
	case !c.is(rtu.RemoteID, rtu.LocalID):
		return out
	case !c.state.awaitsRTU():
		return append(out, in.duplicate())
	}
	c.enter(Established)
	return append(out, received(RTUReceived, rtu))
}

// Establish tells the passive side that data has come, which proves that the
// peer got the REP even if its RTU is lost. The error wraps EISCONN if the RTU
// won the race, and ENODEV after [Conn.Detach]. Compare Linux's cm_establish.
func (c *Conn) Establish(out []Effect) ([]Effect, error) {
	switch {
	case c.detached:
		return out, fmt.Errorf("cm_id %v: establish: %w", c.id, syscall.ENODEV)
	case c.state == Established:
		return out, fmt.Errorf("cm_id %v: establish: %w", c.id, syscall.EISCONN)
	case !c.state.awaitsRTU():
		return out, c.wrongState("establish")
	}
	c.enter(Established)
	return append(out, Notify{Event: UserEstablished}), nil
}
