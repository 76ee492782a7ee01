// Package handles gives objects the small numbers by which programs name them.
package handles

import (
	"iter"

	"github.com/verbena-rdma/verbena/core/abi"
)

// Table holds objects under handles from 1 up. A freed handle is used again,
// so none exceeds the most objects ever held. The zero value is empty.
type Table[T any] struct {
	objects []*T
	free    []abi.Handle
}

// Add returns a handle for object.
func (t *Table[T]) Add(object *T) abi.Handle {
	if n := len(t.free); n > 0 {
		h := t.free[n-1]
		t.free, t.objects[h-1] = t.free[:n-1], object
		return h
	}
	t.objects = append(t.objects, object)
	return abi.Handle(len(t.objects))
}

// Get returns the object with a handle, or nil.
func (t *Table[T]) Get(h abi.Handle) *T {
	if h == 0 || uint64(h) > uint64(len(t.objects)) {
		return nil
	}
	return t.objects[h-1]
}

// Remove frees a handle, if it is in use.
func (t *Table[T]) Remove(h abi.Handle) {
	if t.Get(h) != nil {
		t.objects[h-1], t.free = nil, append(t.free, h)
	}
}

// Len returns how many objects there are.
func (t *Table[T]) Len() int { return len(t.objects) - len(t.free) }

// All yields each object. The loop may remove any.
func (t *Table[T]) All() iter.Seq[*T] {
	return func(yield func(*T) bool) {
		for _, object := range t.objects {
			if object != nil && !yield(object) {
				return
			}
		}
	}
}
