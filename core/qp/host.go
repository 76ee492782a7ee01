package qp

import (
	"time"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/packet"
	"github.com/verbena-rdma/verbena/core/queue"
)

// Side tells a queue pair's two work queues apart.
type Side uint8

// The two sides.
const (
	SendSide Side = iota
	RecvSide
)

// Region is a registered range of addresses and the rights to it.
type Region struct {
	Start, Length uint64
	Access        ib.Access
}

// Host is a queue pair's way to the world. No method may call back into it.
type Host interface {
	// Region returns what key names in the queue pair's protection domain.
	Region(key ib.Key) (Region, bool)
	// Load returns the bytes of spans, valid until the next Load. The spans
	// here and below are not empty, and have been checked against Region.
	Load(spans []ib.SGE) ([]byte, error)
	// Gather is Load for the payload of the burst that Next is making. On RC
	// the host may fill in the bytes later, and [QP.Retract] if it cannot.
	Gather(spans []ib.SGE) ([]byte, error)
	// Store spreads data over spans, now or, see [QP.MayStoreLate], later.
	Store(spans []ib.SGE, data []byte) error
	// Exchange replaces the eight bytes that Load just found at span. Doing it
	// twice would be wrong, so it takes effect when Progress is next saved.
	Exchange(span ib.SGE, old, updated uint64)
	// Route returns what an address handle stands for.
	Route(handle queue.AddressHandle) (packet.Route, bool)

	// Complete queues c, to appear when Progress is next saved. It reports
	// false if the completion queue is full.
	Complete(side Side, c *queue.Completion, solicited bool) bool
	// Raise reports an event, likewise.
	Raise(event ib.AsyncEvent)
	// Failed says why the queue pair is going to the error state.
	Failed(cause error)
	// Count adds n to a counter.
	Count(counter Counter, n int)
}

// Tuning fits the transport to a link.
type Tuning struct {
	// PSNSpace is the width of sequence numbers.
	PSNSpace ib.PSNSpace
	// Window bounds the packets that a queue pair has unacknowledged.
	Window int
	// MinWindow is as far as loss shrinks the window. Zero keeps it fixed.
	MinWindow int
	// GapWindow is as far as it shrinks for a loss that later packets reveal. An
	// overrun buffer soon loses whole windows, and a noisy link does not.
	GapWindow int
	// AckInterval bounds the packets in a row that ask for no acknowledgement.
	AckInterval int
	// BurstBytes bounds the payload of one burst. It is at least one MTU.
	BurstBytes int
	// MinTimeout is a floor under the wait for an acknowledgement, so that a
	// descheduled peer is not taken for a dead one.
	MinTimeout time.Duration
	// ProbeAfter is how long packets may go unacknowledged before they are sent
	// again without spending a retry. The wait doubles with each probe, and
	// starts afresh on progress. It hides a loss that no NAK reveals behind a
	// short stall, where the queue pair's own timeout may be seconds; that
	// timeout runs on regardless. Zero, or a timeout of 0, means no probes.
	ProbeAfter time.Duration
	// MinProbeAfter, if not zero, lets that wait fall as far as this while the
	// peer answers quickly and loss has the window narrowed.
	MinProbeAfter time.Duration
	// PromptRetry ends the wait after an RNR NAK as soon as a receive is
	// posted: the responder says so with a credit, as end-to-end flow control
	// does. It suits a link on which both ends share the processors, where a
	// receiver falls behind only because it was descheduled.
	PromptRetry bool
}

// Profile is what the queue pairs of one device share. It holds scratch
// space, so they must all run on one goroutine.
type Profile struct {
	Tuning
	Device *ib.DeviceAttr
	// TimeScale multiplies timeouts and RNR waits, down to a floor. Zero means 1.
	TimeScale float64

	spans      []ib.SGE
	datagram   []byte
	completion queue.Completion
}

// Counter names something that the transport counts.
type Counter uint8

// Counters. Each drop has its own.
const (
	DropOpcode Counter = iota
	DropState
	DropStranger
	DropPKey
	DropQKey
	DropOutOfSequence
	DropStaleResponse
	DropForgottenRequest
	DropNoReceive
	DropTooLong
	DropRefused
	Duplicates
	Retries
	Timeouts
	SequenceNAKsSent
	SequenceNAKsReceived
	RNRNAKsSent
	RNRNAKsReceived
	ErrorCompletions
	Probes
	// Counters is how many there are.
	Counters
)

var counterNames = [Counters]string{
	DropOpcode:           "drops/opcode",
	DropState:            "drops/qp_state",
	DropStranger:         "drops/not_the_peer",
	DropPKey:             "drops/pkey",
	DropQKey:             "drops/qkey",
	DropOutOfSequence:    "drops/out_of_sequence",
	DropStaleResponse:    "drops/stale_response",
	DropForgottenRequest: "drops/forgotten_request",
	DropNoReceive:        "drops/no_receive",
	DropTooLong:          "drops/too_long",
	DropRefused:          "drops/refused",
	Duplicates:           "duplicate_requests",
	Retries:              "retries",
	Timeouts:             "ack_timeouts",
	SequenceNAKsSent:     "tx_sequence_naks",
	SequenceNAKsReceived: "rx_sequence_naks",
	RNRNAKsSent:          "tx_rnr_naks",
	RNRNAKsReceived:      "rx_rnr_naks",
	ErrorCompletions:     "error_completions",
	Probes:               "probes",
}

func (c Counter) String() string { return counterNames[c] }
