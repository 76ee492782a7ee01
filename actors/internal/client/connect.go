package client

import (
	"syscall"

	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/cm"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/mad"
)

// This file has the commands that act on an id's cm_id.

var errNoConnection = msg.Errorf(syscall.EINVAL, "the id has no connection")

// tell makes a call of the id's cm_id whose result does not matter.
func (id *rdmaID) tell(op msg.ConnOp) { id.client.tell(id.device, id.conn, op) }

// relay is ask for a call of an existing cm_id that has only an outcome.
func (id *rdmaID) relay(op msg.ConnOp, r *request) error {
	if id.conn == 0 {
		return errNoConnection
	}
	id.offered = nil
	r.ask(id.device, id.conn, op, func(msg.ConnResult) { r.ok(nil) })
	return nil
}

func (id *rdmaID) qpParams(p *abi.ConnParam, ece abi.ECE) cm.QPParams {
	return cm.QPParams{
		QPN: p.QPN & ib.MulticastQPN, StartingPSN: id.psn, ResponderResources: p.ResponderResources, InitiatorDepth: p.InitiatorDepth,
		RetryCount: p.RetryCount, RNRRetryCount: p.RNRRetryCount, FlowControl: p.FlowControl, SRQ: p.SRQ,
		ECE: cm.ECE{VendorID: mad.VendorID(ece.Vendor), Options: ece.Options},
	}
}

func (id *rdmaID) connect(cmd *abi.Connect, r *request) error {
	if !cmd.Param.Valid {
		return msg.Errorf(syscall.EINVAL, "the parameters are not marked valid")
	}
	if id.state != routeResolved {
		return id.wrongState()
	}
	private, err := cm.AppendIPHeader(nil, id.source, id.dest)
	if err != nil {
		return err
	}
	private = append(private, cmd.Param.Private.Bytes()...)
	service := id.space.ServiceID(id.dest.Port())

	var op msg.ConnOp = &msg.SendREQ{REQParams: cm.REQParams{
		ServiceID: service, QPType: id.qpType, QP: id.qpParams(&cmd.Param, cmd.ECE), Path: id.path, PrivateData: private,
		RemoteResponseTimeout: cm.DefaultResponseTimeout, LocalResponseTimeout: cm.DefaultResponseTimeout,
		MaxCMRetries: cm.DefaultMaxCMRetries,
	}}
	if id.qpType == ib.UD {
		op = &msg.SendSIDRREQ{SIDRREQParams: cm.SIDRREQParams{
			ServiceID: service, Path: id.path, PrivateData: private, Timeout: cm.DefaultSIDRTimeout, MaxCMRetries: cm.DefaultMaxCMRetries,
		}}
	}
	r.ask(id.device, id.conn, op, func(result msg.ConnResult) {
		id.adopt(result.ID)
		id.qpn = cmd.Param.QPN
		r.ok(nil)
	})
	return nil
}

func (id *rdmaID) adopt(conn mad.CommID) {
	id.state, id.conn = connecting, conn
	id.client.conns[connKey{id.device, conn}] = id
}

// accept follows Linux's rdma_accept, which rejects the request if it fails.
func (id *rdmaID) accept(cmd *abi.Accept, r *request) error {
	if id.state != connecting {
		return id.wrongState()
	}
	qp, private := id.qpParams(&cmd.Param, cmd.ECE), cmd.Param.Private.Bytes()
	var op msg.ConnOp = &msg.SendREP{REPParams: cm.REPParams{QP: qp, PrivateData: private}}
	if id.qpType == ib.UD {
		op = &msg.SendSIDRREP{SIDRREPParams: cm.SIDRREPParams{QPN: qp.QPN, QKey: id.qkey, ECE: qp.ECE, PrivateData: private}}
	} else if !cmd.Param.Valid {
		op = &msg.SendRTU{}
	}
	if id.conn == 0 {
		return errNoConnection
	}
	id.offered = nil
	r.askOr(id.device, id.conn, op, func(msg.ConnResult) {
		if cmd.Param.Valid {
			id.userHandle, id.qpn = cmd.UserHandle, qp.QPN
		}
		r.ok(nil)
	}, func() { id.tell(id.rejection(mad.RejectConsumer, nil)) })
	return nil
}

