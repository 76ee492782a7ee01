package driver

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/plugins/host"
)

// This file replaces the process on purpose, with a new program or new ports.
// The successor resumes as after a crash. If it cannot, the change is undone.

// trialTimeout is how long a successor has to accept the state and the devices.
const trialTimeout = 10 * time.Second

type stage int

const (
	// ending waits for the old process to die.
	ending stage = iota
	// trying waits for the new one to resume.
	trying
	// returning waits for one like the old to.
	returning
)

type handover struct {
	*msg.ChangeDriver
	stage stage
	undo  []func()
	// cause is why the new process has failed.
	cause error
}

func (h *handover) at(s stage) bool { return h != nil && h.stage == s }

func (d *driver) change(m *msg.ChangeDriver) {
	switch {
	case d.failure != nil:
		m.Reply.Send(msg.Done{Err: d.failure})
	case !m.Restart:
		d.Program = m.Program
		d.setRecovery(m.Recovery)
		m.Reply.Send(msg.Done{})
	default:
		d.handover = (&handover{ChangeDriver: m})
		if d.process != nil {
			d.process.Kill()
		}
	}
}

func (d *driver) setRecovery(r msg.Recovery) {
	d.Recovery, d.watchdog.silent = r, 0
	if d.watchdog.timer.Stop(); d.process != nil {
		d.watch()
	}
}

// handOver starts the next process of a handover, if a death was part of one.
func (d *driver) handOver(cause error) bool {
	switch h := d.handover; {
	case h.at(ending) && !d.final:
		h.stage, d.Program = trying, h.Program
		for _, spec := range h.Specs {
			h.undo = append(h.undo, d.ledger.Change(spec))
		}
	case h.at(trying):
		h.stage, h.cause, d.Program, d.final = returning, cause, h.Fallback, false
		for _, undo := range h.undo {
			undo()
		}
	default:
		return false
	}
	d.restarts++
	d.kills, d.killed = nil, append(d.killed, d.kills...)
	d.launch()
	return true
}

// endHandover answers, once a process has resumed or the driver is given up on.
func (d *driver) endHandover() {
	h := d.handover
	if h == nil || h.at(ending) && d.failure == nil {
		return
	}
	err := d.failure
	switch {
	case h.cause != nil && err != nil:
		err = fmt.Errorf("%w; and the old one did not come back: %w", h.cause, err)
	case err == nil && h.cause == nil:
		d.setRecovery(h.Recovery)
	}
	d.handover = nil
	h.Reply.Send(msg.Done{Err: cmp.Or(err, h.cause)})
}

// trial returns what a new process must accept before it is let at the queues.
// Resuming without one of the devices would drop that device's for good.
func (d *driver) trial() (devices []host.Request, isTrial bool) {
	if !d.handover.at(trying) {
		return nil, false
	}
	return slices.DeleteFunc(d.ledger.ReplayUnkept(), func(r host.Request) bool { return !addsDevice(r) }), true
}

func addsDevice(r host.Request) bool {
	_, is := r.(host.AddDevice)
	return is
}

// tryOut ends a process that refuses one of the requests. It blocks.
func tryOut(process *host.Process, requests []host.Request) error {
	ctx, cancel := context.WithTimeout(context.Background(), trialTimeout)
	defer cancel()
	for _, request := range requests {
		if _, err := process.Call(ctx, request); err != nil {
			process.Kill()
			<-process.Exited()
			return err
		}
	}
	return nil
}
