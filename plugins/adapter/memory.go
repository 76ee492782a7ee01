package adapter

import (
	"fmt"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/qp"
	"github.com/verbena-rdma/verbena/plugins"
	"github.com/verbena-rdma/verbena/plugins/adapter/internal/copier"
	"github.com/verbena-rdma/verbena/plugins/adapter/internal/saved"
	"github.com/verbena-rdma/verbena/plugins/fdpass"
)

// region is registered memory. Its Start is the address that work requests
// use, and addr the one in its process.
type region struct {
	qp.Region
	pd      plugins.Handle
	process *copier.Process
	addr    uint64
	// mapped is the memory itself, if the program has shared it.
	mapped []byte
	// windows counts those that are bound to it.
	windows int
	kept    keptAt
}

func (c *context) register(cmd plugins.RegisterMR) (err error) {
	defer fdpass.CloseAll(cmd.Backing)
	if cmd.Addr+cmd.Length < cmd.Addr || cmd.IOVA+cmd.Length < cmd.IOVA {
		return fmt.Errorf("%d bytes at %#x wrap around: %w", cmd.Length, cmd.Addr, syscall.EINVAL)
	}
	r := &region{Region: qp.Region{Start: cmd.IOVA, Length: cmd.Length, Access: cmd.Access}, pd: cmd.PD, process: c.process(cmd.Process), addr: cmd.Addr}
	c.deregister(cmd.Key)
	switch e := c.engine; {
	case cmd.Backing == nil:
		err = keep(e, &e.state.Regions, &saved.Region{
			Context: c.id, Process: cmd.Process, Addr: cmd.Addr, Length: cmd.Length, IOVA: cmd.IOVA, PD: cmd.PD, Key: cmd.Key, Access: cmd.Access,
		}, &r.kept, "regions")
	case e.mappings < maxMappings:
		r.mapped, err = fdpass.Map(cmd.Backing, int64(cmd.Length))
	}
	if r.mapped != nil {
		c.engine.mappings++
	}
	if err == nil {
		c.regions[cmd.Key] = r
	}
	return err
}

// maxMappings stays well under Linux's usual limit for a process, at which Go
// would crash for want of memory. Further regions are reached by copying.
const maxMappings = 32 << 10

func (c *context) deregister(key ib.Key) {
	r, e := c.regions[key], c.engine
	if r == nil {
		return
	}
	if discard(e, &e.state.Regions, r.kept); r.mapped != nil {
		_ = unix.Munmap(r.mapped) // It fails only for memory that Map did not return.
		e.mappings--
	}
	delete(c.regions, key)
	c.lastRegion = nil
}

// region returns the one with that key, or nil. One transfer asks several times.
func (c *context) region(key ib.Key) *region {
	if c.lastRegion == nil || c.lastKey != key {
		c.lastKey, c.lastRegion = key, c.regions[key]
	}
	return c.lastRegion
}

func (c *context) regionIn(pd plugins.Handle, key ib.Key) (qp.Region, bool) {
	if r := c.region(key); r != nil && r.pd == pd {
		return r.Region, true
	}
	return qp.Region{}, false
}

func (r *region) address(span ib.SGE) uint64 { return r.addr + (span.Addr - r.Start) }

func (r *region) bytes(span ib.SGE) []byte { return r.mapped[span.Addr-r.Start:][:span.Length] }

func spanBytes(spans []ib.SGE) (size int) {
	for _, span := range spans {
		size += int(span.Length)
	}
	return size
}

func (c *context) mapsAll(spans []ib.SGE) bool {
	return !slices.ContainsFunc(spans, func(span ib.SGE) bool { return c.region(span.Key).mapped == nil })
}

// inPlace returns the bytes of checked spans if they are one mapped span.
func (c *context) inPlace(spans []ib.SGE) []byte {
	if r := c.region(spans[0].Key); len(spans) == 1 && r.mapped != nil {
		return r.bytes(spans[0])
	}
	return nil
}

// load returns the bytes of checked spans, in place or in buffer.
func (c *context) load(spans []ib.SGE, buffer []byte) ([]byte, error) {
	if data := c.inPlace(spans); data != nil {
		return data, nil
	}
	data := buffer[:spanBytes(spans)]
	return data, c.transfer(copier.FromProgram, spans, data)
}

// addCopy adds a copy between data and checked spans to a copier's next run.
func (c *context) addCopy(next *copier.Copier, spans []ib.SGE, data []byte) {
	for _, span := range spans {
		if r := c.region(span.Key); r.mapped == nil {
			next.Add(copier.Piece{Data: data[:span.Length], Process: r.process, Addr: r.address(span)})
		} else {
			next.Add(copier.Piece{Data: data[:span.Length], Mapped: r.bytes(span)})
		}
		data = data[span.Length:]
	}
}

// transfer copies between data and checked spans, now.
func (c *context) transfer(dir copier.Direction, spans []ib.SGE, data []byte) error {
	c.addCopy(&c.engine.copier, spans, data)
	_, err := c.engine.copier.Run(dir)
	return err
}
