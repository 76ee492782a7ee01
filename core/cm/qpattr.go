package cm

import (
	"fmt"
	"syscall"

	"github.com/verbena-rdma/verbena/core/ib"
)

// qpSettings is what the handshake has agreed so far for this end's QP.
type qpSettings struct {
	localQPN, remoteQPN          ib.QPN
	sendPSN, recvPSN             ib.PSN
	kind                         ib.QPType
	xrcTarget                    bool
	maxRdAtomic, maxDestRdAtomic uint8
	retryCount, rnrRetry         uint8
	// timeout is the ACK timeout on the primary path, and the length of timewait.
	timeout, alternateTimeout ib.TimeCode
	peerAckDelay              ib.TimeCode
}

// QPAttr returns the attributes that take the id's RC or UC queue pair to a
// state: INIT, RTR or RTS. The active side has the last two only after the REP.
//
// The passive side readies its QP before it sends the REP. Until then RecvPSN
// is zero and the read depths are those that the peer asked for, so the caller
// must put in the values that it is going to give to [Conn.SendREP].
//
// An alternate path from the REQ comes with RTR, and RTS arms it. Once a LAP has
// offered one, RTS gives that path alone, for a queue pair that is running.
func (c *Conn) QPAttr(want ib.QPState) (ib.QPAttr, ib.QPAttrMask, error) {
	known := c.state.opening() || c.state == Established
	if !known && (want != ib.QPInit || !c.state.awaitsREP()) {
		return ib.QPAttr{}, 0, c.wrongState("give attributes for " + want.String())
	}
	if c.qp.kind != ib.RC && c.qp.kind != ib.UC {
		return ib.QPAttr{}, 0, fmt.Errorf("cm_id %v: %w: only RC and UC have QP attributes", c.id, syscall.EINVAL)
	}
	attr := ib.QPAttr{State: want}
	var mask ib.QPAttrMask
	switch want {
	case ib.QPInit:
		mask = c.initAttr(&attr)
	case ib.QPReadyToReceive:
		mask = c.receiveAttr(&attr) | c.alternateAttr(&attr)
	case ib.QPReadyToSend:
		if c.lapState != LAPUninit && c.alternate.present() {
			mask = c.alternateAttr(&attr)
		} else {
			mask = c.sendAttr(&attr)
		}
		if c.alternate.present() {
			attr.Migration, mask = ib.Rearm, mask|ib.AttrMigrationState
		}
	default:
		return ib.QPAttr{}, 0, fmt.Errorf("cm_id %v: %w: no attributes for %v; ask for INIT, RTR or RTS",
			c.id, syscall.EINVAL, want)
	}
	return attr, mask | ib.AttrState, nil
}

// initAttr follows Linux's cm_init_qp_init_attr.
func (c *Conn) initAttr(attr *ib.QPAttr) ib.QPAttrMask {
	attr.Port, attr.PKeyIndex = c.path.Port, c.path.PKeyIndex
	attr.Access = ib.AccessRemoteWrite
	if c.qp.maxDestRdAtomic > 0 {
		attr.Access = ib.AccessRemote
	}
	return ib.AttrAccess | ib.AttrPKeyIndex | ib.AttrPort
}

// receiveAttr follows Linux's cm_init_qp_rtr_attr.
func (c *Conn) receiveAttr(attr *ib.QPAttr) ib.QPAttrMask {
	const connected = ib.AttrAddress | ib.AttrPathMTU | ib.AttrDestQPN | ib.AttrRecvPSN
	attr.Address, attr.PathMTU = c.path.address(), c.path.MTU
	attr.DestQPN, attr.RecvPSN = c.qp.remoteQPN, c.qp.recvPSN
	if c.qp.kind != ib.RC {
		return connected
	}
	attr.MaxServedReads = c.qp.maxDestRdAtomic
	return connected | ib.AttrMaxServedReads | ib.AttrMinRNRTimer
}

func (c *Conn) alternateAttr(attr *ib.QPAttr) ib.QPAttrMask {
	if !c.alternate.present() {
		return 0
	}
	attr.Alternate = ib.AlternatePath{Address: c.alternate.address(), PKeyIndex: c.alternate.PKeyIndex, Timeout: c.qp.alternateTimeout}
	return ib.AttrAltPath
}

// sendAttr follows Linux's cm_init_qp_rts_attr.
func (c *Conn) sendAttr(attr *ib.QPAttr) ib.QPAttrMask {
	attr.SendPSN = c.qp.sendPSN
	if c.qp.kind != ib.RC {
		return ib.AttrSendPSN
	}
	attr.Timeout, attr.MaxReads = c.qp.timeout, c.qp.maxRdAtomic
	attr.RetryCount, attr.RNRRetry = c.qp.retryCount, c.qp.rnrRetry
	return ib.AttrSendPSN | ib.AttrTimeout | ib.AttrMaxReads | ib.AttrRetryCount | ib.AttrRNRRetry
}
