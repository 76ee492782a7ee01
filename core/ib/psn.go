package ib

// PSN is a packet sequence number. It wraps, so add to it and compare it only
// through a [PSNSpace].
type PSN uint32

// PSNSpace is the ring of sequence numbers that a transport uses. Its value
// is the largest of them.
type PSNSpace uint32

// The widths in use: InfiniBand and RoCE have 24 bits, Omni-Path 31.
const (
	PSN24 PSNSpace = 1<<24 - 1
	PSN31 PSNSpace = 1<<31 - 1
)

// Add returns the number n after p; n may be negative.
func (s PSNSpace) Add(p PSN, n int) PSN { return (p + PSN(n)) & PSN(s) }

// Sub returns how far a is ahead of b, by the shorter way round the ring.
func (s PSNSpace) Sub(a, b PSN) int {
	ahead := int64((a - b) & PSN(s))
	if ahead > int64(s>>1) {
		ahead -= int64(s) + 1
	}
	return int(ahead)
}
