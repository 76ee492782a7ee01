// Package qp is the InfiniBand transport as a state machine: one queue pair's
// requester and responder, for RC, UC and UD.
//
// A QP owns no socket, clock or memory. It is told the time, reads work from
// its rings, reaches memory and completion queues through a [Host], and hands
// out one burst at a time:
//
//	for q.Next(now, &burst) {
//		save(q.Progress) // before the peer can learn of it
//		transmit(&burst)
//		q.Sent()
//	}
//
// [Settings], [Progress] and [History] are plain data, and are all that must
// survive for [QP.Resume] to carry on in another process. The rest is rebuilt
// from the rings, and by going back to the oldest unacknowledged packet.
//
// The package may change between releases.
package qp

import (
	"time"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/packet"
	"github.com/verbena-rdma/verbena/core/queue"
)

// Time is a reading of a monotonic clock, in nanoseconds from any origin in
// the past. As a deadline, zero means none.
type Time int64

// Add returns the time d after t.
func (t Time) Add(d time.Duration) Time { return t + Time(d) }

// Config is what is fixed when a queue pair is made.
type Config struct {
	QPN       ib.QPN
	Cap       ib.QPCap
	Type      ib.QPType
	SignalAll bool
}

// Settings is what [QP.Modify] changes. The state itself is in [Progress]. It
// changes too when the path does, which shows in Progress.Migration.
type Settings struct {
	Attr  ib.QPAttr
	Route packet.Route
	PKey  ib.PKey
	// AltRoute and AltPKey follow from Attr.Alternate.
	AltRoute packet.Route
	AltPKey  ib.PKey
}

// Progress is how far a queue pair has got.
type Progress struct {
	State ib.QPState
	// Draining is set in SQD until the started sends have finished.
	Draining bool
	// CommEstablished is set once a packet has arrived in RTR.
	CommEstablished bool `arena:"Greeted"`
	Migration       ib.MigrationState
	// HistoryLen entries of the History are in use, ending before HistoryEnd.
	HistoryLen, HistoryEnd uint8

	// SendIndex is the oldest send that has not completed. Its first packet
	// is HeadPSN.
	SendIndex queue.Index
	HeadPSN   ib.PSN
	// UnackedPSN is the oldest packet that awaits an answer, and UnsentPSN
	// the first that has never left.
	UnackedPSN, UnsentPSN ib.PSN
	Hidden                Hidden

	// RecvIndex is the oldest receive that has not completed.
	RecvIndex queue.Index
	// HoldsTaken is set while the queue pair's Taken is in use.
	HoldsTaken  bool
	ExpectedPSN ib.PSN
	// AckPSN is the newest SEND or WRITE packet that was executed.
	AckPSN ib.PSN
	MSN    uint32
	// Inbound is the message that has begun to arrive.
	Inbound Inbound
}

// QP is one queue pair. Set its exported fields before use. A host may read
// them between calls, and changes them only to restore what it saved.
type QP struct {
	Config
	Settings Settings
	Progress Progress
	// History is written in place, but only outside the part that Progress
	// marks as in use, so it needs no saving of its own.
	History *History

	SendRing queue.SendRing
	RecvRing queue.RecvRing
	Host     Host
	Profile  *Profile
	// Extension is nil unless the driver adds to the transport.
	Extension Extension
	// Carrier is the Extension again, if it is one.
	Carrier Carrier
	// Shared, if not nil, supplies the receives in place of RecvRing. It needs
	// Taken, which must survive and is written in place, as History is.
	Shared *SharedQueue
	Taken  *Taken
	// Windows is nil on a device that has none.
	Windows MemoryWindows

	sendQueue sendQueue
	requester requester
	completer completer
	responder responder
	memory    memory
	share     share
	// raisedMigrationError is set once PATH_MIG_ERR has been raised for the loaded path.
	raisedMigrationError bool
}

// Resume carries on from restored Settings, Progress and History. Timers and
// retry counts start afresh.
func (q *QP) Resume() {
	q.forget()
	if q.sending() {
		q.sendQueue.refetch()
	}
	if q.Carrier != nil && q.receiving() {
		q.Carrier.Resumed()
	}
}

// forget drops everything that is not in the saved state.
func (q *QP) forget() {
	q.forgetSends()
	q.memory, q.responder = memory{qp: q}, responder{qp: q, recv: q.responder.recv, replies: q.responder.replies[:0]}
}

func (q *QP) forgetSends() {
	p := &q.Progress
	q.sendQueue = sendQueue{qp: q, requests: q.sendQueue.requests, tailPSN: p.HeadPSN, tailIndex: p.SendIndex, posted: p.SendIndex}
	q.requester, q.completer = requester{qp: q}, completer{qp: q}
	q.share.timedAt = 0
	q.completer.restoreRetries()
	q.completer.window.reset(q.Profile)
}

func (q *QP) receiving() bool {
	return q.Progress.State >= ib.QPReadyToReceive && q.Progress.State <= ib.QPSendError
}

func (q *QP) sending() bool {
	return q.Progress.State == ib.QPReadyToSend || q.Progress.State == ib.QPSendDrain
}

func (s *Settings) mtu() int { return s.Attr.PathMTU.Bytes() }

