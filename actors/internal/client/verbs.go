package client

import (
	"syscall"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/actors/internal/node"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/plugins"
	"github.com/verbena-rdma/verbena/plugins/fdpass"
)

// verbsClient is one process's use of an open uverbs device. The device has the records, so this
// only decodes and encodes.
type verbsClient struct {
	base
	opened, lost bool
}

func (c *verbsClient) Receive(ctx actor.Context) {
	switch m := ctx.Message().(type) {
	case *msg.Frame:
		r := c.begin(m)
		if err := c.frame(m, r); err != nil {
			r.fail(err)
		}
	case *msg.DeviceLost:
		c.lost = c.lost || m.Device == c.Device
	case *msg.Inspect:
		m.Reply.Send(c.report("verbs on " + c.Device.Name))
	}
}

func (c *verbsClient) frame(f *msg.Frame, r *request) (err error) {
	ask := func(request func(node.Reply[msg.VerbResult]) node.Message) {
		askDevice(r, c.Device, syscall.EIO, request, func(result msg.VerbResult) {
			if result.Err != nil {
				r.fail(result.Err)
			} else {
				r.okWith(result.Response, result.Channel, result.Files...)
			}
		})
	}

	switch op := f.Header.Op; {
	case op == abi.OpDataVerb && c.lost && f.File == nil:
		r.ok(nil) // No rule is about a device that has gone.
	case c.lost:
		fdpass.CloseAll(f.File)
		return errRemoved(c.Device, syscall.EIO)
	case op == c.Op && !c.opened:
		c.opened = true
		open := &msg.OpenContext{
			Client: c.self, Context: plugins.ContextID(c.Number), Join: op == abi.OpJoinVerbs, Process: c.Process, Guard: f.Header.Arg, Memory: f.File,
		}
		copy(open.Secret[:], f.Body)
		ask(func(reply node.Reply[msg.VerbResult]) node.Message { open.Reply = reply; return open })
	case op == abi.OpWrite, op == abi.OpDataVerb:
		var backing *abi.Backing
		if op == abi.OpWrite {
			r.Call, backing, err = decodeWrite(f)
		} else {
			r.Call, err = abi.DecodeDataCall(f.Header)
		}
		if err != nil {
			fdpass.CloseAll(f.File)
			return err
		}
		ask(func(reply node.Reply[msg.VerbResult]) node.Message {
			return &msg.Verb{Client: c.self, Command: r.Command, Arg: f.Header.Arg, File: f.File, Backing: backing, Reply: reply}
		})
	case op == abi.OpCloseChannel && f.File == nil:
		ask(func(reply node.Reply[msg.VerbResult]) node.Message {
			return &msg.CloseChannel{Client: c.self, Channel: f.Header.File, Reply: reply}
		})
	default:
		return wrongOp(f)
	}
	return nil
}

func decodeWrite(f *msg.Frame) (call abi.Call, backing *abi.Backing, err error) {
	command := f.Body
	if f.Header.File != 0 {
		command, backing, err = abi.CutBacking(command)
	}
	if err == nil {
		call, err = abi.DecodeVerb(command)
	}
	return call, backing, err
}
