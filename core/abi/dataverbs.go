package abi

import (
	"fmt"
	"syscall"
)

// DataVerb is a call that goes through shared memory. The stack hears of it only
// while a fault rule is about it, which the control page says.
type DataVerb uint8

// The data verbs.
const (
	PostSend DataVerb = iota
	PostRecv
	PostSRQRecv
	ReqNotifyCQ
	DataVerbs
)

// String returns what users call the verb.
func (v DataVerb) String() string {
	return [DataVerbs]string{"post_send", "post_recv", "post_srq_recv", "req_notify_cq"}[v]
}

// DataCall asks whether a data verb may go ahead. It travels as OpDataVerb.
type DataCall struct {
	Verb DataVerb
	// QP is zero unless the verb is one of a queue pair.
	QP Handle
}

func (c *DataCall) form() form { return form{word: c.Verb.String()} }

// DecodeDataCall reads an OpDataVerb frame.
func DecodeDataCall(h RequestHeader) (Call, error) {
	if h.Arg >= uint64(DataVerbs) {
		return Call{}, fmt.Errorf("no data verb has number %d: %w", h.Arg, syscall.EINVAL)
	}
	return Call{Command: &DataCall{Verb: DataVerb(h.Arg), QP: h.File}}, nil
}
