package qp

import (
	"errors"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/queue"
)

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
			q.completer.failRequest(ib.WCLocalQPError, err)
			return
		}
		q.memory.invalidate(r.Invalidate)
	}
	q.completer.retire()
}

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
		if w.Length, w.Access = b.Length, b.Access&ib.AccessRemote; b.Access&ib.AccessZeroBased == 0 {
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
