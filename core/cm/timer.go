package cm

import (
	"time"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/mad"
)

// coarse returns what a time code stands for, rounded as Linux rounds it: to a
// power of two of milliseconds, at least one.
func coarse(code ib.TimeCode) time.Duration {
	return time.Millisecond << (min(max(code, 8), ib.MaxTimeCode) - 8)
}

// roundTrip returns the code for twice a packet's lifetime.
func roundTrip(packetLifetime ib.TimeCode) ib.TimeCode {
	return min(packetLifetime, ib.MaxTimeCode-1) + 1
}

// ackTimeout returns the code nearest to a round trip plus the time that a
// device takes to acknowledge. Codes are exponents, so the larger term wins
// unless the two are close. Compare Linux's cm_ack_timeout.
func ackTimeout(ackDelay, packetLifetime ib.TimeCode) ib.TimeCode {
	delay, travel := min(ackDelay, ib.MaxTimeCode), roundTrip(packetLifetime)
	sum := max(delay, travel)
	if sum-min(delay, travel) <= 1 {
		sum++
	}
	return min(sum, ib.MaxTimeCode)
}

// timer is a Conn's only timer. It either resends a request or ends timewait.
type timer struct {
	deadline    time.Time
	wait        time.Duration
	retriesLeft uint8
	running     bool
}

// scaleFloor is as far as a time scale shrinks the wait for an answer, as for a queue pair.
const scaleFloor = 50 * time.Millisecond

// scaled is the one place that applies the time scale.
func (c *Conn) scaled(wait time.Duration) time.Duration {
	const longest = float64(1 << 62) // Keeps a huge scale from overflowing.
	if c.device.timeScale == 0 {
		return wait
	}
	scaled := time.Duration(min(float64(wait)*c.device.timeScale, longest))
	if c.state == Timewait {
		return scaled
	}
	return max(scaled, min(wait, scaleFloor))
}

func (c *Conn) startTimer(now time.Time, wait time.Duration) {
	c.timer.wait, c.timer.deadline, c.timer.running = wait, now.Add(c.scaled(wait)), !c.detached
}

// Shortened returns how much the time scale has taken off the present wait for an answer.
func (c *Conn) Shortened() time.Duration {
	if !c.timer.running || c.state == Timewait {
		return 0
	}
	return max(0, c.timer.wait-c.scaled(c.timer.wait))
}

func (c *Conn) stopTimer() { c.timer = timer{} }

// request sends a message that is repeated until it is answered.
func (c *Conn) request(now time.Time, msg mad.Message, out []Effect) []Effect {
	c.hold(msg)
	c.timer.retriesLeft = c.maxRetries
	c.startTimer(now, c.replyWait)
	return transmit(c.path.Addr, c.heldMAD(), out)
}

// Deadline returns when [Conn.Expire] should next be called, if at all. Any
// other call may change it.
func (c *Conn) Deadline() (time.Time, bool) {
	if !c.timer.running {
		return time.Time{}, false
	}
	return c.timer.deadline, true
}

// Expire appends to out the effects of the clock reaching now. An early or
// needless call does nothing. Compare Linux's cm_process_send_error.
func (c *Conn) Expire(now time.Time, out []Effect) []Effect {
	if !c.timer.running || now.Before(c.timer.deadline) {
		return out
	}
	if c.timer.retriesLeft > 0 {
		c.timer.retriesLeft--
		c.startTimer(now, c.timer.wait)
		return retransmit(c.path.Addr, c.heldMAD(), out)
	}

	var event Event
	switch {
	case c.state == DREQSent:
		c.enterTimewait(now)
		return append(out, Notify{Event: DREQError})
	case c.state == Established:
		c.endLAP(false)
		return append(out, Notify{Event: LAPError})
	case c.state.awaitsREP():
		event = REQError
	case c.state.awaitsRTU():
		event = REPError
	case c.state == SIDRREQSent:
		event = SIDRREQError
	default:
		event = TimewaitExit
	}
	c.enter(Idle)
	return append(out, Notify{Event: event})
}
