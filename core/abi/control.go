package abi

import (
	"fmt"
	"time"

	"github.com/verbena-rdma/verbena/core/human"
	"github.com/verbena-rdma/verbena/core/ib"
)

// Query is a question about the stack as a whole.
type Query struct {
	// Inspect asks for actors and counters, which take longer to collect.
	Inspect bool `json:"inspect,omitempty"`
	// Events asks for the timeline, from after the entry with serial After.
	Events bool   `json:"events,omitempty"`
	After  uint64 `json:"after,omitempty"`
	// Report asks for the report.
	Report bool `json:"report,omitempty"`
	// Tables asks for the drivers' tables.
	Tables bool `json:"tables,omitempty"`
	// Holdings asks what programs can wait on.
	Holdings bool `json:"holdings,omitempty"`
	// Survey asks every node, or the one that Under starts with, for the actors,
	// counters and rules at that path or under it.
	Survey bool   `json:"survey,omitempty"`
	Under  string `json:"under,omitempty"`
	// KeepCounting has the counters' files under Root written now, and every second from now on.
	KeepCounting bool `json:"keep_counting,omitempty"`
	// Reload has the configuration read again.
	Reload bool `json:"reload,omitempty"`
	// Confine asks for a socket whose clients see only the device of that name.
	Confine string `json:"confine,omitempty"`

	// AddRule is the text of a rule to add, and Act that of one whose action is
	// to be done at once. RemoveRule is a name. They are in effect on the answer.
	AddRule    string `json:"add_rule,omitempty"`
	Act        string `json:"act,omitempty"`
	RemoveRule string `json:"remove_rule,omitempty"`
}

// OnlyReads reports whether q leaves the stack's actors, rules and configuration alone.
func (q Query) OnlyReads() bool {
	return q == Query{
		Inspect: q.Inspect, Events: q.Events, After: q.After, Report: q.Report, Tables: q.Tables, Holdings: q.Holdings,
		Survey: q.Survey, Under: q.Under, Confine: q.Confine, KeepCounting: q.KeepCounting,
	}
}

// Answer describes a running stack.
type Answer struct {
	// Root is the directory that stands in for / in the paths of RDMA devices.
	Root    string   `json:"root"`
	Devices []Device `json:"devices"`
	// Key gives a program the asker's rights, whichever user it becomes. It is
	// empty if no other user can reach the stack.
	Key string `json:"key,omitempty"`

	Actors []Actor `json:"actors,omitempty"`
	// Counters are by actor path, then by name.
	Counters map[string]map[string]uint64 `json:"counters,omitempty"`
	Events   []Event                      `json:"events,omitempty"`
	Report   *Report                      `json:"report,omitempty"`
	Tables   []Table                      `json:"tables,omitempty"`
	Holdings Holdings                     `json:"holdings,omitzero"`
	// Rules and Unreachable, which names nodes, are part of a survey.
	Rules       []RuleReport `json:"rules,omitempty"`
	Unreachable []string     `json:"unreachable,omitempty"`
	// Socket answers Confine.
	Socket string `json:"socket,omitempty"`
	// Names has the name of the rule, the paths that were acted on, or a reload's changes.
	Names []string `json:"names,omitempty"`
}

// Device is one device that is present.
type Device struct {
	Name string `json:"name"`
	// Number is the N of /dev/infiniband/uverbsN.
	Number Handle        `json:"number"`
	Index  DeviceIndex   `json:"index"`
	Attr   ib.DeviceAttr `json:"attr"`
}

// DeviceIndex is netlink's name for one life of a device. By it librdmacm tells
// a device that has returned from the one that died.
type DeviceIndex uint32

// Table is some of the state that a driver keeps for a device, as text.
type Table struct {
	Device  string   `json:"device"`
	Name    string   `json:"name"`
	Columns []string `json:"columns"`
	// Rows have one cell for each column.
	Rows [][]string `json:"rows,omitempty"`
	// Omitted counts the rows that were left out, as too many to send.
	Omitted int `json:"omitted,omitempty"`
}

// ActorKind is a row of the actor table.
type ActorKind string

