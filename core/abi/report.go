package abi

import (
	"fmt"

	"github.com/verbena-rdma/verbena/core/ib"
)

// OpGoodbye ends a connection whose objects are meant to go with it, so that
// they are not reported as leaks. It has no answer.
const OpGoodbye Op = 1 << 8

// Report says what went wrong in a stack, on purpose or not. Its JSON form is
// promised to users.
type Report struct {
	// Seed makes another run leave the same things to chance.
	Seed      uint64  `json:"seed"`
	TimeScale float64 `json:"time_scale"`
	// Rules are in the order in which they were added.
	Rules []RuleReport `json:"rules"`
	// Errors and Leaks hold the first 1024 each, and Omitted counts the rest.
	Errors  []WorkError `json:"errors"`
	Leaks   []Leak      `json:"leaks"`
	Omitted uint64      `json:"omitted,omitempty"`
	Traffic Traffic     `json:"traffic"`
	// Failures has the latest 64 of each kind, oldest first, and Timeline its last 100 entries.
	Failures []Trouble `json:"failures"`
	Timeline []Event   `json:"timeline"`
	// Findings and Warnings are the sanitizer's, and nil without it.
	Findings []Misuse `json:"findings,omitzero"`
	Warnings []Misuse `json:"warnings,omitzero"`
}

// RuleReport is one line of `verbena fault ls`.
type RuleReport struct {
	Name string `json:"name"`
	// Rule is its text, less the name.
	Rule string `json:"rule"`
	// Matched counts what the rule was about, for as long as it could fire.
	Matched uint64 `json:"matched"`
	Fired   uint64 `json:"fired"`
	// FiredAt has the match numbers of the first 256 firings.
	FiredAt []uint64 `json:"fired_at,omitempty"`
	// Missed counts the firings whose action found nothing to act on.
	Missed   uint64 `json:"missed,omitempty"`
	Optional bool   `json:"optional,omitempty"`
	Removed  bool   `json:"removed,omitempty"`
}

// Unfired returns an error if the rule has had no effect, and must have.
func (r *RuleReport) Unfired() error {
	switch {
	case r.Fired > r.Missed || r.Optional || r.Removed:
		return nil
	case r.Fired > 0:
		return fmt.Errorf("rule %s (%s) never fired with effect: its target was not there", r.Name, r.Rule)
	}
	return fmt.Errorf("rule %s (%s) never fired, after %d matches; correct it, or add optional=true", r.Name, r.Rule, r.Matched)
}

// WorkError is the failure of a queue pair. Flushed work is not listed.
type WorkError struct {
	Device string `json:"device"`
	QP     ib.QPN `json:"qp"`
	// Status, such as "RETRY_EXC_ERR", and WorkID are those of the completion.
	// Status is empty if only an event told the program.
	Status string `json:"status,omitempty"`
	WorkID uint64 `json:"wr_id"`
	// Cause is for people, and has no fixed form.
	Cause string `json:"cause"`
}

// Leak is what a program left for the stack to destroy.
type Leak struct {
	PID     int    `json:"pid"`
	Program string `json:"program"`
	// Device is empty for RDMA-CM's ids.
	Device string `json:"device,omitempty"`
	// Objects counts them by kind, such as "qp" or "mr".
	Objects map[string]int `json:"objects"`
}

// Traffic counts the packets of queue pairs, and their payload, on all ports.
type Traffic struct {
	TxPackets uint64 `json:"tx_packets"`
	TxBytes   uint64 `json:"tx_bytes"`
	// RxPackets counts only those that reached a queue pair.
	RxPackets uint64 `json:"rx_packets"`
	RxBytes   uint64 `json:"rx_bytes"`
}
