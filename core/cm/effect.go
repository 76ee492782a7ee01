package cm

import (
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/mad"
)

// Effect is something that the caller must do. A [Conn] produces [Send],
// [Count] and [Notify]. A [Table] produces Send, Count, [Deliver], [Start] and
// [DisconnectStale]. No effect shares memory that will change, so any of them
// may be handed to another goroutine.
type Effect interface{ effect() }

// Send asks for a MAD to be sent to QP 1 of another port.
type Send struct {
	To  Addr
	MAD mad.MAD
}

// Count asks for N to be added to one of a port's [Counters].
type Count struct {
	Port    ib.PortNum
	Group   CounterGroup
	Message mad.Attribute
	N       uint8
}

// Notify tells the owner of an id that something happened to it.
type Notify struct {
	Event Event
	// Message is what was received, with every field. It is nil for a timeout
	// and for UserEstablished, and must not be changed.
	Message mad.Message
	// PrivateData is Message's whole private data area.
	PrivateData []byte
	// Peer is set by a REQ or a REP. Its ResponderResources and InitiatorDepth
	// are swapped, so that they say what the peer asks of this end. A SIDR_REP
	// sets only its QPN and ECE.
	Peer QPParams
	// Reason is set by a REJ.
	Reason mad.RejectReason
	// Status and QKey are set by a SIDR_REP.
	Status mad.SIDRStatus
	QKey   ib.QKey
}

// Deliver asks for Inbound to be passed to [Conn.Receive] of an id.
type Deliver struct {
	ID      mad.CommID
	Inbound Inbound
}

// Start hands over a new passive id, in REQ_RCVD or SIDR_REQ_RCVD. It is in
// the Table already, and stays there until [Table.Remove].
type Start struct {
	Conn Conn
	// Listener is the one that the [Verdict] named.
	Listener ListenerID
	// Notify is the id's first event: REQReceived or SIDRREQReceived.
	Notify Notify
}

// DisconnectStale asks for [Conn.DisconnectStale] to be called on an id whose
// peer has given the same QP to a new connection.
type DisconnectStale struct{ ID mad.CommID }

func (Send) effect()            {}
func (Count) effect()           {}
func (Notify) effect()          {}
func (Deliver) effect()         {}
func (Start) effect()           {}
func (DisconnectStale) effect() {}

// Event is the kind of a [Notify].
type Event uint8

// Events. An error event means that a message went unanswered through all its retries.
const (
	REQError Event = iota
	REQReceived
	REPError
	REPReceived
	RTUReceived
	UserEstablished
	DREQError
	DREQReceived
	DREPReceived
	TimewaitExit
	MRAReceived
	REJReceived
	LAPError
	LAPReceived
	APRReceived
	SIDRREQError
	SIDRREQReceived
	SIDRREPReceived
)

var eventNames = []string{
	"REQ_ERROR", "REQ_RECEIVED", "REP_ERROR", "REP_RECEIVED", "RTU_RECEIVED", "USER_ESTABLISHED",
	"DREQ_ERROR", "DREQ_RECEIVED", "DREP_RECEIVED", "TIMEWAIT_EXIT", "MRA_RECEIVED", "REJ_RECEIVED",
	"LAP_ERROR", "LAP_RECEIVED", "APR_RECEIVED", "SIDR_REQ_ERROR", "SIDR_REQ_RECEIVED", "SIDR_REP_RECEIVED",
}

func (e Event) String() string { return name(eventNames, e) }

func received(event Event, msg mad.Message) Notify {
	return Notify{Event: event, Message: msg, PrivateData: msg.Private()}
}

func count(port ib.PortNum, group CounterGroup, message mad.Attribute) Count {
	return Count{Port: port, Group: group, Message: message, N: 1}
}

// transmit sends m for the first time.
func transmit(to Addr, m mad.MAD, out []Effect) []Effect {
	return append(out, Send{To: to, MAD: m}, count(to.Port, TxMsgs, m.Attribute()))
}

// retransmit sends m again because its timer ran out.
func retransmit(to Addr, m mad.MAD, out []Effect) []Effect {
	return append(transmit(to, m, out), count(to.Port, TxRetries, m.Attribute()))
}

// answerDuplicate sends m in reply to a repeated message. Linux books such a
// reply as a send and a resend, though only one packet leaves.
func answerDuplicate(to Addr, m mad.MAD, out []Effect) []Effect {
	return append(out,
		Send{To: to, MAD: m},
		Count{Port: to.Port, Group: TxMsgs, Message: m.Attribute(), N: 2},
		count(to.Port, TxRetries, m.Attribute()))
}
