package cm

import (
	"iter"
	"strings"

	"github.com/verbena-rdma/verbena/core/mad"
)

// CounterGroup is a set of counters with one for each CM message.
type CounterGroup uint8

// Counter groups.
const (
	TxMsgs CounterGroup = iota
	TxRetries
	RxMsgs
	RxDuplicates
)

var counterGroupNames = []string{"cm_tx_msgs", "cm_tx_retries", "cm_rx_msgs", "cm_rx_duplicates"}

func (g CounterGroup) String() string { return name(counterGroupNames, g) }

// Counters are the CM counters of one port. The zero value is ready to use.
type Counters struct {
	values [RxDuplicates + 1][mad.AttrAPR - mad.AttrREQ + 1]uint64
}

// Add carries out a [Count].
func (c *Counters) Add(e Count) { c.values[e.Group][e.Message-mad.AttrREQ] += uint64(e.N) }

// Get returns one counter. The message must be valid.
func (c *Counters) Get(group CounterGroup, message mad.Attribute) uint64 {
	return c.values[group][message-mad.AttrREQ]
}

// All yields every counter under its name in Linux's sysfs, such as "cm_tx_msgs/req".
func (c *Counters) All() iter.Seq2[string, uint64] {
	return func(yield func(string, uint64) bool) {
		for group := TxMsgs; group <= RxDuplicates; group++ {
			for message := mad.AttrREQ; message <= mad.AttrAPR; message++ {
				if !yield(group.String()+"/"+strings.ToLower(message.String()), c.Get(group, message)) {
					return
				}
			}
		}
	}
}
