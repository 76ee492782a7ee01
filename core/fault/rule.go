// Package fault describes what to break, and when.
//
// A [Rule] has the same keys in a configuration file, on the command line and
// in Go. docs/faults.md explains each, with examples.
package fault

import (
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/verbena-rdma/verbena/core/ib"
)

// Rule is one fault. Only On and Do are always needed. Where there are several
// nodes, Name, Device or Target may start with NODE/ to put it on that one, and
// a Device of NODE/* means all of that node's.
type Rule struct {
	// Name is for messages and for removing the rule. By default the stack
	// makes one from On and Do.
	Name string
	On   Trigger
	// After is when a "time" rule first fires, and Every how often from then on.
	After, Every time.Duration

	// Each of these narrows the rule, unless it is zero. The default direction
	// is TX.
	Device    string
	Port      ib.PortNum
	QP        ib.QPN
	Direction Direction
	Length    *Range
	// Peer is the other end's address, and Service the RDMA-CM port that is listened on.
	Peer    netip.Addr
	Service Service
	// Program is a name as ps shows it. It may hold the wildcards of [path.Match].
	Program string

	// Nth is the first match that can fire the rule, and Count is how often it
	// can. With no Count, Probability or period, Nth means that match alone.
	Nth, Count uint64
	// Probability is the chance that a match fires, decided by the stack's seed.
	Probability float64
	// Optional lets a run pass in which the rule never fired.
	Optional bool

	Do Action
	// Delay is the wait for Delay, and the longest wait for Reorder.
	Delay time.Duration
	// Reason is the InfiniBand code that Reject gives. The default is 28.
	Reason uint16
	// Errno is how Fail ends a command or an event, and Status a work request.
	Errno  syscall.Errno
	Status ib.WCStatus
	// Event is what Raise raises.
	Event EventName
	// Target is the path of the actors that the action is aimed at, or
	// "program/NAME". It may hold the wildcards of [path.Match].
	Target string
	// Silent keeps Kill and Unplug from telling peers, and keeps Corrupt from
	// being caught by a check.
	Silent bool
	// Panic makes Kill end its target with a panic.
	Panic bool
	// For is how long Down, Unplug or Stop lasts, and zero means until it is undone.
	// With any other action it limits the rule to a period from its first firing.
	For time.Duration
}

// Service is a port of RDMA-CM.
type Service uint16

// EventName names an asynchronous or an RDMA-CM event in lower case, as in "addr_change".
type EventName string

// Trigger is what a rule waits for: a class such as "packet", and for most
// classes a dot and a name, as in "cm.rtu".
type Trigger string

// Class is the first part of a trigger.
type Class string

// The classes of trigger.
const (
	CM     Class = "cm"
	Packet Class = "packet"
	Verb   Class = "verb"
	Event  Class = "event"
	State  Class = "state"
	Time   Class = "time"
	// Completion is a work completion, before the program can poll it.
	Completion Class = "completion"
)

// Split returns the two parts of t. The name is empty if t is a whole class.
func (t Trigger) Split() (class Class, name string) {
	first, name, _ := strings.Cut(string(t), ".")
	return Class(first), name
}

// Direction says which way a message passes a port.
type Direction string

// The directions.
const (
	TX Direction = "tx"
	RX Direction = "rx"
)

// Range is a number of bytes from Min up to and including Max.
type Range struct{ Min, Max uint64 }

// Action is what a rule does.
type Action string

// These actions change the fate of what triggered the rule.
const (
	Drop      Action = "drop"
	Delay     Action = "delay"
	Duplicate Action = "duplicate"
	Reorder   Action = "reorder"
	Corrupt   Action = "corrupt"
	Reject    Action = "reject"
	RNR       Action = "rnr"
	Fail      Action = "fail"
	Overrun   Action = "overrun"
)

// These actions are aimed at a target. What triggered the rule waits until they
// are done, and then goes on if it still can.
const (
	Kill    Action = "kill"
	Down    Action = "down"
	Up      Action = "up"
	MoveGID Action = "move_gid"
	Unplug  Action = "unplug"
	Replug  Action = "replug"
	Raise   Action = "raise"
	Stop    Action = "stop"
)

// Note changes nothing. It puts what triggered the rule on the timeline.
const Note Action = "note"

// Aimed reports whether a acts on a target.
func (a Action) Aimed() bool { return slices.Contains(aimedActions, a) }

// Error is a mistake in a rule.
type Error struct{ Key, Problem, Remedy string }

func (e *Error) Error() string { return e.Key + ": " + e.Problem + "; " + e.Remedy }

// Unwrap returns EINVAL.
func (*Error) Unwrap() error { return syscall.EINVAL }
