package adapter

import (
	"fmt"
	"os"
	"syscall"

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

	// in runs f on a context. Files that f is not there to take are closed.
	in := func(id plugins.ContextID, f func(*context), files ...*os.File) {
		if c := e.contexts[id]; c != nil {
			f(c)
		} else {
			fdpass.CloseAll(files...)
			err = fmt.Errorf("context %d is not open: %w", id, syscall.EIO)
		}
	}
	switch cmd := command.(type) {
	case plugins.Resume:
		e.resume(cmd)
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
	case plugins.LabelQP:
		in(cmd.Context, func(c *context) { c.label(cmd) })
	case plugins.OpenContext:
		err = e.openContext(cmd)
	case plugins.CloseContext:
		if c := e.contexts[cmd.Context]; c != nil {
			c.flush()
			c.close()
		}
	case plugins.AddProcess:
		in(cmd.Context, func(c *context) { err = c.addProcess(cmd) }, cmd.Memory)
	case plugins.RemoveProcess:
		in(cmd.Context, func(c *context) { c.removeProcess(cmd.Process) })
	case plugins.OpenChannel:
		in(cmd.Context, func(c *context) { c.closeChannel(cmd.Channel); c.channels[cmd.Channel] = cmd.Events }, cmd.Events)
	case plugins.CloseChannel:
		in(cmd.Context, func(c *context) { c.closeChannel(cmd.Channel) })
	case plugins.RegisterMR:
		in(cmd.Context, func(c *context) { err = c.register(cmd) }, cmd.Backing)
	case plugins.AddFile:
		in(cmd.Context, func(c *context) { err = c.addFile(cmd) }, cmd.Memory)
	case plugins.RemoveFile:
		in(cmd.Context, func(c *context) { c.removeFile(cmd.File) })
	case plugins.MapRegion:
		in(cmd.Context, func(c *context) { err = c.mapRegion(cmd) })
	case plugins.DeregisterMR:
		in(cmd.Context, func(c *context) { err = c.deregisterUnlessBound(cmd.Key) })
	case plugins.CreateAH:
		in(cmd.Context, func(c *context) { err = c.createAH(cmd) })
	case plugins.DestroyAH:
		in(cmd.Context, func(c *context) { c.destroyAH(cmd.AH) })
	case plugins.CreateCQ:
		in(cmd.Context, func(c *context) { err = c.createCQ(saved.CQSpec(cmd)) })
	case plugins.ResizeCQ:
		in(cmd.Context, func(c *context) { err = c.resizeCQ(cmd) })
	case plugins.DestroyCQ:
		in(cmd.Context, func(c *context) { result.EventsSent = c.destroyCQ(cmd.CQ) })
	case plugins.CreateQP:
		in(cmd.Context, func(c *context) { err = c.createQP(saved.QPSpec(cmd)) })
	case plugins.ModifyQP:
		in(cmd.Context, func(c *context) { err = c.modifyQP(&cmd) })
	case plugins.QueryQP:
		in(cmd.Context, func(c *context) { result.Attr, err = c.queryQP(cmd.QP) })
	case plugins.DestroyQP:
		in(cmd.Context, func(c *context) { entry(c.qps, cmd.QP).destroy() })
	case plugins.CreateSRQ:
		in(cmd.Context, func(c *context) { err = c.createSRQ(cmd) })
	case plugins.ModifySRQ:
		in(cmd.Context, func(c *context) { err = c.modifySRQ(cmd) })
	case plugins.QuerySRQ:
		in(cmd.Context, func(c *context) { result.Limit, err = c.querySRQ(cmd.SRQ) })
	case plugins.DestroySRQ:
		in(cmd.Context, func(c *context) { c.destroySRQ(cmd.SRQ) })
	case plugins.AllocMW:
		in(cmd.Context, func(c *context) { err = c.allocMW(saved.WindowSpec(cmd)) })
	case plugins.DeallocMW:
		in(cmd.Context, func(c *context) { c.deallocMW(cmd.Key.Index()) })
	case plugins.AttachMulticast:
		in(cmd.Context, func(c *context) { err = c.device.attach(cmd.Group, member{c, cmd.QP}) })
	case plugins.DetachMulticast:
		in(cmd.Context, func(c *context) { c.device.detach(cmd.Group, func(m member) bool { return m == member{c, cmd.QP} }) })
	default:
		err = fmt.Errorf("command %T: %w", command, syscall.EOPNOTSUPP)
	}
	return result, err
}