func (id *rdmaID) reject(cmd *abi.Reject, r *request) error {
	reason, private := mad.RejectReason(cmd.Reason), cmd.Data[:cmd.Len]
	switch {
	case reason == 0:
		reason = mad.RejectConsumer
	case reason != mad.RejectConsumer && reason != mad.RejectVendorOption:
		return msg.Errorf(syscall.EINVAL, "a program cannot reject with reason %d", cmd.Reason)
	}
	return id.relay(id.rejection(reason, private), r)
}

func (id *rdmaID) rejection(reason mad.RejectReason, private []byte) msg.ConnOp {
	if id.qpType == ib.UD {
		return &msg.SendSIDRREP{SIDRREPParams: cm.SIDRREPParams{Status: mad.SIDRReject, PrivateData: private}}
	}
	return &msg.SendREJ{REJParams: cm.REJParams{Reason: reason, PrivateData: private}}
}

// disconnect follows Linux's rdma_disconnect.
func (id *rdmaID) disconnect(r *request) error {
	// A listener on one device has a cm_id there, with nothing to end.
	if id.state == listening && id.device != nil {
		r.ok(nil)
		return nil
	}
	return id.relay(&msg.Disconnect{}, r)
}

func (id *rdmaID) notify(cmd *abi.Notify, r *request) error {
	if cmd.Event != ib.EventCommEstablished {
		return msg.Errorf(syscall.EINVAL, "event %v", cmd.Event)
	}
	return id.relay(&msg.Establish{}, r)
}

// noteState keeps the cm_id's state for as long as the program needs it to ready its queue pair.
func (id *rdmaID) noteState(conn *cm.Conn) {
	id.offered = nil
	if conn != nil && (conn.State() == cm.REQRcvd || conn.State() == cm.REPRcvd) {
		id.offered = conn
	}
}

func (id *rdmaID) initQPAttr(cmd *abi.InitQPAttr, r *request) error {
	want := ib.QPState(cmd.State)
	switch {
	case cmd.State > uint32(ib.QPError):
		return msg.Errorf(syscall.EINVAL, "no QP state %d", cmd.State)
	case id.device == nil:
		return msg.Errorf(syscall.EINVAL, "the id has no device yet")
	case id.state == listening && id.qpType != ib.UD:
		return id.wrongState()
	}
	if response := id.knownQPAttr(want); response != nil {
		r.ok(response)
	} else {
		r.ask(id.device, id.conn, &msg.GetQPAttr{State: want}, func(result msg.ConnResult) { r.ok(id.qpAttr(want, result.Attr, result.Mask)) })
	}
	return nil
}

// knownQPAttr returns nil if only the cm_id can say.
func (id *rdmaID) knownQPAttr(want ib.QPState) *abi.QPAttrResponse {
	const basics = ib.AttrState | ib.AttrPKeyIndex | ib.AttrPort
	switch {
	case id.device == nil:
	case id.qpType == ib.UD:
		return id.qpAttr(want, ib.QPAttr{Port: id.path.Port, QKey: id.qkey}, basics|ib.AttrQKey)
	case id.conn == 0:
		return id.qpAttr(want, ib.QPAttr{Port: id.path.Port}, basics|ib.AttrAccess)
	case id.offered != nil:
		if attr, mask, err := id.offered.QPAttr(want); err == nil {
			return id.qpAttr(want, attr, mask)
		}
	}
	return nil
}

// qpAttr adds what is RDMA-CM's to choose, as Linux's rdma_init_qp_attr does.
func (id *rdmaID) qpAttr(want ib.QPState, attr ib.QPAttr, mask ib.QPAttrMask) *abi.QPAttrResponse {
	attr.State = want
	if want == ib.QPReadyToReceive {
		attr.RecvPSN = id.psn
	}
	if mask&ib.AttrTimeout != 0 && id.hasAckTimeout {
		attr.Timeout = id.ackTimeout
	}
	return abi.QPAttrResponseOf(&attr, mask)
}
