package mux

// Counter names something that a Mux counts.
type Counter uint8

// Counters. The zero value is none.
const (
	// Rewrites counts the MADs whose comm id or TID was changed.
	Rewrites Counter = iota + 1
	// AnsweredDREQs counts the DREQs with no mapping that got a DREP.
	AnsweredDREQs
	// Abandoned counts the mappings whose handshake was never finished.
	Abandoned
	// Evictions counts the mappings that made room before their clean-up delay was over.
	Evictions
	// UntrackedREQs counts the REQs that were delivered with the request table full.
	UntrackedREQs

	DropNoFunction
	DropFunctionDown
	DropNoMapping
	DropWrongFunction
	DropWrongPeer
	DropPKey
	DropForeignSource
	DropMappingCap
	DropQueueCap
	DropTID
	DropClass

	// Counters is one more than the last.
	Counters
)

var counterNames = [Counters]string{
	Rewrites: "mux_rewrites", AnsweredDREQs: "mux_answered_dreqs", Abandoned: "mux_abandoned",
	Evictions: "mux_evictions", UntrackedREQs: "mux_untracked_reqs",
	DropNoFunction: "drops/mux_no_function", DropFunctionDown: "drops/mux_function_down",
	DropNoMapping: "drops/mux_no_mapping", DropWrongFunction: "drops/mux_wrong_function",
	DropWrongPeer: "drops/mux_wrong_peer", DropPKey: "drops/mux_pkey", DropForeignSource: "drops/mux_foreign_source",
	DropMappingCap: "drops/mux_mapping_cap", DropQueueCap: "drops/mux_queue_cap",
	DropTID: "drops/mux_tid", DropClass: "drops/mux_class",
}

func (c Counter) String() string { return counterNames[c] }

// passed is the cause of a drop that did not happen.
const passed Counter = 0
