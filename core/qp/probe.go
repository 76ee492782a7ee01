package qp

import (
	"time"

	"github.com/verbena-rdma/verbena/core/packet"
)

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
func (c *completer) firstProbe() time.Duration {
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
	c.recoverLoss(silence)
	c.deadline = deadline
	c.probes++
	c.armProbe(now)
}
