//go:build interop

package interop

import (
	"testing"

	"github.com/verbena-rdma/verbena/cmd/internal/e2etest"
)

// lossRules drop every fiftieth packet each way, so that even a short run is
// sure to lose some. A run of offloaded segments is one packet here, and is lost
// whole. CM messages (destination QP 1) are spared: rping exits without waiting
// for its DREQ to be answered, and its server would wait for ever.
const lossRules = `table inet loss {
	counter arriving {}
	counter leaving {}
	chain input {
		type filter hook input priority 0
		udp dport 4791 @th,104,24 != 1 numgen inc mod 50 == 49 counter name arriving drop
	}
	chain output {
		type filter hook output priority 0
		udp dport 4791 @th,104,24 != 1 numgen inc mod 50 == 49 counter name leaving drop
	}
}`

// nftListing is the output of `nft --json list counters`.
type nftListing struct {
	Nftables []struct {
		Counter struct {
			Name    string
			Packets uint64
		}
	}
}

func TestLossIsRepaired(t *testing.T) {
	onEveryTopology(t, withOffload, func(t *testing.T, l link) {
		l.near.shell("echo '" + lossRules + "' | nft -f -")
		t.Cleanup(func() { l.near.shell("nft delete table inet loss") })

		// A loss may cost an ACK timeout, which RDMA-CM sets to over two seconds.
		l.run(rping(30, unaligned))

		dropped := map[string]uint64{}
		for _, entry := range e2etest.DecodeJSON[nftListing](t, l.near.shell("nft --json list counters")).Nftables {
			dropped[entry.Counter.Name] = entry.Counter.Packets
		}
		for _, direction := range []string{"arriving", "leaving"} {
			if dropped[direction] < 3 {
				t.Errorf("only %d %s packets were dropped", dropped[direction], direction)
			}
		}
	})
}
