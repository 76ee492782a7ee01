package queue

import "fmt"

// Inherit formats r and fills it, from position 0, with the entries that old
// has from one position up to another. It returns where they end, and fails if
// there are more than most. Both rings have slots of one size, and old is left
// as it was.
func (r *Ring) Inherit(old *Ring, from, to Index, most uint32) (Index, error) {
	count := old.Between(from, to)
	if count > min(most, r.mask) {
		return 0, fmt.Errorf("the queue holds %d entries, which is more than %d", count, min(most, r.mask))
	}
	r.Format()
	for i := range Index(count) {
		copy(r.slot(i), old.slot(from+i))
	}
	r.SetProducer(Index(count))
	return Index(count), nil
}
