package adapter

import (
	"errors"
	"os"
	"sync/atomic"

	"github.com/verbena-rdma/verbena/core/packet"
	"github.com/verbena-rdma/verbena/plugins"
	"github.com/verbena-rdma/verbena/plugins/fdpass"
)

// process is a program whose memory the engine reaches from outside.
type process struct {
	pid int
	// guard is touched first in every call. A PID outlives an exec and can be
	// reused; in any other address space the call then fails before it copies.
	guard uint64
	// file is the program's /proc/self/mem, which is tied to its address space
	// and is the slower way. useFile is set once the faster one is refused.
	file    *os.File
	useFile atomic.Bool
}

// close makes every later copy fail.
func (p *process) close() {
	fdpass.CloseAll(p.file)
	p.file = nil
	p.useFile.Store(true)
}

// addProcess takes over the command's file.
func (c *context) addProcess(cmd plugins.AddProcess) error {
	p := &process{pid: cmd.PID, guard: cmd.Guard, file: cmd.Memory}
	if c.processes[cmd.Process] != nil {
		p.close()
		return nil
	}
	// A successor is also told of a process that has ended, whose children may still use the context.
	if err := c.engine.copier.probe(p); err != nil && c.engine.resumed {
		p.close()
		return err
	}
	c.processes[cmd.Process] = p
	return nil
}

func (c *context) removeProcess(id plugins.ProcessID) {
	c.process(id).close()
	delete(c.processes, id)
}

// process returns a closed one for a process that has been removed.
func (c *context) process(id plugins.ProcessID) *process {
	p := c.processes[id]
	if p == nil {
		p = new(process)
		p.close()
	}
	return p
}

// afterCopy returns a copy's error. On Linux a killed process's pages stay
// pinned until its queue pairs are gone, so its peer meets silence and never a
// NAK. Here the memory goes first, and the queue pair falls silent with it.
func (p *queuePair) afterCopy(err error) error {
	p.silent = p.silent || err != nil && errors.Is(err, errProcessGone)
	return err
}

// transmit sends one of the queue pair's bursts.
func (p *queuePair) transmit(b *packet.Burst) {
	if !p.silent {
		p.port.transmit(b)
	}
}
