package adapter

import (
	"errors"
	"fmt"
	"syscall"

	"go.uber.org/zap"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/packet"
	"github.com/verbena-rdma/verbena/core/qp"
	"github.com/verbena-rdma/verbena/core/queue"
	"github.com/verbena-rdma/verbena/plugins"
	"github.com/verbena-rdma/verbena/plugins/adapter/internal/copier"
	"github.com/verbena-rdma/verbena/plugins/adapter/internal/saved"
	"github.com/verbena-rdma/verbena/plugins/arena"
)

// queuePair joins a transport state machine to the engine, as its qp.Host.
type queuePair struct {
	qp.QP
	context *context
	// port is nil until the queue pair has been given one.
	port      *Port
	cqs       [2]*completionQueue // By qp.Side.
	srq       *sharedQueue
	index     int
	record    *saved.QP
	extension Extension
	// word is what the control page says of this queue pair.
	word queue.QPWord

	// peer is nil unless the queue pair shares a window. localPeer is the one of
	// this engine, if any, that its bursts last came to.
	peer      *peer
	localPeer *queuePair
	servedAt  qp.Time

	scheduled, awaitsShared, awaitsWindow bool
	// silent is set, until the next reset, once the process behind its memory has ended.
	silent bool
	// failedBy is the rule, if any, that has failed a completion of the present step.
	failedBy error
	// gathers is set if the queue pair has read memory since its last turn began.
	gathers bool
	// laned counts the bytes that it has put in lanes, and wraps.
	laned uint
	// gone is set once the queue pair is destroyed or its device removed.
	gone       bool
	wakeAt     qp.Time
	timerIndex int
}

func (p *queuePair) slot() queue.Slot { return queue.Slot(p.record.Spec.QP) }

func (c *context) createQP(spec saved.QPSpec) error {
	state := c.engine.state
	if entry(c.qps, spec.QP) != nil {
		return nil
	}
	if c.device.qps[spec.QPN] != nil {
		return fmt.Errorf("QP number %d is taken: %w", spec.QPN, syscall.EINVAL)
	}
	index, ok := state.QPs.Take()
	if !ok {
		return fmt.Errorf("a driver can have %d queue pairs: %w", MaxQPs, syscall.ENOMEM)
	}
	p, err := c.attachQP(index, spec, true)
	if err != nil {
		state.QPs.Put(state.Arena, index)
		state.Commit()
		return err
	}
	p.SendRing.Format()
	p.RecvRing.Format()
	c.control.SetQP(queue.Slot(spec.QP), 0)
	arena.Stage(state.Arena, p.record, &saved.QP{Spec: spec})
	state.Commit()
	p.Resume()
	return nil
}

// attachQP builds the engine's view of the queue pair in a record.
func (c *context) attachQP(index int, spec saved.QPSpec, fresh bool) (*queuePair, error) {
	state := c.engine.state
	p := &queuePair{
		context: c, index: index, record: &state.QPs.Records[index],
		cqs: [2]*completionQueue{c.liveCQ(spec.SendCQ), c.liveCQ(spec.RecvCQ)},
	}
	switch {
	case p.cqs[qp.SendSide] == nil:
		return nil, noSuch("completion queue", spec.SendCQ)
	case p.cqs[qp.RecvSide] == nil:
		return nil, noSuch("completion queue", spec.RecvCQ)
	case spec.QP >= queue.MaxSlots || max(spec.Cap.SendSGEs, spec.Cap.RecvSGEs) > copier.MaxSpans:
		return nil, fmt.Errorf("queue pair %d with %+v is beyond the device's limits: %w", spec.QP, spec.Cap, syscall.EINVAL)
	}
	p.QP = qp.QP{
		Config:  qp.Config{QPN: spec.QPN, Type: spec.Type, Cap: spec.Cap, SignalAll: spec.SignalAll},
		History: &state.Histories[index], Host: p, Profile: &c.device.profile, Windows: p,
	}
	if spec.SRQ != 0 {
		if err := p.share(spec.SRQ); err != nil {
			return nil, err
		}
	}
	var sendErr, recvErr error
	p.SendRing, sendErr = queue.OpenSend(c.queues, spec.SendRing)
	p.RecvRing, recvErr = queue.OpenRecv(c.queues, spec.RecvRing)
	if err := errors.Join(sendErr, recvErr); err != nil {
		return nil, fmt.Errorf("%w: %w", err, syscall.EINVAL)
	}
	p.extend(fresh)
	setEntry(&c.qps, spec.QP, p)
	c.device.qps[spec.QPN] = p
	return p, nil
}

