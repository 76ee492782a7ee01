package ib

// Key names a registered memory region: a 24-bit index above one byte that
// changes each time the index is reused.
type Key uint32

// Index returns the part of k that selects the region.
func (k Key) Index() uint32 { return uint32(k >> 8) }

// Access is a set of rights to memory. Reading local memory needs none.
type Access uint32

// Access rights.
const (
	AccessLocalWrite Access = 1 << iota
	AccessRemoteWrite
	AccessRemoteRead
	AccessRemoteAtomic
	// AccessBindWindow lets memory windows be bound to a region.
	AccessBindWindow
	// AccessZeroBased has work count the bytes of a window or a region from 0.
	AccessZeroBased
	// AccessOnDemand makes a region of addresses, whatever is mapped there when work uses them.
	AccessOnDemand
	// AccessFlush lets a peer flush its WRITEs until every processor sees them.
	AccessFlush Access = 1 << 8
	// AccessFlushPersistent would let it flush them to persistent memory, which no region here is.
	AccessFlushPersistent Access = 1 << 9

	// AccessRemote is every right that a peer can use.
	AccessRemote = AccessRemoteWrite | AccessRemoteRead | AccessRemoteAtomic
)

// WindowType is how a memory window is bound and unbound.
type WindowType uint8

// Window types.
const (
	// WindowType1 serves its whole protection domain, and each bind replaces the last.
	WindowType1 WindowType = iota + 1
	// WindowType2 serves the queue pair that bound it, until it is invalidated.
	WindowType2
)

// SGE is one piece of a scatter/gather list: a range of a registered region.
type SGE struct {
	Addr   uint64
	Length uint32
	Key    Key
}

// WROpcode is the operation that a send work request asks for.
type WROpcode uint32

// Work request opcodes.
const (
	WRWrite WROpcode = iota
	WRWriteImm
	WRSend
	WRSendImm
	WRRead
	WRCompareSwap
	WRFetchAdd
	WRLocalInvalidate
	WRBindWindow
	WRSendInvalidate
	// WRFlush completes once the WRITEs before it have been placed.
	WRFlush WROpcode = 14
	// WRAtomicWrite stores eight inline bytes at an aligned address, all at once.
	WRAtomicWrite WROpcode = 15
)

var wrOpcodeNames = []string{
	"RDMA_WRITE", "RDMA_WRITE_WITH_IMM", "SEND", "SEND_WITH_IMM", "RDMA_READ",
	"ATOMIC_CMP_AND_SWP", "ATOMIC_FETCH_AND_ADD", "LOCAL_INV", "BIND_MW", "SEND_WITH_INV",
	WRFlush: "FLUSH", WRAtomicWrite: "ATOMIC_WRITE",
}

func (o WROpcode) String() string { return name(wrOpcodeNames, o) }

// FlushScope says what a FLUSH covers. Its low four bits are the placement
// types, and the next two the selectivity level, as in the packet.
type FlushScope uint8

// The parts of a scope.
const (
	FlushGlobal     FlushScope = 1 << 0
	FlushPersistent FlushScope = 1 << 1
	// FlushRegion covers the whole region, and not only the range.
	FlushRegion FlushScope = 1 << 4
)

// SendFlags modify a send work request.
type SendFlags uint32

// Send flags.
const (
	// SendFence holds the request until earlier READs and atomics are done.
	SendFence SendFlags = 1 << iota
	// SendSignaled asks for a completion on success too.
	SendSignaled
	// SendSolicited wakes a receiver that is armed for solicited events only.
	SendSolicited
	// SendInline copies the payload into the queue when it is posted.
	SendInline
)

// WCStatus is the outcome of a work request.
type WCStatus uint32

