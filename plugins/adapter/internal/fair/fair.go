// Package fair is a queue that takes from each of its lines in turn.
package fair

// fifo is a ring that grows to the most that it has held, and then allocates no more.
type fifo[T any] struct {
	items       []T
	head, count int
}

func (f *fifo[T]) push(item T) {
	if f.count == len(f.items) {
		grown := make([]T, max(4, 2*f.count))
		n := copy(grown, f.items[f.head:])
		copy(grown[n:], f.items[:f.head])
		f.items, f.head = grown, 0
	}
	f.items[(f.head+f.count)&(len(f.items)-1)] = item
	f.count++
}

func (f *fifo[T]) pop() (item T) {
	item, f.items[f.head] = f.items[f.head], item
	f.head, f.count = (f.head+1)&(len(f.items)-1), f.count-1
	return item
}

// Line keeps one owner's items in order. It serves one Queue.
type Line[T any] struct{ items fifo[T] }

// Queue is empty as its zero value.
type Queue[T any] struct {
	lines fifo[*Line[T]]
	count int
}

// Len returns how many items wait, in all lines.
func (q *Queue[T]) Len() int { return q.count }

// Push adds an item at the end of its line.
func (q *Queue[T]) Push(line *Line[T], item T) {
	if line.items.count == 0 {
		q.lines.push(line)
	}
	line.items.push(item)
	q.count++
}

// Pop takes the first item of the line whose turn it is. The queue must not be empty.
func (q *Queue[T]) Pop() T {
	line := q.lines.pop()
	if line.items.count > 1 {
		q.lines.push(line)
	}
	q.count--
	return line.items.pop()
}
