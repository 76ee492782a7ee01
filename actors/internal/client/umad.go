package client

import (
	"fmt"
	"syscall"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/actors/internal/node"
	"github.com/verbena-rdma/verbena/core/abi"
)

// umadClient is one open umad file. The device has its agents.
type umadClient struct {
	base
	// first is the frame that opened it, and latest the one being served.
	first, latest abi.RequestHeader
	lost          bool
}

func (c *umadClient) Receive(ctx actor.Context) {
	switch m := ctx.Message().(type) {
	case *msg.Frame:
		c.frame(m, c.begin(m))
	case *msg.DeviceLost:
		if c.lost = c.lost || m.Device == c.Device; c.lost && c.current != nil {
			c.current.fail(c.removed())
		}
	case *msg.Inspect:
		m.Reply.Send(c.report(fmt.Sprintf("umad on %s/port/%d", c.Device.Name, c.first.Arg)))
	}
}

func (c *umadClient) frame(f *msg.Frame, r *request) {
	h, opens := f.Header, c.first.Op == 0
	if c.latest = h; opens {
		c.first = h
	}
	switch {
	case f.File != nil || !opens && h.Op != abi.OpWrite && h.Op != abi.OpIoctl:
		r.fail(wrongOp(f))
	case c.lost:
		r.fail(c.removed())
	default:
		c.Device.Actor.Send(&msg.UmadCall{Client: c.self, Header: h, Body: f.Body, Reply: node.Then(c.self, func(result msg.UmadResult) {
			if result.Err != nil {
				r.fail(result.Err)
				return
			}
			var reply abi.ReplyHeader
			if len(result.Stored) > 0 {
				reply.Pointer = abi.Pointer(h.Arg)
			}
			r.answer(msg.Answer{Frame: append(abi.Append(nil, reply), result.Stored...), Files: result.Files})
		})})
	}
}

func (c *umadClient) removed() error {
	errno := syscall.EIO
	if c.latest.Op == abi.OpIoctl {
		errno = syscall.EPIPE
	}
	return msg.Errorf(errno, "%s has been removed", c.Device.Name)
}