// Completion statuses.
const (
	WCSuccess              WCStatus = 0
	WCLocalLengthError     WCStatus = 1
	WCLocalQPError         WCStatus = 2
	WCLocalProtectionError WCStatus = 4
	WCFlushed              WCStatus = 5
	WCBindError            WCStatus = 6
	WCBadResponse          WCStatus = 7
	WCRemoteInvalidRequest WCStatus = 9
	WCRemoteAccessError    WCStatus = 10
	WCRemoteOperationError WCStatus = 11
	WCRetryExceeded        WCStatus = 12
	WCRNRRetryExceeded     WCStatus = 13
	// WCLocalAccessError is for the receive of a WRITE with immediate data that is refused.
	WCLocalAccessError WCStatus = 8

	// Cards give these too. Here only a fault rule does.
	WCRemoteAbort     WCStatus = 16
	WCFatal           WCStatus = 19
	WCResponseTimeout WCStatus = 20
	WCGeneralError    WCStatus = 21
)

var wcStatusNames = []string{
	WCSuccess:              "SUCCESS",
	WCLocalLengthError:     "LOC_LEN_ERR",
	WCLocalQPError:         "LOC_QP_OP_ERR",
	WCLocalProtectionError: "LOC_PROT_ERR",
	WCFlushed:              "WR_FLUSH_ERR",
	WCBindError:            "MW_BIND_ERR",
	WCBadResponse:          "BAD_RESP_ERR",
	WCRemoteInvalidRequest: "REM_INV_REQ_ERR",
	WCRemoteAccessError:    "REM_ACCESS_ERR",
	WCRemoteOperationError: "REM_OP_ERR",
	WCRetryExceeded:        "RETRY_EXC_ERR",
	WCRNRRetryExceeded:     "RNR_RETRY_EXC_ERR",
	WCLocalAccessError:     "LOC_ACCESS_ERR",
	WCRemoteAbort:          "REM_ABORT_ERR",
	WCFatal:                "FATAL_ERR",
	WCResponseTimeout:      "RESP_TIMEOUT_ERR",
	WCGeneralError:         "GENERAL_ERR",
	// Those of reliable datagrams and of tag matching.
	3: "LOC_EEC_OP_ERR", 14: "LOC_RDD_VIOL_ERR", 15: "REM_INV_RD_REQ_ERR", 17: "INV_EECN_ERR", 18: "INV_EEC_STATE_ERR",
	22: "TM_ERR", 23: "TM_RNDV_INCOMPLETE",
}

func (s WCStatus) String() string { return name(wcStatusNames, s) }

// Error makes a status usable as an error that errors.Is can match.
func (s WCStatus) Error() string { return s.String() }

// WCOpcode is the kind of work that a completion reports.
type WCOpcode uint32

// Completion opcodes.
const (
	WCSend            WCOpcode = 0
	WCWrite           WCOpcode = 1
	WCRead            WCOpcode = 2
	WCCompareSwap     WCOpcode = 3
	WCFetchAdd        WCOpcode = 4
	WCBindWindow      WCOpcode = 5
	WCLocalInvalidate WCOpcode = 6
	WCFlush           WCOpcode = 8
	WCAtomicWrite     WCOpcode = 9
	WCRecv            WCOpcode = 128
	WCRecvWriteImm    WCOpcode = 129
)

var wcOpcodeNames = []string{
	WCSend: "SEND", WCWrite: "RDMA_WRITE", WCRead: "RDMA_READ", WCCompareSwap: "COMP_SWAP",
	WCFetchAdd: "FETCH_ADD", WCBindWindow: "BIND_MW", WCLocalInvalidate: "LOCAL_INV", WCAtomicWrite: "ATOMIC_WRITE",
	WCFlush: "FLUSH", WCRecv: "RECV", WCRecvWriteImm: "RECV_RDMA_WITH_IMM",
}

func (o WCOpcode) String() string { return name(wcOpcodeNames, o) }

// WCFlags say which optional parts of a completion are present.
type WCFlags uint32

// Completion flags.
const (
	WCWithGRH WCFlags = 1 << iota
	WCWithImm
	// WCWithInvalidate says that the message has invalidated a key.
	WCWithInvalidate WCFlags = 1 << 3
)

// Immediate is the four bytes that can ride with a SEND or a WRITE. They are
// in wire order everywhere.
type Immediate [4]byte
