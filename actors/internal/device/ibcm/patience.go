package ibcm

import (
	"slices"
	"time"

	"github.com/verbena-rdma/verbena/actors/internal/intercept"
	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/actors/internal/node"
	"github.com/verbena-rdma/verbena/core/cm"
	"github.com/verbena-rdma/verbena/plugins"
	"github.com/verbena-rdma/verbena/plugins/host"
)

// A time scale shortens timers, but makes no program or driver faster. So a
// shortened wait spends a retry only once the driver has caught up, and it grows
// back towards its true length while other answers are seen to come late.

// lateMemory is for how many times its own lateness a late answer is remembered.
const lateMemory = 4

type patience struct {
	// lateness is how overdue the slowest of the recent answers was.
	lateness time.Duration
	forgetAt time.Time
	// asked wait for the driver to answer a ping, and next for the ping after that.
	asked, next []*msg.TimerDue
}

// noteAnswer is told of a step that has changed an id's state.
func (p *patience) noteAnswer(c *conn, step *msg.ConnStep) {
	state := step.Conn.State()
	if c.overdueSince.IsZero() || state == cm.MRAREQRcvd || state == cm.MRAREPRcvd {
		return
	}
	now, late := time.Now(), time.Since(c.overdueSince)
	c.overdueSince = time.Time{}
	answered := slices.ContainsFunc(step.Effects, func(e cm.Effect) bool {
		notify, is := e.(cm.Notify)
		return is && notify.Message != nil
	})
	if answered && late > p.extraWait(now) {
		p.lateness, p.forgetAt = late, now.Add(lateMemory*late)
	}
}

func (p *patience) extraWait(now time.Time) time.Duration {
	if now.After(p.forgetAt) {
		return 0
	}
	return p.lateness
}

// TimerDue lets a cm_id's timer expire, in time.
func (d *Manager) TimerDue(m *msg.TimerDue) {
	c, now := d.conns[m.ID], time.Now()
	state, _ := d.table.Conn(m.ID)
	if deadline, _ := state.Deadline(); c == nil || !deadline.Equal(m.Deadline) {
		return
	}
	if c.overdueSince.IsZero() {
		c.overdueSince = m.Deadline
	}
	if left := m.Deadline.Add(min(d.patience.extraWait(now), state.Shortened())).Sub(now); left > 0 {
		intercept.After(d.Self, left, func() { d.TimerDue(m) })
		return
	}
	d.patience.next = append(d.patience.next, m)
	d.pingForTimers()
}

// pingForTimers asks for one answer at a time. The driver gives it only after
// the MADs that it had before, and those that had arrived come ahead of it.
func (d *Manager) pingForTimers() {
	p := &d.patience
	if len(p.asked) > 0 || len(p.next) == 0 {
		return
	}
	p.asked, p.next = p.next, nil
	d.Driver.Send(&msg.DriverCall{Request: host.Execute{Command: plugins.Ping{}}, Reply: node.Then(d.Self, func(host.Reply) {
		for _, due := range p.asked {
			if c := d.conns[due.ID]; c != nil {
				c.actor.Send(&msg.Expire{Deadline: due.Deadline})
			}
		}
		p.asked = nil
		d.pingForTimers()
	})})
}
