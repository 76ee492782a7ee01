// Package cmid is the actor DEV/cm/ID: one connection's state machine and its
// timer. It tells only its device what it has done, along with its new state,
// so the device can always clean up after it.
package cmid

import (
	"fmt"
	"strings"
	"syscall"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"go.uber.org/zap"

	"github.com/verbena-rdma/verbena/actors/internal/intercept"
	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/actors/internal/node"
	"github.com/verbena-rdma/verbena/core/cm"
	"github.com/verbena-rdma/verbena/core/fault"
	"github.com/verbena-rdma/verbena/core/fault/judge"
	"github.com/verbena-rdma/verbena/core/ib"
)

type cmID struct {
	self   node.Ref
	device *msg.Device
	attr   *ib.DeviceAttr
	rules  *msg.Rules
	labels *judge.Labels
	// line holds the id in a state for as long as a rule on it is being carried out.
	line  intercept.Line
	conn  cm.Conn
	timer node.Timer
	// wakeAt is what the timer is set for.
	wakeAt time.Time
}

type wake struct{}

// Config is what a cm_id's actor starts with.
type Config struct {
	Device *msg.Device
	Attr   *ib.DeviceAttr
	Rules  *msg.Rules
	// Labels never change.
	Labels *judge.Labels
	Log    *zap.Logger
}

// Spawn starts the actor that owns conn.
func Spawn(parent actor.Context, c Config, conn cm.Conn) node.Ref {
	return node.Spawn(parent, c.Log, func(self node.Ref) actor.Actor {
		return &cmID{self: self, device: c.Device, attr: c.Attr, rules: c.Rules, labels: c.Labels, conn: conn}
	})
}

func (a *cmID) Receive(ctx actor.Context) {
	switch m := ctx.Message().(type) {
	case *actor.Started:
		a.entered(cm.Idle)
	case *msg.Rules:
		a.rules = m
	case *msg.PortsChanged:
		a.attr = m.Attr
	case *actor.Stopped:
		a.timer.Stop()
	default:
		a.line.Do(func() {
			before := a.conn.State()
			if !a.handle(m) {
				a.entered(before)
			}
		})
	}
}

// entered applies the rules on the id's state, if that is a new one.
func (a *cmID) entered(before cm.State) {
	if state := a.conn.State(); state != before {
		a.line.Ask(a.self, a.rules, fault.State, func() *msg.Consult {
			path := a.device.ConnPath(a.conn.ID())
			return &msg.Consult{
				Subject: judge.Subject{
					Name: strings.ToLower(state.String()), Device: a.device.Name, Port: a.conn.Path().Port, QP: a.conn.LocalQPN(), Labels: *a.labels,
				},
				Path: path, ID: path, What: state.String(),
			}
		}, func(judge.Firing) {})
	}
}

// handle takes a step, and reports whether it was the last.
func (a *cmID) handle(m node.Message) (destroyed bool) {
	switch m := m.(type) {
	case *msg.ConnInbound:
		a.report(a.conn.Receive(time.Now(), m.Inbound, nil))
	case *msg.ConnStale:
		a.report(a.conn.DisconnectStale(time.Now(), nil))
	case *wake:
		a.awaitPatience()
	case *msg.Expire:
		if deadline, _ := a.conn.Deadline(); deadline.Equal(m.Deadline) {
			a.expire()
		}
	case *msg.CallID:
		step := a.call(time.Now(), m.Op)
		step.Conn, destroyed = a.conn, step.Destroyed
		m.Reply.Send(step)
	default:
		return false
	}
	if destroyed {
		a.self.Stop()
	} else {
		a.moveTimer()
	}
	return destroyed
}

// awaitPatience lets the device put off the timeout of a request, under a time scale.
func (a *cmID) awaitPatience() {
	if deadline, _ := a.conn.Deadline(); a.conn.Shortened() > 0 && !time.Now().Before(deadline) {
		a.device.Actor.Send(&msg.TimerDue{ID: a.conn.ID(), Deadline: deadline})
	} else {
		a.expire()
	}
}

func (a *cmID) expire() {
	a.wakeAt = time.Time{}
	a.report(a.conn.Expire(time.Now(), nil))
}

func (a *cmID) report(effects []cm.Effect) {
	a.device.Actor.Send(&msg.ConnStep{Conn: a.conn, Effects: effects})
}

func (a *cmID) call(now time.Time, op msg.ConnOp) *msg.ConnStep {
	step := &msg.ConnStep{Result: msg.ConnResult{ID: a.conn.ID()}}
	c, result := &a.conn, &step.Result
	switch op := op.(type) {
	case *msg.SendREQ:
		step.Effects, result.Err = c.SendREQ(now, op.REQParams, a.attr, nil)
	case *msg.SendREP:
		step.Effects, result.Err = c.SendREP(now, op.REPParams, nil)
	case *msg.SendRTU:
		step.Effects, result.Err = c.SendRTU(op.Private, nil)
	case *msg.SendDREQ:
		step.Effects, result.Err = c.SendDREQ(now, op.Private, nil)
	case *msg.SendDREP:
		step.Effects, result.Err = c.SendDREP(now, op.Private, nil)
	case *msg.SendLAP:
		step.Effects, result.Err = c.SendLAP(now, op.Path, op.Private, a.attr, nil)
	case *msg.SendAPR:
		step.Effects, result.Err = c.SendAPR(op.APRParams, nil)
	case *msg.Migrate:
		result.Err = c.Migrate()
	case *msg.SendREJ:
		step.Effects, result.Err = c.SendREJ(now, op.REJParams, nil)
	case *msg.SendMRA:
		step.Effects, result.Err = c.SendMRA(op.MRAParams, nil)
	case *msg.SendSIDRREQ:
		step.Effects, result.Err = c.SendSIDRREQ(now, op.SIDRREQParams, a.attr, nil)
	case *msg.SendSIDRREP:
		step.Effects, result.Err = c.SendSIDRREP(op.SIDRREPParams, nil)
	case *msg.Establish:
		step.Effects, result.Err = c.Establish(nil)
	case *msg.Disconnect:
		if c.State() == cm.Established {
			step.Effects, result.Err = c.SendDREQ(now, nil, nil)
		} else if c.State() == cm.DREQRcvd {
			step.Effects, result.Err = c.SendDREP(now, nil, nil)
		}
	case *msg.GetQPAttr:
		result.Attr, result.Mask, result.Err = c.QPAttr(op.State)
	case *msg.Destroy:
		step.Destroyed = true
		if op.Silent {
			c.Discard(now)
		} else {
			step.Effects = c.Destroy(now, nil)
		}
	default:
		result.Err = fmt.Errorf("%T: %w", op, syscall.EOPNOTSUPP)
	}
	return step
}

func (a *cmID) moveTimer() {
	switch deadline, ok := a.conn.Deadline(); {
	case !ok:
		a.wakeAt = time.Time{}
		a.timer.Stop()
	case !deadline.Equal(a.wakeAt):
		a.wakeAt = deadline
		a.timer.Set(a.self, time.Until(deadline), &wake{})
	}
}
