package uverbs

import (
	"crypto/subtle"
	"fmt"
	"os"
	"syscall"

	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/plugins"
	"github.com/verbena-rdma/verbena/plugins/fdpass"
	"github.com/verbena-rdma/verbena/plugins/host"
)

// process is one of those that share a context: its opener, or a forked child.
// The context ends with the last, as a file of the kernel's does.
type process struct {
	context *context
	// id is zero for the opener.
	id    plugins.ProcessID
	owner msg.Process
	// memory is kept open for the driver's successors.
	memory *os.File
	// unreachable says why the driver cannot use a child's memory.
	unreachable error
}

// pidForDriver withholds the PID of another user's process. That could exec a
// setuid program with its guard in place, and have our privileges write there.
func pidForDriver(p msg.Process) int {
	if p.OtherUser {
		return 0
	}
	return p.PID
}

func (d *Device) contextWith(secret abi.ContextSecret) (*context, error) {
	for _, c := range d.contexts {
		if !c.closing && secret != (abi.ContextSecret{}) && subtle.ConstantTimeCompare(c.secret[:], secret[:]) == 1 {
			return c, nil
		}
	}
	return nil, msg.Errorf(syscall.EIO, "the context that the parent opened has been closed")
}

func (d *Device) joinContext(m *msg.OpenContext) {
	c, err := d.contextWith(m.Secret)
	if err == nil {
		err = c.takeFile()
	}
	if err != nil {
		fdpass.CloseAll(m.Memory)
		reply(m.Reply).fail(err)
		return
	}
	p := &process{context: c, id: plugins.ProcessID(m.Context), owner: m.Process, memory: m.Memory}
	c.processes[p], d.clients[m.Client] = struct{}{}, p
	d.execute(plugins.AddProcess{Context: c.id, Process: p.id, PID: pidForDriver(m.Process), Guard: m.Guard, Memory: p.memory}, func(r host.Reply) {
		if r.Err != nil {
			p.unreachable = fmt.Errorf("driver %s cannot reach a forked child's memory; open the device after the fork: %w", d.Info.Driver, r.Err)
		}
		reply(m.Reply).ok(nil)
	})
}

func (p *process) isLast() bool { return len(p.context.processes) == 1 }

// leave takes a process out of a context that others go on using. The opener's
// file stays until the context goes, since a successor is told of it.
func (p *process) leave(done func()) {
	c := p.context
	delete(c.processes, p)
	if p.id == 0 {
		done()
		return
	}
	c.device.execute(plugins.RemoveProcess{Context: c.id, Process: p.id}, func(host.Reply) {
		fdpass.CloseAll(p.memory)
		c.files--
		done()
	})
}