// Next fills b with the next burst to transmit, and reports whether there is
// one. Call it after every other method and after every doorbell.
func (q *QP) Next(now Time, b *packet.Burst) bool {
	switch {
	case q.Progress.State == ib.QPError:
		q.completer.flushSends()
		q.responder.flushReceives()
		return false
	case q.Progress.State == ib.QPSendError:
		q.completer.flushSends()
		return false
	case !q.receiving():
		return false
	case q.Carrier != nil:
		return q.nextCarried(now, b)
	}
	// Answers go first: they are what the peer is waiting for.
	if q.responder.next(b) || q.sending() && q.requester.next(now, b) {
		if q.Extension != nil {
			q.Extension.Mark(b)
		}
		return true
	}
	return q.Extension != nil && q.receiving() && q.Extension.Next(now, b)
}

// Retract takes back an RC burst whose payload could not be read after all. It
// must not have been transmitted, and nor must any that was made after it.
func (q *QP) Retract(b *packet.Burst, cause error) {
	switch b.Op {
	case packet.OpReadResponse:
		q.responder.abandonReplies(b.PSN, cause)
		return
	case packet.OpVendor:
		q.Carrier.Retract(b, cause)
		return
	}
	if r := q.sendQueue.requestAt(b.PSN); r != nil {
		r.refuse(ib.WCLocalProtectionError, cause)
	}
	// An earlier transmission may yet complete the request, and then the READs
	// that were dropped with this burst must not count as outstanding.
	if q.sending() {
		q.completer.takeBack()
	}
}

// Sent says that every burst from Next has left, and its payload is free.
func (q *QP) Sent() {
	if !q.service().reliable && q.sending() {
		q.completer.completeUnreliable()
	}
	if r := &q.responder.refusal; r.sent {
		q.responder.fail(r.status, r.event, r.cause)
	}
}

// Receive handles a burst that is addressed to this queue pair. It may narrow b.
func (q *QP) Receive(now Time, b *packet.Burst) {
	if q.Progress.Migration == ib.Armed && b.Migrated {
		q.followPeer(b)
	}
	if counter, drop := q.screen(b); drop {
		q.Host.Count(counter, b.Packets())
		return
	}
	if q.Progress.Migration == ib.Rearm && !b.Migrated {
		q.Progress.Migration = ib.Armed
	}
	if q.Extension != nil && q.Extension.Receive(now, b) {
		return
	}
	if q.Progress.State == ib.QPReadyToReceive && q.service().connected && !q.Progress.CommEstablished {
		q.Progress.CommEstablished = true
		q.Host.Raise(ib.EventCommEstablished)
	}
	switch {
	case b.Op == packet.OpVendor:
		q.Host.Count(DropOpcode, b.Packets())
	case !q.service().connected:
		q.responder.receiveDatagram(b)
	case !q.service().reliable:
		q.responder.receiveUnreliable(b)
	case isResponse(b.Op):
		q.completer.receiveResponse(now, b)
	default:
		q.responder.receiveRequest(b)
	}
}

func isResponse(op packet.Op) bool {
	return op == packet.OpAck || op == packet.OpAtomicAck || op == packet.OpReadResponse
}

// screen names the reason to drop b without a reply, if there is one.
func (q *QP) screen(b *packet.Burst) (Counter, bool) {
	switch {
	case b.Service != q.Type, b.Op == packet.OpCongestion:
		return DropOpcode, true
	case !q.receiving(), isResponse(b.Op) && !q.sending():
		return DropState, true
	case q.service().connected && !cameBack(b, &q.Settings.Route):
		return DropStranger, true
	case !q.Settings.PKey.Matches(b.PKey):
		return DropPKey, true
	case !q.service().connected && b.QKey != q.Settings.Attr.QKey:
		return DropQKey, true
	}
	return 0, false
}

// Address resets b to an empty burst for this queue pair's peer.
func (q *QP) Address(b *packet.Burst, op packet.Op, psn ib.PSN) {
	// A literal would be built elsewhere and copied, which stalls on the fresh stores.
	*b = packet.Burst{}
	b.Route, b.Service, b.Op, b.First, b.Last = q.Settings.Route, q.Type, op, true, true
	b.PKey, b.DestQP, b.PSN = q.Settings.PKey, q.Settings.Attr.DestQPN, psn
	b.Migrated = q.Progress.Migration == ib.Migrated && q.Settings.Route.DLID != 0
}

// Deadline returns when Expire should next be called.
func (q *QP) Deadline() Time {
	own := q.completer.nextDeadline()
	if q.Extension != nil && q.receiving() {
		if other := q.Extension.Deadline(); own == 0 || other != 0 && other < own {
			return other
		}
	}
	return own
}

// Expire acts on the clock reaching now. An early call does nothing.
func (q *QP) Expire(now Time) {
	q.completer.expire(now)
	if q.Extension != nil && q.receiving() {
		q.Extension.Expire(now)
	}
}

// WaitingSince returns when the present wait for an answer began.
func (q *QP) WaitingSince() Time { return q.completer.armedAt }

// OwesAck reports whether the next burst would be an acknowledgement or a NAK.
func (q *QP) OwesAck() bool {
	s := &q.responder
	return q.receiving() && len(s.replies) == 0 && (s.owesAck || s.nak != 0 || s.refusal.cause != nil)
}

// AwaitsReceive reports whether posting a receive would give Next work to do.
func (q *QP) AwaitsReceive() bool { return q.Progress.State == ib.QPError || q.responder.owesCredit }
