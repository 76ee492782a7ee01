//go:build interop

package interop

import (
	"fmt"

	"github.com/verbena-rdma/verbena/cmd/internal/e2etest"
)

// selector is an nftables expression that picks some RoCEv2 packets. Its
// offsets count bits from the start of the UDP header.
type selector string

const (
	toQP1    selector = "@th,104,24 == 1"
	notToQP1 selector = "@th,104,24 != 1"
	// rejBadServiceID tests a MAD's attribute and a REJ's reason.
	rejBadServiceID = toQP1 + " @th,352,16 == 0x12 @th,496,16 == 8"
)

// direction is the name of a hook.
type direction string

const (
	arriving direction = "input"
	leaving  direction = "output"
)

// filter drops packets at a site, both ways, until the test ends. A run of
// offloaded segments is one packet to it, and is lost whole.
type filter struct {
	site
	table string
}

func (s site) drop(table string, which selector) filter {
	s.t.Helper()
	rules := ""
	for _, d := range []direction{arriving, leaving} {
		rules += fmt.Sprintf(`counter dropped_%[1]s {}
			chain %[1]s { type filter hook %[1]s priority 0; udp dport 4791 %[2]s counter name dropped_%[1]s drop; }
			`, d, which)
	}
	s.shell(fmt.Sprintf("echo 'table inet %s { %s }' | nft -f -", table, rules))
	s.t.Cleanup(func() { s.shell("nft delete table inet " + table) })
	return filter{site: s, table: table}
}

// dropped returns how many packets have been dropped.
func (f filter) dropped(d direction) (packets uint64) {
	f.t.Helper()
	type listing struct {
		Nftables []struct{ Counter struct{ Packets uint64 } }
	}
	output := f.shell(fmt.Sprintf("nft --json list counter inet %s dropped_%s", f.table, d))
	for _, entry := range e2etest.DecodeJSON[listing](f.t, output).Nftables {
		packets += entry.Counter.Packets
	}
	return packets
}
