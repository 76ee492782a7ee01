package wire

import "sync"

// Outbox lets goroutines that must not block hand items to one that may.
// Datagrams, which anyone on the network can cause, are admitted only up to a
// limit; everything else is bounded by the commands in flight.
type Outbox[T any] struct {
	mu    sync.Mutex
	items []T
	ready chan struct{}
}

// NewOutbox returns an empty outbox.
func NewOutbox[T any]() *Outbox[T] { return &Outbox[T]{ready: make(chan struct{}, 1)} }

// Put adds an item.
func (o *Outbox[T]) Put(item T) { o.put(item, false) }

// Offer adds an item unless MaxQueuedMADs are waiting.
func (o *Outbox[T]) Offer(item T) bool { return o.put(item, true) }

func (o *Outbox[T]) put(item T, droppable bool) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	if droppable && len(o.items) >= MaxQueuedMADs {
		return false
	}
	o.items = append(o.items, item)
	select {
	case o.ready <- struct{}{}:
	default:
	}
	return true
}

// Drain passes items to send, in order, until done closes or send fails.
func (o *Outbox[T]) Drain(done <-chan struct{}, send func(T) error) error {
	for {
		select {
		case <-done:
			return nil
		case <-o.ready:
		}
		o.mu.Lock()
		items := o.items
		o.items = nil
		o.mu.Unlock()
		for _, item := range items {
			if err := send(item); err != nil {
				return err
			}
		}
	}
}
