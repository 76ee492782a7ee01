package ib

import (
	"math/bits"
	"strings"
)

// QPType is a queue pair's transport service.
type QPType uint8

// Queue pair types: reliable connected, unreliable connected and datagram.
const (
	RC QPType = iota + 2
	UC
	UD
)

var qpTypeNames = []string{RC: "RC", UC: "UC", UD: "UD"}

func (t QPType) String() string { return name(qpTypeNames, t) }

// QPState is a step in a queue pair's life.
type QPState uint8

// Queue pair states.
const (
	QPReset QPState = iota
	QPInit
	QPReadyToReceive
	QPReadyToSend
	QPSendDrain
	QPSendError
	QPError
)

var qpStateNames = []string{"RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"}

func (s QPState) String() string { return name(qpStateNames, s) }

// QPCap is the size of a queue pair's queues and work requests.
type QPCap struct {
	SendWRs, RecvWRs   uint32 // max_send_wr, max_recv_wr
	SendSGEs, RecvSGEs uint32 // max_send_sge, max_recv_sge
	InlineBytes        uint32 // max_inline_data
}

// QPAttrMask says which fields of a [QPAttr] are meant.
type QPAttrMask uint32

// Queue pair attributes.
const (
	AttrState QPAttrMask = 1 << iota
	AttrCurrentState
	AttrNotifyDrained
	AttrAccess
	AttrPKeyIndex
	AttrPort
	AttrQKey
	AttrAddress
	AttrPathMTU
	AttrTimeout
	AttrRetryCount
	AttrRNRRetry
	AttrRecvPSN
	AttrMaxReads
	AttrAltPath
	AttrMinRNRTimer
	AttrSendPSN
	AttrMaxServedReads
	AttrMigrationState
	AttrCap
	AttrDestQPN
)

var attrNames = []string{
	"STATE", "CUR_STATE", "EN_SQD_ASYNC_NOTIFY", "ACCESS_FLAGS", "PKEY_INDEX", "PORT", "QKEY", "AV",
	"PATH_MTU", "TIMEOUT", "RETRY_CNT", "RNR_RETRY", "RQ_PSN", "MAX_QP_RD_ATOMIC", "ALT_PATH",
	"MIN_RNR_TIMER", "SQ_PSN", "MAX_DEST_RD_ATOMIC", "PATH_MIG_STATE", "CAP", "DEST_QPN",
}

// String lists the attributes by their names in verbs.
func (m QPAttrMask) String() string {
	var names []string
	for ; m != 0; m &= m - 1 {
		names = append(names, name(attrNames, uint8(bits.TrailingZeros32(uint32(m)))))
	}
	return strings.Join(names, "|")
}

// RetryForever is the RNR retry count that never runs out.
const RetryForever = 7

// QPAttr holds the settings of a queue pair that can change after it is made.
type QPAttr struct {
	Address Address // ah_attr
	Access  Access  // qp_access_flags
	QKey    QKey
	DestQPN QPN
	SendPSN PSN // sq_psn
	RecvPSN PSN // rq_psn

	PKeyIndex    uint16
	State        QPState
	CurrentState QPState
	Port         PortNum
	PathMTU      MTU

	// Timeout is the wait for an acknowledgement. Zero waits for ever.
	Timeout     TimeCode
	RetryCount  uint8 // retry_cnt
	RNRRetry    uint8
	MinRNRTimer RNRTimer
	// MaxReads (max_rd_atomic) bounds the READs and atomics that this end has
	// outstanding, and MaxServedReads (max_dest_rd_atomic) those of its peer.
	MaxReads       uint8
	MaxServedReads uint8
	NotifyDrained  bool // en_sqd_async_notify
	// Draining says, in answer to a query in SQD, that sends are still under way.
	Draining bool

	// Only InfiniBand ports have alternate paths.
	Alternate AlternatePath
	Migration MigrationState // path_mig_state
}
