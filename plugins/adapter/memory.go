package adapter

import (
	"fmt"
	"math"
	"slices"
	"syscall"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/qp"
	"github.com/verbena-rdma/verbena/plugins"
	"github.com/verbena-rdma/verbena/plugins/adapter/internal/backing"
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
	// mapped are the parts that the program has shared, in order. unmapped has
	// them instead until the region is first used.
	mapped   []backing.Mapping
	unmapped *saved.Layout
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
		whole, err := backing.Whole(cmd.Backing, cmd.Length)
		if err != nil {
			return err
		}
		r.mapped, e.mappings = []backing.Mapping{whole}, e.mappings+1
	}
	if err != nil {
		return err
	}
	c.regions[cmd.Key] = r
	// An implicit on-demand region has every address.
	if port := c.device.port(1); c.engine.resumed && cmd.Length != math.MaxUint64 {
		*port.registeredBytes += Counter(cmd.Length)
		*port.mappedBytes += Counter(cmd.Length) * Counter(len(r.mapped))
	}
	return nil
}

func (c *context) deregister(key ib.Key) {
	r, e := c.regions[key], c.engine
	if r == nil {
		return
	}
	discard(e, &e.state.Regions, r.kept)
	r.unmap(e)
	delete(c.regions, key)
	c.lastRegion = nil
}

// region returns the one with that key, or nil. One transfer asks several times.
func (c *context) region(key ib.Key) *region {
	if c.lastRegion == nil || c.lastKey != key {
		c.lastKey, c.lastRegion = key, c.regions[key]
		if r := c.lastRegion; r != nil && r.unmapped != nil {
			r.mapExtents(c)
		}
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

func spanBytes(spans []ib.SGE) (size int) {
	for _, span := range spans {
		size += int(span.Length)
	}
	return size
}

func (c *context) mapsAll(spans []ib.SGE) bool {
	return !slices.ContainsFunc(spans, func(span ib.SGE) bool {
		length, mapping, _ := c.region(span.Key).run(span)
		return mapping == nil || length < span.Length
	})
}

// inPlace returns the bytes of checked spans if they lie in one mapping that cannot fault.
func (c *context) inPlace(spans []ib.SGE) []byte {
	span := &spans[0]
	if length, mapping, bytes := c.region(span.Key).run(*span); len(spans) == 1 && mapping != nil && !mapping.MayFault && length == span.Length {
		return bytes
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
		for r := c.region(span.Key); span.Length > 0; {
			length, mapping, bytes := r.run(span)
			if mapping == nil {
				next.Add(copier.Piece{Data: data[:length], Process: r.process, Addr: r.address(span)})
			} else {
				next.Add(copier.Piece{Data: data[:length], Mapped: bytes, MayFault: mapping.MayFault})
			}
			data, span.Addr, span.Length = data[length:], span.Addr+uint64(length), span.Length-length
		}
	}
}

// transfer copies between data and checked spans, now.
func (c *context) transfer(dir copier.Direction, spans []ib.SGE, data []byte) error {
	c.addCopy(&c.engine.copier, spans, data)
	_, err := c.engine.copier.Run(dir)
	return err
}
