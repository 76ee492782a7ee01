package adapter

import (
	"fmt"
	"syscall"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/plugins"
	"github.com/verbena-rdma/verbena/plugins/adapter/internal/backing"
	"github.com/verbena-rdma/verbena/plugins/adapter/internal/saved"
	"github.com/verbena-rdma/verbena/plugins/arena"
)

// This file maps the parts of regions that lie in files. Whatever is not mapped
// is reached by copying, at its address in the program.

// maxMappings stays well under Linux's usual limit for a process, at which Go
// would crash for want of memory.
const maxMappings = 32 << 10

func (c *context) addFile(cmd plugins.AddFile) error {
	file, err := backing.Open(cmd.Memory)
	if err == nil {
		c.removeFile(cmd.File)
		c.files[cmd.File] = file
	}
	return err
}

func (c *context) removeFile(id plugins.FileID) {
	if file := c.files[id]; file != nil {
		file.Close()
		delete(c.files, id)
	}
}

// mapRegion leaves the work to the region's first use, as a successor does.
func (c *context) mapRegion(cmd plugins.MapRegion) error {
	e, r, layout := c.engine, c.regions[cmd.Key], &saved.Layout{File: cmd.File}
	if r == nil || c.files[cmd.File] == nil || len(cmd.Extents) > len(layout.Extents) {
		return fmt.Errorf("region %#x cannot lie in file %d, in %d parts: %w", cmd.Key, cmd.File, len(cmd.Extents), syscall.EINVAL)
	}
	var end, size uint64
	for i, extent := range cmd.Extents {
		if extent.Start < end || extent.Start > r.Length || extent.Length == 0 || extent.Length > r.Length-extent.Start {
			return fmt.Errorf("part %d is out of order, or not in the region: %w", i+1, syscall.EINVAL)
		}
		layout.Extents[i], end, size = extent, extent.Start+extent.Length, size+extent.Length
	}
	r.unmap(e)
	r.unmapped, c.lastRegion = layout, nil
	save := func() {
		if state := e.state; r.kept != 0 {
			arena.Stage(state.Arena, &state.Layouts[r.kept-1], layout)
			arena.Stage(state.Arena, &state.Regions.Records[r.kept-1].HasLayout, new(uint32(1)))
			state.Commit()
		}
	}
	if !e.resumed {
		e.unkept = append(e.unkept, save)
		return nil
	}
	save()
	*c.device.port(1).mappedBytes += Counter(size)
	return nil
}

func (r *region) mapExtents(c *context) {
	e, layout := c.engine, r.unmapped
	file := c.files[layout.File]
	for _, extent := range layout.Extents {
		if file == nil || extent.Length == 0 || e.mappings >= maxMappings {
			break
		}
		if m, err := file.Map(extent, r.Access&ib.AccessLocalWrite != 0); err == nil {
			r.mapped, e.mappings = append(r.mapped, m), e.mappings+1
		}
	}
	r.unmapped = nil
}

func (r *region) unmap(e *engine) {
	for i := range r.mapped {
		r.mapped[i].Unmap()
	}
	r.mapped, e.mappings = nil, e.mappings-len(r.mapped)
}

// run returns the first bytes of a span that are all reached in one way: how
// many, and their mapping if they have one.
func (r *region) run(span ib.SGE) (length uint32, mapping *backing.Mapping, bytes []byte) {
	from, most := span.Addr-r.Start, uint64(span.Length)
	for i := range r.mapped {
		m := &r.mapped[i]
		if from < m.Start {
			return uint32(min(most, m.Start-from)), nil, nil
		}
		if into := from - m.Start; into < uint64(len(m.Bytes)) {
			bytes = m.Bytes[into:min(into+most, uint64(len(m.Bytes)))]
			return uint32(len(bytes)), m, bytes
		}
	}
	return span.Length, nil, nil
}
