package cm

import (
	"time"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/mad"
)

// MRAParams describes a request for more time.
type MRAParams struct {
	// ServiceTimeout is how much longer the answer may take.
	ServiceTimeout ib.TimeCode
	// Delay holds the MRA back until the peer repeats its message, so that a
	// prompt answer costs no extra packet.
	Delay       bool
	PrivateData []byte
}

// SendMRA asks for more time to answer the REQ, REP or LAP that was last received.
func (c *Conn) SendMRA(p MRAParams, out []Effect) ([]Effect, error) {
	mra := &mad.MRA{
		Header: c.header(), LocalID: c.id, RemoteID: c.remoteID,
		ServiceTimeout: min(p.ServiceTimeout, ib.MaxTimeCode),
	}
	allowed := c.state == REQRcvd || c.state == REPRcvd || c.state == Established && c.lapState == LAPRcvd
	if err := c.prepare(mra, allowed, p.PrivateData); err != nil {
		return out, err
	}
	switch c.state {
	case REQRcvd:
		mra.Subject, c.state = mad.SubjectREQ, MRAREQSent
	case REPRcvd:
		mra.Subject, c.state = mad.SubjectREP, MRAREPSent
	default:
		mra.Subject, c.lapState = mad.SubjectOther, MRALAPSent
	}
	c.hold(mra)
	if p.Delay {
		return out, nil
	}
	return transmit(c.path.Addr, c.heldMAD(), out), nil
}

// receiveMRA follows Linux's cm_mra_handler.
func (c *Conn) receiveMRA(now time.Time, in *Inbound, mra *mad.MRA, out []Effect) []Effect {
	if mra.Subject > mad.SubjectOther || !c.is(mra.RemoteID, knownSender(mra.Subject, mra.LocalID)) {
		return out
	}
	established := c.state == Established
	switch {
	case c.state == REQSent && mra.Subject == mad.SubjectREQ:
		c.state = MRAREQRcvd
	case c.state == REPSent && mra.Subject == mad.SubjectREP:
		c.state = MRAREPRcvd
	case established && c.lapState == LAPSent && mra.Subject == mad.SubjectOther:
		c.lapState = MRALAPRcvd
	case c.state == MRAREQRcvd, c.state == MRAREPRcvd, established && c.lapState == MRALAPRcvd:
		// Only the first counts, or a peer could keep this end waiting for ever.
		return append(out, in.duplicate())
	default:
		return out
	}
	c.startTimer(now, coarse(mra.ServiceTimeout)+coarse(c.qp.timeout))
	return append(out, received(MRAReceived, mra))
}

// knownSender returns the remote id that the target of an MRA or REJ should
// have. One that is still waiting on its REQ has not learnt the sender's.
func knownSender(subject mad.Subject, sender mad.CommID) mad.CommID {
	if subject == mad.SubjectREQ {
		return 0
	}
	return sender
}
