package mux

import (
	"container/heap"
	"time"

	"github.com/verbena-rdma/verbena/core/cm"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/mad"
)

const (
	// CleanupDelay is how long an entry outlives its connection, so that the
	// last messages and their repeats still pass.
	CleanupDelay = 30 * time.Second
	// minDelay is the least that a time scale makes of it. A descheduled
	// program must not lose its mapping.
	minDelay = time.Second
)

// usualPatience is RDMA-CM's. It stands in where no REQ has been seen.
var usualPatience = Patience{
	Wait:  cm.DefaultResponseTimeout.Duration() + (cm.DefaultPacketLifetime + 1).Duration(),
	Tries: 1 + cm.DefaultMaxCMRetries, RTUTimeout: cm.DefaultResponseTimeout,
}

// patienceOf bounds the timers of both ends, which a REQ states.
func patienceOf(req *mad.REQ) Patience {
	response := max(req.LocalResponseTimeout, req.RemoteResponseTimeout)
	return Patience{
		Wait: response.Duration() + req.Primary.AckTimeout.Duration(), Tries: 1 + req.MaxCMRetries, RTUTimeout: req.LocalResponseTimeout,
	}
}

func (m *Mux) scaled(d time.Duration) Time {
	const longest = float64(1 << 60) // Keeps a huge scale from overflowing.
	return Time(min(float64(d)*m.TimeScale, longest))
}

// after returns the time when wait, and then the clean-up delay, have passed.
func (m *Mux) after(now Time, wait time.Duration) Time {
	return now + m.scaled(wait) + max(m.scaled(CleanupDelay), Time(minDelay))
}

// shortly returns a time just before a CM's timer would have run out that many
// times. A CM rounds time codes down by a twentieth.
func (m *Mux) shortly(now Time, code ib.TimeCode, times uint8) Time {
	return now + m.scaled(code.Duration()/10*9*time.Duration(times))
}

// begin lets a new step of a handshake last until all its tries are spent.
func (m *Mux) begin(now Time, e *Entry) {
	e.Dying, e.Service, e.Deadline = false, 0, m.after(now, e.Wait*time.Duration(e.Tries))
}

// repeat lets a handshake last until the answer to a repeated message is due.
func (m *Mux) repeat(now Time, e *Entry) {
	if !e.Dying && e.Deadline != 0 {
		e.Deadline = max(e.Deadline, m.after(now, e.Wait+e.Service))
	}
}

// acknowledge lengthens a handshake as an MRA lengthens each remaining try.
// Like the CM, it heeds only the first MRA of a message.
func (m *Mux) acknowledge(now Time, e *Entry, service ib.TimeCode) {
	if e.Service != 0 || e.Dying || e.Deadline == 0 {
		m.repeat(now, e)
		return
	}
	e.Service = service.Duration()
	if now < e.GivesUp {
		e.GivesUp = m.shortly(now, service, 1)
	}
	e.Deadline = max(e.Deadline, m.after(now, (e.Wait+e.Service)*time.Duration(e.Tries)))
}

// end starts an entry's clean-up delay, or starts it again.
func (m *Mux) end(now Time, e *Entry) { e.Dying, e.Deadline = true, m.after(now, 0) }

// retire is end for an entry that is in a table, if there is one.
func (m *Mux) retire(now Time, e *entry) {
	if e != nil {
		value := e.Entry
		m.end(now, &value)
		m.change(e, value)
	}
}

// Deadline returns when [Mux.Expire] should next be called, if at all.
func (m *Mux) Deadline() (Time, bool) {
	if len(m.timers) == 0 {
		return 0, false
	}
	return m.timers[0].Deadline, true
}

// Expire frees the entries whose time is up. An early call does nothing.
func (m *Mux) Expire(now Time) {
	for len(m.timers) > 0 && m.timers[0].Deadline <= now {
		switch e := m.timers[0]; {
		case e.Dying || e.Stage == REQReceived:
			m.remove(e)
		case (e.Stage == REPSent || e.Stage == Presumed) && m.host.HasQP(e.Function, e.QPN):
			value := e.Entry
			value.Stage, value.Deadline = Presumed, m.after(now, 0)
			m.change(e, value)
		case e.Stage == Presumed:
			m.retire(now, e) // A program destroys its queue pair before its id.
		default:
			m.host.Count(e.Function, e.Port, Abandoned)
			m.remove(e)
		}
	}
}

// reschedule files an entry under its new deadline.
func (m *Mux) reschedule(e *entry) {
	dying := &m.shareOf(&e.Entry).dying
	if e.dying != nil {
		dying.Remove(e.dying)
		e.dying = nil
	}
	if e.Dying {
		e.dying = dying.PushBack(e)
	}
	if e.timerIndex != 0 {
		heap.Remove(&m.timers, e.timerIndex-1)
	}
	if e.Deadline != 0 {
		heap.Push(&m.timers, e)
	}
}

// timers is a heap of the entries that have a deadline.
type timers []*entry

func (t timers) Len() int           { return len(t) }
func (t timers) Less(i, j int) bool { return t[i].Deadline < t[j].Deadline }

func (t timers) Swap(i, j int) {
	t[i], t[j] = t[j], t[i]
	t[i].timerIndex, t[j].timerIndex = i+1, j+1
}

func (t *timers) Push(x any) {
	e := x.(*entry)
	*t = append(*t, e)
	e.timerIndex = len(*t)
}

func (t *timers) Pop() any {
	last := len(*t) - 1
	e := (*t)[last]
	(*t)[last], *t = nil, (*t)[:last]
	e.timerIndex = 0
	return e
}
