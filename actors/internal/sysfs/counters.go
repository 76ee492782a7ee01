package sysfs

import (
	"fmt"
	"strings"

	"github.com/verbena-rdma/verbena/core/ib"
)

// Counter is one of Linux's, as a sum of a port's own.
type Counter struct {
	Name  string
	parts string
	// inWords is set for data, which InfiniBand counts in fours of bytes.
	inWords bool
}

// Of returns the counter's value, given the port's own.
func (c Counter) Of(own map[string]uint64) (sum uint64) {
	for part := range strings.FieldsSeq(c.parts) {
		sum += own[part]
	}
	if c.inWords {
		return sum / 4
	}
	return sum
}

// LinkDowned is the one count that is the stack's and not a driver's.
const LinkDowned = "link_downed"

const sendFailures = "drops/no_route drops/exceeds_link_mtu drops/send_refused drops/send_buffer_full"

// HardwareCounters have Soft-RoCE's names, since programs take our devices for
// that. The last three are named as mlx5 names them.
var HardwareCounters = []Counter{
	{Name: "sent_pkts", parts: "tx_packets tx_mads"},
	{Name: "rcvd_pkts", parts: "rx_packets rx_mads"},
	{Name: "duplicate_request", parts: "duplicate_requests"},
	{Name: "out_of_seq_request", parts: "drops/out_of_sequence"},
	{Name: "rcvd_rnr_err", parts: "rx_rnr_naks"},
	{Name: "send_rnr_err", parts: "tx_rnr_naks"},
	{Name: "rcvd_seq_err", parts: "rx_sequence_naks"},
	{Name: "completer_retry_err", parts: "retries"},
	{Name: "send_err", parts: sendFailures},
	{Name: "np_ecn_marked_roce_packets", parts: "rx_congestion_marks"},
	{Name: "np_cnp_sent", parts: "tx_cnps"},
	{Name: "rp_cnp_handled", parts: "rx_cnps"},
}

// portCounters are InfiniBand's. Those with no parts count faults of a cable or a switch.
var portCounters = []Counter{
	{Name: "port_xmit_data", parts: "tx_payload_bytes", inWords: true},
	{Name: "port_rcv_data", parts: "rx_payload_bytes", inWords: true},
	{Name: "port_xmit_packets", parts: "tx_packets tx_mads"},
	{Name: "port_rcv_packets", parts: "rx_packets rx_mads"},
	{Name: "port_xmit_discards", parts: sendFailures},
	{Name: "port_rcv_errors", parts: "drops/icrc drops/malformed drops/truncated drops/unknown_opcode"},
	{Name: "port_rcv_constraint_errors", parts: "drops/pkey"},
	{Name: "excessive_buffer_overrun_errors", parts: "drops/receive_buffer_full"},
	{Name: "link_downed", parts: LinkDowned},
	{Name: "link_error_recovery"},
	{Name: "symbol_error"},
	{Name: "port_xmit_wait"},
}

// Port names one.
type Port struct {
	Device string
	Num    ib.PortNum
}

// Counts are each port's own counters.
type Counts map[Port]map[string]uint64

func (t tree) addCounters(p Port, own map[string]uint64) {
	dir := fmt.Sprintf("%s%s/ports/%d/", virtualDevices, p.Device, p.Num)
	for _, c := range portCounters {
		t[dir+"counters/"+c.Name] = fmt.Sprint(c.Of(own))
	}
	for _, c := range HardwareCounters {
		t[dir+"hw_counters/"+c.Name] = fmt.Sprint(c.Of(own))
	}
}

// Count changes the counters' files of the ports that are shown.
func (v *View) Count(counts Counts) error {
	wanted := tree{}
	for port, own := range counts {
		wanted.addCounters(port, own)
	}
	for name, value := range wanted {
		if old, exists := v.written[name]; exists && old != value {
			if err := v.write(name, value, true); err != nil {
				return err
			}
			v.written[name] = value
		}
	}
	return nil
}
