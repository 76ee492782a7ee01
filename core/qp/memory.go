package qp

import (
	"errors"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/queue"
)

// memory is the regions and windows that a queue pair may use.
type memory struct {
	qp *QP
	// shared is set for the buffers of a shared receive queue.
	shared *SharedQueue
}

func (m *memory) region(key ib.Key) (Region, bool) {
	if m.shared != nil && m.shared.Region != nil {
		return m.shared.Region(key)
	}
	return m.qp.Host.Region(key)
}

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
	region, ok := m.region(span.Key)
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

// maxLocalRun bounds the binds and invalidations of one call of Next, and so
// what a host has to save at once.
const maxLocalRun = 64

var (
	errNoWindow     = errors.New("the key names no memory window in this protection domain")
	errWindowBound  = errors.New("a type 2 window must be invalidated before it is bound again")
	errWindowEmpty  = errors.New("a type 2 window cannot be bound to no bytes")
	errWindowRights = errors.New("a window takes only remote rights, and only one of type 2 can be zero-based")
	errWindowType   = errors.New("only a type 2 window can be invalidated")
	errWindowQP     = errors.New("the window was bound through another queue pair")
)

// MemoryWindow lends a peer part of a region, under a key and rights of its own.
type MemoryWindow struct {
	Type ib.WindowType
	Key  ib.Key
	// Parent is the region's key, and zero while the window is unbound.
	Parent ib.Key
	// Region is the range as the peer names it. In the parent it starts at Addr.
	Region
	Addr uint64
	// QPN bound the window. One of type 2 works through no other queue pair.
	QPN ib.QPN
}

// MemoryWindows are those of a queue pair's protection domain.
type MemoryWindows interface {
	// Window returns the window whose key has the same index as key.
	Window(key ib.Key) (MemoryWindow, bool)
	// Rebind replaces a window at once, and has it saved with the next
	// Progress. Call Next again after it, even if Next has just reported false.
	Rebind(w MemoryWindow)
}

func (m *memory) window(key ib.Key) (MemoryWindow, bool) {
	if m.qp.Windows == nil {
		return MemoryWindow{}, false
	}
	return m.qp.Windows.Window(key)
}

// throughWindow is locate for a key that names no region.
func (m *memory) throughWindow(span ib.SGE, need ib.Access) (ib.SGE, error) {
	w, ok := m.window(span.Key)
	switch {
	case !ok || w.Key != span.Key || w.Parent == 0 || need&ib.AccessRemote == 0:
		return span, errKey
	case w.Type == ib.WindowType2 && w.QPN != m.qp.QPN:
		return span, errWindowQP
	}
	if err := w.allows(span.Addr, uint64(span.Length), need); err != nil {
		return span, err
	}
	if _, ok := m.qp.Host.Region(w.Parent); !ok {
		return span, errKey
	}
	return ib.SGE{Addr: w.Addr + (span.Addr - w.Start), Length: span.Length, Key: w.Parent}, nil
}

// executeLocal carries out the oldest request, which sends nothing. It waits
// until it is the oldest so that it is done and completed in one step.
func (s *requester) executeLocal(r *request) {
	q := s.qp
	if r.Opcode == ib.WRBindWindow {
		if err := q.memory.bind(&r.SendWR); err != nil {
			q.completer.failRequest(ib.WCBindError, err)
			return
		}
	} else {
		if err := q.memory.mayInvalidate(r.Invalidate, false); err != nil {
			q.completer.failRequest(ib.WCBindError, err)
			return
		}
		q.memory.invalidate(r.Invalidate)
	}
	q.completer.retire()
}

// bind follows Soft-RoCE's rxe_check_bind_mw.
func (m *memory) bind(r *queue.SendWR) error {
	q := m.qp
	b := &r.Bind
	w, ok := m.window(b.Window)
	switch {
	case !ok:
		return errNoWindow
	case b.Access&^(ib.AccessLocalWrite|ib.AccessRemote|ib.AccessZeroBased) != 0,
		b.Access&ib.AccessZeroBased != 0 && w.Type != ib.WindowType2:
		return errWindowRights
	case w.Type == ib.WindowType2 && w.Parent != 0:
		return errWindowBound
	case w.Type == ib.WindowType2 && b.Length == 0:
		return errWindowEmpty
	}
	w = MemoryWindow{Type: w.Type, Key: w.Key&^0xFF | b.Key&0xFF}
	if b.Length > 0 {
		need := ib.AccessBindWindow
		if b.Access&(ib.AccessRemoteWrite|ib.AccessRemoteAtomic) != 0 {
			need |= ib.AccessLocalWrite
		}
		parent, ok := q.Host.Region(b.Region)
		if !ok {
			return errKey
		}
		if err := parent.allows(b.Addr, b.Length, need); err != nil {
			return err
		}
		w.Parent, w.Addr, w.QPN = b.Region, b.Addr, q.QPN
		w.Length, w.Access = b.Length, b.Access&ib.AccessRemote
		if b.Access&ib.AccessZeroBased == 0 {
			w.Start = b.Addr
		}
	}
	q.Windows.Rebind(w)
	return nil
}

// mayInvalidate says why the program, or if remote the peer, cannot invalidate key.
func (m *memory) mayInvalidate(key ib.Key, remote bool) error {
	switch w, ok := m.window(key); {
	case !ok || w.Key != key:
		return errNoWindow
	case w.Type != ib.WindowType2:
		return errWindowType
	case remote && w.Parent != 0 && w.QPN != m.qp.QPN:
		return errWindowQP
	}
	return nil
}

func (m *memory) invalidate(key ib.Key) {
	m.qp.Windows.Rebind(MemoryWindow{Type: ib.WindowType2, Key: key})
}
