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
	// first is the frame that opened it.
	first abi.RequestHeader
	lost  bool
}

func (c *umadClient) Receive(ctx actor.Context) {
	switch m := ctx.Message().(type) {
	case *msg.Frame:
		c.frame(m, c.begin(m))
	case *msg.DeviceLost:
		c.lost = c.lost || m.Device == c.Device
	case *msg.Inspect:
		m.Reply.Send(c.report(fmt.Sprintf("umad on %s/port/%d", c.Device.Name, c.first.Arg)))
	}
}

func (c *umadClient) frame(f *msg.Frame, r *request) {
	h, opens := f.Header, c.first.Op == 0
	if opens {
		c.first = h
	}
	removed := syscall.EIO
	if h.Op == abi.OpIoctl {
		removed = syscall.EPIPE
	}
	switch {
	case f.File != nil || !opens && h.Op != abi.OpWrite && h.Op != abi.OpIoctl:
		r.fail(wrongOp(f))
	case c.lost:
		r.fail(errRemoved(c.Device, removed))
	default:
		askDevice(r, c.Device, removed, func(reply node.Reply[msg.UmadResult]) node.Message {
			return &msg.UmadCall{Client: c.self, Header: h, Body: f.Body, Reply: reply}
		}, func(result msg.UmadResult) {
			if result.Err != nil {
				r.fail(result.Err)
				return
			}
			var reply abi.ReplyHeader
			if len(result.Stored) > 0 {
				reply.Pointer = abi.Pointer(h.Arg)
			}
			r.answer(msg.Answer{Frame: append(abi.Append(nil, reply), result.Stored...), Files: result.Files})
		})
	}
}
