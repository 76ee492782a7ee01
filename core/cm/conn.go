package cm

import (
	"bytes"
	"fmt"
	"syscall"
	"time"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/mad"
)

// Conn is the state machine of one cm_id. It comes from [Table.NewConn] or in
// a [Start].
//
// A Conn is a plain value: a copy is a snapshot that shares nothing with the
// original. A call that fails changes nothing and appends nothing, unless it
// says otherwise. Its error wraps a [syscall.Errno], which is EINVAL for a
// call in the wrong state and for private data that does not fit.
type Conn struct {
	device    device
	serviceID mad.ServiceID
	// tid is the transaction id that replies carry.
	tid             mad.TID
	id, remoteID    mad.CommID
	remoteGUID      ib.GUID
	path, alternate boundPath
	qp              qpSettings

	timer timer
	// replyWait is how long a request waits for its answer, unless an MRA comes.
	replyWait       time.Duration
	responseTimeout ib.TimeCode
	maxRetries      uint8

	state    State
	lapState LAPState
	detached bool

	// held is the request that the timer repeats, or the MRA that a duplicate
	// gets. An id never has both.
	held packed
	// replyData is the private data of the RTU or DREP that a duplicate gets.
	replyData packed
}

// device is what a Conn needs to know of the device that it is on.
type device struct {
	guid      ib.GUID
	timeScale float64
	ackDelay  ib.TimeCode
}

// ID returns the local comm id, which is never zero and never changes.
func (c *Conn) ID() mad.CommID { return c.id }

// RemoteID returns the peer's comm id. It is zero on the active side until the REP.
func (c *Conn) RemoteID() mad.CommID { return c.remoteID }

// State returns the id's state.
func (c *Conn) State() State { return c.state }

// LAPState returns how far the id is in loading an alternate path.
func (c *Conn) LAPState() LAPState { return c.lapState }

// ServiceID returns the service that was asked for or is listened on.
func (c *Conn) ServiceID() mad.ServiceID { return c.serviceID }

// Path returns the primary path, as seen from this end.
func (c *Conn) Path() Path { return c.path.Path }

// AlternatePath returns the path that [Conn.Migrate] would move to, if any.
func (c *Conn) AlternatePath() (Path, bool) { return c.alternate.Path, c.alternate.present() }

// QPType returns the transport: UD for SIDR, and zero for one that package ib
// has no name for, such as XRC.
func (c *Conn) QPType() ib.QPType { return c.qp.kind }

// LocalQPN returns this end's QP, once a REQ or REP has named it.
func (c *Conn) LocalQPN() ib.QPN { return c.qp.localQPN }

// RemoteQPN returns the peer's QP, once a REQ or REP has named it.
func (c *Conn) RemoteQPN() ib.QPN { return c.qp.remoteQPN }

// Listen moves an idle id to LISTEN. Matching requests to it is up to the [Host].
func (c *Conn) Listen(service mad.ServiceID) error {
	if c.state != Idle {
		return c.wrongState("listen")
	}
	*c = Conn{device: c.device, id: c.id, detached: c.detached, state: Listen, serviceID: service}
	return nil
}

// Detach tells the id that its device has gone. Its timer stops with no event,
// it ignores messages and it can send nothing more, so to let the peer know,
// call [Conn.Destroy] instead or first.
func (c *Conn) Detach() {
	c.detached = true
	c.stopTimer()
}

// enter moves to a state in which nothing is being resent.
func (c *Conn) enter(state State) {
	if state == Established && c.state != Established {
		c.held = ""
	}
	c.state = state
	c.stopTimer()
}

// packed is bytes less the zeros at their end. It cannot change, so copies of a
// Conn may share it, and an id that is established mostly has none.
type packed string

func pack(b []byte) packed { return packed(bytes.TrimRight(b, "\x00")) }

func (c *Conn) hold(msg mad.Message) {
	encoded := mad.Encode(msg)
	c.held = pack(encoded[:])
}

func (c *Conn) heldMAD() (m mad.MAD) {
	copy(m[:], c.held)
	return m
}

// enterTimewait gives packets that are still in flight time to die out. Compare Linux's cm_enter_timewait.
func (c *Conn) enterTimewait(now time.Time) {
	c.enter(Timewait)
	c.replyData = "" // An RTU's data must not turn up in a DREP.
	c.startTimer(now, coarse(c.qp.timeout))
}

// send transmits a message that no timer repeats.
func (c *Conn) send(msg mad.Message, out []Effect) []Effect {
	return transmit(c.path.Addr, mad.Encode(msg), out)
}

// header returns the header of a message that continues a transaction.
func (c *Conn) header() mad.Header { return mad.Header{TID: c.tid} }

// newTID returns the id for a transaction that this end begins. The top byte
// stays zero, as multiplexers of QP 1 use it.
func (c *Conn) newTID() mad.TID { return mad.TID(c.path.Port)<<32 | mad.TID(c.id) }

// prepare checks what every local call that sends must check, and puts the
// private data in msg.
func (c *Conn) prepare(msg mad.Message, allowed bool, private []byte) error {
	switch room := len(msg.Private()); {
	case !allowed:
		return c.wrongState("send " + msg.Attribute().String())
	case len(private) > room:
		return c.invalid(msg, "%d bytes of private data, but only %d fit", len(private), room)
	case c.detached:
		return fmt.Errorf("cm_id %v: %v: %w", c.id, msg.Attribute(), errDetached)
	}
	copy(msg.Private(), private)
	return nil
}

var errDetached = fmt.Errorf("%w: the device has gone", syscall.EINVAL)

func (c *Conn) wrongState(action string) error {
	state := c.state.String()
	if c.state == Established && c.lapState != LAPUninit {
		state += " with " + c.lapState.String()
	}
	return fmt.Errorf("cm_id %v: %w: cannot %s in %s", c.id, syscall.EINVAL, action, state)
}

func (c *Conn) invalid(msg mad.Message, format string, args ...any) error {
	return fmt.Errorf("cm_id %v: %v: %w: %s", c.id, msg.Attribute(), syscall.EINVAL, fmt.Sprintf(format, args...))
}

// info checks the additional information for msg.
func (c *Conn) info(msg mad.Message, b []byte) (mad.Info, error) {
	if len(b) > mad.InfoLen {
		return mad.Info{}, c.invalid(msg, "%d bytes of additional information, but only %d fit", len(b), mad.InfoLen)
	}
	return mad.InfoOf(b), nil
}