// Kinds of actor.
const (
	KindDriver ActorKind = "driver"
	KindDevice ActorKind = "device"
	KindPort   ActorKind = "port"
	KindCMID   ActorKind = "cm_id"
	KindClient ActorKind = "client"
	// KindListener is a listening RDMA-CM id. It is part of its client's actor,
	// and is listed so that a script can tell when a server is ready.
	KindListener ActorKind = "listener"
	// KindNode is a host's stack, as the one that is asked sees it.
	KindNode ActorKind = "node"
)

// The states of a node.
const (
	NodeUp   = "UP"
	NodeDown = "DOWN"
)

// Actor is one line of `verbena ps`. Its JSON form is promised to users.
type Actor struct {
	Path     string    `json:"path"`
	Kind     ActorKind `json:"kind"`
	State    string    `json:"state"`
	Restarts int       `json:"restarts"`
	// PID is the process of a driver or a client.
	PID int `json:"pid,omitempty"`
	// Detail is for people, and has no fixed form.
	Detail string `json:"detail,omitempty"`
}

// EventKind says what an entry of the timeline is.
type EventKind string

// Kinds of entry. A notice is a timeout, or something else that no message caused.
const (
	EventSent     EventKind = "sent"
	EventReceived EventKind = "received"
	EventState    EventKind = "state"
	EventNotice   EventKind = "notice"
	// EventFault is something done on purpose, by a rule or a command.
	EventFault EventKind = "fault"
	// EventNote is a moment that a rule has only noted.
	EventNote EventKind = "note"
	// EventRaised is an asynchronous event, and EventFailed a queue pair's failure.
	EventRaised EventKind = "event"
	EventFailed EventKind = "error"
	// EventTrouble gives the cause of any other [Trouble].
	EventTrouble EventKind = "failure"
)

// Event is one line of `verbena events`. Its JSON form is promised to users.
type Event struct {
	// Serial counts a stack's entries from 1.
	Serial uint64    `json:"serial"`
	Time   time.Time `json:"time"`
	// Path is the cm_id or, for what concerns none, some other actor.
	Path string    `json:"path"`
	Kind EventKind `json:"kind"`
	// What names the message, the new state, the notice, the action, the event
	// or the completion's status.
	What string `json:"what"`
	// Peer is the other end's address, for a message.
	Peer string `json:"peer,omitempty"`
	// Port is the connection's RDMA-CM port, and Conn its cm_id if Path is not.
	Port uint16 `json:"cm_port,omitempty"`
	Conn string `json:"cm_id,omitempty"`
	// Transaction is a message's TID, in hex. Its sender and its receiver see the same.
	Transaction string `json:"tid,omitempty"`
	// Detail is for people, and has no fixed form.
	Detail string `json:"detail,omitempty"`
	Firing
}

// Firing is part of an entry that a rule has caused. Any entry can have Program and PID.
type Firing struct {
	Rule string `json:"rule,omitempty"`
	// Match is the number of the rule's match, as its nth key counts them.
	Match uint64 `json:"match,omitempty"`
	// On is the moment in full, such as "verb.reg_mr". The rest is there if it is known.
	On      string `json:"on,omitempty"`
	Device  string `json:"device,omitempty"`
	Program string `json:"program,omitempty"`
	PID     int    `json:"pid,omitempty"`
	QPType  string `json:"qp_type,omitempty"`
}

// Line returns the entry as `verbena events` prints it.
func (e *Event) Line() string {
	words := e.What
	switch e.Kind {
	case EventSent:
		words += " to " + e.Peer
	case EventReceived:
		words += " from " + e.Peer
	case EventTrouble:
		if e.Peer != "" {
			words += " for " + e.Peer
		}
	default:
	}
	if e.Detail != "" {
		words += " (" + e.Detail + ")"
	}
	if e.Kind == EventFault && e.Match != 0 {
		words += fmt.Sprint(" at match ", e.Match)
	}
	if (e.Kind == EventNote || e.Kind == EventFailed || e.Kind == EventTrouble) && e.Program != "" {
		words += fmt.Sprintf(" in %s[%d]", e.Program, e.PID)
	}
	return fmt.Sprintf("%s  %-16s %-9s %s", e.Time.Local().Format("15:04:05.000000"), human.Printable(e.Path), e.Kind, human.Printable(words))
}
