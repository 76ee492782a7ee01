package wire

import "sync"

// Outbox lets goroutines that must not block send in order. What cannot go at
// once waits for a goroutine that may block. Datagrams, which anyone on the
// network can cause, wait only up to a limit; everything else is bounded by the
// commands in flight.
type Outbox[T any] struct {
	trySend func(T) bool
	ready   chan struct{}

	mu    sync.Mutex
	items []T
	// sending counts those that Drain has taken.
	sending int
}

// NewOutbox returns an empty outbox. trySend sends an item if that needs no wait.
func NewOutbox[T any](trySend func(T) bool) *Outbox[T] {
	return &Outbox[T]{trySend: trySend, ready: make(chan struct{}, 1)}
}

// Put adds an item.
func (o *Outbox[T]) Put(item T) { o.put(item, false) }

// Offer adds an item unless MaxQueuedMADs are waiting.
func (o *Outbox[T]) Offer(item T) bool { return o.put(item, true) }

func (o *Outbox[T]) put(item T, droppable bool) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	switch waiting := len(o.items) + o.sending; {
	case droppable && waiting >= MaxQueuedMADs:
		return false
	case waiting == 0 && o.trySend(item):
		return true
	}
	o.items = append(o.items, item)
	select {
	case o.ready <- struct{}{}:
	default:
	}
	return true
}

// Drain passes the items that wait to send, until done closes or send fails.
func (o *Outbox[T]) Drain(done <-chan struct{}, send func(T) error) error {
	for {
		o.mu.Lock()
		items := o.items
		o.items, o.sending = nil, len(items)
		o.mu.Unlock()
		for _, item := range items {
			if err := send(item); err != nil {
				return err
			}
		}
		if len(items) == 0 {
			select {
			case <-done:
				return nil
			case <-o.ready:
			}
		}
	}
}
