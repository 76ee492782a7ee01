package mux

import (
	"time"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/mad"
)

// Stage is how far a connection has come, as its MADs show it.
type Stage uint8

// Stages. The zero value marks no entry.
const (
	// REQReceived is the stage of every entry in the request table. The others
	// are those of the id map.
	REQReceived Stage = iota + 1
	REQSent
	REPReceived
	MRASent
	REPSent
	// Presumed is a REP that got no RTU in time, but whose queue pair lives on. Data
	// establishes a connection too, and the multiplexer does not see that.
	Presumed
	Established
	SIDRREQSent
)

var stageNames = [...]string{
	"NONE", "REQ_RCVD", "REQ_SENT", "REP_RCVD", "MRA_SENT", "REP_SENT", "PRESUMED", "ESTABLISHED", "SIDR_REQ_SENT",
}

func (s Stage) String() string { return stageNames[s] }

// Peer is a port at the other end. On RoCE its LID is zero, and on InfiniBand
// its GID may be.
type Peer struct {
	GID ib.GID
	LID ib.LID
}

// sent reports whether a packet with that source can have come from p.
func (p Peer) sent(source Peer) bool {
	return p != Peer{} && p.LID == source.LID && (p.GID == source.GID || p.LID != 0 && (p.GID.IsZero() || source.GID.IsZero()))
}

// Entry is one row of the id map or of the request table. It is plain data.
type Entry struct {
	Function Function
	Port     ib.PortNum
	Stage    Stage
	// Dying says that the connection has ended, and Deadline is the clean-up.
	Dying bool
	// LocalID is the function's id and WireID the one that the peer sees. A
	// request has neither. PeerID is zero until it is known.
	LocalID, WireID, PeerID mad.CommID
	// QPN is the function's queue pair, once a REQ or REP has named it.
	QPN ib.QPN
	// PeerGUID is the sender of a request.
	PeerGUID ib.GUID
	// Peers are the far ends of the primary and the alternate path.
	Peers [2]Peer
	// Digest tells a repeated REQ or REP from a new one with the same id.
	Digest uint64
	Patience
	// GivesUp is the soonest that a function stops waiting for the RTU of its REP.
	GivesUp Time
	// Deadline is when the entry goes, or zero for never.
	Deadline Time
}

// Patience is how long the ends of a handshake keep trying.
type Patience struct {
	// Wait is the longest time between two transmissions, of which there are Tries.
	Wait  time.Duration
	Tries uint8
	// RTUTimeout is the passive end's own wait.
	RTUTimeout ib.TimeCode
	// Service is what an MRA has added to each wait.
	Service time.Duration
}

func (e *Entry) hearsFrom(source Peer) bool {
	return e.Peers[0].sent(source) || e.Peers[1].sent(source)
}

// Slot is a Store's name for an entry.
type Slot uint32

// Store keeps a copy of both tables, from which a successor is restored. The
// tables are sound after any call, so each need only be atomic by itself. A
// MAD leaves the Mux only after the calls that it caused.
type Store interface {
	Add(*Entry) Slot
	Update(Slot, *Entry)
	Remove(Slot, *Entry)
}
