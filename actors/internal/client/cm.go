package client

import (
	"fmt"
	"syscall"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/verbena-rdma/verbena/actors/internal/handles"
	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/mad"
)

// Limits on one process, far above real use.
const (
	maxChannels = 1 << 12
	maxIDs      = 1 << 18
)

// cmClient is one process's RDMA-CM: its event channels and its ids.
type cmClient struct {
	base
	channels    handles.Table[channel]
	ids         handles.Table[rdmaID]
	memberships handles.Table[membership]
	// listeners are by serial, and conns finds the id that a cm_id serves.
	listeners  map[uint64]*rdmaID
	conns      map[connKey]*rdmaID
	lastSerial uint64
	prepared   prepared
	// writtenForLinux is that of abi.WrittenForLinux.
	writtenForLinux bool
}

type connKey struct {
	device *msg.Device
	id     mad.CommID
}

func newCMClient(b base) *cmClient {
	return &cmClient{base: b, listeners: map[uint64]*rdmaID{}, conns: map[connKey]*rdmaID{}}
}

func (c *cmClient) Receive(ctx actor.Context) {
	switch m := ctx.Message().(type) {
	case *msg.Frame:
		r := c.begin(m)
		c.prepared = prepared{}
		if err := c.frame(m, r); err != nil {
			r.fail(err)
		}
	case *msg.ConnRequest:
		c.connRequest(m)
	case *msg.ConnEvent:
		if id := c.conns[connKey{m.Device, m.ID}]; id != nil {
			c.prepared.changing(id)
			id.noteState(m.Conn)
			id.connEvent(&m.Notify)
		}
	case *msg.ConnLost:
		if id := c.conns[connKey{m.Device, m.ID}]; id != nil {
			c.prepared.changing(id)
			id.noteState(nil)
			id.connLost(m)
		}
	case *msg.DeviceLost:
		c.prepared.withdraw()
		for id := range c.ids.All() {
			id.deviceLost(m.Device)
		}
	case *msg.Rules:
		c.prepared.withdraw()
		c.Rules = m
	case *msg.Raise:
		m.Reply.Send(c.raise(m))
	case *msg.Inspect:
		m.Reply.Send(c.inspect())
	case *msg.ListResources:
		m.Reply.Send(c.resources(m.Device))
	case *msg.ListHoldings:
		m.Reply.Send(msg.Holdings{Holdings: c.holdings()})
	case *actor.Stopped:
		c.Root.Send(&msg.Leftovers{Client: c.self, Objects: c.census()})
		// The stack releases the ports and the cm_ids.
		for ch := range c.channels.All() {
			ch.pipe.Close()
		}
	}
}

func (c *cmClient) inspect() msg.Report {
	report := c.report(fmt.Sprintf("RDMA-CM, %d ids", c.ids.Len()))
	for _, id := range c.listeners {
		report.Actors = append(report.Actors, abi.Actor{
			Path: id.listenerPath(), Kind: abi.KindListener, State: id.state.String(),
			PID: c.Process.PID, Detail: fmt.Sprintf("%v %v", id.space, id.source),
		})
	}
	return report
}

func (c *cmClient) frame(f *msg.Frame, r *request) (err error) {
	ch := c.channels.Get(f.Header.File)
	switch op := f.Header.Op; {
	case f.File != nil:
		return wrongOp(f)
	case op == abi.OpOpenCM:
		c.writtenForLinux = f.Header.Arg == abi.WrittenForLinux
		r.ok(nil)
	case op == abi.OpOpenChannel:
		return c.openChannel(r)
	case op != abi.OpWrite && op != abi.OpCloseChannel:
		return wrongOp(f)
	case ch == nil:
		return msg.Errorf(syscall.EBADF, "no event channel has handle %d", f.Header.File)
	case op == abi.OpCloseChannel:
		c.closeChannel(ch)
		r.ok(nil)
	default:
		r.Call, err = abi.DecodeCM(f.Body)
		if err == nil {
			c.admitCommand(ch, abi.Handle(f.Header.Arg), r)
		}
	}
	return err
}

// command starts a command. Unless it returns an error, an answer has been
// sent or will be.
func (c *cmClient) command(ch *channel, other abi.Handle, r *request) error {
	// on runs f on one of the channel's ids, unless that has lost its device.
	on := func(h abi.Handle, f func(*rdmaID) error) error {
		id, err := c.find(ch, h)
		switch {
		case err != nil:
			return err
		case id.state == removed:
			return errIDRemoved
		}
		return f(id)
	}

	switch cmd := r.Command.(type) {
	case *abi.CreateID:
		return c.createID(ch, cmd, r)
	case *abi.DestroyID:
		id, err := c.find(ch, cmd.ID)
		if err == nil {
			id.destroy()
			r.ok(&abi.EventsResponse{Events: id.reported})
		}
		return err
	case *abi.GetEvent:
		return ch.getEvent(r)
	case *abi.MigrateID:
		return c.migrate(cmd.ID, c.channels.Get(other), ch, r)
	case *abi.Bind:
		return on(cmd.ID, func(id *rdmaID) error { return id.bind(cmd, r) })
	case *abi.ResolveAddr:
		return on(cmd.ID, func(id *rdmaID) error { return id.resolveAddr(cmd, r) })
	case *abi.ResolveRoute:
		return on(cmd.ID, func(id *rdmaID) error { return id.resolveRoute(cmd, r) })
	case *abi.QueryRoute:
		return on(cmd.ID, func(id *rdmaID) error { r.ok(id.route()); return nil })
	case *abi.Listen:
		return on(cmd.ID, func(id *rdmaID) error { return id.listen(cmd, r) })
	case *abi.SetOption:
		return on(cmd.ID, func(id *rdmaID) error { return id.setOption(cmd, r) })
	case *abi.Connect:
		return on(cmd.ID, func(id *rdmaID) error { return id.connect(cmd, r) })
	case *abi.Accept:
		return on(cmd.ID, func(id *rdmaID) error { return id.accept(cmd, r) })
	case *abi.Reject:
		return on(cmd.ID, func(id *rdmaID) error { return id.reject(cmd, r) })
	case *abi.Disconnect:
		return on(cmd.ID, func(id *rdmaID) error { return id.disconnect(r) })
	case *abi.InitQPAttr:
		return on(cmd.ID, func(id *rdmaID) error { return id.initQPAttr(cmd, r) })
	case *abi.JoinMulticast:
		return on(cmd.ID, func(id *rdmaID) error { return id.join(cmd, r) })
	case *abi.LeaveMulticast:
		return c.leave(ch, cmd.Membership, r)
	case *abi.WriteEvent:
		return on(cmd.ID, func(id *rdmaID) error { return id.writeEvent(cmd, r) })
	case *abi.Notify:
		return on(cmd.ID, func(id *rdmaID) error { return id.notify(cmd, r) })
	}
	return syscall.EOPNOTSUPP
}

// find returns an id that the program knows of and that is on ch.
func (c *cmClient) find(ch *channel, h abi.Handle) (*rdmaID, error) {
	switch id := c.ids.Get(h); {
	case id == nil || id.listener != nil:
		return nil, msg.Errorf(syscall.ENOENT, "no id has handle %d", h)
	case id.channel != ch:
		return nil, msg.Errorf(syscall.EINVAL, "id %d is on another channel", h)
	default:
		return id, nil
	}
}
