package msg

import (
	"net/netip"

	"github.com/verbena-rdma/verbena/actors/internal/node"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/cm"
	"github.com/verbena-rdma/verbena/core/ib"
)

// ListResources asks the root, and then each actor that it names, what programs
// hold on a device.
type ListResources struct {
	Device abi.DeviceIndex
	// QueryQPs asks for each queue pair's attributes, which only its driver has.
	QueryQPs bool
	Reply    node.Reply[Resources]
}

// Resources answers ListResources.
type Resources struct {
	Rows []Resource
	Next []node.Ref
}

// ListHoldings asks the root, and then each actor that it names, what programs can wait on.
type ListHoldings struct{ Reply node.Reply[Holdings] }

// Holdings answers ListHoldings.
type Holdings struct {
	abi.Holdings
	Next []node.Ref
}

// ResourceKind is a kind of object that `rdma resource` lists, by its name there.
type ResourceKind string

// Kinds of resource.
const (
	ResourcePD      ResourceKind = "pd"
	ResourceCQ      ResourceKind = "cq"
	ResourceQP      ResourceKind = "qp"
	ResourceCMID    ResourceKind = "cm_id"
	ResourceMR      ResourceKind = "mr"
	ResourceContext ResourceKind = "ctx"
	ResourceSRQ     ResourceKind = "srq"
)

// ResourceNumber tells a device's objects of one kind apart. A queue pair's is its QPN.
type ResourceNumber uint32

// Resource is one object. Each kind has only some of the fields.
type Resource struct {
	Kind                ResourceKind
	Number, PD, Context ResourceNumber
	PID                 int
	// Port is zero for an object that is on none.
	Port ib.PortNum
	// Users counts the objects that were made from this one.
	Users int
	// Size is a completion queue's entries, or a region's bytes.
	Size       uint64
	LKey, RKey ib.Key
	// QPs are those that take from a shared receive queue, or the one of a cm_id.
	QPs    []ib.QPN
	QPType ib.QPType
	Attr   *ib.QPAttr
	ID     *CMIDResource
}

// CMIDResource is the rest of an RDMA-CM id.
type CMIDResource struct {
	State        RDMACMState
	Space        cm.PortSpace
	Source, Dest netip.AddrPort
}

// RDMACMState has the values of Linux's enum rdma_cm_state.
type RDMACMState uint8

// The states that an id with a device can be seen in.
const (
	RDMACMAddrQuery     RDMACMState = 1
	RDMACMAddrResolved  RDMACMState = 2
	RDMACMRouteResolved RDMACMState = 4
	RDMACMConnect       RDMACMState = 5
	RDMACMDisconnect    RDMACMState = 6
	RDMACMAddrBound     RDMACMState = 7
	RDMACMListen        RDMACMState = 8
)
