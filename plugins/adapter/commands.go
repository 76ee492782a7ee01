package adapter

import (
	"fmt"
	"syscall"

	"github.com/verbena-rdma/verbena/core/qp"
	"github.com/verbena-rdma/verbena/plugins"
	"github.com/verbena-rdma/verbena/plugins/adapter/internal/saved"
	"github.com/verbena-rdma/verbena/plugins/fdpass"
)

func noSuch(kind string, h plugins.Handle) error {
	return fmt.Errorf("no %s has handle %d: %w", kind, h, syscall.EINVAL)
}

// execute carries out a command. Making what exists and destroying what does
// not both succeed, which is what lets the stack repeat a command.
func (e *engine) execute(command plugins.Command) (result plugins.Result, err error) {
	// The stack takes any answer to mean that its earlier MADs have left.
	e.flushLinks()

	// in runs f on a context. A file that f is not there to take is closed.
	in := func(id plugins.ContextID, f func(*context) error) error {
		if c := e.contexts[id]; c != nil {
			return f(c)
		}
		switch cmd := command.(type) {
		case plugins.OpenChannel:
			fdpass.CloseAll(cmd.Events)
		case plugins.RegisterMR:
			fdpass.CloseAll(cmd.Backing)
		case plugins.AddProcess:
			fdpass.CloseAll(cmd.Memory)
		}
		return fmt.Errorf("context %d is not open: %w", id, syscall.EIO)
	}

	switch cmd := command.(type) {
	case plugins.Resume:
		e.resume(cmd.EventsSeen)
		for _, c := range e.contexts {
			if cmd.Flush {
				c.abort()
			}
		}
	case plugins.Ping:
		result.Tallies = e.tallies()
	case plugins.SetRules:
		err = e.setRules(cmd)
	case plugins.Proceed:
		e.proceed()
	case plugins.SetPort:
		err = e.setPort(cmd)
	case plugins.OpenContext:
		err = e.openContext(cmd)
	case plugins.CloseContext:
		if c := e.contexts[cmd.Context]; c != nil {
			c.flush()
			c.close()
		}
	case plugins.AddProcess:
		err = in(cmd.Context, func(c *context) error { return c.addProcess(cmd) })
	case plugins.RemoveProcess:
		err = in(cmd.Context, func(c *context) error { c.removeProcess(cmd.Process); return nil })
	case plugins.OpenChannel:
		err = in(cmd.Context, func(c *context) error {
			fdpass.CloseAll(c.channels[cmd.Channel])
			c.channels[cmd.Channel] = cmd.Events
			return nil
		})
	case plugins.CloseChannel:
		err = in(cmd.Context, func(c *context) error {
			fdpass.CloseAll(c.channels[cmd.Channel])
			delete(c.channels, cmd.Channel)
			return nil
		})
	case plugins.RegisterMR:
		err = in(cmd.Context, func(c *context) error { return c.register(cmd) })
	case plugins.DeregisterMR:
		err = in(cmd.Context, func(c *context) error { return c.deregisterUnlessBound(cmd.Key) })
	case plugins.CreateAH:
		err = in(cmd.Context, func(c *context) error {
			route, err := qp.RouteOf(&c.device.attr, &cmd.Address)
			if err == nil {
				c.addresses[cmd.AH] = address{pd: cmd.PD, route: route}
			}
			return err
		})
	case plugins.DestroyAH:
		err = in(cmd.Context, func(c *context) error { delete(c.addresses, cmd.AH); return nil })
	case plugins.CreateCQ:
		err = in(cmd.Context, func(c *context) error { return c.createCQ(saved.CQSpec(cmd)) })
	case plugins.DestroyCQ:
		err = in(cmd.Context, func(c *context) error { result.EventsSent = c.destroyCQ(cmd.CQ); return nil })
	case plugins.CreateQP:
		err = in(cmd.Context, func(c *context) error { return c.createQP(saved.QPSpec(cmd)) })
	case plugins.ModifyQP:
		err = in(cmd.Context, func(c *context) error { return c.modifyQP(&cmd) })
	case plugins.QueryQP:
		err = in(cmd.Context, func(c *context) error {
			p := entry(c.qps, cmd.QP)
			if p == nil {
				return noSuch("queue pair", cmd.QP)
			}
			result.Attr = p.Query()
			return nil
		})
	case plugins.DestroyQP:
		err = in(cmd.Context, func(c *context) error {
			if p := entry(c.qps, cmd.QP); p != nil {
				p.destroy()
			}
			return nil
		})
	case plugins.ResizeCQ:
		err = in(cmd.Context, func(c *context) error { return c.resizeCQ(cmd) })
	case plugins.CreateSRQ:
		err = in(cmd.Context, func(c *context) error { return c.createSRQ(saved.SRQSpec(cmd)) })
	case plugins.ModifySRQ:
		err = in(cmd.Context, func(c *context) error { return c.modifySRQ(cmd) })
	case plugins.QuerySRQ:
		err = in(cmd.Context, func(c *context) error {
			s := entry(c.srqs, cmd.SRQ)
			if s == nil {
				return noSuch("shared receive queue", cmd.SRQ)
			}
			result.Limit = s.Progress.Limit
			return nil
		})
	case plugins.DestroySRQ:
		err = in(cmd.Context, func(c *context) error { c.destroySRQ(cmd.SRQ); return nil })
	case plugins.AllocMW:
		err = in(cmd.Context, func(c *context) error { return c.allocMW(saved.WindowSpec(cmd)) })
	case plugins.DeallocMW:
		err = in(cmd.Context, func(c *context) error { c.deallocMW(cmd.Key.Index()); return nil })
	case plugins.AttachMulticast:
		err = in(cmd.Context, func(c *context) error { return c.device.attach(cmd.Group, member{c, cmd.QP}) })
	case plugins.DetachMulticast:
		err = in(cmd.Context, func(c *context) error {
			c.device.detach(cmd.Group, func(m member) bool { return m == member{c, cmd.QP} })
			return nil
		})
	default:
		err = fmt.Errorf("command %T: %w", command, syscall.EOPNOTSUPP)
	}
	return result, err
}
