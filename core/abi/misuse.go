package abi

import "github.com/verbena-rdma/verbena/core/ib"

// Misuse is one of the sanitizer's reports. Its JSON form is promised to users.
type Misuse struct {
	// Kind is a name such as "send-buffer-changed".
	Kind string `json:"kind"`
	// Summary, OnACard and Fix are for people, and have no fixed form.
	Summary string `json:"summary"`
	OnACard string `json:"on_a_card"`
	Fix     string `json:"fix"`
	Program string `json:"program"`
	PID     int    `json:"pid"`
	Device  string `json:"device"`
	// QP and WorkID are zero unless it is about a request.
	QP         ib.QPN      `json:"qp,omitempty"`
	WorkID     uint64      `json:"wr_id"`
	Backtraces []Backtrace `json:"backtraces"`
}

// Backtrace says where something was done.
type Backtrace struct {
	// Of is for people, as in "The request was posted".
	Of     string  `json:"of"`
	Frames []Frame `json:"frames"`
}

// Frame is one call of a backtrace. Its JSON form is promised to users.
type Frame struct {
	// Function, File and Line are there if the object has them.
	Function string `json:"function,omitempty"`
	File     string `json:"file,omitempty"`
	Line     int    `json:"line,omitempty"`
	// Object is the executable or library, and Address is as its own tables count.
	Object  string `json:"object,omitempty"`
	Address uint64 `json:"address,omitempty"`
}
