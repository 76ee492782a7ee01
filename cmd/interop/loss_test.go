//go:build interop

package interop

import "testing"

// twoPercent is every fiftieth packet, so that even a short run is sure to lose
// some. CM messages are spared: rping exits without waiting for its DREQ to be
// answered, and its server would wait for ever.
const twoPercent = notToQP1 + " numgen inc mod 50 == 49"

func TestLossIsRepaired(t *testing.T) {
	onEveryTopology(t, withOffload, func(t *testing.T, l link) {
		loss := l.near.drop("loss", twoPercent)

		// A loss may cost an ACK timeout, which RDMA-CM sets to over two seconds.
		l.run(rping(30, unaligned))

		for _, d := range []direction{arriving, leaving} {
			if n := loss.dropped(d); n < 3 {
				t.Errorf("only %d packets were dropped at the %s hook", n, d)
			}
		}
	})
}
