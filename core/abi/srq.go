package abi

// SRQMask says which fields of a [ModifySRQ] are meant.
type SRQMask uint32

// Attributes of a shared receive queue.
const (
	SRQSize SRQMask = 1 << iota
	SRQLimit
)

// SRQAttr is the size of a shared receive queue, and its limit.
type SRQAttr struct{ WRs, SGEs, Limit uint32 }

// The commands for shared receive queues.
type (
	// CreateSRQ makes one.
	CreateSRQ struct {
		UserHandle uint64
		PD         Handle
		Attr       SRQAttr
	}
	// CreateTypedSRQ makes one too. Type 0 is the plain kind, and the others
	// are for XRC and tag matching.
	CreateTypedSRQ struct {
		UserHandle uint64
		Type       uint32
		PD         Handle
		Attr       SRQAttr
		_          [3]uint32
	}
	// ModifySRQ sets the limit, or resizes the queue and answers with the new
	// ring's [RingPlace].
	ModifySRQ struct {
		SRQ        Handle
		Mask       SRQMask
		WRs, Limit uint32
	}
	// QuerySRQ asks for a [SRQResponse].
	QuerySRQ struct {
		SRQ Handle
		_   uint32
	}
	// DestroySRQ destroys one.
	DestroySRQ struct {
		SRQ Handle
		_   uint32
	}
)

func (*CreateSRQ) form() form      { return form{word: "create_srq", code: 32, responseLen: 40} }
func (*CreateTypedSRQ) form() form { return form{word: "create_typed_srq", code: 39, responseLen: 40} }
func (*QuerySRQ) form() form       { return form{word: "query_srq", code: 34, responseLen: 16} }
func (*DestroySRQ) form() form     { return form{word: "destroy_srq", code: 35, responseLen: 4} }
func (*ModifySRQ) form() form {
	return form{word: "modify_srq", code: 33, responseLen: 16, pointerAt: 16, providersPointer: true}
}

// CreateSRQResponse answers both commands that make a shared receive queue.
type CreateSRQResponse struct {
	SRQ       Handle
	WRs, SGEs uint32
	_         uint32
	Ring      RingPlace
	_         [2]uint32 // Its number, which only XRC uses.
}

// SRQResponse answers QuerySRQ.
type SRQResponse struct {
	Attr SRQAttr
	_    uint32
}

func (*CreateSRQResponse) response() {}
func (*SRQResponse) response()       {}
func (*RingPlace) response()         {}
