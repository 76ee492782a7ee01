package adapter

import (
	"errors"

	"github.com/verbena-rdma/verbena/core/packet"
	"github.com/verbena-rdma/verbena/plugins"
	"github.com/verbena-rdma/verbena/plugins/adapter/internal/copier"
)

// addProcess takes over the command's file.
func (c *context) addProcess(cmd plugins.AddProcess) error {
	p := copier.NewProcess(cmd.PID, cmd.Guard, cmd.Memory)
	if c.processes[cmd.Process] != nil {
		p.Close()
		return nil
	}
	// A successor is also told of a process that has ended, whose children may still use the context.
	if err := c.engine.copier.Probe(p); err != nil && c.engine.resumed {
		p.Close()
		return err
	}
	c.processes[cmd.Process] = p
	return nil
}

func (c *context) removeProcess(id plugins.ProcessID) {
	c.process(id).Close()
	delete(c.processes, id)
}

// process returns a closed one for a process that has been removed.
func (c *context) process(id plugins.ProcessID) *copier.Process {
	p := c.processes[id]
	if p == nil {
		p = new(copier.Process)
		p.Close()
	}
	return p
}

// afterCopy returns a copy's error. On Linux a killed process's pages stay
// pinned until its queue pairs are gone, so its peer meets silence and never a
// NAK. Here the memory goes first, and the queue pair falls silent with it.
func (p *queuePair) afterCopy(err error) error {
	p.silent = p.silent || err != nil && errors.Is(err, copier.ErrProcessGone)
	return err
}

// transmit sends one of the queue pair's bursts.
func (p *queuePair) transmit(b *packet.Burst) {
	if !p.silent {
		p.port.transmit(b)
	}
}
