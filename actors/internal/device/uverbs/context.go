package uverbs

import (
	"fmt"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/verbena-rdma/verbena/actors/internal/descriptors"
	"github.com/verbena-rdma/verbena/actors/internal/eventpipe"
	"github.com/verbena-rdma/verbena/actors/internal/handles"
	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/actors/internal/node"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/queue"
	"github.com/verbena-rdma/verbena/plugins"
	"github.com/verbena-rdma/verbena/plugins/fdpass"
	"github.com/verbena-rdma/verbena/plugins/host"
)

// maxFiles bounds a context's channels, mapped regions and forked children
// together, since each takes descriptors that the stack shares among all its clients.
const maxFiles = 1024

var errClosed = msg.Errorf(syscall.EIO, "the context has been closed")

// context is one program's use of the device. It owns every file in it.
type context struct {
	id     plugins.ContextID
	device *Device
	number msg.ResourceNumber
	secret abi.ContextSecret

	// processes are those that still hold it, and caller is the one whose command is starting.
	processes      map[*process]struct{}
	opener, caller *process

	queues, doorbell *os.File
	space            queue.Space
	// spareRings are the offsets of the free places that have pages.
	spareRings map[uint64]struct{}
	// async is nil until GetContext.
	async    *eventpipe.Pipe
	files    int
	backings backingFiles

	pds      handles.Table[record]
	mrs      handles.Table[region]
	ahs      handles.Table[record]
	channels handles.Table[channel]
	cqs      handles.Table[completionQueue]
	qps      handles.Table[queuePair]
	srqs     handles.Table[sharedQueue]
	mws      handles.Table[region]
	// groups counts the context's queue pairs in each multicast group.
	groups map[ib.GID]uint32

	// closing is set from CloseContext on. Answers that come then are moot.
	closing bool
}

// reply is where a verb's result goes.
type reply node.Reply[msg.VerbResult]

func (r reply) send(result msg.VerbResult) { node.Reply[msg.VerbResult](r).Send(result) }
func (r reply) ok(response abi.Response)   { r.send(msg.VerbResult{Response: response}) }
func (r reply) fail(err error)             { r.send(msg.VerbResult{Err: err}) }

// OpenContext makes a context, or lets a forked child join one.
func (d *Device) OpenContext(m *msg.OpenContext) {
	if m.Join {
		d.joinContext(m)
		return
	}
	c, to := &context{id: m.Context, device: d, number: d.nextContext, secret: m.Secret, spareRings: map[uint64]struct{}{}}, reply(m.Reply)
	d.nextContext++
	c.opener = &process{context: c, owner: m.Process, memory: m.Memory}
	c.processes = map[*process]struct{}{c.opener: {}}
	if err := c.makeFiles(); err != nil {
		c.release()
		to.fail(err)
		return
	}
	d.contexts[c.id], d.clients[m.Client] = c, c.opener
	if d.ruled != 0 {
		c.publishRuled()
	}
	open := plugins.OpenContext{
		Context: c.id, Device: d.Info.ID, Queues: c.queues, Doorbell: c.doorbell, PID: pidForDriver(m.Process), Guard: m.Guard, Memory: m.Memory,
	}
	// After a failure the client hangs up, which closes the context.
	c.execute(open, to, func() {}, func(plugins.Result) { to.send(msg.VerbResult{Files: []*os.File{c.queues, c.doorbell}}) })
}

func (c *context) makeFiles() (err error) {
	c.queues, err = fdpass.NewMemory("verbena-queues", queue.ContextBytes)
	if err != nil {
		return err
	}
	if c.device.Sanitized {
		if _, err := c.queues.WriteAt(abi.Append(nil, uint32(1)), queue.SanitizedOffset); err != nil {
			return err
		}
	}
	sharing := queue.ShareFiles
	if c.device.Pin {
		sharing = queue.ShareAll
	}
	if _, err := c.queues.WriteAt(abi.Append(nil, sharing), queue.SharingOffset); err != nil {
		return err
	}
	// It is left blocking, or Go would poll it here and wake with every ring.
	fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC)
	if err != nil {
		return fmt.Errorf("doorbell: %w", err)
	}
	c.doorbell = os.NewFile(uintptr(fd), "doorbell")
	return descriptors.Check(c.queues, c.doorbell)
}

// execute has the driver carry out a command. If that fails it calls undo and
// answers the program; otherwise then must answer.
func (c *context) execute(command plugins.Command, to reply, undo func(), then func(plugins.Result)) {
	c.device.execute(command, func(r host.Reply) {
		switch {
		case c.closing:
			to.fail(errClosed)
		case r.Err != nil:
			undo()
			to.fail(r.Err)
		default:
			then(r.Result)
		}
	})
}

// close destroys the context and calls done. Keys and QP numbers stay taken
// until the driver has let go of them.
func (c *context) close(done func()) {
	c.closing = true
	c.device.execute(plugins.CloseContext{Context: c.id}, func(host.Reply) {
		c.release()
		done()
	})
}

func (c *context) release() {
	for qp := range c.qps.All() {
		c.forgetQP(qp)
	}
	for srq := range c.srqs.All() {
		c.forgetSRQ(srq)
	}
	for mw := range c.mws.All() {
		c.forgetMW(mw)
	}
	for cq := range c.cqs.All() {
		c.forgetCQ(cq)
	}
	for ch := range c.channels.All() {
		c.forgetChannel(ch)
	}
	for mr := range c.mrs.All() {
		c.forgetMR(mr)
	}
	for ah := range c.ahs.All() {
		forget(c, &c.ahs, ah)
	}
	for pd := range c.pds.All() {
		forget(c, &c.pds, pd)
	}
	if c.async != nil {
		c.device.Pipes.Close(c.async)
	}
	for p := range c.processes {
		fdpass.CloseAll(p.memory)
	}
	c.backings.closeAll()
	fdpass.CloseAll(c.queues, c.doorbell, c.opener.memory)
	delete(c.device.contexts, c.id)
}

// place finds room for a ring in the context's memory.
func (c *context) place(g *queue.Geometry) error {
	if !c.space.Place(g) {
		return msg.Errorf(syscall.ENOMEM, "the context's queues already fill %d GiB", queue.ContextBytes>>30)
	}
	delete(c.spareRings, g.Offset)
	return nil
}

// A few small rings keep their pages for the next, since taking a page from
// the driver interrupts its processor, and costs it a fault later.
const maxSpareRings, maxSpareBytes = 16, 8 << 10

var zeroes [maxSpareBytes]byte

// unplace gives back a ring's room, which then reads as zeroes.
func (c *context) unplace(g queue.Geometry) {
	if g.Offset == 0 || c.closing {
		return
	}
	defer c.space.Release(g)
	if g.Size() <= maxSpareBytes && len(c.spareRings) < maxSpareRings {
		if _, err := c.queues.WriteAt(zeroes[:g.Size()], int64(g.Offset)); err == nil {
			c.spareRings[g.Offset] = struct{}{}
			return
		}
	}
	// At worst the pages stay until the room is used again.
	_ = fdpass.With(c.queues, func(fd int) error {
		return unix.Fallocate(fd, unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, int64(g.Offset), int64(g.Extent()))
	})
}

func (c *context) takeFile() error {
	if c.files == maxFiles {
		return msg.Errorf(syscall.EMFILE, "a context can have %d channels and shared buffers, less one for each forked child", maxFiles)
	}
	c.files++
	return nil
}
