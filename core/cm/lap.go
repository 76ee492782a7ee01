package cm

import (
	"fmt"
	"syscall"
	"time"

	"github.com/verbena-rdma/verbena/core/mad"
)

// SendLAP offers the peer a new alternate path, which replaces any earlier one.
// If the peer refuses it or never answers, the id is left with none. The path
// gets the primary's P_Key and MTU. RoCE has no alternate paths.
func (c *Conn) SendLAP(now time.Time, path Path, private []byte, ports Ports, out []Effect) ([]Effect, error) {
	lap := &mad.LAP{
		Header: c.header(), LocalID: c.id, RemoteID: c.remoteID,
		RemoteQPN: c.qp.remoteQPN, RemoteResponseTimeout: c.responseTimeout,
	}
	if err := c.prepare(lap, c.state == Established && c.lapState.atRest(), private); err != nil {
		return out, err
	}
	alternate, err := c.path.bindAlternate(path, ports)
	if err != nil {
		return out, fmt.Errorf("cm_id %v: LAP: %w", c.id, err)
	}
	c.lapState, c.alternate = LAPSent, alternate
	c.qp.alternateTimeout = ackTimeout(c.qp.peerAckDelay, alternate.PacketLifetime)
	lap.Path = alternate.offer(c.device.ackDelay)
	return c.request(now, lap, out), nil
}

// receiveLAP follows Linux's cm_lap_handler.
func (c *Conn) receiveLAP(in *Inbound, lap *mad.LAP, out []Effect) []Effect {
	switch {
	case !c.is(lap.RemoteID, lap.LocalID), c.state != Established, c.path.roce, !in.alternate.present():
		return out
	case c.lapState == LAPRcvd:
		return append(out, in.duplicate())
	case c.lapState == MRALAPSent:
		return answerDuplicate(in.From, c.heldMAD(), append(out, in.duplicate()))
	case !c.lapState.atRest():
		return out
	}
	c.lapState, c.tid, c.alternate = LAPRcvd, lap.TID, in.alternate
	c.qp.alternateTimeout = roundTrip(in.alternate.PacketLifetime)
	return append(out, received(LAPReceived, lap))
}

// APRParams is the answer to a LAP.
type APRParams struct {
	Status mad.APRStatus
	// Info is additional information, at most [mad.InfoLen] bytes.
	Info        []byte
	PrivateData []byte
}

// SendAPR answers a LAP. A refusal leaves the id with no alternate path.
func (c *Conn) SendAPR(p APRParams, out []Effect) ([]Effect, error) {
	apr := &mad.APR{Header: c.header(), LocalID: c.id, RemoteID: c.remoteID, Status: p.Status}
	err := c.prepare(apr, c.state == Established && c.lapState.owesAPR(), p.PrivateData)
	if err != nil {
		return out, err
	}
	apr.Info, err = c.info(apr, p.Info)
	if err != nil {
		return out, err
	}
	c.endLAP(p.Status == mad.APRSuccess)
	return c.send(apr, out), nil
}

// receiveAPR follows Linux's cm_apr_handler.
func (c *Conn) receiveAPR(apr *mad.APR, out []Effect) []Effect {
	if !c.is(apr.RemoteID, apr.LocalID) || c.state != Established || !c.lapState.awaitsAPR() {
		return out
	}
	c.endLAP(apr.Status == mad.APRSuccess)
	return append(out, received(APRReceived, apr))
}

func (c *Conn) endLAP(agreed bool) {
	c.lapState = LAPIdle
	c.stopTimer()
	if !agreed {
		c.alternate = boundPath{}
	}
}

// Migrate tells the id that its QP has moved to the alternate path, which
// becomes the primary one.
func (c *Conn) Migrate() error {
	switch {
	case c.state != Established || !c.lapState.atRest():
		return c.wrongState("migrate")
	case !c.alternate.present():
		return fmt.Errorf("cm_id %v: %w: no alternate path to migrate to", c.id, syscall.EINVAL)
	}
	c.path, c.alternate = c.alternate, boundPath{}
	c.qp.timeout = c.qp.alternateTimeout
	c.lapState = LAPIdle
	return nil
}
