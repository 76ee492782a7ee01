package uverbs

import (
	"os"
	"syscall"

	"github.com/verbena-rdma/verbena/actors/internal/eventpipe"
	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/actors/internal/node"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/plugins/fdpass"
)

// callerOf returns the process behind a client that has a context.
func (d *Device) callerOf(client node.Ref) (*process, error) {
	if p := d.clients[client]; p != nil {
		return p, nil
	}
	return nil, msg.Errorf(syscall.EIO, "the context is not open")
}

func (d *Device) verb(m *msg.Verb) {
	p, err := d.callerOf(m.Client)
	if err == nil {
		p.context.caller = p
		err = p.context.verb(m, reply(m.Reply))
	}
	if _, takesFile := m.Command.(*abi.RegMR); err != nil || !takesFile {
		fdpass.CloseAll(m.File)
	}
	if err != nil {
		reply(m.Reply).fail(err)
	}
}

// verb starts a command. Unless it returns an error, an answer has been sent
// or will be.
func (c *context) verb(m *msg.Verb, to reply) error {
	if _, first := m.Command.(*abi.GetContext); first != (c.async == nil) {
		return msg.Errorf(syscall.EINVAL, "GetContext must come first, and only once")
	}
	attr := c.device.Attr
	switch cmd := m.Command.(type) {
	case *abi.GetContext:
		return c.getContext(to)
	case *abi.DataCall:
		to.ok(nil)
	case *abi.QueryDevice:
		to.ok(abi.DeviceResponseOf(attr))
	case *abi.QueryDeviceEx:
		if *cmd != (abi.QueryDeviceEx{}) {
			return msg.Errorf(syscall.EINVAL, "unknown fields in the query")
		}
		to.ok(abi.DeviceExResponseOf(attr))
	case *abi.QueryPort:
		port := attr.Port(cmd.Port)
		if port == nil {
			return msg.Errorf(syscall.EINVAL, "no port %d", cmd.Port)
		}
		to.ok(abi.PortResponseOf(port, attr.Limits))
	case *abi.AllocPD:
		return c.allocPD(to)
	case *abi.DeallocPD:
		return c.deallocPD(cmd, to)
	case *abi.RegMR:
		return c.regMR(cmd, m, to)
	case *abi.DeregMR:
		return c.deregMR(cmd, to)
	case *abi.AdviseMR:
		if err := checkAdvice(c, cmd); err != nil {
			return err
		}
		to.ok(nil)
	case *abi.CreateAH:
		return c.createAH(cmd, to)
	case *abi.DestroyAH:
		return c.destroyAH(cmd, to)
	case *abi.CreateChannel:
		return c.createChannel(to)
	case *abi.CreateCQ:
		return c.createCQ(cmd, abi.Handle(m.Arg), to, func(r *abi.CQResponse) { to.ok(r) })
	case *abi.CreateCQEx:
		return c.createCQEx(cmd, abi.Handle(m.Arg), to)
	case *abi.ResizeCQ:
		return c.resizeCQ(cmd, to)
	case *abi.DestroyCQ:
		return c.destroyCQ(cmd, to)
	case *abi.CreateQP:
		return c.createQP(*cmd, to, func(r *abi.CreateQPResponse) { to.ok(r) })
	case *abi.CreateQPEx:
		return c.createQPEx(cmd, to)
	case *abi.ModifyQP:
		return c.modifyQP(cmd, to)
	case *abi.QueryQP:
		return c.queryQP(cmd, to)
	case *abi.DestroyQP:
		return c.destroyQP(cmd, to)
	case *abi.CreateSRQ:
		return c.createSRQ(cmd, to)
	case *abi.CreateTypedSRQ:
		if cmd.Type != 0 {
			return msg.Errorf(syscall.EOPNOTSUPP, "shared receive queues of type %d", cmd.Type)
		}
		return c.createSRQ(&abi.CreateSRQ{UserHandle: cmd.UserHandle, PD: cmd.PD, Attr: cmd.Attr}, to)
	case *abi.ModifySRQ:
		return c.modifySRQ(cmd, to)
	case *abi.QuerySRQ:
		return c.querySRQ(cmd, to)
	case *abi.DestroySRQ:
		return c.destroySRQ(cmd, to)
	case *abi.AllocMW:
		return c.allocMW(cmd, to)
	case *abi.DeallocMW:
		return c.deallocMW(cmd, to)
	case *abi.AttachMulticast:
		return c.attachMulticast(cmd, to)
	case *abi.DetachMulticast:
		return c.detachMulticast(cmd, to)
	default:
		return msg.Errorf(syscall.EOPNOTSUPP, "%s", abi.Name(cmd))
	}
	return nil
}

func (c *context) getContext(to reply) (err error) {
	c.async, err = eventpipe.New("async events")
	if err == nil {
		c.async.SubjectOf = subjectOfAsync
		to.send(msg.VerbResult{Response: &abi.ContextResponse{Vectors: completionVectors}, Files: []*os.File{c.async.Reader}})
	}
	return err
}
