package abi

import "github.com/verbena-rdma/verbena/core/ib"

// The uverbs commands for memory windows and multicast, and the later forms of
// those for queues.
type (
	// AllocMW makes a memory window.
	AllocMW struct {
		PD   Handle
		Type ib.WindowType
		_    [3]byte
	}
	// DeallocMW destroys one.
	DeallocMW struct{ MW Handle }
	// AttachMulticast has a datagram queue pair receive what is sent to a group.
	AttachMulticast struct {
		Group ib.GID
		QP    Handle
		LID   ib.LID
		_     uint16
	}
	// DetachMulticast undoes that.
	DetachMulticast AttachMulticast
	// ResizeCQ moves a completion queue to a new ring.
	ResizeCQ struct {
		CQ      Handle
		Entries uint32
	}
	// CreateCQEx is CreateCQ with flags.
	CreateCQEx struct {
		UserHandle      uint64
		Entries, Vector uint32
		ChannelFD       int32
		CompMask, Flags uint32
		_               uint32
	}
	// CreateQPEx is CreateQP with flags.
	CreateQPEx struct {
		Base            CreateQP
		CompMask, Flags uint32
		_               [2]uint32 // Meant only with a bit of those two.
	}
)

func (*AllocMW) form() form         { return form{word: "alloc_mw", code: 14, responseLen: 8} }
func (*DeallocMW) form() form       { return form{word: "dealloc_mw", code: 16} }
func (*AttachMulticast) form() form { return form{word: "attach_multicast", code: 30} }
func (*DetachMulticast) form() form { return form{word: "detach_multicast", code: 31} }
func (*ResizeCQ) form() form        { return form{word: "resize_cq", code: 19, responseLen: 24} }
func (*CreateCQEx) form() form {
	return form{word: "create_cq", code: extended | 18, responseLen: 32, providerLen: 16}
}
func (*CreateQPEx) form() form {
	return form{word: "create_qp", code: extended | 24, responseLen: 72, providerLen: 32}
}

// The responses to them.
type (
	// MWResponse answers AllocMW.
	MWResponse struct {
		MW  Handle
		Key ib.Key
	}
	// ResizeCQResponse answers ResizeCQ.
	ResizeCQResponse struct {
		Entries, _ uint32
		Ring       RingPlace
	}
	// CQExResponse answers CreateCQEx. Length counts what comes before Ring.
	CQExResponse struct {
		CQ                 Handle
		Entries, _, Length uint32
		Ring               RingPlace
	}
	// CreateQPExResponse answers CreateQPEx, likewise.
	CreateQPExResponse struct {
		QP                 Handle
		QPN                ib.QPN
		Cap                ib.QPCap
		_, _, Length       uint32
		RecvRing, SendRing RingPlace
	}
)

// Extended returns r as the answer to CreateCQEx.
func (r *CQResponse) Extended() *CQExResponse {
	return &CQExResponse{CQ: r.CQ, Entries: r.Entries, Length: 16, Ring: r.Ring}
}

// Extended returns r as the answer to CreateQPEx.
func (r *CreateQPResponse) Extended() *CreateQPExResponse {
	return &CreateQPExResponse{QP: r.QP, QPN: r.QPN, Cap: r.Cap, Length: 40, RecvRing: r.RecvRing, SendRing: r.SendRing}
}

func (*MWResponse) response()         {}
func (*ResizeCQResponse) response()   {}
func (*CQExResponse) response()       {}
func (*CreateQPExResponse) response() {}
