package qp

import (
	"cmp"
	"time"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/packet"
)

// creditOne is an acknowledgement that says that one receive is posted.
const creditOne = packet.SyndromeAck | 1

func (c *completer) restoreRetries() {
	c.retriesLeft, c.rnrRetriesLeft = c.qp.Settings.Attr.RetryCount, c.qp.Settings.Attr.RNRRetry
}

func (c *completer) armRetry(now Time) {
	q := c.qp
	timeouts := 1
	c.armedAt = now
	c.probeAfter = c.firstProbe(now)
	if q.Carrier != nil && q.sendQueue.oldest().claimed() {
		timeouts, c.probeAfter = q.Carrier.Patience(q.sendQueue.oldest().claim())
	}
	if wait := time.Duration(timeouts) * q.Profile.Timeout(q.Settings.Attr.Timeout); wait != 0 {
		c.deadline = now.Add(wait)
		c.armProbe(now)
	}
}

// Timeout returns the wait that a timeout code stands for, or 0 for ever.
func (p *Profile) Timeout(code ib.TimeCode) time.Duration {
	if code == 0 {
		return 0
	}
	return max(p.scaled(code.Duration()), p.MinTimeout)
}

func (c *completer) recoverLoss(now Time, by sign) {
	if by == gap || !c.rewound {
		c.qp.share.lost(now, by, c.armedAt)
	}
	c.rewound = true
	c.window.shrink(c.qp.Profile, by)
	c.rewind()
}

// rewind has the unacknowledged packets sent again, which starts a new wait.
func (c *completer) rewind() {
	c.qp.requester.rewind()
	c.deadline, c.probeAt, c.qp.share.timedAt = 0, 0, 0
}

// migrated restores the retries, and repeats on the new path what is unanswered.
func (c *completer) migrated() {
	if c.restoreRetries(); c.qp.service().reliable && c.qp.sending() && !c.paused {
		c.rewound, c.probes = true, 0
		c.rewind()
	}
}

func (c *completer) nextDeadline() Time { return cmp.Or(c.probeAt, c.deadline) }

func (c *completer) expire(now Time) {
	switch {
	case c.deadline != 0 && now >= c.deadline:
		c.endWait(now)
	case c.probeAt != 0 && now >= c.probeAt:
		c.probe(now)
	}
}

func (c *completer) endWait(now Time) {
	if c.paused {
		c.paused, c.deadline = false, 0
		return
	}
	c.qp.Host.Count(Timeouts, 1)
	c.retry(now, silence)
}

// retryOnce answers a sign of loss, unless a retry is already under way.
func (c *completer) retryOnce(now Time) {
	if !c.rewound {
		c.retry(now, gap)
	}
}

// retry spends one of retry_cnt. A count of 7 is taken literally, or a dead
// peer would never be reported.
func (c *completer) retry(now Time, by sign) {
	q := c.qp
	if c.retriesLeft == 0 {
		switch {
		case q.Migrate():
		case q.sendQueue.oldest().hidden:
			c.giveUpHidden()
		default:
			c.failRequest(ib.WCRetryExceeded, errRetries)
		}
		return
	}
	q.Host.Count(Retries, 1)
	c.retriesLeft--
	c.recoverLoss(now, by)
}

// pause waits out an RNR NAK.
func (c *completer) pause(now Time, timer ib.RNRTimer) {
	switch {
	case c.paused:
		return
	case c.rnrRetriesLeft == 0:
		c.failRequest(ib.WCRNRRetryExceeded, errRNRRetries)
		return
	case c.rnrRetriesLeft != ib.RetryForever:
		c.rnrRetriesLeft--
	}
	c.rewind()
	c.retriesLeft, c.probes = c.qp.Settings.Attr.RetryCount, 0 // The peer is alive.
	c.paused, c.rewound, c.deadline = true, true, now.Add(c.qp.Profile.scaled(timer.Duration()))
}

// receiveCredit ends a pause early. See [Tuning.PromptRetry]. The retry is
// free, since another queue pair may take a shared receive first.
func (c *completer) receiveCredit() {
	if c.paused {
		c.rnrRetriesLeft = min(c.rnrRetriesLeft+1, c.qp.Settings.Attr.RNRRetry)
		c.paused, c.deadline = false, 0
	}
}

// pace is how long answers have lately taken at most. Zero means that it is not known.
type pace time.Duration

// learn takes in how long one took. A long wait counts at once, and is forgotten
// over some tens of answers.
func (p *pace) learn(took time.Duration, t *Tuning) {
	if *p == 0 {
		*p = pace(t.ProbeAfter / 2)
	}
	*p = max(pace(min(took, t.ProbeAfter)), *p-*p/8)
}

// firstProbe returns how long to wait for an answer. On a link that has lost
// nothing lately, a late one more likely means a descheduled peer.
func (c *completer) firstProbe(now Time) time.Duration {
	if w := c.qp.share.window; w != nil {
		return w.probeAfter(now)
	}
	t := &c.qp.Profile.Tuning
	if c.pace == 0 || t.MinProbeAfter == 0 || c.window.size == t.Window {
		return t.ProbeAfter
	}
	return min(max(2*time.Duration(c.pace), t.MinProbeAfter), t.ProbeAfter)
}

// Recovering reports whether a loss is, or may at any moment be, under repair:
// this end awaits the packet that it has missed, or an answer on a lossy link.
func (q *QP) Recovering() bool {
	return q.responder.stalledBy == packet.NakSequence || q.completer.probeAt != 0 && q.completer.window.size < q.Profile.Window
}

// armProbe plans the next probe, unless the timeout would come first.
func (c *completer) armProbe(now Time) {
	c.probeAt = 0
	if wait := c.probeAfter << c.probes; wait > 0 && wait < time.Duration(c.deadline-now) {
		c.probeAt = now.Add(wait)
	}
}

// probe resends on suspicion. It leaves the timeout and retry_cnt alone, so a
// dead peer is reported exactly when it would be without probes.
func (c *completer) probe(now Time) {
	c.qp.Host.Count(Probes, 1)
	deadline := c.deadline
	c.recoverLoss(now, silence)
	c.deadline = deadline
	c.probes++
	c.armProbe(now)
}

// window is how many packets a requester may have unacknowledged. RoCE relies
// on a lossless network, which a socket buffer is not, so it halves on loss
// and grows by one packet for each window's worth that gets through.
type window struct {
	size int
	// acked counts packets towards the next growth.
	acked int
}

func (w *window) reset(p *Profile) { *w = window{size: p.Window} }

// sign is how a loss came to light.
type sign uint8

const (
	// gap is a later packet's arrival, so the path is still passing some.
	gap sign = iota
	silence
)

func (w *window) shrink(p *Profile, by sign) {
	floor := p.MinWindow
	if by == gap {
		floor = max(floor, p.GapWindow)
	}
	if p.MinWindow > 0 {
		*w = window{size: min(max(w.size/2, floor), w.size)}
	}
}

func (w *window) grow(p *Profile, acked int) {
	if w.size == p.Window {
		return
	}
	for w.acked += acked; w.acked >= w.size && w.size < p.Window; w.size++ {
		w.acked -= w.size
	}
}
