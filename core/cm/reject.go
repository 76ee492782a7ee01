package cm

import (
	"encoding/binary"
	"time"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/mad"
)

// REJParams describes a refusal.
type REJParams struct {
	Reason mad.RejectReason
	// ARI is the additional reject information, at most [mad.InfoLen] bytes.
	ARI         []byte
	PrivateData []byte
}

// SendREJ refuses or gives up a connection that is not yet established.
func (c *Conn) SendREJ(now time.Time, p REJParams, out []Effect) ([]Effect, error) {
	rej := c.rej(p.Reason)
	err := c.prepare(rej, c.state.awaitsREP() || c.state.opening(), p.PrivateData)
	if err != nil {
		return out, err
	}
	rej.ARI, err = c.info(rej, p.ARI)
	if err != nil {
		return out, err
	}
	c.Discard(now)
	return c.send(rej, out), nil
}

// rej returns the REJ that fits the current state.
func (c *Conn) rej(reason mad.RejectReason) *mad.REJ {
	rej := &mad.REJ{Header: c.header(), LocalID: c.id, RemoteID: c.remoteID, Reason: reason}
	switch {
	case c.state == REQRcvd: // The peer has never been told this id.
		rej.Subject, rej.LocalID = mad.SubjectREQ, 0
	case c.state == MRAREQSent:
		rej.Subject = mad.SubjectREQ
	case c.state.owesRTU():
		rej.Subject = mad.SubjectREP
	default:
		rej.Subject = mad.SubjectOther
	}
	return rej
}

// timedOutPeer returns the sender of a timeout REJ. It may never have learnt
// the receiver's id, so it names itself, with its GUID in the ARI.
func timedOutPeer(rej *mad.REJ) remoteIDKey {
	return remoteIDKey{guid: ib.GUID(binary.BigEndian.Uint64(rej.ARI.Data[:])), id: rej.LocalID}
}

// isTargetOf follows Linux's cm_acquire_rejected_id.
func (c *Conn) isTargetOf(rej *mad.REJ) bool {
	if rej.Reason == mad.RejectTimeout {
		return c.state.hasPeer() && timedOutPeer(rej) == c.peer().remoteIDKey()
	}
	return c.is(rej.RemoteID, knownSender(rej.Subject, rej.LocalID))
}

// receiveREJ follows Linux's cm_rej_handler.
func (c *Conn) receiveREJ(now time.Time, rej *mad.REJ, out []Effect) []Effect {
	if !c.isTargetOf(rej) {
		return out
	}
	early := c.state.awaitsREP() || c.state.owesREP() || c.state.awaitsRTU()
	switch {
	case early && rej.Reason != mad.RejectStale:
		c.enter(Idle)
	case early, c.state.owesRTU(), c.state == DREQSent,
		c.state == Established && (c.lapState == LAPUninit || c.lapState == LAPSent):
		c.enterTimewait(now)
	default:
		return out
	}
	notify := received(REJReceived, rej)
	notify.Reason = rej.Reason
	return append(out, notify)
}
