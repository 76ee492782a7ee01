package abi

import (
	"github.com/verbena-rdma/verbena/core/cm"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/mad"
)

// Linux no longer offers programs the InfiniBand CM without RDMA-CM on top, so
// there is no ABI to follow, and these go as JSON.

// PlainOp is a call of a plain cm_id.
type PlainOp string

// The calls. Create makes an id; the rest take one.
const (
	PlainCreate  PlainOp = "create"
	PlainDestroy PlainOp = "destroy"
	// PlainNext takes the id's oldest event, or fails with EAGAIN.
	PlainNext      PlainOp = "next"
	PlainListen    PlainOp = "listen"
	PlainQPAttr    PlainOp = "qp_attr"
	PlainEstablish PlainOp = "establish"
	PlainMigrate   PlainOp = "migrate"

	PlainREQ     PlainOp = "req"
	PlainMRA     PlainOp = "mra"
	PlainREJ     PlainOp = "rej"
	PlainREP     PlainOp = "rep"
	PlainRTU     PlainOp = "rtu"
	PlainDREQ    PlainOp = "dreq"
	PlainDREP    PlainOp = "drep"
	PlainSIDRREQ PlainOp = "sidr_req"
	PlainSIDRREP PlainOp = "sidr_rep"
	PlainLAP     PlainOp = "lap"
	PlainAPR     PlainOp = "apr"
)

// PlainCall is a call and whichever arguments it takes.
type PlainCall struct {
	Op PlainOp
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

// PlainResult answers a PlainCall.
type PlainResult struct {
	// ID is the new id, after Create or with a request's event.
	ID      Handle        `json:",omitzero"`
	Service mad.ServiceID `json:",omitzero"`
	Attr    ib.QPAttr     `json:",omitzero"`
	Mask    ib.QPAttrMask `json:",omitzero"`
	Event   PlainEvent    `json:",omitzero"`
}

// PlainEvent is something that has happened to a plain cm_id.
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
