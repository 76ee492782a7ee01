package explore

import (
	"time"

	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/fault"
)

// TrialID numbers a search's trials from 1.
type TrialID uint64

// Trial is one run of the program.
type Trial struct {
	ID TrialID
	// Rules are the faults, and then the rules that record moments. Each has a name.
	Rules []fault.Rule
	// Timeout ends the run. Patience ends it sooner, once nothing has happened for that long.
	Timeout, Patience time.Duration
	// Exploratory is set unless the trial learns the program or follows up a finding.
	Exploratory bool
}

// Outcome is what came of a trial.
type Outcome struct {
	Ending Ending
	// Status is the command's exit status, as a shell gives it.
	Status int
	// Crashes are in the order in which they happened.
	Crashes []Crash
	// Waiting has the processes that were left, unless the command exited.
	Waiting []Process
	// Report leaves out the leaks of processes that did not end well.
	Report   abi.Report
	Timeline []abi.Event
	// Output and ServerOutput are the last of what was printed.
	Output, ServerOutput string
	// LongestQuiet is the longest time in which nothing happened.
	Duration, LongestQuiet time.Duration
}

// Ending says why a run is over.
type Ending uint8

// The endings.
const (
	Exited Ending = iota
	// Stalled says that nothing was happening, and that no timer was about to change that.
	Stalled
	// TimedOut says that the program was still at work, or asleep for a set time.
	TimedOut
)

// Crash is the death of a process. Its JSON form is promised to users.
type Crash struct {
	Program string `json:"program"`
	PID     int    `json:"pid"`
	Signal  Signal `json:"signal,omitempty"`
	// Cause names the signal, or is the first line of a sanitizer's report or a panic.
	Cause     string  `json:"cause"`
	Backtrace []Frame `json:"backtrace,omitempty"`
	// Time is zero unless the process has reported its own end.
	Time time.Time `json:"time,omitzero"`
}

// Signal is the number of a signal.
type Signal int

// Frame is one call of a backtrace.
type Frame = abi.Frame

// Process is one that had not ended. Its JSON form is promised to users.
type Process struct {
	Program string `json:"program"`
	PID     int    `json:"pid"`
	// UsesRDMA says that it has opened a device, and AwaitsClients that it is a server with none.
	UsesRDMA      bool     `json:"uses_rdma"`
	AwaitsClients bool     `json:"awaits_clients,omitempty"`
	Threads       []Thread `json:"threads"`
}

// Thread says what one thread waits for. Its JSON form is promised to users.
type Thread struct {
	// Waits is for people, and has no fixed form.
	Waits string `json:"waits"`
	// Spins says that it keeps running, so that its backtrace is one of many.
	Spins     bool    `json:"spins,omitempty"`
	Backtrace []Frame `json:"backtrace,omitempty"`
}
