package uverbs

import (
	"cmp"
	"os"
	"runtime"
	"syscall"

	"github.com/verbena-rdma/verbena/actors/internal/eventpipe"
	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/queue"
	"github.com/verbena-rdma/verbena/plugins"
)

// completionVectors is how many interrupts a program may spread queues over.
// Here there are none, so they are all alike. Soft-RoCE has one for each processor.
var completionVectors = uint32(max(runtime.NumCPU(), 2))

type channel struct {
	record
	pipe *eventpipe.Pipe
}

type completionQueue struct {
	record
	eventSource
	ring    queue.Geometry
	asked   uint32
	channel *channel
}

func (c *context) createChannel(to reply) error {
	ch := new(channel)
	if err := c.takeFile(); err != nil {
		return err
	}
	err := add(c, &c.channels, ch, channelKind)
	if err != nil {
		c.files--
		return err
	}
	ch.pipe, err = eventpipe.New("completion channel")
	if err != nil {
		c.forgetChannel(ch)
		return err
	}
	ch.pipe.SubjectOf = subjectOfCompletion
	c.execute(plugins.OpenChannel{Context: c.id, Channel: ch.name(), Events: ch.pipe.Writer}, to,
		func() { c.forgetChannel(ch) },
		func(plugins.Result) {
			to.send(msg.VerbResult{Response: &abi.HandleResponse{}, Files: []*os.File{ch.pipe.Reader}, Channel: ch.handle})
		})
	return nil
}

// CloseChannel ends a channel. One that a queue still uses stays until the
// context goes, as does one that a forked child closes while others may have it.
func (d *Device) CloseChannel(m *msg.CloseChannel) {
	to := reply(m.Reply)
	p, err := d.callerOf(m.Client)
	if err != nil {
		to.fail(err)
		return
	}
	c := p.context
	ch, err := findUnused(&c.channels, channelKind, m.Channel)
	if err == nil && ch.creator != p && !p.isLast() {
		err = msg.Errorf(syscall.EBUSY, "completion channel %d is another process's", m.Channel)
	}
	if err != nil {
		to.fail(err)
		return
	}
	c.execute(plugins.CloseChannel{Context: c.id, Channel: ch.name()}, to, func() {}, func(plugins.Result) {
		c.forgetChannel(ch)
		to.ok(nil)
	})
}

func (c *context) forgetChannel(ch *channel) {
	if ch.pipe != nil {
		c.device.Pipes.Close(ch.pipe)
	}
	c.files--
	forget(c, &c.channels, ch)
}

func (c *context) checkEntries(entries uint32) error {
	if limit := c.device.Info.Attr.Limits.CQEntries; entries == 0 || entries > limit {
		return msg.Errorf(syscall.EINVAL, "a completion queue has 1 to %d entries, not %d", limit, entries)
	}
	return nil
}

func (c *context) cqCapacity(cq *completionQueue) uint32 {
	return c.granted(cq.asked, cq.ring, c.device.Info.Attr.Limits.CQEntries)
}

func (c *context) createCQEx(cmd *abi.CreateCQEx, channel abi.Handle, to reply) error {
	switch {
	case cmd.CompMask != 0:
		return msg.Errorf(syscall.EINVAL, "unknown fields %#x", cmd.CompMask)
	case cmd.Flags != 0:
		return msg.Errorf(syscall.EOPNOTSUPP, "completion queue flags %#x", cmd.Flags)
	}
	basic := &abi.CreateCQ{UserHandle: cmd.UserHandle, Entries: cmd.Entries, Vector: cmd.Vector, ChannelFD: cmd.ChannelFD}
	return c.createCQ(basic, channel, to, func(r *abi.CQResponse) { to.ok(r.Extended()) })
}

func (c *context) createCQ(cmd *abi.CreateCQ, channel abi.Handle, to reply, answer func(*abi.CQResponse)) error {
	if err := c.checkEntries(cmd.Entries); err != nil {
		return err
	}
	if cmd.Vector >= completionVectors {
		return msg.Errorf(syscall.EINVAL, "no completion vector %d", cmd.Vector)
	}
	cq := &completionQueue{eventSource: eventSource{userHandle: cmd.UserHandle}, ring: queue.CompletionShape(c.roomFor(cmd.Entries)), asked: cmd.Entries}
	create := plugins.CreateCQ{Context: c.id, Cookie: cmd.UserHandle}
	var needs []*record
	if cmd.ChannelFD >= 0 {
		cq.channel = c.channels.Get(channel)
		if cq.channel == nil {
			return msg.Errorf(syscall.EBADF, "descriptor %d is not a completion channel of this context", cmd.ChannelFD)
		}
		needs, create.Channel = []*record{&cq.channel.record}, cq.channel.name()
	}
	if err := add(c, &c.cqs, cq, cqKind, needs...); err != nil {
		return err
	}
	if err := c.place(&cq.ring); err != nil {
		c.forgetCQ(cq)
		return err
	}
	create.CQ, create.Ring = cq.name(), cq.ring
	c.execute(create, to, func() { c.forgetCQ(cq) }, func(plugins.Result) {
		answer(&abi.CQResponse{CQ: cq.handle, Entries: c.cqCapacity(cq), Ring: abi.PlaceOf(cq.ring)})
	})
	return nil
}

func (c *context) resizeCQ(cmd *abi.ResizeCQ, to reply) error {
	cq, err := find(&c.cqs, cqKind, cmd.CQ)
	if err = cmp.Or(err, c.checkEntries(cmd.Entries)); err != nil {
		return err
	}
	ring := queue.CompletionShape(c.roomFor(cmd.Entries))
	if err := c.place(&ring); err != nil {
		return err
	}
	c.execute(plugins.ResizeCQ{Context: c.id, CQ: cq.name(), Ring: ring, Entries: cmd.Entries}, to, func() { c.unplace(ring) }, func(plugins.Result) {
		c.unplace(cq.ring)
		cq.ring, cq.asked = ring, cmd.Entries
		to.ok(&abi.ResizeCQResponse{Entries: c.cqCapacity(cq), Ring: abi.PlaceOf(ring)})
	})
	return nil
}

func (c *context) destroyCQ(cmd *abi.DestroyCQ, to reply) error {
	cq, err := findUnused(&c.cqs, cqKind, cmd.CQ)
	if err != nil {
		return err
	}
	c.execute(plugins.DestroyCQ{Context: c.id, CQ: cq.name()}, to, func() {}, func(r plugins.Result) {
		response := &abi.DestroyCQResponse{CompletionEvents: r.EventsSent, AsyncEvents: c.settleEvents(&cq.eventSource, cqKind)}
		if r.EventsSent > 0 && cq.channel != nil {
			response.CompletionEvents -= uint32(cq.channel.pipe.Withdraw(eventpipe.Subject{UserHandle: cq.userHandle}))
			c.device.Pipes.Watch(c.device.Self, cq.channel.pipe)
		}
		c.forgetCQ(cq)
		to.ok(response)
	})
	return nil
}

func (c *context) forgetCQ(cq *completionQueue) {
	c.unplace(cq.ring)
	forget(c, &c.cqs, cq)
}
