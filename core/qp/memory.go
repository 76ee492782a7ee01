package qp

import "github.com/verbena-rdma/verbena/core/ib"

// memory is the regions and windows that a queue pair may use.
type memory struct{ qp *QP }

// check returns why the queue pair may not use a range with the given rights.
func (m *memory) check(span ib.SGE, need ib.Access) error {
	_, err := m.locate(span, need)
	return err
}

// locate checks a range, and returns it as part of a region even if its key is
// a window's. An empty range touches no memory, so any key will do for it.
func (m *memory) locate(span ib.SGE, need ib.Access) (ib.SGE, error) {
	if span.Length == 0 {
		return span, nil
	}
	region, ok := m.qp.Host.Region(span.Key)
	if !ok {
		return m.throughWindow(span, need)
	}
	return span, region.allows(span.Addr, uint64(span.Length), need)
}

func (r *Region) allows(addr, length uint64, need ib.Access) error {
	switch offset := addr - r.Start; {
	case r.Access&need != need:
		return errRights
	case addr < r.Start || offset > r.Length || length > r.Length-offset:
		return errBounds
	}
	return nil
}

func listBytes(list []ib.SGE) (total uint64) {
	for _, sge := range list {
		total += uint64(sge.Length)
	}
	return total
}

// clip returns the checked pieces of list that hold size bytes from offset
// on. Keys are checked at every use, because a region can go at any time.
func (m *memory) clip(list []ib.SGE, offset, size uint32, need ib.Access) ([]ib.SGE, error) {
	spans := m.qp.Profile.spans[:0]
	for _, sge := range list {
		if size == 0 {
			break
		}
		if offset >= sge.Length {
			offset -= sge.Length
			continue
		}
		span, err := m.locate(ib.SGE{Addr: sge.Addr + uint64(offset), Length: min(sge.Length-offset, size), Key: sge.Key}, need)
		if err != nil {
			return nil, err
		}
		spans = append(spans, span)
		offset, size = 0, size-span.Length
	}
	m.qp.Profile.spans = spans
	return spans, nil
}

// payload returns size bytes of list from offset on, for a burst.
func (m *memory) payload(list []ib.SGE, offset, size uint32, need ib.Access) ([]byte, error) {
	spans, err := m.clip(list, offset, size, need)
	if len(spans) == 0 {
		return nil, err
	}
	return m.qp.Host.Gather(spans)
}

// store puts data into list from offset on. The caller knows that it fits.
func (m *memory) store(list []ib.SGE, offset uint32, data []byte, need ib.Access) error {
	spans, err := m.clip(list, offset, uint32(len(data)), need)
	if len(spans) == 0 {
		return err
	}
	return m.qp.Host.Store(spans, data)
}
