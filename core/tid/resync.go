package tid

import (
	"time"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/packet"
	"github.com/verbena-rdma/verbena/core/qp"
)

// resync is how the source of a WRITE recovers from a lost tail, ACK or NAK. It
// asks the sink for a new generation, which voids all that is still on its way,
// and learns from the answer where to go on.
type resync struct {
	// deadline is the TID retry timer. probeAt, if not zero, comes before it and
	// starts a RESYNC that spends no retry.
	deadline, probeAt qp.Time
	spent, probes     uint8

	resyncing, owesResync bool
	wanted                Generation
	// For doubted more grants, one on flowQP from just before wanted is a late one.
	doubted int
	flowQP  ib.QPN
}

func (r *resync) stopTimer() { r.deadline, r.probeAt = 0, 0 }

func (c *Conn) armResync(now qp.Time) {
	if wait := c.qp.Profile.Timeout(c.qp.Settings.Attr.Timeout); wait != 0 {
		c.source.deadline = now.Add(wait)
		c.armProbe(now)
	}
}

func (c *Conn) armProbe(now qp.Time) {
	s := &c.source
	s.probeAt = 0
	if wait := c.context.config.ProbeAfter << s.probes; wait > 0 && wait < time.Duration(s.deadline-now) {
		s.probeAt = now.Add(wait)
	}
}

func (c *Conn) expireSource(now qp.Time) {
	s := &c.source
	switch {
	case s.probeAt != 0 && now >= s.probeAt && now < s.deadline:
		c.qp.Host.Count(qp.Probes, 1)
		s.probes++
		c.armProbe(now)
	case s.deadline == 0 || now < s.deadline:
		return
	case s.spent < c.qp.Settings.Attr.RetryCount:
		c.qp.Host.Count(qp.Timeouts, 1)
		s.spent++
		s.stopTimer()
	case !c.qp.Migrate():
		c.qp.FailOldest(ib.WCRetryExceeded, errResyncs)
		return
	}
	if !s.resyncing {
		c.qp.Congested(now)
	}
	s.beginResync()
	c.qp.Heard(now) // No grant is due meanwhile.
}

func (s *writeSource) beginResync() {
	if !s.resyncing {
		newest := &s.grants[len(s.grants)-1]
		s.resyncing, s.wanted, s.flowQP = true, newest.generation().Next(), newest.flowQP
	}
	s.owesResync = true
}

// migrated gives the new path all the retries, and asks at once what the old lost.
func (s *writeSource) migrated() {
	s.stopTimer()
	s.spent, s.probes = 0, 0
	if len(s.grants) > 0 {
		s.beginResync()
	}
}

func (c *Conn) nextResync(now qp.Time, b *packet.Burst) bool {
	s := &c.source
	if !s.owesResync {
		return false
	}
	c.begin(b, packet.TIDResync, s.wanted.resyncPSN(), Header{})
	c.host.Count(Resyncs, 1)
	b.AckRequest, s.owesResync = true, false
	if s.deadline == 0 {
		c.armResync(now)
	}
	return true
}

// finishResync numbers the grants as the sink has, which last placed lastPSN.
// If it has not renumbered, they are asked for again.
func (c *Conn) finishResync(lastPSN ib.PSN, renumbered bool) {
	s := &c.source
	if !renumbered {
		s.grants = s.grants[:0]
	}
	if len(s.grants) > 0 {
		oldest := &s.grants[0]
		received := psns.Sub(lastPSN, oldest.flowPSN) + 1
		if received < oldest.firstPage() || received >= oldest.pages {
			received = oldest.firstPage() // Nothing of it has arrived in this generation.
		}
		next := psns.Add(s.wanted.First(), -received)
		for i := range s.grants {
			s.grants[i].flowPSN, next = next, psns.Add(next, s.grants[i].pages)
		}
		s.doubted = MaxWindow
	}
	s.stopTimer()
	s.resyncing, s.owesResync, s.spent, s.grant, s.page = false, false, 0, 0, 0
	c.qp.AskAgain()
}

// outdates reports whether t was numbered before the last RESYNC.
func (r *resync) outdates(t *target) bool {
	const recent = 64
	if r.doubted == 0 {
		return false
	}
	if age := (r.wanted + idleGeneration - t.generation()) % idleGeneration; t.flowQP == r.flowQP && age > 0 && age <= recent {
		return true
	}
	r.doubted--
	return false
}
