package tid

// Counter names something that TID RDMA counts.
type Counter uint8

// Counters. Both ends count a segment: its sink when it is whole, and its source
// when it has been acknowledged or, for a READ, first asked for.
const (
	ReadSegments Counter = iota
	WriteSegments
	Waits
	Resyncs
	NAKsSent
	NAKsReceived
	Reaped
	Negotiations
	Refusals
	DropKDETH
	DropJKey
	DropGeneration
	DropSequence
	DropTID
	DropUnexpected
	// Counters is how many there are.
	Counters
)

var counterNames = [Counters]string{
	ReadSegments:   "tid_read_segments",
	WriteSegments:  "tid_write_segments",
	Waits:          "tid_waits",
	Resyncs:        "tid_resyncs",
	NAKsSent:       "tid_tx_naks",
	NAKsReceived:   "tid_rx_naks",
	Reaped:         "tid_reaped",
	Negotiations:   "opfn_agreed",
	Refusals:       "opfn_refused",
	DropKDETH:      "drops/tid_kdeth",
	DropJKey:       "drops/tid_jkey",
	DropGeneration: "drops/tid_generation",
	DropSequence:   "drops/tid_sequence",
	DropTID:        "drops/tid_entry",
	DropUnexpected: "drops/tid_unexpected",
}

func (c Counter) String() string { return counterNames[c] }
