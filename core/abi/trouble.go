package abi

import (
	"fmt"
	"strings"
	"time"

	"github.com/verbena-rdma/verbena/core/human"
)

// TroubleKind says where a [Trouble] showed.
type TroubleKind string

// The kinds. A request is one that a device has refused before any program saw it.
const (
	FailedDriver     TroubleKind = "driver"
	FailedOnPurpose  TroubleKind = "fault"
	FailedConnection TroubleKind = "connection"
	FailedRequest    TroubleKind = "request"
	FailedWork       TroubleKind = "work"
	FailedPacket     TroubleKind = "drop"
	FailedCall       TroubleKind = "call"
)

// Trouble is one way in which something has failed, however often. Its JSON form is promised to users.
type Trouble struct {
	Kind TroubleKind `json:"kind"`
	// What is the call, the event, the completion's status, the action or the counter.
	What string `json:"what"`
	// Path is the device, the port or the driver. It and the next four are there if they are known.
	Path    string `json:"path,omitempty"`
	Program string `json:"program,omitempty"`
	PID     int    `json:"pid,omitempty"`
	// Address is the peer's or, for a call that binds or listens, the program's own. Port is RDMA-CM's.
	Address string `json:"address,omitempty"`
	Port    uint16 `json:"cm_port,omitempty"`
	// Cause and Remedy are for people, and have no fixed form.
	Cause  string `json:"cause"`
	Remedy string `json:"remedy,omitempty"`
	// Dump is what a driver that hung has written when it was asked to quit.
	Dump  string    `json:"dump,omitempty"`
	Count uint64    `json:"count"`
	Last  time.Time `json:"last"`
}

// Line puts it in words, on one line that cannot control a terminal.
func (t *Trouble) Line() string {
	var line strings.Builder
	if t.Program != "" {
		fmt.Fprintf(&line, "%s[%d]: ", t.Program, t.PID)
	}
	line.WriteString(t.What)
	if t.Path != "" {
		line.WriteString(" on " + t.Path)
	}
	switch {
	case t.Address != "" && t.Port != 0:
		fmt.Fprintf(&line, ", for %s port %d", t.Address, t.Port)
	case t.Address != "":
		line.WriteString(", for " + t.Address)
	}
	if t.Count > 1 {
		fmt.Fprintf(&line, ", %d times", t.Count)
	}
	return human.Printable(line.String() + ": " + t.Explanation())
}

// Explanation joins the cause and the remedy.
func (t *Trouble) Explanation() string {
	if t.Remedy == "" {
		return t.Cause
	}
	return t.Cause + "; " + t.Remedy
}
