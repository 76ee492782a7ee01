package host

import "time"

// budget is a token bucket. It starts full.
type budget struct {
	burst, perSecond float64
	spent            float64
	last             time.Time
}

// spend takes one token, if there is one.
func (b *budget) spend(now time.Time) bool {
	b.refund(b.perSecond * now.Sub(b.last).Seconds())
	if b.last = now; b.spent+1 > b.burst {
		return false
	}
	b.spent++
	return true
}

func (b *budget) refund(tokens float64) { b.spent = max(0, b.spent-tokens) }
