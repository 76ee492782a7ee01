package qp

import (
	"cmp"
	"time"

	"github.com/verbena-rdma/verbena/core/ib"
)

const (
	// A window starts with what fits Linux's default socket buffer.
	firstPeerWindow = 64
	// leastPeerWindow leaves packets behind a lost one, whose arrival shows the loss.
	leastPeerWindow = 4
	// leastGrowth packets get through before a window grows. A loss wastes a whole
	// window, so a small one must not find the limit every few round trips.
	leastGrowth = 32
	// A grant is worth a system call, and small enough that others soon get theirs.
	leastGrant, mostGrant = 16, 32

	// No queue worth the name builds up in shortQueue, so loss leaves what the path
	// carries in that time. A fast link that loses packets at random then stays busy.
	shortQueue = 400 * time.Microsecond
	// A path that has answered for most of fastWindow packets within fastTrip keeps
	// that many for fastMemory. Fewer would cost both ends a wake-up for every few
	// packets, and where many senders fill one socket, they take turns by their probes.
	fastWindow, fastTrip, fastMemory = 15, 2 * time.Millisecond, time.Second
	// lossMemory is how long a path counts as lossy, and is probed sooner.
	lossMemory = 100 * time.Millisecond
	// After silenceLimit every queue pair may send one packet, so that each finds
	// a dead peer about when it would on a card.
	silenceLimit = 100 * time.Millisecond
)

// PeerWindow bounds the packets that all the RC queue pairs of a port have on
// their way to one peer, and those that they have asked it for. It doubles with
// each round trip until the first loss, halves on loss or on a congestion
// notification, and otherwise grows by one packet a round trip.
//
// Packets count against it only for a while, since a queue pair whose own peer
// has gone would otherwise hold up the rest until its retries ran out.
type PeerWindow struct {
	tuning *Tuning
	// acked counts packets towards the next growth, which is quick below threshold.
	size, threshold, acked int

	// charged has the packets of the present epoch, and of the one before.
	charged   [2]int
	epoch     uint32
	epochEnds Time
	// waiting counts the queue pairs that have found no room.
	waiting int

	// roundTrip is the longest that one has lately taken.
	roundTrip time.Duration
	// unansweredSince is zero if nothing has been sent since heardAt.
	heardAt, unansweredSince Time
	// delivered counts the packets that were acknowledged since shrunkAt.
	shrunkAt, lossyUntil, fastUntil Time
	delivered                       int
}

// NewPeerWindow returns the window for a peer that nothing is known of.
func NewPeerWindow(t *Tuning) *PeerWindow {
	return &PeerWindow{tuning: t, size: min(firstPeerWindow, t.Window), threshold: 2 * t.Window}
}

// Size returns how many packets may be on their way.
func (w *PeerWindow) Size() int { return w.size }

// Deadline returns when room may next appear without an answer from the peer.
func (w *PeerWindow) Deadline() Time { return w.epochEnds }

// CanGrant reports whether a queue pair that waits should now get [PeerWindow.Grant].
func (w *PeerWindow) CanGrant(now Time) bool {
	return w.free(now) >= min(leastGrant, w.size/2) || w.isSilent(now)
}

func (w *PeerWindow) free(now Time) int {
	if now >= w.epochEnds {
		w.epoch, w.charged = w.epoch+1, [2]int{0, w.charged[0]}
		w.epochEnds = now.Add(max(w.tuning.ProbeAfter, 2*w.roundTrip, time.Millisecond))
	}
	return w.size - w.charged[0] - w.charged[1]
}

func (w *PeerWindow) isSilent(now Time) bool {
	return w.unansweredSince != 0 && now >= w.unansweredSince.Add(silenceLimit)
}

// grow takes in acknowledged packets. A window that is not used says nothing of the path.
func (w *PeerWindow) grow(acked int) {
	w.delivered += acked
	switch most := 2 * w.tuning.Window; {
	case w.waiting == 0 && 2*(w.charged[0]+w.charged[1]) < w.size:
	case w.size < w.threshold:
		w.size = min(w.size+acked, w.threshold, most)
	default:
		for w.acked += acked; w.acked >= max(w.size, leastGrowth); w.size = min(w.size+1, most) {
			w.acked -= max(w.size, leastGrowth)
		}
	}
}

// shrink acts once for all the packets that were on their way together.
func (w *PeerWindow) shrink(now Time) {
	if now < w.shrunkAt.Add(w.roundTrip) {
		return
	}
	carried := int(int64(w.delivered) * int64(shortQueue) / max(int64(now-w.shrunkAt), 1))
	w.size = min(max(w.size/2, min(carried, w.tuning.GapWindow), w.least(now)), w.size)
	w.threshold, w.acked, w.delivered, w.shrunkAt = w.size, 0, 0, now
}

