package abi

import (
	"github.com/verbena-rdma/verbena/core/cm"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/mad"
)

// Linux no longer offers programs the InfiniBand CM without RDMA-CM on top, so
// there is no ABI to follow, and these go as JSON.

// IBCMOp is a call of a bare cm_id.
type IBCMOp string

// The calls. Create makes an id; the rest take one.
const (
	IBCMCreate  IBCMOp = "create"
	IBCMDestroy IBCMOp = "destroy"
	// IBCMNext takes the id's oldest event, or fails with EAGAIN.
	IBCMNext      IBCMOp = "next"
	IBCMListen    IBCMOp = "listen"
	IBCMQPAttr    IBCMOp = "qp_attr"
	IBCMEstablish IBCMOp = "establish"
	IBCMMigrate   IBCMOp = "migrate"

	IBCMREQ     IBCMOp = "req"
	IBCMMRA     IBCMOp = "mra"
	IBCMREJ     IBCMOp = "rej"
	IBCMREP     IBCMOp = "rep"
	IBCMRTU     IBCMOp = "rtu"
	IBCMDREQ    IBCMOp = "dreq"
	IBCMDREP    IBCMOp = "drep"
	IBCMSIDRREQ IBCMOp = "sidr_req"
	IBCMSIDRREP IBCMOp = "sidr_rep"
	IBCMLAP     IBCMOp = "lap"
	IBCMAPR     IBCMOp = "apr"
)

// IBCMCall is a call and whichever arguments it takes.
type IBCMCall struct {
	Op IBCMOp
	ID Handle

	Service mad.ServiceID    `json:",omitzero"`
	State   ib.QPState       `json:",omitzero"`
	Private []byte           `json:",omitzero"`
	Path    cm.Path          `json:",omitzero"`
	REQ     cm.REQParams     `json:",omitzero"`
	MRA     cm.MRAParams     `json:",omitzero"`
	REJ     cm.REJParams     `json:",omitzero"`
	REP     cm.REPParams     `json:",omitzero"`
	SIDRREQ cm.SIDRREQParams `json:",omitzero"`
	SIDRREP cm.SIDRREPParams `json:",omitzero"`
	APR     cm.APRParams     `json:",omitzero"`
}

// IBCMResult answers a IBCMCall.
type IBCMResult struct {
	// ID is the new id, after Create or with a request's event.
	ID      Handle        `json:",omitzero"`
	Service mad.ServiceID `json:",omitzero"`
	Attr    ib.QPAttr     `json:",omitzero"`
	Mask    ib.QPAttrMask `json:",omitzero"`
	Event   PlainEvent    `json:",omitzero"`
}

// PlainEvent is something that has happened to a bare cm_id.
type PlainEvent struct {
	Type cm.Event
	// PrivateData is the whole area of the message that was received, if one was.
	PrivateData []byte
	// Peer is set by a REQ or a REP, and its read depths say what the peer asks
	// of this end. A SIDR_REP sets its QPN.
	Peer cm.QPParams
	// Path is that of a REQ or SIDR_REQ, as seen from this end.
	Path cm.Path
	// Reason is set by a REJ, Status and QKey by a SIDR_REP, and APRStatus by an APR.
	Reason    mad.RejectReason
	Status    mad.SIDRStatus
	QKey      ib.QKey
	APRStatus mad.APRStatus
}
