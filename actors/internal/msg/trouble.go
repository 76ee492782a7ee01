package msg

import (
	"cmp"
	"errors"
	"strings"
	"syscall"
	"time"

	"github.com/verbena-rdma/verbena/actors/internal/advice"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/fault/judge"
)

// Trouble tells the root why something has failed.
type Trouble struct {
	abi.Trouble
	// Conn is the path of the cm_id that it concerns, if any.
	Conn string
}

// TroubleOf starts one for what those labels describe.
func TroubleOf(kind abi.TroubleKind, what string, l judge.Labels) *Trouble {
	t := &Trouble{Trouble: abi.Trouble{Kind: kind, What: what, Program: l.Program, PID: l.PID, Port: uint16(l.Service)}}
	if l.Peer.IsValid() && !l.Peer.IsUnspecified() {
		t.Address = l.Peer.Unmap().String()
	}
	return t
}

// Because takes the cause and the remedy from an error.
func (t *Trouble) Because(err error) *Trouble {
	t.Cause, t.Remedy = advice.Split(Words(err))
	if errno, ok := errors.AsType[syscall.Errno](err); ok && t.Remedy == "" && !strings.HasPrefix(t.Cause, "rule ") {
		t.Remedy = advice.OnErrno(errno)
	}
	return t
}

// Words returns an error's text, less the errno's own at its end.
func Words(err error) string {
	errno, _ := errors.AsType[syscall.Errno](err)
	return strings.TrimSuffix(err.Error(), ": "+errno.Error())
}

// Record returns its entry for the timeline.
func (t *Trouble) Record(kind abi.EventKind, detail string) *Record {
	return &Record{Entries: []Entry{{Time: time.Now(), Words: &abi.Event{
		Path: cmp.Or(t.Path, "stack"), Kind: kind, What: t.What, Peer: t.Address, Port: t.Port, Conn: t.Conn, Detail: detail,
		Firing: abi.Firing{Program: t.Program, PID: t.PID},
	}}}}
}