func (w *PeerWindow) least(now Time) int {
	if now < w.fastUntil {
		return fastWindow
	}
	return leastPeerWindow
}

// probeAfter returns how long to wait for an answer. On a path that has lost
// nothing lately, a late one more likely means a descheduled peer.
func (w *PeerWindow) probeAfter(now Time) time.Duration {
	least := w.tuning.ProbeAfter
	if least != 0 && w.tuning.MinProbeAfter != 0 && now < w.lossyUntil {
		least = w.tuning.MinProbeAfter
	}
	if least == 0 {
		return 0
	}
	return max(least, 2*w.roundTrip)
}

// share is one queue pair's part in a PeerWindow. With no window it does nothing.
type share struct {
	window *PeerWindow
	// charged packets count against the window's epoch. granted of them have yet to leave.
	charged, granted int
	epoch            uint32
	waits            bool
	// The packets before timedEnd left at timedAt, for the first time. It is zero if none is being timed.
	timedEnd ib.PSN
	timedAt  Time
}

// charge replaces what the queue pair counts for.
func (s *share) charge(inFlight int) {
	w := s.window
	if w == nil || inFlight+s.granted == s.charged {
		return
	}
	if age := w.epoch - s.epoch; int(age) < len(w.charged) {
		w.charged[age] -= s.charged
	}
	s.charged, s.epoch = inFlight+s.granted, w.epoch
	w.charged[0] += s.charged
}

func (s *share) setWaits(waits bool) {
	switch {
	case waits == s.waits:
	case waits:
		s.window.waiting++
	default:
		s.window.waiting--
	}
	s.waits = waits
}

// room returns how many more packets may leave. Those that wait go first.
func (s *share) room(now Time, inFlight int) int {
	w := s.window
	s.charge(inFlight)
	room := s.granted
	if w.waiting == 0 || w.waiting == 1 && s.waits {
		room += w.free(now)
	}
	if inFlight == 0 && w.isSilent(now) {
		return max(room, 1)
	}
	return room
}

// sent notes packets that are about to leave, up to end.
func (s *share) sent(now Time, packets int, end ib.PSN, areNew bool) {
	s.granted = max(0, s.granted-packets)
	s.setWaits(false)
	if areNew && s.timedAt == 0 {
		s.timedEnd, s.timedAt = end, now
	}
	s.window.unansweredSince = cmp.Or(s.window.unansweredSince, now)
}

// heard notes an answer, after which the oldest packet that awaits one is unacked.
func (s *share) heard(now Time, acked int, unacked ib.PSN) {
	w := s.window
	if w == nil {
		return
	}
	w.heardAt, w.unansweredSince = now, 0
	if w.grow(acked); s.timedAt != 0 && w.tuning.PSNSpace.Sub(unacked, s.timedEnd) >= 0 {
		took := time.Duration(now - s.timedAt)
		w.roundTrip, s.timedAt = max(min(took, silenceLimit), w.roundTrip-w.roundTrip/8), 0
		if took < fastTrip && acked >= fastWindow*3/4 {
			w.fastUntil = now.Add(fastMemory)
		}
	}
}

// lost notes a loss, or a first silence since waitedFrom.
func (s *share) lost(now Time, by sign, waitedFrom Time) {
	w := s.window
	if w == nil {
		return
	}
	w.shrink(now)
	if by == gap || w.heardAt > waitedFrom {
		w.lossyUntil = now.Add(lossMemory)
	} else {
		// The peer may not be reading at all. Its first answer opens the window again.
		w.size = min(w.size, w.least(now))
	}
}

// Join has an RC queue pair draw on the window.
func (w *PeerWindow) Join(q *QP) { q.share = share{window: w} }

// Leave gives back all that a queue pair which has joined counts for.
func (w *PeerWindow) Leave(q *QP) {
	q.share.granted = 0
	q.share.charge(0)
	q.share.setWaits(false)
	q.share = share{}
}

// Grant gives a queue pair that waits some room, until [PeerWindow.EndTurn].
func (w *PeerWindow) Grant(now Time, q *QP) {
	if s := &q.share; s.waits {
		s.setWaits(false)
		s.granted = min(max(w.free(now), 0), mostGrant)
		s.charge(q.requester.inFlight())
	}
}

// EndTurn takes back the room that a queue pair has not used, and reports whether
// it waits for more. The host calls it after each run of [QP.Next].
func (w *PeerWindow) EndTurn(q *QP) (waits bool) {
	s := &q.share
	s.granted = 0
	s.charge(q.requester.inFlight())
	s.setWaits(s.waits && q.sending())
	return s.waits
}

// Notified acts on a congestion mark, on packets to the peer or on those that it was asked for.
func (w *PeerWindow) Notified(now Time) { w.shrink(now) }
