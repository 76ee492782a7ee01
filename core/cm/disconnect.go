package cm

import (
	"errors"
	"time"

	"github.com/verbena-rdma/verbena/core/mad"
)

// SendDREQ starts to end an established connection. After [Conn.Detach] it
// fails, but still moves the id to TIMEWAIT.
func (c *Conn) SendDREQ(now time.Time, private []byte, out []Effect) ([]Effect, error) {
	dreq := c.dreq()
	if err := c.prepare(dreq, c.state == Established, private); err != nil {
		return out, c.failDisconnect(now, err)
	}
	c.state = DREQSent
	return c.request(now, dreq, out), nil
}

// DisconnectStale carries out the effect of that name: it sends a DREQ if the
// id is established, and otherwise does nothing.
func (c *Conn) DisconnectStale(now time.Time, out []Effect) []Effect {
	if c.state != Established || c.detached {
		return out
	}
	c.state = DREQSent
	return c.request(now, c.dreq(), out)
}

// SendDREP answers a DREQ and enters TIMEWAIT. After [Conn.Detach] it fails,
// but still moves the id there.
func (c *Conn) SendDREP(now time.Time, private []byte, out []Effect) ([]Effect, error) {
	drep := c.drep()
	if err := c.prepare(drep, c.state == DREQRcvd, private); err != nil {
		return out, c.failDisconnect(now, err)
	}
	c.enterTimewait(now)
	c.replyData = pack(drep.PrivateData[:])
	return c.send(drep, out), nil
}

// failDisconnect ends the connection anyway if the only trouble is that
// nothing can be sent.
func (c *Conn) failDisconnect(now time.Time, err error) error {
	if errors.Is(err, errDetached) {
		c.enterTimewait(now)
	}
	return err
}

func (c *Conn) dreq() *mad.DREQ {
	return &mad.DREQ{
		Header:  mad.Header{TID: c.newTID()},
		LocalID: c.id, RemoteID: c.remoteID, RemoteQPN: c.qp.remoteQPN,
	}
}

func (c *Conn) drep() *mad.DREP {
	return &mad.DREP{Header: c.header(), LocalID: c.id, RemoteID: c.remoteID}
}

// receiveDREQ follows Linux's cm_dreq_handler.
func (c *Conn) receiveDREQ(in *Inbound, dreq *mad.DREQ, out []Effect) []Effect {
	switch {
	case !c.is(dreq.RemoteID, dreq.LocalID), c.state == Idle:
		// Linux is silent in IDLE. But timewait is usually over before the
		// peer repeats its DREQ, so one lost DREP would cost it every retry.
		return answerStrayDREQ(in, dreq, out)
	case dreq.RemoteQPN != c.qp.localQPN:
		return out
	case c.state.awaitsRTU(), c.state == Established, c.state == DREQSent:
		c.enter(DREQRcvd)
		c.tid = dreq.TID
		return append(out, received(DREQReceived, dreq))
	case c.state == DREQRcvd:
		return append(out, in.duplicate())
	case c.state == Timewait:
		drep := c.drep()
		copy(drep.PrivateData[:], c.replyData)
		return answerDuplicate(in.From, mad.Encode(drep), append(out, in.duplicate()))
	}
	return out
}

// answerStrayDREQ agrees to end a connection that this end no longer has. Compare Linux's cm_issue_drep.
func answerStrayDREQ(in *Inbound, dreq *mad.DREQ, out []Effect) []Effect {
	drep := &mad.DREP{Header: mad.Header{TID: dreq.TID}, LocalID: dreq.RemoteID, RemoteID: dreq.LocalID}
	return answerDuplicate(in.From, mad.Encode(drep), append(out, in.duplicate()))
}

// receiveDREP follows Linux's cm_drep_handler.
func (c *Conn) receiveDREP(now time.Time, drep *mad.DREP, out []Effect) []Effect {
	// DREQ_RCVD awaits a DREP too if the two ends' DREQs crossed.
	if !c.is(drep.RemoteID, drep.LocalID) || c.state != DREQSent && c.state != DREQRcvd {
		return out
	}
	c.enterTimewait(now)
	return append(out, received(DREPReceived, drep))
}