func (c *context) modifyQP(cmd *plugins.ModifyQP) error {
	p := entry(c.qps, cmd.QP)
	switch {
	case p == nil:
		return noSuch("queue pair", cmd.QP)
	case cmd.Serial != 0 && cmd.Serial == p.record.Serial:
		return nil
	}
	p.acknowledge()
	if err := p.Modify(&cmd.Attr, cmd.Mask); err != nil {
		return err
	}
	p.port = c.device.port(p.Settings.Attr.Port)
	c.engine.peers.follow(p)
	if p.Progress.State == ib.QPReset {
		p.silent = false
		p.dropDelayed()
	}
	arena.Stage(c.engine.state.Arena, &p.record.Settings, &p.Settings)
	arena.Stage(c.engine.state.Arena, &p.record.Serial, &cmd.Serial)
	p.commit()
	p.schedule()
	return nil
}

// flush shows the flushed work of a queue pair in ERR now, without a turn.
func (p *queuePair) flush() {
	e := p.context.engine
	p.Next(e.now, &e.burst) // In ERR it makes no burst.
	p.commit()
}

func (c *context) queryQP(h plugins.Handle) (ib.QPAttr, error) {
	if p := entry(c.qps, h); p != nil {
		return p.Query(), nil
	}
	return ib.QPAttr{}, noSuch("queue pair", h)
}

func (p *queuePair) destroy() {
	if p == nil {
		return
	}
	c := p.context
	if !p.gone {
		p.acknowledge()
	}
	p.dropDelayed()
	delete(c.labels, p.record.Spec.QP)
	c.control.SetQP(p.slot(), 0)
	c.qps[p.slot()], p.gone = nil, true
	p.localPeer = nil
	c.engine.peers.follow(p)
	delete(c.device.qps, p.QPN)
	c.engine.timers.cancel(p)
	if p.extension != nil {
		p.extension.Close()
	}
	if p.awaitsShared {
		c.forgetWaiter()
	}
	c.engine.state.QPs.Put(c.engine.state.Arena, p.index)
	c.engine.state.Commit()
}

// Region implements qp.Host.
func (p *queuePair) Region(key ib.Key) (qp.Region, bool) {
	return p.context.regionIn(p.record.Spec.PD, key)
}

// Load implements qp.Host.
func (p *queuePair) Load(spans []ib.SGE) ([]byte, error) {
	data, err := p.context.load(spans, p.context.engine.copier.Buffer)
	return data, p.afterCopy(err)
}

// Route implements qp.Host.
func (p *queuePair) Route(h queue.AddressHandle) (packet.Route, bool) {
	if a := p.context.addresses[plugins.Handle(h)]; a != nil && a.pd == p.record.Spec.PD {
		return a.route, true
	}
	return packet.Route{}, false
}

// Count implements qp.Host.
func (p *queuePair) Count(c qp.Counter, n int) {
	if p.port != nil {
		p.port.record.Transport[c] += uint64(n)
	}
}

// Failed implements qp.Host.
func (p *queuePair) Failed(cause error) {
	e, d := p.context.engine, p.context.device
	e.log.Info("queue pair failed", zap.String("device", d.name), zap.Uint32("qp", uint32(p.QPN)), zap.Error(cause))
	notice := e.tx.failure
	e.tx.failure = plugins.Notice{}
	if !p.gone && !p.silent {
		notice.Device, notice.Port, notice.QPN, notice.Text = d.id, p.Settings.Attr.Port, p.QPN, cause.Error()
		e.notify(notice)
	}
}

// listensOn reports whether the queue pair takes packets from a port.
func (p *queuePair) listensOn(port *Port) bool {
	return p.port == port || p.Settings.Attr.Alternate.Address.Port == port.num
}
